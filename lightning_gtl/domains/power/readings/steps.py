"""The step at which each meter reports, from times that may have gaps."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from lightning_gtl.errors import InputError
from lightning_gtl.tables.clock_skew import SECOND, rounded

_ASK = "give interval_minutes (--interval-minutes)"
# So few times may skip in a regular pattern through mere gaps.
_BY_CHANCE = 3
# A meter shows its own step by so many gaps, of which this share are one step; or by many that are whole steps.
_FEW, _MOSTLY, _MANY = 6, 2 / 3, 20
# So many equal gaps in a row are the step of that stretch.
_STEADY = 12


class Schedule(NamedTuple):
    """By reading of a power or an energy."""

    time: np.ndarray  # negative if it has none
    meter: np.ndarray  # one series, such as a meter's export
    device: np.ndarray  # the series that are read together


def step_minutes(schedule: Schedule, wanted: np.ndarray, times: pd.Index, label: str) -> np.ndarray:
    """By ``wanted`` reading; NaN where in doubt. A meter with too few readings to show a step follows the file."""
    time, meter, device = (each[wanted] for each in schedule)
    if not isinstance(times, pd.DatetimeIndex | pd.TimedeltaIndex) or len(times) < 2:
        raise InputError(f"{label} is energy, and the times do not show its interval: {_ASK}")
    pairs, example, reading = np.unique(meter * len(times) + time, return_index=True, return_inverse=True)
    meter, time = pd.factorize(pairs // len(times))[0], pairs % len(times)
    goes_on = np.r_[meter[1:] == meter[:-1], False]
    clock = _seconds(times, time, goes_on)
    gap = pd.Series(np.where(goes_on, np.r_[np.diff(clock[time]), 0], np.nan))  # to the meter's next reading
    runs = (gap != gap.shift()).cumsum().to_numpy()
    run = np.bincount(runs)[runs]
    step, shows_step = _own_steps(gap, run, meter)
    if not shows_step.all():
        used = clock[np.unique(time)]
        usual = _even_step(used if len(used) > _BY_CHANCE else clock) or step[shows_step[meter]].min()
        if np.isnan(usual):
            raise InputError(f"{label} is energy, and the times are unevenly spaced: {_ASK}")
        vouched = _keeps_step(schedule, device[example[~goes_on]], ~shows_step, clock, usual)
        others = _sparse_steps(gap, meter, vouched, usual, (step[shows_step[meter]].dropna() == usual).all())
        if 2 * np.isnan(others[~shows_step]).sum() >= len(shows_step):
            _refuse(label, usual, gap[(np.isnan(others) & ~shows_step)[meter]].min())
        step = step.where(shows_step[meter], others[meter])
    # A stretch at another step, too short to prove it.
    strange = (run >= _FEW) & (gap != step) & step.notna()
    return (step.mask(strange | strange.shift(fill_value=False)) / 60).to_numpy()[reading]


def _seconds(times: pd.Index, time: np.ndarray, goes_on: np.ndarray) -> np.ndarray:
    """By snapshot, without the jitter of a logger's clock."""

    def gaps(ticks: np.ndarray) -> np.ndarray:
        return np.diff(ticks[time])[goes_on[:-1]]

    written = times.as_unit("us").asi8
    tidy = rounded(written, gaps(written), written)
    ticks = tidy if len(pd.unique(gaps(tidy))) < len(pd.unique(gaps(written))) else written
    return np.round((ticks - ticks[0]) / SECOND)


def _own_steps(gap: pd.Series, run: np.ndarray, meter: np.ndarray) -> tuple[pd.Series, np.ndarray]:
    """By reading, the step of the steady stretches about it or else its meter's usual gap; by meter, if that holds."""
    steady = gap.where(run >= _STEADY).groupby(meter)
    before, after = steady.shift().groupby(meter).ffill(), steady.bfill()
    step = after.fillna(before).fillna(gap.groupby(meter).transform("median"))
    uneven = gap.notna() & ~(gap % step == 0)
    count = gap.groupby(meter).count()
    regular = (count >= _FEW) & ((gap == step).groupby(meter).sum() >= _MOSTLY * count)
    shows_step = regular & ((steady.count() > 0) | ~uneven.groupby(meter).any())
    changes = before.notna() & after.notna() & (before != after)
    return step.mask(changes | uneven | uneven.shift(fill_value=False)), shows_step.to_numpy()


def _even_step(clock: np.ndarray) -> float | None:
    steps = np.diff(clock)
    step = steps.min()
    return float(step) if step and not (steps % step).any() and np.mean(steps == step) >= 0.5 else None


def _keeps_step(
    schedule: Schedule, devices: np.ndarray, asked: np.ndarray, clock: np.ndarray, step: float
) -> np.ndarray:
    """Whether any series of each ``asked`` device has two readings one step apart."""
    rows = pd.DataFrame(schedule._asdict())[(schedule.time >= 0) & np.isin(schedule.device, devices[asked])]
    rows = rows.assign(time=clock[rows["time"]]).sort_values("time")
    return np.isin(devices, rows["device"][rows.groupby("meter")["time"].diff() == step])


def _sparse_steps(gap: pd.Series, meter: np.ndarray, vouched: np.ndarray, usual: float, all_agree: bool) -> np.ndarray:
    """By meter. One that only ever skips whole longer steps may count over those, unless its device does not."""
    gaps = gap.groupby(meter).agg(["min", "count"])
    common = np.gcd.reduceat(gap.fillna(0).to_numpy(np.int64), np.flatnonzero(np.r_[True, np.diff(meter) > 0]))
    slower = (gaps["count"] >= _MANY) & (gaps["min"] == common) & (common % usual == 0) & (common > 0)
    follows = (common == usual) | (vouched & (common % usual == 0)) | ((common == 0) & all_agree)
    return np.where(slower, common, np.where(follows, usual, np.nan))


def _refuse(label: str, usual: float, other: float) -> None:
    if not other > usual:
        raise InputError(f"{label} is energy, and the times are unevenly spaced: {_ASK}")
    raise InputError(
        f"{label} comes every {usual / 60:g} minutes from some meters and every {other / 60:g} from others, which have "
        f"too few rows to tell: {_ASK} if all count over the same, or give each a unit such as kWh/15min"
    )
