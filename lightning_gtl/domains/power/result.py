"""What an estimate returns."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from lightning_gtl.certificate.calibration import INTERVAL_LEVEL
from lightning_gtl.certificate.verdict import Certificate
from lightning_gtl.domains.power.element_names import element_names, with_names
from lightning_gtl.domains.power.pandapower_net import PandapowerGrid
from lightning_gtl.errors import InputError, listing

if TYPE_CHECKING:
    from pandapower import pandapowerNet

_WORTH_LISTING, INTERVAL_STDS = 0.05, ndtri((1 + INTERVAL_LEVEL) / 2)
# Columns, each with a gap for "_low" or "_high": of the balanced estimate, and of the worst phases.
VM, LOADING = "vm{}_pu", "loading{}_percent"
VM_MIN, VM_MAX, LOADING_MAX = "vm_min_phase{}_pu", "vm_max_phase{}_pu", "loading_max_phase{}_percent"


def _phase(table: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
    return table["phase"].to_numpy(object)[rows] if "phase" in table else np.full(rows.sum(), "", object)


class _Law(NamedTuple):
    """By row of the table: normal on each side of its value."""

    table: pd.DataFrame
    value: np.ndarray
    std_below: np.ndarray
    std_above: np.ndarray

    @classmethod
    def of(cls, table: pd.DataFrame, column: str) -> "_Law":
        value, low, high = (table[column.format(end)].to_numpy() for end in ("", "_low", "_high"))
        with np.errstate(invalid="ignore"):
            below, above = (value - low) / INTERVAL_STDS, (high - value) / INTERVAL_STDS
        # A balanced loading's interval is cut off at 0.
        return cls(table, value, above if column == LOADING else below, above)

    def past(self, limit: np.ndarray, side: int) -> np.ndarray:
        """The chance to lie above the limit, or with a ``side`` of -1 below it."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return ndtr(side * (self.value - limit) / np.where(limit < self.value, self.std_below, self.std_above))


def worst(table: pd.DataFrame, column: str) -> str:
    """That column of the worst phase if the table has it, and else the balanced one."""
    return column if column.format("") in table else LOADING if column == LOADING_MAX else VM


@dataclass(frozen=True)
class Result:
    """What ``estimate`` returns: tables with a row per time and element.

    A dead bus, and a snapshot with no usable reading, are NaN and named in ``notes``. Buses are given by index. In
    ``rejected``, ``quantity`` names the unit of ``value``. The probabilities of ``violations`` and ``overloads`` come
    from a normal law with the interval's width on each side, or for a reading with the meter's accuracy. If the net
    names any of its elements, every table but ``windows`` ends with a column ``name``.

    Where the readings or the net show unbalance, ``bus`` also has vm_min_phase_pu and vm_max_phase_pu, and ``line`` and
    ``trafo`` have loading_max_phase_percent. Each has a 95% interval, such as vm_min_phase_low_pu to
    vm_min_phase_high_pu.

    Attributes:
        bus: time, bus, vm_pu, va_degree, vm_low_pu, vm_high_pu (95%), p_mw, q_mvar (load-positive, without shunts).
        line: time, line, then flows and loading_percent named as in pandapower's res_line, and the 95% intervals
            p_from_low_mw, p_from_high_mw, loading_low_percent and loading_high_percent.
        trafo: The same for two-winding transformers, and ratio, ratio_low and ratio_high: the turns ratio over the
            rated one.
        rejected: time, bus, quantity, value and reason of each reading that was not used. Readings on branches add
            the columns line or trafo, and side; those on other elements add the column element.
        certificate: The verdict on the whole estimate.
        notes: Sentences on how the grid and the readings were understood, and on what was left out.
        windows: start, end (inclusive), verdict, bound_pu and reason, for each run of about 16 snapshots.
        findings: kind, element, index, start, end, evidence and remedy of each suspected fault.
        meters: A row per meter and quantity: element, index, side, quantity, readings, rejected, their commonest
            reason, mean_residual and w_r (in standard deviations), and the kinds of the findings on it.
        phases: time, element, index, phase, quantity (vm_pu or loading_percent), value and std of what was read on
            single phases.

    Examples:
        >>> import lightning_gtl as gtl
        >>> import pandapower.networks
        >>> import pandas as pd
        >>> net = pandapower.networks.case33bw()
        >>> readings = pd.DataFrame({"bus": [0, 17, 32], "vm_pu": [1.0, 0.95, 0.953], "p_mw": [-2.3, 0.05, 0.04]})
        >>> result = gtl.Estimator.load().estimate(net, readings)
        >>> result.bus.set_index("bus")["vm_pu"].round(2).loc[[0, 17]].tolist()
        [1.0, 0.95]
        >>> result.write_to(net)
    """

    bus: pd.DataFrame
    line: pd.DataFrame
    trafo: pd.DataFrame
    rejected: pd.DataFrame
    certificate: Certificate
    notes: tuple[str, ...]
    grid: PandapowerGrid = field(repr=False)
    windows: pd.DataFrame = field(default_factory=pd.DataFrame)
    findings: pd.DataFrame = field(default_factory=pd.DataFrame)
    meters: pd.DataFrame = field(default_factory=pd.DataFrame)
    phases: pd.DataFrame = field(default_factory=pd.DataFrame)

    @cached_property
    def violations(self) -> pd.DataFrame:
        """time, bus, vm_pu, limit_pu, probability and phase, where a bus is past a limit with a chance of 5% or more.

        Limits are the net's min_vm_pu and max_vm_pu, or else 0.9 and 1.1. A row with a phase is that phase's reading.
        One without is the estimate: of the lowest or the highest phase, if ``bus`` has those.
        """
        buses, parts = self.grid.buses, []
        for law, sides in self._voltages():
            lowest, highest = buses.limits[buses.labels.get_indexer(law.table["bus"])].T
            below, above = law.past(lowest, -1) * (-1 in sides), law.past(highest, 1) * (1 in sides)
            likely = below + above >= _WORTH_LISTING
            rows = law.table.loc[likely, ["time", "bus"]]
            rows = rows.assign(vm_pu=law.value[likely], limit_pu=np.where(below > above, lowest, highest)[likely])
            parts.append(rows.assign(probability=(below + above)[likely], phase=_phase(law.table, likely)))
        return self._listed(parts)

    @cached_property
    def overloads(self) -> pd.DataFrame:
        """time, element, index, loading_percent, limit_percent, probability and phase, wherever a line or a transformer
        is past its limit with a chance of 5% or more. The limit is the net's max_loading_percent, or else 100.

        Rows are as in ``violations``.
        """
        parts = []
        for name in ("line", "trafo"):
            stated = self.grid.source[name].reindex(columns=["max_loading_percent"]).iloc[:, 0]
            stated = pd.to_numeric(stated, errors="coerce").to_numpy(float, na_value=np.nan)
            table = getattr(self, name)
            for law in (_Law.of(table, worst(table, LOADING_MAX)), *self._read(name)):
                limit = np.where(stated > 0, stated, 100)[self.grid.labels[name].get_indexer(law.table[name])]
                chance = law.past(limit, 1)
                likely = chance >= _WORTH_LISTING
                rows = law.table.loc[likely, ["time", name]].rename(columns={name: "index"})
                rows.insert(1, "element", name)
                rows = rows.assign(loading_percent=law.value[likely], limit_percent=limit[likely])
                parts.append(rows.assign(probability=chance[likely], phase=_phase(law.table, likely)))
        return self._listed(parts)

    def _voltages(self) -> Iterator[tuple[_Law, tuple[int, ...]]]:
        """The estimates and then the phases' readings, each with the sides on which it is checked."""
        if worst(self.bus, VM_MIN) == VM:
            yield _Law.of(self.bus, VM), (-1, 1)
        else:
            yield _Law.of(self.bus, VM_MIN), (-1,)
            yield _Law.of(self.bus, VM_MAX), (1,)
        for law in self._read("bus"):
            yield law, (-1, 1)

    def _read(self, element: str) -> Iterator[_Law]:
        if len(self.phases) and len(rows := self.phases[self.phases["element"] == element]):
            std = rows["std"].to_numpy()
            yield _Law(rows.rename(columns={"index": element}), rows["value"].to_numpy(), std, std)

    def _listed(self, parts: list[pd.DataFrame]) -> pd.DataFrame:
        return with_names(pd.concat(parts, ignore_index=True), element_names(self.grid))

    def write_to(self, net: "pandapowerNet", time: object = None) -> None:
        """Fill ``net``'s res_bus_est, res_line_est and res_trafo_est with one snapshot.

        ``time`` may be left out if there is only one.
        """
        times = self.bus["time"].unique()
        if time is None and len(times) == 1:
            time = times[0]
        if not (self.bus["time"] == time).any():
            raise InputError(f"time must be one of the result's: {listing(times, 3)}")
        tables = {name: getattr(self, name).drop(columns="name", errors="ignore") for name in ("bus", "line", "trafo")}
        tables = {
            name: rows[rows["time"] == time].drop(columns="time").set_index(name) for name, rows in tables.items()
        }
        for name, rows in tables.items():
            if set(rows.index) != set(net[name].index):
                raise InputError(f"the net's {name} table is not that of the grid that was estimated")
        for name, rows in tables.items():
            net[f"res_{name}_est"] = rows.reindex(net[name].index)
