"""The readings that tell of single phases, as arrays, and the places of their meters in the sequence networks."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from lightning_gtl.domains.power.meters import ACCURACY
from lightning_gtl.domains.power.pandapower_net import PandapowerGrid
from lightning_gtl.domains.power.readings import Readings
from lightning_gtl.domains.power.readings.phases import lone_phases
from lightning_gtl.domains.power.readings.units import Scales
from lightning_gtl.domains.power.sequences import Sequences
from lightning_gtl.domains.power.unbalance import has_stated_unbalance

MAGNITUDE, ACTIVE, REACTIVE = 0, 2, 3  # as the columns of ``Readings.values``
_KINDS = {"vm": MAGNITUDE, "i": MAGNITUDE, "p": ACTIVE, "q": REACTIVE}
_METER = ["place", "kind", "phase"]
# That the meters' noise alone passes for unbalance.
_BY_CHANCE = 1e-4
# On the variance: rounding makes a meter this much noisier, which a long series would show beyond doubt.
_NOISIER = 1.7
# The update's cost grows with the cube of the readings that it takes.
MOST_METERS = 400
_VOLTAGE_STD, _, _SHARE_OF_READING, _SHARE_OF_RATING = ACCURACY


class PhaseReadings(NamedTuple):
    """Voltages are in pu, and currents in MVA per pu. A phase's power counts three times."""

    meters: pd.DataFrame  # place, kind and phase
    values: np.ndarray  # [times, meters], NaN where unread
    std: np.ndarray
    lone: pd.Series  # as ``lone_phases``


def _net_values(rows: pd.DataFrame) -> pd.DataFrame:
    """A row per time and meter: as it is read, or else its import less its export."""
    rows = rows.assign(kind=rows["quantity"].map(_KINDS), direct=rows["direction"] == "")
    signed = rows["value"].abs() * np.where(rows["direction"] == "export", -1, 1)
    rows["value"] = rows["value"].where(rows["direct"] & (rows["quantity"] != "i"), signed)
    keys = ["time", *_METER, "direct"]
    rows = rows.drop_duplicates([*keys, "direction"])
    net = rows.groupby(keys, as_index=False).agg(value=("value", "sum"), std=("std", "max"))
    return net.drop_duplicates(keys[:-1], keep="last")


def phase_readings(table: Readings, net: PandapowerGrid) -> PhaseReadings:
    rows, scales = _net_values(table.phases[np.isfinite(table.phases["value"])]), Scales.of(net, table.places)
    place, is_magnitude = rows["place"].to_numpy(), rows["kind"].to_numpy() == MAGNITUDE
    is_voltage = is_magnitude & (place < len(net.buses.labels))
    unit = np.where(is_voltage, 1, np.where(is_magnitude, np.sqrt(3) * scales.kilovolts[place], 3))
    value = (rows["value"] * unit).clip(-1e12, 1e12)
    apparent = np.sqrt((value**2).groupby([rows["time"], place, is_magnitude, rows["phase"]]).transform("sum"))
    rating = np.nan_to_num(scales.mva[place], nan=net.grid.rating.mean())
    usual = np.where(is_voltage, _VOLTAGE_STD, np.hypot(_SHARE_OF_READING * apparent, _SHARE_OF_RATING * rating))

    by_meter = rows.groupby(_METER)
    values, std = np.full((2, len(table.times), by_meter.ngroups), np.nan)
    cells = rows["time"].to_numpy(), by_meter.ngroup().to_numpy()
    values[cells], std[cells] = value, np.where(rows["std"].isna(), usual, rows["std"] * unit)
    return PhaseReadings(by_meter.size().index.to_frame(index=False), values, std, lone_phases(table.phases))


def _scatter(read: PhaseReadings, own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The chi-squares of one meter's phases about their mean, and their degrees of freedom, by time."""
    weight, values = np.nan_to_num(read.std[:, own] ** -2.0), np.nan_to_num(read.values[:, own])
    mean = (weight * values).sum(axis=1, keepdims=True) / weight.sum(axis=1, keepdims=True).clip(min=1e-300)
    squares, freedom = (weight * (values - mean) ** 2).sum(axis=1), np.count_nonzero(weight, axis=1) - 1
    return squares[freedom > 0], freedom[freedom > 0]


def _phases_differ(read: PhaseReadings) -> bool:
    """By more than their noise: at one time, at one meter, or over all. A lone phase is a single-phase customer's."""
    groups, totals = read.meters.groupby(["place", "kind"]).indices.values(), [(0.0, 0)]
    for own in groups:
        if len(own) == 1:
            return True
        squares, freedom = _scatter(read, own)
        if (chdtrc(freedom, squares / _NOISIER) * len(squares) * len(groups) < _BY_CHANCE).any():
            return True
        totals.append((squares.sum(), freedom.sum()))
    squares, freedom = np.r_[totals, [np.sum(totals, axis=0)]].T
    is_sure = chdtrc(freedom.clip(min=1), squares) * len(groups) < _BY_CHANCE
    return bool((is_sure & (squares > _NOISIER * freedom)).any())


def shown_unbalance(table: Readings, net: PandapowerGrid) -> PhaseReadings | None:
    """The phases' readings, which may be none, if they or the net show unbalance."""
    is_stated = has_stated_unbalance(net)
    if table.phases.empty and not is_stated:
        return None
    read = phase_readings(table, net)
    return read if is_stated or _phases_differ(read) else None


def _meters(
    is_usable: np.ndarray, net: PandapowerGrid, table: Readings, read: PhaseReadings, sequences: Sequences
) -> pd.DataFrame:
    """place, kind, phase, point and node of the phases' meters, with their ``column``, and of the balanced ones."""
    place, kind = table.meters
    balanced = pd.DataFrame({"place": place, "kind": kind, "phase": "", "column": -1})[kind != 1]
    meters = pd.concat([read.meters.assign(column=np.arange(len(read.meters))), balanced], ignore_index=True)
    meters = meters.astype({"place": int, "kind": int})
    meters = meters[is_usable[meters["place"], meters["kind"]]]

    nodes, branches = len(net.grid.slack), sequences.ends.shape[1]
    is_trafo, position, side = table.places.terminals.T
    of_place = np.r_[net.buses.node, nodes + side * branches + is_trafo * len(net.line.index) + position]
    of_power = np.r_[np.arange(nodes), nodes + np.arange(2 * branches)]
    of_power[sequences.slacks] = nodes + 2 * branches + np.arange(len(sequences.slacks))
    point = of_place[meters["place"]]
    point = np.where(meters["kind"] == MAGNITUDE, point, of_power[point])
    is_customers = (meters["kind"] != MAGNITUDE) & (point < nodes)
    return meters.assign(point=point, node=sequences.node[point], is_customers=is_customers)


def _thinned(meters: pd.DataFrame, order: np.ndarray) -> pd.DataFrame:
    """Evenly along the feeders, with voltmeters and other meters each getting half of the room, if they need it."""
    is_voltmeter, kept = meters["point"] == meters["node"], []
    for own in (meters[is_voltmeter], meters[~is_voltmeter]):
        room = max(MOST_METERS // 2, MOST_METERS - (len(meters) - len(own)))
        rank = own.assign(order=order[own["node"]]).groupby(["order", "point"]).ngroup().to_numpy()
        kept.append(own[rank * room % max(len(own), room) < room])
    return pd.concat(kept)


def _without_repeats(meters: pd.DataFrame, read: PhaseReadings, table: Readings) -> pd.DataFrame:
    """A balanced value that always comes from its phases' readings says nothing more."""
    repeated = []
    for (place, kind), own in meters.groupby(["place", "kind"]):
        by_phase = ~np.isnan(read.values[:, own["column"][own["column"] >= 0]]).all(axis=1)
        if (by_phase | np.isnan(table.values[:, place, kind])).all():
            repeated += own.index[own["column"] < 0].tolist()
    return meters.drop(index=repeated)


def placed_meters(
    is_usable: np.ndarray, net: PandapowerGrid, table: Readings, read: PhaseReadings, sequences: Sequences
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Those of the customers' own phase powers, and those that the update takes. ``is_usable`` is [places, kinds]."""
    meters = _meters(is_usable, net, table, read, sequences)
    others = _without_repeats(meters[~meters["is_customers"]], read, table)
    return meters[meters["is_customers"] & (meters["column"] >= 0)], _thinned(others, net.tree.first)
