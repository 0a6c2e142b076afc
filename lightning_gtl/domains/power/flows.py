"""Line and transformer results from node voltages."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

Columns = dict[str, np.ndarray]  # [times, elements] by name
# Elements times snapshots at once. Over a year, the complex intermediates would outweigh the table.
_CHUNK = 2**16


def long_table(
    times: pd.Index, name: str, index: pd.Index, columns: Mapping[str, np.ndarray | pd.Categorical]
) -> pd.DataFrame:
    """A row per time and element, from ``columns`` of shape [times, elements]."""
    keys = {"time": times.repeat(len(index)), name: np.tile(index, len(times))}
    return pd.DataFrame(keys | {column: values.ravel() for column, values in columns.items()}, copy=False)


@dataclass
class Branches:
    """The elements of one pandapower table. Arrays are [2 ends, elements]."""

    name: str
    ends: tuple[str, str]
    index: pd.Index
    names: np.ndarray  # [elements]
    buses: np.ndarray  # labels
    node: np.ndarray
    admittance: np.ndarray  # [2, 2, elements] in MVA per pu squared; 0 for a dead element
    kilovolts: np.ndarray
    rated_ka: np.ndarray
    ratio: np.ndarray  # [elements]: of the turns at the stated tap, over the rated one
    tapped: np.ndarray  # [elements]: the end with the tap changer

    @property
    def live(self) -> np.ndarray:
        """Which are energised, and not bridged by a switch."""
        return self.admittance.any(axis=(0, 1)) & (self.node[0] != self.node[1])

    def columns(
        self, voltage: np.ndarray, shift: np.ndarray | None = None, margin: np.ndarray | None = None
    ) -> dict[str, np.ndarray]:
        """Flows [times, elements] for ``voltage`` [times, nodes], named as in pandapower's results.

        ``shift`` moves the ratios as in the solver. ``margin`` [times, elements, (MVA per pu, MW)] is half the interval
        of the current and of P at the first end.
        """
        size, columns = max(1, _CHUNK // max(1, len(self.index))), {}
        for start in range(0, max(1, len(voltage)), size):
            part = slice(start, start + size)
            for name, values in self._flows(voltage[part], 0 if shift is None else shift[part]).items():
                if not start:
                    columns[name] = np.empty((len(voltage), len(self.index)))
                columns[name][part] = values
        if margin is None:
            return columns
        power, loading = columns[f"p_{self.ends[0]}_mw"], columns["loading_percent"]
        with np.errstate(divide="ignore", invalid="ignore"):
            percent = 100 * margin[..., 0] / (np.sqrt(3) * self.kilovolts[0] * self.rated_ka[0])
            columns |= {
                f"p_{self.ends[0]}_low_mw": power - margin[..., 1],
                f"p_{self.ends[0]}_high_mw": power + margin[..., 1],
            }
            return columns | {
                "loading_low_percent": (loading - percent).clip(min=0),
                "loading_high_percent": loading + percent,
            }

    def _flows(self, voltage: np.ndarray, shift: np.ndarray | int) -> dict[str, np.ndarray]:
        at_ends = voltage[:, self.node]
        ideal = 1 + np.expand_dims(shift, 1) * (self.tapped == np.arange(2)[:, None]) if np.any(shift) else 1
        wound = ideal * at_ends
        current = ideal * (wound[:, :1] * self.admittance[:, 0] + wound[:, 1:] * self.admittance[:, 1])
        power = at_ends * current.conj()
        kiloamps = np.abs(current) / (np.sqrt(3) * self.kilovolts)
        columns: dict[str, np.ndarray] = {}
        for side, end in enumerate(self.ends):
            columns |= {f"p_{end}_mw": power[:, side].real, f"q_{end}_mvar": power[:, side].imag}
        columns |= {"pl_mw": power.sum(1).real, "ql_mvar": power.sum(1).imag}
        columns |= {f"i_{end}_ka": kiloamps[:, side] for side, end in enumerate(self.ends)}
        if self.name == "line":
            columns["i_ka"] = kiloamps.max(1)
        with np.errstate(divide="ignore", invalid="ignore"):
            columns["loading_percent"] = 100 * (kiloamps / self.rated_ka).max(1)
        return columns
