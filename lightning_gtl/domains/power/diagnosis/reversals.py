"""Whether a power of the unexpected sign is a flipped reading, or flows that way."""

import numpy as np

from lightning_gtl.domains.power.diagnosis.meter_faults import beyond_ratings
from lightning_gtl.domains.power.diagnosis.record import Record
from lightning_gtl.domains.power.solver.gross_errors import FLIPPED

# Readings in a row, and the share of the ends of such runs at which the power must pass through zero.
_IN_A_ROW, _SMOOTH_ENDS = 3, 0.25


def _passes_through_zero(series: np.ndarray) -> bool:
    """A flipped sign jumps by twice the power's usual size. A true reversal fades out, and then grows the other way."""
    negative = series < 0
    turns = np.flatnonzero(np.diff(negative)) + 1
    lengths = np.diff(np.r_[0, turns, len(series)])
    turns = turns[np.minimum(lengths[:-1], lengths[1:]) >= _IN_A_ROW]
    if not len(turns):
        return False
    usual = max(np.median(series[~negative]), -np.median(series[negative]))
    return bool(np.mean(np.abs(series[turns] - series[turns - 1]) < usual) >= _SMOOTH_ENDS)


def true_reversals(record: Record) -> np.ndarray:
    """[snapshots, meters]: powers past the ratings that were taken for flipped, but that their own series bears out."""
    found = np.zeros(record.values.shape, bool)
    meters, beyond = beyond_ratings(record)
    doubted = (beyond["generation"] | beyond["load"]) & (record.reason[:, meters] == FLIPPED)
    for column in np.flatnonzero(doubted.any(axis=0)):
        meter = meters[column]
        found[:, meter] = doubted[:, column] & _passes_through_zero(record.values[record.is_plausible[:, meter], meter])
    return found
