"""What values that repeat exactly show: a sentinel for a gap, or a sensor that is stuck, coarse, slow or at rest."""

import math
import re
from typing import NamedTuple

import numpy as np

from lightning_gtl.domains.sensors.past import Past

SHORTEST_RUN = 8
# Fewer visits to a level may be chance, and fewer distinct values have no range to speak of.
FEWEST_VISITS, _FEWEST_DISTINCT = 3, 8
_MOST_SENTINELS = 3  # at each end of the range
_COMPARED_SENSORS = 64  # among many more, rounded values would tie however much they differ
_INTEGER_LIMITS = {2**bits - less for bits in (15, 16, 31, 32) for less in (0, 1)}


class Runs:
    """Each column's runs of equal values, gaps aside."""

    def __init__(self, values: np.ndarray) -> None:
        self.places, self.times = np.nonzero(~np.isnan(values.T))
        self.shape = values.shape
        known = values[self.times, self.places]
        changes = (np.diff(self.places, prepend=-1) != 0) | (np.diff(known, prepend=np.nan) != 0)
        self.starts = np.flatnonzero(changes)
        self.lengths = np.diff(self.starts, append=len(known))
        self.ends = self.starts + self.lengths - 1
        self.sensors, self.levels = self.places[self.starts], known[self.starts]

    def counts(self, limits: list[float]) -> tuple[np.ndarray, np.ndarray]:
        """By column: the runs and the values that are at none of these levels."""
        free, columns = ~np.isin(self.levels, limits), self.shape[1]
        return np.bincount(self.sensors, free, columns), np.bincount(self.sensors, free * self.lengths, columns)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """By run, of ``values`` [T, N]."""
        return np.add.reduceat(values[self.times, self.places].astype(float), self.starts) / self.lengths

    def cells(self, chosen: np.ndarray) -> np.ndarray:
        """[T, N]: the values of the ``chosen`` runs."""
        found = np.zeros(self.shape, dtype=bool)
        found[self.times, self.places] = np.repeat(chosen, self.lengths)
        return found

    def end_within(self, rows: int) -> np.ndarray:
        """By run: whether it ends in the last ``rows``."""
        return self.times[self.ends] >= self.shape[0] - rows

    def habitual(self) -> np.ndarray:
        """By run: whether its sensor has reached and left that level on other occasions, for about as long."""
        found = np.zeros(len(self.starts), dtype=bool)
        long = np.flatnonzero(self.lengths >= SHORTEST_RUN // 2)
        keys = self.sensors[long] + 1j * self.levels[long]
        _, group, visits = np.unique(keys, return_inverse=True, return_counts=True)
        others = np.bincount(group, self.lengths[long])[group] - self.lengths[long]
        found[long] = (visits[group] >= FEWEST_VISITS) & (self.lengths[long] * (visits[group] - 1) <= 4 * others)
        return found


def isolated_levels(values: np.ndarray) -> list[tuple[float, bool]]:
    """Exact values beyond a void as wide as the range of the others, and whether each looks like a sentinel.

    A storm is as far out, but each of its readings has a value of its own.
    """
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) < FEWEST_VISITS:
        return []
    low, middle, high = np.quantile(distinct, [0.2, 0.5, 0.8], method="nearest")
    low = max(low, distinct[min(_MOST_SENTINELS, len(distinct) // 3)])
    high = min(high, distinct[-2])
    found = []
    for ends, visits in ((distinct, counts), (distinct[::-1], counts[::-1])):
        inner = ends[1 : min(_MOST_SENTINELS, (len(ends) - 1) // 2) + 1]
        set_off = np.abs(inner - ends[: len(inner)]) > np.maximum(2 * (high - low), np.abs(inner - middle))
        for index in range(np.flatnonzero(set_off).max(initial=-1) + 1):
            is_sentinel = _looks_like_a_sentinel(ends[index], max(abs(low), abs(high)))
            if is_sentinel or (visits[index] >= FEWEST_VISITS and len(distinct) > _FEWEST_DISTINCT):
                found.append((float(ends[index]), is_sentinel))
    return found


def _looks_like_a_sentinel(level: float, usual: float) -> bool:
    """All nines, the limit of an integer type, or a fill value such as NetCDF's 9.97e36."""
    nines = re.fullmatch(r"9\.9+0*e\+.*", f"{abs(level):.6e}")
    return bool(nines) or abs(level) in _INTEGER_LIMITS or abs(level) > 1e6 * usual > 0


class Repeats(NamedTuple):
    """Masks [T, N]."""

    frozen: np.ndarray  # too long at a level amid its other values, where nothing would hold it
    pinned: np.ndarray  # too long at a level beyond its other values, as a dead sensor or a closed road is
    saturated: np.ndarray  # too long at its highest or lowest, which it came to by degrees, unlike most sensors
    habitual: np.ndarray  # at a level that it often rests at


def repeats(readings: np.ndarray, history: Past | None) -> Repeats:
    """Weighs each run against the chance with which a value repeats: at that sensor, or at a typical one."""
    nothing = np.zeros(readings.shape, dtype=bool)
    last = readings[:0] if history is None else history.values(slice(-SHORTEST_RUN, None))
    recent = Runs(np.concatenate([last, readings]))
    if recent.lengths.max(initial=0) < SHORTEST_RUN // 2:
        return Repeats(nothing, nothing, nothing, nothing)
    if history is not None and (habits := _mere_habits(readings, history, recent)) is not None:
        return Repeats(nothing, nothing, nothing, habits)
    known = readings if history is None else np.concatenate([history.values(), readings])
    runs = Runs(known)
    habitual = runs.habitual()
    long = _too_long(runs, known, int(np.sum(~np.isnan(readings))), history is None) & ~habitual
    frozen, pinned, saturated = np.zeros((3, len(long)), dtype=bool)
    for run in np.flatnonzero(long):
        level, series = runs.levels[run], known[:, runs.sensors[run]]
        series = series[~np.isnan(series)]
        others = series[series != level]
        if len(others) and others.min() < level < others.max():
            frozen[run] = True
        else:
            (saturated if _is_approached(level, series) else pinned)[run] = True
    # Car parks fill up and plants go on standby. But one sensor among many may have frozen at its highest.
    if len(np.unique(runs.sensors[saturated | (habitual & (runs.lengths >= SHORTEST_RUN))])) > 0.2 * known.shape[1]:
        saturated[:] = False
    # The highest of a few values shows no limit.
    unproven = saturated & (np.bincount(runs.sensors)[runs.sensors] < 3 * SHORTEST_RUN)
    pinned |= unproven
    saturated &= ~unproven
    return Repeats(*(runs.cells(each)[-len(readings) :] for each in (frozen, pinned, saturated, habitual)))


def _mere_habits(readings: np.ndarray, history: Past, recent: Runs) -> np.ndarray | None:
    """The habitual readings, if no other run among them is long. It reads the past of the sensors that repeat alone."""
    # A sensor's first run may have begun before the ``recent`` rows.
    may_be_long = (recent.lengths >= SHORTEST_RUN // 2) | (np.diff(recent.sensors, prepend=-1) != 0)
    columns = np.unique(recent.sensors[may_be_long & recent.end_within(len(readings))])
    runs = Runs(np.concatenate([history.at(columns).values(), readings[:, columns]]))
    habitual = runs.habitual()
    if ((runs.lengths >= SHORTEST_RUN) & ~habitual & runs.end_within(len(readings))).any():
        return None
    found = np.zeros(readings.shape, dtype=bool)
    found[:, columns] = runs.cells(habitual)[-len(readings) :]
    return found


def _is_approached(level: float, series: np.ndarray) -> bool:
    """Whether a sensor comes to a level and leaves it by steps like its others."""
    steps, at = np.abs(np.diff(series)), series == level
    ordinary, to_and_from = steps[~at[1:] & ~at[:-1]], steps[at[1:] != at[:-1]]
    return len(ordinary) > 1 and bool(np.median(to_and_from) <= 1.5 * np.quantile(ordinary, 0.95))


def unanimous(values: np.ndarray) -> np.ndarray:
    """[T, N]: where all sensors give one value although they usually differ, as a feed does that writes 0 for a gap."""
    read = ~np.isnan(values)
    least = np.fmin.reduce(values, axis=1)
    agreed = (least == np.fmax.reduce(values, axis=1)) & (read.sum(1) > FEWEST_VISITS)
    others = values[~agreed]
    steps = np.diff(np.sort(others[:, :: -(-values.shape[1] // _COMPARED_SENSORS)], axis=1), axis=1)
    if not agreed.any() or np.sum(steps == 0) >= np.sum(steps > 0):
        return np.zeros_like(read)
    # A floor that other values come down to, as sunlight does at dusk, explains it.
    distinct = np.unique(others[~np.isnan(others)])
    near = max(0.02 * np.ptp(distinct), 1.5 * np.diff(distinct).min())
    for end, sign in ((distinct[0], 1), (distinct[-1], -1)):
        agreed &= np.abs(least - (end - sign * near / 2)) > 0.501 * near
    return agreed[:, None] & read


def _too_long(runs: Runs, known: np.ndarray, tested: int, no_history: bool) -> np.ndarray:
    if runs.lengths.max() < SHORTEST_RUN:
        return np.zeros(len(runs.lengths), dtype=bool)
    limits = _shared_limits(known)
    changes, values = runs.counts(limits)
    if not (changes > 1).any():
        return np.zeros(len(runs.lengths), dtype=bool)
    typical = np.median(1 - changes[changes > 1] / values[changes > 1])
    # Without the run itself, and with two more values that repeat as is typical.
    others = (values[runs.sensors] - runs.lengths).clip(0)
    chance = np.maximum(typical, (others - (changes[runs.sensors] - 1) + 2 * typical) / (others + 2))
    # A sensor that swings by little more than the record's last digit may well never change.
    resolution = np.diff(np.unique(runs.levels)).min(initial=np.inf)
    spread = np.quantile(np.nanstd(known[:, changes > 1], 0), 0.1)
    coarse = (changes[runs.sensors] <= 1) & (spread < resolution) & no_history
    needed = 2 * math.log(0.01 / tested) / np.log(chance.clip(0.01, 0.999))
    return (runs.lengths >= needed.clip(SHORTEST_RUN)) & ~np.isin(runs.levels, limits) & ~coarse


def _shared_limits(values: np.ndarray) -> list[float]:
    """A floor or a ceiling that several sensors share, and that other values come close to: no rain, an empty stop."""
    found = []
    for sign in (1, -1):
        known = sign * values[~np.isnan(values)]
        level = np.quantile(known, 0.005, method="lower")
        sharing = (sign * values == level).any(0).sum()
        above = np.unique(known[known > level])
        close = len(above) < 2 or above[0] - level <= max((above[-1] - above[0]) / 4, 3 * (above[1] - above[0]))
        if close and sharing >= max(2, 0.25 * values.shape[1]):
            found.append(sign * level)
    return found
