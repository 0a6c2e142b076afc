"""pandapower's weighted least squares, as a baseline."""

import copy
import logging
import warnings
from typing import Any

import numpy as np
import pandas as pd
from pandapower.estimation import estimate

from lightning_gtl.power.grid import METER_NOISE


def pandapower_wls(net: Any, values: np.ndarray, history: np.ndarray) -> np.ndarray:
    """Complex voltages [snapshots, buses]; NaN where the estimator fails.

    Unread powers become pseudo-measurements with each bus's true mean and spread, which favours the baseline.

    Args:
        net: The network. It is left unchanged.
        values: Readings as for ``PreparedGrid.solve``.
        history: Draws [many, buses] of the true load-positive complex power.
    """
    logging.getLogger("pandapower").setLevel(logging.CRITICAL)
    net = copy.deepcopy(net)
    rating = bus_ratings(net)
    stated = np.asarray(METER_NOISE) * np.stack([np.ones_like(rating)] * 2 + [rating] * 2, axis=1)
    stated[:, 1] = np.rad2deg(stated[:, 1])
    pseudo, spread = np.full((2, *stated.shape), np.nan)
    pseudo[:, 2], pseudo[:, 3] = history.real.mean(0), history.imag.mean(0)
    spread[:, 2], spread[:, 3] = history.real.std(0), history.imag.std(0)
    slack = net.bus.index.get_indexer(net.ext_grid.bus)
    pseudo[slack] = np.nan
    pseudo[slack, 0], spread[slack, 0] = net.ext_grid.vm_pu, 0.012

    voltages = np.full(values.shape[:2], np.nan, dtype=complex)
    for voltage, readings in zip(voltages, values, strict=True):
        read = ~np.isnan(readings)
        value, std = np.where(read, readings, pseudo), np.where(read, stated, spread)
        bus, quantity = np.nonzero(~np.isnan(value))
        columns = {"name": None, "measurement_type": np.array(["v", "va", "p", "q"])[quantity], "element_type": "bus"}
        columns |= {"element": net.bus.index[bus], "value": value[bus, quantity], "side": None}
        net.measurement = pd.DataFrame(columns | {"std_dev": std[bus, quantity].clip(min=1e-5)})
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            outcome = estimate(net, init="flat", calculate_voltage_angles=True)
        # A failure is a truthy dict too, and leaves the last results in place.
        if outcome["success"]:
            result = net.res_bus_est.loc[net.bus.index]
            voltage[:] = result.vm_pu * np.exp(1j * np.deg2rad(result.va_degree))
    return voltages


def bus_ratings(net: Any) -> np.ndarray:
    """MVA of the loads and static generators at each bus."""
    elements = pd.concat([net.load, net.sgen])
    rating = (np.hypot(elements.p_mw, elements.q_mvar) * elements.in_service).groupby(elements.bus).sum()
    return rating.reindex(net.bus.index, fill_value=0.0).to_numpy(float)
