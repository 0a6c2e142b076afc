"""Values in pandapower's units, with the grid's ratings as the judge of what a file can mean.

- **Volts** are phase-to-neutral or line-to-line, whichever fits the bus's rating over that meter's readings. The notes
  say which. `U_LN` and `U_LL` fix it.
- **No unit.** If only one unit fits the ratings, it is taken and named in the notes. Q follows P. An angle always needs
  its unit.
- **A wrong unit** throughout is refused: three quarters of the voltages over 35% from the rating, three quarters of the
  powers or currents past 10 times the rating, or nine tenths of the active powers below 0.2% of it.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from lightning_gtl.domains.power.pandapower_net import PandapowerGrid
from lightning_gtl.domains.power.readings.headers import STANDARD_UNITS, UNITS, Field
from lightning_gtl.domains.power.readings.places import Places
from lightning_gtl.domains.power.readings.series import Series
from lightning_gtl.errors import InputError, listing
from lightning_gtl.tables.notes import Notes

_ROOT_3 = np.sqrt(3)
_USUAL_VOLTAGE = (0.77, 1.25)
# Of a rating. Each range is far narrower than the factor of 1,000 between two units.
_USUAL_SHARE = {"p": (0.005, 2.0), "q": (0.002, 1.5), "i": (0.005, 1.5)}
_FAR_ABOVE, _FAR_BELOW = 10.0, 0.002
# A unit is called wrong if so many readings, and such a share of them, say so.
_ENOUGH, _MOST = 2, 0.75
_SHOWN = {"pu": "per unit"} | {unit.lower(): unit for unit in ("kV", "V", "MW", "kW", "W", "Mvar", "kA", "A")}


@dataclass
class Scales:
    """By place."""

    kilovolts: np.ndarray
    mva: np.ndarray  # the rating; NaN if unknown
    draws: np.ndarray  # whether power can flow that way
    feeds: np.ndarray
    loaded: np.ndarray  # whether a load or a slack is there, so that the power is seldom near 0
    buses: pd.Index

    @classmethod
    def of(cls, network: PandapowerGrid, places: Places) -> "Scales":
        grid, node = network.grid, network.buses.node
        rated = (node >= 0) & grid.rated & (grid.slack | (grid.rating > 0))[node]
        both = grid.slack | (grid.flexible > 0) | (not grid.rated)
        draws = (both | (grid.load.real > 0) | (grid.generation.real < 0))[node]
        feeds = (both | (grid.load.real < 0) | (grid.generation.real > 0))[node]
        ends = [((network.line, network.trafo)[kind], (side, at)) for kind, at, side in places.terminals]
        kilovolts = np.array([branches.kilovolts[end] for branches, end in ends])
        mva = _ROOT_3 * kilovolts * np.array([branches.rated_ka[end] for branches, end in ends])
        mva = np.fmin(np.where(mva > 0, mva, np.nan), grid.rating.sum()) if grid.rated else mva * np.nan
        either = np.ones(len(ends), dtype=bool)
        return cls(
            np.r_[network.buses.kilovolts, kilovolts],
            np.r_[np.where(rated, grid.power_unit[node], np.nan), mva],
            np.r_[draws, either],
            np.r_[feeds, either],
            np.r_[rated & (grid.slack | (grid.load.real > 0))[node], either],
            places.buses,
        )

    def rating(self, series: Series) -> np.ndarray:
        """For each reading, in the standard unit."""
        return (self.mva / (_ROOT_3 * self.kilovolts) if series.field.quantity == "i" else self.mva)[series.place]


def _sample(series: Series) -> Series:
    """Enough readings to judge a unit by. A meter that has failed reads 0, which says nothing of it."""
    telling = np.flatnonzero(np.isfinite(series.value) & (series.value != 0))
    # A prime step never falls in with the order of the meters.
    return series.only(telling[:: 101 if len(telling) > 10**6 else 1])


def _usual(voltage: np.ndarray) -> np.ndarray:
    return (voltage > _USUAL_VOLTAGE[0]) & (voltage < _USUAL_VOLTAGE[1])


def _fitting_voltage_units(sample: Series, scales: Scales) -> list[str]:
    fitting = []
    for unit, size in UNITS["vm"].items():
        voltage = sample.value * size / (scales.kilovolts[sample.place] if unit.endswith("v") else 1)
        if np.mean(_usual(voltage) | (unit.endswith("v") & _usual(voltage * _ROOT_3))) > 0.5:
            fitting.append(unit)
    return fitting


def with_units(found: list[Series], scales: Scales, notes: Notes) -> list[Series]:
    """The same series, where those that state no unit have the only one that can be meant."""
    told = []
    active: set[str] = set()
    for series in sorted(found, key=lambda each: each.field.quantity):
        unit = series.field.unit or _told_unit(series, active, scales, notes)
        told.append(replace(series, field=replace(series.field, unit=unit)))
        if series.field.quantity == "p":
            active.add(unit)
    return told


def _told_unit(series: Series, active: set[str], scales: Scales, notes: Notes) -> str:
    quantity, sample = series.field.quantity, _sample(series)
    if not len(sample.value):
        return STANDARD_UNITS[quantity]
    fitting = []
    if quantity == "vm":
        fitting = _fitting_voltage_units(sample, scales)
    elif quantity != "va" and len(shares := _shares(sample, scales)):
        (low, high), share = _USUAL_SHARE[quantity], np.median(shares)
        fitting = [unit for unit, size in UNITS[quantity].items() if low < share * size < high and unit[-1] != "h"]
    if quantity == "q":
        # Reactive power may be tiny in earnest, so its size alone proves nothing.
        like_active = [unit.replace("w", "var") for unit in active if unit[-1] != "h"]
        fitting = [unit for unit in like_active if fitting in ([], [unit])]
    if len(fitting) != 1:
        example = {"vm": "U [kV]", "va": "Angle [deg]", "p": "P [kW]", "q": "Q [kvar]", "i": "I [A]"}[quantity]
        raise InputError(
            f"the unit of {series.field.label} cannot be told: put it in the header, as in '{example}', "
            "or in a column unit"
        )
    remark = f"{series.field.label} has no unit: by the grid's ratings it is in {_SHOWN.get(fitting[0], fitting[0])}"
    (notes.say if quantity == "vm" else notes.warn)(remark)
    return fitting[0]


def _shares(sample: Series, scales: Scales) -> np.ndarray:
    shares = np.abs(sample.value) / scales.rating(sample)
    return shares[~np.isnan(shares)]


def _per_unit(series: Series, scales: Scales, notes: Notes) -> np.ndarray:
    """By place, the factor from kV. Each meter is phase-to-neutral or line-to-line throughout."""
    live = series.value > 0
    at, voltage = series.place[live], series.value[live] / scales.kilovolts[series.place[live]]
    place = np.flatnonzero(count := np.bincount(at))
    is_phase = np.full(len(scales.kilovolts), series.field.between == "phase")
    if series.field.between is None:
        # By count, since one wild reading of two would move their median.
        phase, line = (np.bincount(at, _usual(voltage * factor)) for factor in (_ROOT_3, 1))
        is_phase[place] = ((2 * phase >= count) & (phase > line))[place]
    for kind, own in (("phase-to-neutral", place[is_phase[place]]), ("line-to-line", place[~is_phase[place]])):
        if len(own):
            notes.say(f"the volts at bus {listing(scales.buses[own])} are {kind}")
    return np.where(is_phase, _ROOT_3, 1) / scales.kilovolts


def standardised(series: Series, scales: Scales, notes: Notes) -> Series:
    field = series.field
    hours = field.minutes / 60 if field.is_energy and field.minutes else 1
    unit = str(field.unit)
    standard = Field(field.quantity, STANDARD_UNITS[field.quantity], field.direction)
    if (factor := UNITS[field.quantity][unit] / hours) != 1:
        series = series.scaled(factor, field)
    if unit in ("v", "kv"):
        series = series.scaled(_per_unit(series, scales, notes)[series.place], field)
    return replace(series, field=standard)


def refuse_wrong_unit(given: list[Series], converted: Series, scales: Scales) -> None:
    """If nearly all of a quantity is out of range. Single readings are left to the estimator's screen."""
    quantity, sample = converted.field.quantity, _sample(converted)
    largest = max(given, key=lambda series: len(series.value))
    label, advice = largest.field.label, "correct the unit in the header or the column unit"
    if quantity == "vm" and len(sample.value) and np.mean(np.abs(sample.value - 1) > 0.35) > _MOST:
        written = _sample(largest)
        fitting = _fitting_voltage_units(written, scales) if len(written.value) else []
        if fitting or len(sample.value) > _ENOUGH:
            seems = f"seems to be in {_SHOWN.get(fitting[0], fitting[0])}" if fitting else "fits no bus's rating"
            raise InputError(
                f"{label} is in the wrong unit: it {seems}, and is {np.median(sample.value):.3g} in per unit; {advice}"
            )
    elif quantity == "va" and len(sample.value) >= _ENOUGH and np.mean(np.abs(sample.value) > 361) > _MOST:
        raise InputError(f"{label} is in the wrong unit: most angles are past a full turn; {advice}")
    elif quantity in _USUAL_SHARE and len(shares := _shares(sample, scales)) >= _ENOUGH:
        at_loads = _shares(sample.only(scales.loaded[sample.place]), scales)
        too_small = quantity == "p" and converted.field.direction != "export" and len(at_loads) >= _ENOUGH
        if np.mean(shares > _FAR_ABOVE) > _MOST or (too_small and np.mean(shares < _FAR_BELOW) > 0.9):
            share = np.median(shares)
            example = "kW given as MW" if share > 1 else "MW given as kW"
            raise InputError(
                f"{label} is in the wrong unit, such as {example}: it is typically {share:.3g} times the grid's "
                f"ratings; {advice}"
            )
