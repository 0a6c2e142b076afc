"""Line and transformer results from node voltages."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

# Elements times snapshots at once. Over a year, the complex intermediates would outweigh the table.
_CHUNK = 2**16


def long_table(times: pd.Index, name: str, index: pd.Index, columns: dict[str, np.ndarray]) -> pd.DataFrame:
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

    def table(self, times: pd.Index, voltage: np.ndarray) -> pd.DataFrame:
        """Flows for ``voltage`` [times, nodes], named as in pandapower's results."""
        size, columns = max(1, _CHUNK // max(1, len(self.index))), {}
        for start in range(0, max(1, len(voltage)), size):
            for name, values in self._flows(voltage[start : start + size]).items():
                if not start:
                    columns[name] = np.empty((len(voltage), len(self.index)))
                columns[name][start : start + size] = values
        return long_table(times, self.name, self.index, columns)

    def _flows(self, voltage: np.ndarray) -> dict[str, np.ndarray]:
        at_ends = voltage[:, self.node]
        current = at_ends[:, :1] * self.admittance[:, 0] + at_ends[:, 1:] * self.admittance[:, 1]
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
