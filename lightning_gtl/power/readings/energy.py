"""The interval over which energies were counted."""

from dataclasses import replace

import numpy as np
import pandas as pd

from lightning_gtl.errors import InputError
from lightning_gtl.power.readings.headers import UNITS
from lightning_gtl.power.readings.series import Series, concatenated
from lightning_gtl.power.readings.settings import Notes, Options
from lightning_gtl.power.readings.units import Scales

_ASK = "give interval_minutes (--interval-minutes)"
# So many values in a row never fall in a load profile, nor does one stay past this share of the rating.
_LONG_RISE, _PAST_RATING = 48, 1.5
# Times that a meter may skip in a regular pattern through mere gaps.
_BY_CHANCE = 3


def with_intervals(
    found: list[Series], times: pd.Index, scales: Scales, options: Options, notes: Notes
) -> list[Series]:
    """The same series, where each energy has its minutes."""
    unstated = [each for each in found if each.field.is_energy and not each.field.minutes]
    minutes = options.interval_minutes
    if unstated and minutes is None:
        minutes = _spacing(_by_time(concatenated(unstated)), times, unstated[0].field.label)
    timed = []
    for series in found:
        if series.field.is_energy:
            own = series.field.minutes or float(minutes or 0)
            series = replace(series, field=replace(series.field, minutes=own))
            _refuse_counters(series, own, scales)
            notes.say(f"{series.field.label} is energy in {own:g} minutes")
        timed.append(series)
    return timed


def _by_time(series: Series) -> pd.DataFrame:
    rows = pd.DataFrame({"place": series.place, "time": series.time, "value": series.value})
    return rows.drop_duplicates(["place", "time"]).sort_values("time", kind="stable")


def _refuse_counters(series: Series, minutes: float, scales: Scales) -> None:
    rows = _by_time(series)
    meters = rows.assign(rise=rows.groupby("place")["value"].diff()).groupby("place")
    rises = meters.agg(least=("rise", "min"), most=("rise", "max"), count=("rise", "count"), last=("value", "max"))
    rises = rises[(rises["count"] >= 2) & ((rises["least"] != 0) | (rises["most"] != 0))]
    power = rises["last"] * UNITS[series.field.quantity][str(series.field.unit)] * 60 / minutes
    telling = (rises["count"] >= _LONG_RISE) | (power > _PAST_RATING * scales.mva[rises.index])
    if ((rises["least"] >= 0) & telling).mean() > 0.5:
        raise InputError(f"{series.field.label} only ever rises, like a meter's counter: give the energy per interval")


def _spacing(rows: pd.DataFrame, times: pd.Index, label: str) -> float:
    """In minutes: the step of the times, which may have gaps."""
    if not isinstance(times, pd.DatetimeIndex | pd.TimedeltaIndex) or len(times) < 2:
        raise InputError(f"{label} is energy, and the times do not show its interval: {_ASK}")
    clock = np.round((times - times[0]).total_seconds().to_numpy())
    own = clock[rows["time"].unique()]
    steps = np.diff(own if len(own) > _BY_CHANCE else clock)
    step = steps.min()
    if not step or (steps % step).any() or np.mean(steps == step) < 0.5:
        raise InputError(f"{label} is energy, and the times are unevenly spaced: {_ASK}")
    # A meter that reports throughout, but only at every nth time, may count over a longer interval.
    gaps = pd.Series(clock[rows["time"]]).groupby(rows["place"].to_numpy()).diff()
    gaps = gaps.groupby(rows["place"].to_numpy()).agg(["min", "max", "count"])
    throughout = (gaps["count"] >= 2) & ((gaps["count"] + 2) * gaps["min"] > np.ptp(own) + step)
    skipped = gaps["count"] * (gaps["min"] / step - 1)
    if (slower := gaps["min"][throughout & (gaps["min"] == gaps["max"]) & (skipped > _BY_CHANCE)]).any():
        raise InputError(
            f"{label} comes every {step / 60:g} minutes from some meters and every {slower.iloc[0] / 60:g} from "
            f"others: {_ASK} if all count over the same, or give each a unit such as kWh/15min"
        )
    return float(step / 60)
