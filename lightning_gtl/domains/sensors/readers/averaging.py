"""Means of the readings that share a time, or a step of time: round the circle for angles, and minding limits."""

from collections.abc import Sequence
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from lightning_gtl.errors import InputError, listing, refusing
from lightning_gtl.io.limits import check_limit
from lightning_gtl.tables.notes import Notes


class Cells(NamedTuple):
    values: np.ndarray
    below_limit: np.ndarray  # int8: 1 where the true value lies below the number, -1 above it, and otherwise 0


def angle_channels(angles: bool | Sequence[bool], channels: int) -> np.ndarray:
    if (flags := np.asarray(angles)).dtype != bool or flags.shape not in ((), (channels,)):
        raise InputError(f"angles must be True, False, or one of those for each of the {channels} channels")
    return np.broadcast_to(flags, channels)


def drop_non_angles(cells: Cells, is_angle: np.ndarray, notes: Notes) -> None:
    """In place. A code such as 999 would otherwise pass for a direction."""
    if not is_angle.any():
        return
    if (cells.below_limit * is_angle).any():
        raise InputError("an angle has no detection limit: leave such readings out")
    if (codes := is_angle & (np.abs(cells.values) > 360)).any():
        notes.warn(f"{listing(f'{each:g}' for each in np.unique(cells.values[codes]))} is no angle, and is a gap")
        cells.values[codes] = np.nan


def averaged(groups: np.ndarray, cells: Cells, is_angle: np.ndarray) -> tuple[np.ndarray, Cells, np.ndarray]:
    """The distinct ``groups``, their means, and whether each is an angle. All arrays are flat, without gaps.

    A mean of bounds is a bound. Beside measured values, one below its limit counts as half of that.
    """
    distinct, first, group, counts = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(group, values, len(distinct)) / counts

    side = np.trunc(mean(cells.below_limit)).astype(np.int8)
    halved = (cells.below_limit > 0) & (side[group] == 0) & (cells.values > 0)
    values = np.where(halved, cells.values / 2, cells.values)
    # As departures from the first, so that one value, however often it repeats, keeps every digit.
    departures = values - values[first][group]
    means = values[first] + mean(departures)
    if is_angle.any():
        radians = np.radians(departures)
        turn = np.degrees(np.arctan2(mean(np.sin(radians)), mean(np.cos(radians))))
        start = -180 * (values[is_angle] < 0).any()
        turned = np.where(turn == 0, values[first], (values[first] + turn - start) % 360 + start)
        means = np.where(is_angle[first], turned, means)
    return distinct, Cells(means, side), is_angle[first]


def stepped(times: pd.Index, step: object, width: int) -> tuple[np.ndarray, pd.Index]:
    """The step in which each of the sorted ``times`` lies, and the steps' starts. A snapshot has ``width`` values."""
    is_time = isinstance(times, pd.DatetimeIndex | pd.TimedeltaIndex)
    if not is_time and times.dtype.kind not in "iuf":
        raise InputError(f"a step needs dates or numbers for times, not such as {times[0]!r}")
    wanted = "a length of time, such as 15min, 1h or 1d" if is_time else "a positive number, as the times are numbers"
    with refusing(fault := f"the step must be {wanted}, not {step!r}", TypeError, ValueError, OverflowError):
        length = pd.Timedelta(step) if is_time else float(str(step))
    has_no_unit = isinstance(step, Real) or str(step).replace(".", "").isdecimal()
    if not length > 0 * length or (is_time and has_no_unit):
        raise InputError(fault)
    check_limit(f"the series at a step of {step}", int((times[-1] - times[0]) / length + 1) * width, "cells")
    if is_time:
        counts = pd.Series(0, times).resample(length).size()
        return np.arange(len(counts)).repeat(counts), counts.index
    places = np.floor(times.to_numpy() / length + 1e-9).astype(np.int64)
    starts = np.arange(places[0], places[-1] + 1) * (int(length) if length.is_integer() else length)
    return places - places[0], pd.Index(starts, name=times.name)


def by_snapshot(cells: Cells, rows: np.ndarray, count: int, is_angle: np.ndarray) -> Cells:
    """[T, N, C] as ``count`` snapshots, of which ``rows`` [T] gives each row's."""
    known, width = ~np.isnan(cells.values), cells.values[0].size
    groups = (rows[:, None] * width + np.arange(width)).reshape(known.shape)
    flat = Cells(cells.values[known], cells.below_limit[known])
    places, means, _ = averaged(groups[known], flat, np.broadcast_to(is_angle, known.shape)[known])
    return on_grid((count, *known.shape[1:]), places, means)


def on_grid(shape: tuple[int, ...], places: np.ndarray, cells: Cells) -> Cells:
    grid = Cells(np.full(shape, np.nan), np.zeros(shape, np.int8))
    for whole, own in zip(grid, cells, strict=True):
        whole.put(places, own)
    return grid
