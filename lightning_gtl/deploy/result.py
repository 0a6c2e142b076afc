"""What an estimate returns."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from lightning_gtl.certificate.calibration import INTERVAL_LEVEL
from lightning_gtl.certificate.verdict import Certificate
from lightning_gtl.errors import InputError, listing
from lightning_gtl.power.pandapower_net import PandapowerGrid

if TYPE_CHECKING:
    from pandapower import pandapowerNet

_WORTH_LISTING = 0.05


@dataclass(frozen=True)
class Result:
    """Tables with a row per time and element.

    Attributes:
        bus: time, bus, vm_pu, va_degree, vm_low_pu, vm_high_pu (95%), p_mw, q_mvar (load-positive, without shunts).
        line: time, line, then flows and loading_percent named as in pandapower's res_line.
        trafo: The same for two-winding transformers.
        rejected: time, bus, quantity, value and reason of each reading that was not used. Readings on branches add
            the columns line or trafo, and side; those on other elements add the column element.
        certificate: The verdict on the whole estimate.
        notes: Sentences on how the grid and the readings were understood, and on what was left out.
    """

    bus: pd.DataFrame
    line: pd.DataFrame
    trafo: pd.DataFrame
    rejected: pd.DataFrame
    certificate: Certificate
    notes: tuple[str, ...]
    grid: PandapowerGrid = field(repr=False)

    @cached_property
    def violations(self) -> pd.DataFrame:
        """time, bus, vm_pu, limit_pu and probability, wherever a bus is past a limit with a chance of 5% or more.

        Limits are the net's min_vm_pu and max_vm_pu, or else 0.9 and 1.1.
        """
        buses, table = self.grid.buses, self.bus
        lowest, highest = buses.limits[buses.labels.get_indexer(table["bus"])].T
        magnitude = table["vm_pu"].to_numpy()
        std = (table["vm_high_pu"].to_numpy() - magnitude) / ndtri((1 + INTERVAL_LEVEL) / 2)
        below, above = ndtr((lowest - magnitude) / std), ndtr((magnitude - highest) / std)
        likely = below + above >= _WORTH_LISTING
        rows = table.loc[likely, ["time", "bus", "vm_pu"]].reset_index(drop=True)
        return rows.assign(
            limit_pu=np.where(below > above, lowest, highest)[likely], probability=(below + above)[likely]
        )

    def write_to(self, net: "pandapowerNet", time: object = None) -> None:
        """Fill ``net``'s res_bus_est, res_line_est and res_trafo_est with one snapshot.

        ``time`` may be left out if there is only one.
        """
        times = self.bus["time"].unique()
        if time is None and len(times) == 1:
            time = times[0]
        if not (self.bus["time"] == time).any():
            raise InputError(f"time must be one of the result's: {listing(times, 3)}")
        tables = {name: getattr(self, name) for name in ("bus", "line", "trafo")}
        tables = {
            name: rows[rows["time"] == time].drop(columns="time").set_index(name) for name, rows in tables.items()
        }
        for name, rows in tables.items():
            if set(rows.index) != set(net[name].index):
                raise InputError(f"the net's {name} table is not that of the grid that was estimated")
        for name, rows in tables.items():
            net[f"res_{name}_est"] = rows.reindex(net[name].index)
