"""Tells a stuck sensor from one that is coarse, slow, or at rest on a floor."""

import math

import numpy as np

SHORTEST_RUN = 8
# Kind, column, first and last snapshot, evidence.
Suspects = list[tuple[str, int, int, int, str]]


class _Runs:
    """Each column's runs of equal values, gaps aside."""

    def __init__(self, values: np.ndarray) -> None:
        places, times = np.nonzero(~np.isnan(values.T))
        known, self.columns = values[times, places], values.shape[1]
        starts = np.flatnonzero((np.diff(places, prepend=-1) != 0) | (np.diff(known, prepend=np.nan) != 0))
        self.lengths, self.owners, self.levels = np.diff(starts, append=len(known)), places[starts], known[starts]
        self.first, self.last = times[starts], times[starts + self.lengths - 1]

    def counts(self, rests: list[float]) -> tuple[np.ndarray, np.ndarray]:
        """By column: the runs and the values that are at none of these levels."""
        free = ~np.isin(self.levels, rests)
        return np.bincount(self.owners, free, self.columns), np.bincount(self.owners, free * self.lengths, self.columns)


def _rests(values: np.ndarray) -> list[float]:
    """A floor or a ceiling that several sensors share, and that other values come close to: no rain, an empty stop."""
    found = []
    for sign in (1, -1):
        known = sign * values[~np.isnan(values)]
        level = np.quantile(known, 0.005, method="lower")
        sharing, above = (sign * values == level).any(0).sum(), np.unique(known[known > level])
        close = len(above) < 2 or above[0] - level <= max((above[-1] - above[0]) / 4, 3 * (above[1] - above[0]))
        if close and sharing >= max(2, 0.25 * values.shape[1]):
            found.append(sign * level)
    return found


def stuck(readings: np.ndarray, history: np.ndarray | None) -> Suspects:
    """Runs that are too long for the chance with which a value repeats: at that sensor, or at a typical one."""
    if len(readings) < SHORTEST_RUN or (runs := _Runs(readings)).lengths.max(initial=0) < SHORTEST_RUN:
        return []
    known = readings if history is None else np.concatenate([history, readings])
    rests = _rests(known)
    changes, values = _Runs(known).counts(rests)
    if not (changes > 1).any():
        return []
    typical = np.median((1 - changes / values)[changes > 1])
    # Without the run itself, and with two more values that repeat as is typical.
    others = values[runs.owners] - runs.lengths
    chance = np.maximum(typical, (others - (changes[runs.owners] - 1) + 2 * typical) / (others + 2))
    # A sensor that swings by little more than the record's last digit may well never change.
    step, swing = np.diff(np.unique(runs.levels)).min(initial=np.inf), np.nanstd(known[:, changes > 1], 0)
    coarse = (changes[runs.owners] <= 1) & (np.quantile(swing, 0.1) < step) & (history is None)
    needed = 2 * math.log(0.01 / runs.lengths.sum()) / np.log(chance.clip(0.01, 0.999))
    long = (runs.lengths >= needed.clip(SHORTEST_RUN)) & ~np.isin(runs.levels, rests) & ~coarse
    return [
        ("stuck", owner, first, last, f"it read {level:.6g} {length} times in a row")
        for owner, first, last, level, length in zip(
            *(each[long] for each in (runs.owners, runs.first, runs.last, runs.levels, runs.lengths)), strict=True
        )
    ]
