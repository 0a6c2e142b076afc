"""What an estimate leaves of a series, for the diagnosis."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lightning_gtl.certificate.findings import Finding
from lightning_gtl.domains.power.angle_reference import for_any_reference
from lightning_gtl.domains.power.meters import ACCURACY
from lightning_gtl.domains.power.pandapower_net import PandapowerGrid
from lightning_gtl.domains.power.reading_rows import ReadingRows
from lightning_gtl.domains.power.readings import Readings
from lightning_gtl.domains.power.solver.gross_errors import DEFAULT_STD, DISAGREES, FLIPPED, KEPT, weigh
from lightning_gtl.domains.power.solver.passes import Screen, screen

# In radians from the estimate. No fault of the net explains more, and the solver would not converge on it.
_FARTHEST_ANGLE = 0.2


@dataclass
class Record:
    """Arrays are [snapshots, meters], in the solver's units. A meter is one quantity at one place."""

    net: PandapowerGrid
    rows: ReadingRows
    table: Readings  # the whole series, of which one state of the net may have only some snapshots
    at: np.ndarray  # [snapshots]: their places in it
    place: np.ndarray  # [meters]
    kind: np.ndarray  # [meters]
    values: np.ndarray  # NaN where unread
    std: np.ndarray  # NaN where unread or impossible
    reason: np.ndarray
    residual: np.ndarray  # the screen's: leave-one-out, in standard deviations
    fitted: np.ndarray
    voltage: np.ndarray  # [snapshots, nodes]
    freed: np.ndarray  # [snapshots, the system's transformers]: whether the ratio was estimated

    @cached_property
    def row(self) -> np.ndarray:
        return self.rows.row[self.place]

    @cached_property
    def on_branch(self) -> np.ndarray:
        return self.row >= self.voltage.shape[1]

    @cached_property
    def is_voltmeter(self) -> np.ndarray:
        return ~self.on_branch & (self.kind == 0)

    @cached_property
    def at_slack(self) -> np.ndarray:
        return np.isin(self.row, np.flatnonzero(self.net.grid.slack))

    @cached_property
    def is_customers_power(self) -> np.ndarray:
        return ~self.on_branch & ~self.at_slack & (self.kind >= 2)

    @cached_property
    def is_plausible(self) -> np.ndarray:
        """Kept, or set aside only for what other readings and the net say."""
        is_far = (self.kind == 1) & (np.abs(self.values - self.fitted) > _FARTHEST_ANGLE)
        return ~np.isnan(self.std) & np.isin(self.reason, (KEPT, FLIPPED, DISAGREES)) & ~is_far

    def ends(self, times: slice) -> tuple[int, int]:
        """The first and last of these snapshots, in the whole series."""
        return int(self.at[times.start]), int(self.at[times.stop - 1])

    def screened(self, times: np.ndarray, lags: np.ndarray | int = 0, heard: np.ndarray | bool = True) -> Screen:
        """These snapshots anew, with each meter's reading from ``lags`` later, and only those that are ``heard``."""
        raw = np.full((len(times), *self.table.values.shape[1:]), np.nan)
        raw[:, self.place, self.kind] = self.table.values[self.at[times, None] + lags, self.place, self.kind]
        values = self.rows.signal(raw)
        weight, shape = np.zeros(values.shape), values.shape
        weight[:, self.row, self.kind] = heard * self.std[times] ** -2.0
        weight[np.isnan(values) | (weigh(self.rows.system, values, DEFAULT_STD, np.array(ACCURACY))[1] > 0)] = 0
        return for_any_reference(screen)(
            self.rows.system, values, np.nan_to_num(weight), np.zeros(shape, np.int8), True
        )

    def finding(self, kind: str, meter: int | np.integer, times: slice, evidence: str, remedy: str) -> Finding:
        """On a meter's place. The ``evidence`` follows the meter's quantity."""
        element, position, quantity = self.rows.describe(self.place[meter], self.kind[meter])
        return Finding(kind, element, position, *self.ends(times), f"{quantity} {evidence}", remedy)


def runs(flags: np.ndarray) -> np.ndarray:
    """[runs, (start, stop)] of the true stretches."""
    return np.flatnonzero(np.diff(np.r_[False, flags, False])).reshape(-1, 2)


def lasting(flags: np.ndarray, length: int) -> np.ndarray:
    """The ``flags`` [snapshots, ...] that are part of a run of at least this length."""
    if len(flags) < length:
        return np.zeros_like(flags)
    starts, found = np.all(sliding_window_view(flags, length, axis=0), axis=-1), np.zeros_like(flags)
    for offset in range(length):
        found[offset : offset + len(flags) - length + 1] |= starts
    return found
