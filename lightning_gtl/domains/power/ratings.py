"""What a pandapower network's elements may draw and feed, bus by bus.

| Element | Treatment |
|---|---|
| `storage` | May draw or feed up to its power. |
| `gen` | Its reactive power is free within its limits. Its voltage set point is not used. |
| `xward` | A ward whose voltage source is a free injection. |
| `asymmetric_load`, `asymmetric_sgen` | Rated at the sum of their phases. |
| Asymmetric loads under 20 kVA | If a third are under 2 kVA, each is rated at 8 kW plus 4 times its power. |
| A load with `annual_kwh` W | Rated at `0.00029 W + 0.05 sqrt(W)` kW (Velander), if that is more than its power. |
| | Q keeps its ratio to P, or is 0.33 P. |
| `scaling` of 0 | Taken for a scenario: the rating is the unscaled power. |
| A power of 0 or NaN | The rating is `sn_mva`, or else the median of its kind. |
| No load rating at all | Equal loads are guessed, and the intervals widen. |
"""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from pandapower import pandapowerNet

UNBALANCED = ("asymmetric_load", "asymmetric_sgen")
_DRAWING, _FEEDING = ("load", "motor", "ward", "xward", "asymmetric_load"), ("sgen", "gen", "asymmetric_sgen")
INJECTING = (*_DRAWING, *_FEEDING, "storage")
# How far a bus may be from the voltage behind an extended ward, in pu.
_WARD_GAP = 0.05
# Velander's formula for a peak in kW from W kWh a year, a W + b sqrt(W), with the usual constants for households.
_VELANDER, _TANGENT = (0.29e-3, 0.05), 0.33
# In MVA: the most that one phase supplies, and less than any house's peak.
LARGEST_ON_ONE_PHASE, _LOWEST_PEAK = 0.02, 0.002
# The peak of a house whose power is known at one moment: this many MW, plus this many times that power.
_ANY_PEAK, _TIMES_MOMENT = 0.008, 4.0


def in_service(net: "pandapowerNet", table: str) -> pd.DataFrame:
    return net[table][net[table].in_service.astype(bool)]


def _largest(rows: pd.DataFrame, *columns: str) -> np.ndarray:
    return rows.reindex(columns=columns).astype(float).abs().max(axis=1).fillna(0).to_numpy()


def _scaled(rows: pd.DataFrame, active: pd.Series, reactive: pd.Series | float) -> np.ndarray:
    power = np.nan_to_num(np.asarray(active, float)) + 1j * np.nan_to_num(np.asarray(reactive, float))
    # A scaling or a power of 0 is a scenario, such as night: the element is in service, and may run.
    scaling = np.nan_to_num(np.asarray(rows.get("scaling", 1.0), float))
    return power * np.where(scaling == 0, 1, scaling)


def phase_powers(rows: pd.DataFrame) -> np.ndarray:
    """Complex MVA [asymmetric elements, phases]."""
    return np.stack([_scaled(rows, rows[f"p_{phase}_mw"], rows[f"q_{phase}_mvar"]) for phase in "abc"], axis=1)


def peak_factors(table: str, rows: pd.DataFrame) -> np.ndarray:
    """From asymmetric elements' powers to their ratings. Many houses too low for a peak show one moment's powers."""
    power, factors = phase_powers(rows).sum(axis=1), np.ones(len(rows), complex)
    houses = (power.real > 0) & (np.abs(power) < LARGEST_ON_ONE_PHASE) & (table in _DRAWING)
    if 3 * np.sum(np.abs(power[houses]) < _LOWEST_PEAK) > houses.sum():
        factors[houses] = _TIMES_MOMENT + _ANY_PEAK * (1 + 1j * _TANGENT) / power[houses]
    return factors


def _rated_power(table: str, rows: pd.DataFrame) -> np.ndarray:
    """Complex MVA; 0 if unknown."""
    if table == "motor":
        active = rows.pn_mech_mw * rows.loading_percent / rows.efficiency_percent
        power = _scaled(rows, active, active * np.tan(np.arccos(rows.cos_phi.astype(float))))
    elif table in ("ward", "xward"):
        power = _scaled(rows, rows.ps_mw, rows.qs_mvar)
    elif table in UNBALANCED:
        power = phase_powers(rows).sum(axis=1) * peak_factors(table, rows)
    else:
        power = _scaled(rows, rows.p_mw, rows.get("q_mvar", 0.0))
    if table == "load" and "annual_kwh" in rows:
        kwh = np.nan_to_num(rows.annual_kwh.to_numpy(float, na_value=np.nan))
        peak = (_VELANDER[0] * kwh + _VELANDER[1] * np.sqrt(kwh)) / 1000
        tangent = np.divide(power.imag, power.real, out=np.full(len(kwh), _TANGENT), where=power.real > 0)
        power = np.where((kwh > 0) & (peak > power.real), peak * (1 + 1j * tangent), power)
    return power if table == "gen" else np.where(power == 0, _largest(rows, "sn_mva"), power)


def raised_ratings(net: "pandapowerNet") -> list[str]:
    """A note, if any powers are taken for those of one moment."""
    rows = in_service(net, table := "asymmetric_load")
    if not len(rows) or not (count := np.count_nonzero(peak_factors(table, rows) != 1)):
        return []
    return [
        f"the powers of {count} asymmetric loads are too low for peaks, and are taken for one moment's: each is rated "
        f"at {1000 * _ANY_PEAK:g} kW plus {_TIMES_MOMENT:g} times its power"
    ]


def ratings(net: "pandapowerNet") -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """By bus: complex load, complex generation, flexible MVA, and whether a load is connected."""
    load, generation = np.zeros((2, len(net.bus)), dtype=complex)
    flexible, has_load = np.zeros(len(net.bus)), np.zeros(len(net.bus), dtype=bool)
    for table in INJECTING:
        if not len(rows := in_service(net, table)):
            continue
        power, place = _rated_power(table, rows), net.bus.index.get_indexer(rows.bus)
        either_way = np.abs(power) * (table == "storage")
        if table in _DRAWING:
            np.add.at(load, place, power)
            has_load[place] = True
        elif table in _FEEDING:
            np.add.at(generation, place, power)
        if table == "gen":
            # It holds its voltage with any reactive power within its limits, which may be huge placeholders.
            limits = _largest(rows, "min_q_mvar", "max_q_mvar", "sn_mva").clip(max=np.abs(load).sum())
            either_way = np.maximum(0.5 * np.abs(power), limits)
        if table == "xward":
            ohms = np.hypot(rows.r_ohm.to_numpy(float), rows.x_ohm.to_numpy(float)).clip(min=1e-6)
            either_way = (_WARD_GAP * net.bus.vn_kv.to_numpy(float)[place] ** 2 / ohms).clip(max=np.abs(load).sum())
        # An element without a rating still draws or feeds something: as much as its like, or else as a load.
        known = np.abs(power[power != 0] if power.any() else load[load != 0])
        if len(known):
            either_way[(power == 0) & (either_way == 0)] = np.median(known)
        np.add.at(flexible, place, either_way)
    return load, generation, flexible, has_load
