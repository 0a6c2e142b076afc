"""One value from several that are parts of it: three phases, or the meters that a mapping adds up.

Powers add up, and voltages and currents are averaged. A note gives the largest unbalance of the voltages, as a phase's
departure from their mean. Past 2% it is a warning, and past 30% the three readings are rejected. Where a total is read
too, it is used instead. Angles are not read by phase.

At a time when a part is missing, the others are rejected. A meter that only ever reports one phase is taken as
single-phase, with a warning. Columns for only one or two phases are ignored, unless `columns` names them.

A single-phase voltage is the balanced one plus an unbalance, whose spread adds to the meter's own. The spread follows
from the ratings and the impedances, with each ordinary customer of up to 20 kVA on a random phase.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from lightning_gtl.domains.power.readings.mapping import EVERY_QUANTITY
from lightning_gtl.domains.power.readings.merging import cells
from lightning_gtl.domains.power.readings.places import Places
from lightning_gtl.domains.power.readings.series import Rejected, Series, concatenated
from lightning_gtl.errors import listing
from lightning_gtl.tables.cells import recoded
from lightning_gtl.tables.notes import Notes

# The voltages of a bus's meters are averaged. Currents and angles of several meters make no whole.
ADDED = ("p", "q", "vm")
# Shares of the mean voltage. EN 50160 allows 2% of negative sequence.
_UNBALANCED, _LOST = 0.02, 0.3


def members(keys: pd.DataFrame, place: np.ndarray, count: int) -> tuple[pd.Categorical, dict[str, np.ndarray]]:
    """Each row's number among the added meters of its place, from 1; and by quantity, how many each place has."""
    rows = pd.DataFrame({"place": place, "meter": keys["meter"].array.codes, "adds": keys["adds"].array})
    meters = rows[(rows["adds"] != "") & (place < count)].drop_duplicates("meter")
    number = np.zeros(len(keys["meter"].array.categories), dtype=int)
    number[meters["meter"]] = meters.groupby("place").cumcount() + 1
    owed = {
        quantity: np.bincount(meters["place"][meters["adds"].isin([quantity, EVERY_QUANTITY])], minlength=count)
        for quantity in ADDED
    }
    return recoded(rows["meter"].to_numpy(), number.astype(str)), owed


def of_meters(parts: list[Series], owed: np.ndarray, rejected: Rejected) -> Series:
    """``owed`` is the number of meters by place. Each part has one value of a time and place at most."""
    series = concatenated(parts)
    if series.field.quantity == "vm":
        return _reduced(series, rejected.places, mean=True)
    complete = _complete(series, owed, "another meter of its sum has no reading at this time", rejected)
    return _reduced(complete, rejected.places, mean=False)


def of_phases(parts: list[Series], rejected: Rejected, notes: Notes, is_added: bool) -> Series:
    """Powers add up, and voltages and currents are averaged. A meter that only ever has one phase is single-phase."""
    quantity, places = parts[0].field.quantity, rejected.places
    reports = np.zeros((len(parts), places.count), dtype=bool)
    for own, part in zip(reports, parts, strict=True):
        # A single-phase meter may write 0 V for the other two.
        own[part.place[(part.value != 0) | (quantity != "vm")]] = True
    single = (reports.sum(axis=0) == 1) & (quantity != "i")
    series = concatenated([part.only((own | ~single)[part.place]) for own, part in zip(reports, parts, strict=True)])
    if single.any() and not is_added:
        notes.warn(f"{_named(places, np.flatnonzero(single))} has {quantity} on one phase only: taken as single-phase")
    complete = _complete(series, np.where(single, 1, 3), "another phase has no reading at this time", rejected)
    if lost := len(series.value) - len(complete.value):
        notes.warn(f"set aside {lost} values of {series.field.label} that lack another phase")
    if quantity == "vm":
        complete = _with_every_phase_live(complete, rejected, notes)
    return _reduced(complete, places, mean=quantity not in ("p", "q"))


def _named(places: Places, place: np.ndarray) -> str:
    names = places.names(place).drop(columns="side", errors="ignore")
    return listing(f"{kind} {label}" for kind, column in names.items() for label in column.dropna().unique())


def _complete(series: Series, needed: np.ndarray, reason: str, rejected: Rejected) -> Series:
    group = pd.factorize(cells(series, rejected.places.count))[0]
    return rejected.without(series, np.bincount(group)[group] < needed[series.place], reason)


def _reduced(series: Series, places: Places, mean: bool) -> Series:
    group, cell = pd.factorize(cells(series, places.count))
    count = np.bincount(group) if mean else 1
    std = None if series.std is None else np.sqrt(np.bincount(group, series.std**2)) / count
    value = np.bincount(group, series.value) / count
    return replace(series, time=cell // places.count, place=cell % places.count, value=value, std=std)


def _with_every_phase_live(series: Series, rejected: Rejected, notes: Notes) -> Series:
    """And a note on the unbalance: the largest departure of a phase from the mean, as a share of it."""
    by_cell = pd.Series(series.value).groupby(cells(series, rejected.places.count))
    low, mean, high = (by_cell.transform(each) for each in ("min", "mean", "max"))
    unbalance = (np.maximum(high - mean, mean - low) / mean.abs()).fillna(0).to_numpy()
    lost = unbalance > _LOST
    if lost.any():
        where = _named(rejected.places, np.unique(series.place[lost]))
        notes.warn(f"set aside voltages at {where}, where a phase is far from the others")
    if (~lost & (by_cell.transform("size").to_numpy() > 1)).any():
        worst = np.where(lost, -1, unbalance).argmax()
        where = f"{_named(rejected.places, series.place[[worst]])} at {rejected.times[series.time[worst]]}"
        tell = notes.warn if unbalance[worst] > _UNBALANCED else notes.say
        tell(f"the phases' voltages are averaged: their unbalance is up to {unbalance[worst]:.2%}, at {where}")
    return rejected.without(series, lost, "a phase is far from the others, as after a blown fuse")
