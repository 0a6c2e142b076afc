"""One value for each time, place and quantity, from rows that may repeat, contradict or complete each other.

Equal rows count once. Differing ones are merged by their accuracy if each has a standard deviation and lies within 4 of
them from the mean. Otherwise all are rejected.

Import is what the bus draws from the grid, also at a slack, and export is what it feeds in. If a meter reports both,
half a pair is rejected. If it only ever reports one, the other is taken for 0. At a bus that can flow the other way,
that gives a warning, and a reading of 0 is rejected.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from lightning_gtl.domains.power.readings.series import Rejected, Series, concatenated
from lightning_gtl.domains.power.readings.units import Scales
from lightning_gtl.errors import listing
from lightning_gtl.tables.notes import Notes

# Values this near each other differ by rounding alone; those with a stated accuracy may differ by so many sigma.
_ROUNDING, _SIGMAS = 1e-5, 4.0
_DIRECTIONS = ("import", "export")


def cells(series: Series, places: int) -> np.ndarray:
    return series.time.astype(np.int64) * places + series.place


def repeats(series: Series, snapshots: int, places: int) -> np.ndarray:
    """Which readings share their time and place with another."""
    cell, order = cells(series, places), np.arange(len(series.value), dtype=np.int32)
    owner = np.empty(snapshots * places, dtype=np.int32)
    owner[cell] = order
    shared = np.zeros(snapshots * places, dtype=bool)
    shared[cell[owner[cell] != order]] = True
    return shared[cell]


def merged(series: Series, rejected: Rejected, notes: Notes) -> Series:
    """Equal values count once. Others are weighed by their accuracy if it explains them, and else none is believed."""
    places = rejected.places.count
    shared = repeats(series, len(rejected.times), places)
    if not shared.any():
        return series
    part = series.only(shared)
    rows = pd.DataFrame({"cell": cells(part, places), "value": part.value})
    rows["std"] = np.nan if part.std is None else part.std
    rows = rows.sort_values("std", kind="stable").drop_duplicates(["cell", "value"])
    rows["weight"] = rows["std"] ** -2
    rows["weighted"] = rows["weight"] * rows["value"]
    group = rows.groupby("cell")
    low, high = (group["value"].transform(extreme) for extreme in ("min", "max"))
    weight = group["weight"].transform("sum")
    mean = group["weighted"].transform("sum") / weight
    equal = (low == high) | (high - low < _ROUNDING * high.abs())
    explained = ((rows["value"] - mean).abs() <= _SIGMAS * rows["std"]).groupby(rows["cell"]).transform("all")
    part = part.only(rows.index.to_numpy())
    conflict, weighed = (~equal & ~explained).to_numpy(), (~equal & explained).to_numpy()
    rejected.without(part, conflict, "another row gives a different value")
    if conflict.any():
        notes.warn(f"set aside {conflict.sum()} values of {series.field.label} that conflict with another row")
    if weighed.any():
        notes.warn(f"merged {weighed.sum()} differing values of {series.field.label} by their accuracy")
    part.value = np.where(weighed, mean, low)
    if part.std is not None:
        part.std = np.where(weighed, weight**-0.5, part.std)
    return concatenated([series.only(~shared), part.only(~conflict & ~rows["cell"].duplicated().to_numpy())])


def _written_negative(export: np.ndarray) -> bool:
    """Some systems write export so. A stray reading of the other sign does not turn the rest."""
    return bool(np.count_nonzero(export < 0) > 3 * np.count_nonzero(export > 0) and export.sum() < 0)


def netted(halves: list[Series], scales: Scales, rejected: Rejected, notes: Notes) -> Series:
    """Import less export. A meter that never reports one of them is taken to have none."""
    places, size = rejected.places.count, len(rejected.times) * rejected.places.count
    reports, present = np.zeros((2, places), dtype=bool), np.zeros((2, size), dtype=bool)
    sides = [int(half.field.direction == "export") for half in halves]
    for side, half in zip(sides, halves, strict=True):
        reports[side, half.place] = True
    halves = [merged(half, rejected, notes) for half in halves]
    for side, half in zip(sides, halves, strict=True):
        present[side, cells(half, places)] = True
    total, variance, known = np.zeros(size), np.zeros(size), np.zeros(size, dtype=bool)
    for side, half in zip(sides, halves, strict=True):
        both_ways, (own, other) = (scales.feeds, scales.draws)[side], _DIRECTIONS[:: 1 - 2 * side]
        if (doubtful := (reports[side] & ~reports[1 - side] & both_ways)[: len(scales.buses)]).any():
            notes.warn(f"bus {listing(scales.buses[doubtful])} can {other}, but only its {own} is read: taken as net")
        # With nothing one way, the flow the other way is unknown.
        open_ended = (half.value == 0) & both_ways[half.place]
        alone = ~present[1 - side, cells(half, places)] & (reports[1 - side, half.place] | open_ended)
        half = rejected.without(half, alone, f"the {other} that goes with it is missing")
        sign = -1 if side and not _written_negative(half.value) else 1
        cell = cells(half, places)
        total[cell] += sign * half.value
        variance[cell] += np.nan if half.std is None else half.std**2
        known[cell] = True
    cell = np.flatnonzero(known)
    std = None if all(half.std is None for half in halves) else np.sqrt(variance[cell])
    return Series(replace(halves[0].field, direction=None), cell // places, cell % places, total[cell], std)
