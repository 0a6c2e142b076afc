"""Readings that move too little. They may lie near the snapshots' mean, where no misfit shows them."""

import numpy as np

from lightning_gtl.certificate.reasons import Verdict
from lightning_gtl.data.series_order import independent_count
from lightning_gtl.errors import listing
from lightning_gtl.inference.low_rank import evenly
from lightning_gtl.inference.snapshot_fit import Experience

_FEWEST_STATES, _FEWEST_NODES, _COMPARED_SNAPSHOTS = 8, 4, 400
# Values are alike within so many deviations of the noise, or this share of their channel's scale.
_NOISES, _SCALE = 3.0, 0.01
# Shares of the snapshots: that show a sensor at rest at its level, and that are calmer than any sound stretch.
_RESTING, _CALMEST = 0.2, 0.01
_TOLERATED = 0.05  # of the readings' snapshots, which rounding may make all alike


def stillness(experience: Experience, readings: np.ndarray) -> Verdict | None:
    """A refusal of ``readings`` [S, N, X] that hold still, or all give one value, where the kept snapshots do not."""
    nodes, channels = np.nonzero(~np.isnan(readings).all(axis=0))
    modes, entries = experience.modes, nodes * experience.channels + channels
    values, mean, scale = readings[:, nodes, channels], modes.mean[entries], modes.scale[entries]
    kept = mean + scale * (modes.scores[evenly(len(modes.scores), _COMPARED_SNAPSHOTS)] @ modes.basis[entries].T)
    reach = scale * np.maximum(_NOISES * np.sqrt(experience.noise[entries]), _SCALE)
    anomalies, read = np.nan_to_num((values - mean) / scale), ~np.isnan(values)
    states, level = independent_count(anomalies), np.fmin.reduce(values)

    holds_still = (level == np.fmax.reduce(values)) & (states * read.mean(axis=0) >= _FEWEST_STATES)
    is_stuck = holds_still & ((np.abs(kept - level) <= reach).mean(axis=0) < _RESTING)
    for own in (channels == each for each in np.unique(channels)):
        if _all_alike(values[:, own]).mean() > _TOLERATED and np.ptp(kept[:, own], axis=1).min() > reach[own].max():
            is_stuck |= own
    if is_stuck.any():
        return Verdict.of("stuck", nodes=listing(np.unique(nodes[is_stuck]), 3))
    calmest = np.quantile(np.square((kept - mean) / scale) @ read.sum(axis=0), _CALMEST)
    varies = independent_count(anomalies - anomalies.mean(axis=0)) >= _FEWEST_STATES
    return Verdict.of("too_calm") if varies and np.square(anomalies).sum() < calmest / 2 else None


def _all_alike(values: np.ndarray) -> np.ndarray:
    """By snapshot, of ``values`` [S, sensors]."""
    has_enough = np.count_nonzero(~np.isnan(values), axis=1) >= max(_FEWEST_NODES, values.shape[1] / 2)
    return has_enough & (np.fmin.reduce(values, axis=1) == np.fmax.reduce(values, axis=1))
