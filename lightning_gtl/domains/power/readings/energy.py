"""The interval over which energies were counted.

An energy is divided by the first of these that is given:

1. The unit's interval, as in `kWh/15min`.
2. A column `interval_minutes` of the mapping, or of the readings.
3. The option `interval_minutes`.
4. The row's start and end. The end may be inclusive, as in 00:00 to 00:14. A row that spans shorter ones of its meter
   is a total, and is rejected.
5. The step of that meter's own times, which may have gaps. Meters may differ, which gives a warning, and one may change
   its step for 12 readings or more.

It takes 7 readings to show a step. A meter with fewer follows the others, unless its readings could be those of a
longer interval: then they are rejected, and if that goes for half of the meters the file is refused. So are uneven
steps, and counters that only rise. Where a power is read too, it is used instead.
"""

from collections import defaultdict

import numpy as np
import pandas as pd

from lightning_gtl.domains.power.readings.headers import UNITS
from lightning_gtl.domains.power.readings.series import Series
from lightning_gtl.domains.power.readings.steps import Schedule, step_minutes
from lightning_gtl.domains.power.readings.units import Scales
from lightning_gtl.errors import InputError, listing
from lightning_gtl.tables.notes import Notes

# So many values in a row never fall in a load profile, nor does one stay past this share of the rating.
_LONG_RISE, _PAST_RATING = 48, 1.5
# A counter may fall once in so many rises, at a reset or a glitch.
_RISES_PER_FALL = 20
_IN_DOUBT = "its meter's times do not show its interval: give interval_minutes (--interval-minutes)"


def intervals(
    stated: np.ndarray, schedule: Schedule, times: pd.Index, label: str, notes: Notes
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Each reading's minutes, and by reason which have none. Where ``stated`` is NaN, its meter's step gives them."""
    minutes, unstated = stated.copy(), np.isnan(stated) & (schedule.time >= 0)
    if unstated.any():
        minutes[unstated] = step_minutes(schedule, unstated, times, label)
        if len(steps := np.unique(minutes[unstated & ~np.isnan(minutes)])) > 1:
            shown = listing(f"{step:g}" for step in steps)
            notes.warn(f"the energies come every {shown} minutes: each is taken to count over its own meter's step")
    faults = {"the row's interval or end is not valid": stated <= 0, _IN_DOUBT: np.isnan(minutes)}
    return minutes, faults | {"it is a total of other rows": _totals(stated, schedule.time, schedule.meter, times)}


def _totals(minutes: np.ndarray, time: np.ndarray, meter: np.ndarray, times: pd.Index) -> np.ndarray:
    """The readings whose interval holds a much shorter one of the same meter, as a day's sum does."""
    known, found = (minutes > 0) & np.isfinite(minutes) & (time >= 0), np.zeros(len(time), dtype=bool)
    if not isinstance(times, pd.DatetimeIndex) or not known.any() or minutes[known].max() < 2 * minutes[known].min():
        return found
    start = ((times - times[0]).total_seconds() / 60).to_numpy()[time[known]]
    groups = pd.DataFrame({"meter": meter[known], "start": start, "less": -minutes[known]})
    by_span = groups.groupby(["meter", "start", "less"])
    spans = by_span.size().reset_index()
    following = spans.groupby("meter").shift(-1)
    holds = (following["start"] < spans["start"] - spans["less"]) & (2 * following["less"] >= spans["less"])
    found[known] = holds.to_numpy()[by_span.ngroup()]
    return found


def check_energies(found: list[Series], scales: Scales, notes: Notes) -> None:
    """Refuse counters, and tell the intervals."""
    minutes = defaultdict(set)
    for series in found:
        if series.field.is_energy and series.field.minutes:
            _refuse_counters(series, series.field.minutes, scales)
            minutes[series.field.label].add(series.field.minutes)
    for label, own in minutes.items():
        notes.say(f"{label} is energy in {listing(f'{each:g}' for each in sorted(own))} minutes")


def _refuse_counters(series: Series, minutes: float, scales: Scales) -> None:
    rows = pd.DataFrame({"place": series.place, "time": series.time, "value": series.value})
    rows = rows.drop_duplicates(["place", "time"]).sort_values("time", kind="stable")
    step = rows.groupby("place")["value"].diff()
    meters = rows.assign(step=step, rise=step > 0, fall=step < 0).groupby("place")
    meters = meters.agg(rises=("rise", "sum"), falls=("fall", "sum"), count=("step", "count"), last=("value", "max"))
    meters = meters[(meters["count"] >= 2) & (meters["rises"] + meters["falls"] > 0)]
    power = meters["last"] * UNITS[series.field.quantity][str(series.field.unit)] * 60 / minutes
    long_rise = (meters["count"] >= _LONG_RISE) & (meters["falls"] * _LONG_RISE <= meters["rises"])
    telling = long_rise | (power > _PAST_RATING * scales.mva[meters.index])
    if ((meters["falls"] * _RISES_PER_FALL <= meters["rises"]) & telling).mean() > 0.5:
        raise InputError(f"{series.field.label} only ever rises, like a meter's counter: give the energy per interval")
