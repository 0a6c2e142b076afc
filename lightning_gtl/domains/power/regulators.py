"""Tap changers that move by themselves, so that the net's tap_pos is no more than a guess.

They are those of line regulators, which have one nominal voltage on both sides; of transformers marked `oltc`; and of
three-winding transformers. Each needs its steps and its range in the net.
"""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from pandapower import pandapowerNet

TAPPED = ("trafo", "trafo3w")
_NUMBERS = ["tap_pos", "tap_neutral", "tap_min", "tap_max", "tap_step_percent"]
# No real changer goes further. Past it, a range is a placeholder.
_WIDEST = 0.4
_LOW_VOLTAGE_KV = 1.0


def _reach(rows: pd.DataFrame) -> np.ndarray:
    """The largest share by which a ratio can differ from the stated one; 0 if its range is unknown."""
    numbers = rows.reindex(columns=_NUMBERS).apply(pd.to_numeric, errors="coerce").astype(float)
    steps = numbers[["tap_pos", "tap_min", "tap_max"]].sub(numbers["tap_neutral"], axis=0).fillna({"tap_pos": 0})
    turns = 1 + (steps.mul(numbers["tap_step_percent"], axis=0).to_numpy() / 100).clip(-_WIDEST, _WIDEST)
    stated, ends = turns[:, :1], turns[:, 1:]
    reach = np.maximum(ends / stated, stated / ends).max(axis=1) - 1
    shifts_phase = rows.reindex(columns=["tap_changer_type"])["tap_changer_type"].isin(["Ideal"]).to_numpy(bool)
    return np.where(shifts_phase | (ends[:, 0] == ends[:, 1]), 0, np.nan_to_num(reach).clip(max=_WIDEST))


def _regulates(net: "pandapowerNet") -> np.ndarray:
    """By two- and then three-winding transformer."""
    high, low = (net.bus.vn_kv.loc[net.trafo[end]].to_numpy(float) for end in ("hv_bus", "lv_bus"))
    on_load = net.trafo.reindex(columns=["oltc"])["oltc"].isin([True]).to_numpy(bool)
    return np.r_[on_load | np.isclose(high, low), np.ones(len(net.trafo3w), bool)]


def is_off_load(net: "pandapowerNet") -> np.ndarray:
    """Likewise. The taps of a transformer to low voltage are set by hand, unless the net says otherwise."""
    to_low_voltage = net.bus.vn_kv.loc[net.trafo["lv_bus"]].to_numpy(float) <= _LOW_VOLTAGE_KV
    return np.r_[to_low_voltage, np.zeros(len(net.trafo3w), bool)] & ~_regulates(net)


def regulating_variance(net: "pandapowerNet") -> np.ndarray:
    """Likewise: that of a shift anywhere in a regulator's reach, and 0 for others."""
    if not (regulates := _regulates(net)).any():
        return np.zeros(len(regulates))
    return regulates * np.concatenate([_reach(net[table]) for table in TAPPED]) ** 2 / 3
