"""pandapower's and power-grid-model's weighted least squares, fed alike.

Unread powers become pseudo-measurements with each bus's true mean and spread, which favours the peers.
"""

import copy
import logging
import time
import warnings
from typing import Any

import numpy as np
import pandas as pd
from pandapower.estimation import estimate

from benchmarks.scenes import phasors

_SLACK_STD = 0.012


def with_pseudo_measurements(
    net: Any, values: np.ndarray, std: np.ndarray, history: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Values and standard deviations [snapshots, buses, 4]. ``history`` is draws [many, buses] of the true power."""
    pseudo, spread = np.full((2, *values.shape[1:]), np.nan)
    pseudo[:, 2], pseudo[:, 3] = history.real.mean(0), history.imag.mean(0)
    spread[:, 2], spread[:, 3] = history.real.std(0), history.imag.std(0)
    slack = net.bus.index.get_indexer(net.ext_grid.bus)
    pseudo[slack] = np.nan
    pseudo[slack, 0], spread[slack, 0] = net.ext_grid.vm_pu, _SLACK_STD
    read = ~np.isnan(values)
    return np.where(read, values, pseudo), np.where(read, std, spread).clip(min=1e-5)


def pandapower_wls(
    net: Any, values: np.ndarray, std: np.ndarray, algorithm: str = "wls"
) -> tuple[np.ndarray, list[float]]:
    """Complex voltages [snapshots, buses], NaN where it fails, and the seconds of each call to ``estimate``."""
    logging.getLogger("pandapower").setLevel(logging.CRITICAL)
    net, voltages, seconds = copy.deepcopy(net), np.full(values.shape[:2], np.nan, dtype=complex), []
    for voltage, value, spread in zip(voltages, values, std, strict=True):
        bus, quantity = np.nonzero(~np.isnan(value))
        columns = {"name": None, "measurement_type": np.array(["v", "va", "p", "q"])[quantity], "element_type": "bus"}
        columns |= {"element": net.bus.index[bus], "value": value[bus, quantity], "std_dev": spread[bus, quantity]}
        net.measurement = pd.DataFrame(columns).assign(side=None)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            start = time.perf_counter()
            outcome = estimate(net, algorithm, init="flat", calculate_voltage_angles=True)
            seconds.append(time.perf_counter() - start)
        # A failure is a truthy dict too, and leaves the last results in place.
        if outcome["success"]:
            voltage[:] = phasors(net.res_bus_est.loc[net.bus.index])
    return voltages, seconds


class PowerGridModelWLS:
    """Newton's method, for meters that stay in place. The model and the sensor arrays are built beforehand."""

    def __init__(self, net: Any, values: np.ndarray, std: np.ndarray) -> None:
        import structlog
        from power_grid_model import MeasuredTerminalType, PowerGridModel, initialize_array
        from power_grid_model_io.converters import PandaPowerConverter

        structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
        net = copy.deepcopy(net)
        net.trafo["vector_group"] = np.where(net.trafo.shift_degree // 30 % 2, "Dyn", "YNyn")
        net.trafo["tap_side"] = "hv"
        data, _ = PandaPowerConverter().load_input_data(net, make_extra_info=False)
        data["source"]["sk"] = 1e20
        nodes, volts = data["node"]["id"], data["node"]["u_rated"]
        injects = np.isin(
            nodes, np.concatenate([data[name]["node"] for name in ("source", "sym_load", "sym_gen") if name in data])
        )
        voltage, power = ~np.isnan(values[0, :, 0]), ~np.isnan(values[0, :, 2]) & injects
        fields = {
            "sym_voltage_sensor": (voltage, {"u_measured": values[..., 0] * volts, "u_sigma": std[..., 0] * volts}),
            "sym_power_sensor": (
                power,
                {"p_measured": -1e6 * values[..., 2], "q_measured": -1e6 * values[..., 3]}
                | {"p_sigma": 1e6 * std[..., 2], "q_sigma": 1e6 * std[..., 3]},
            ),
        }
        self._updates: Any = {}
        for number, (name, (present, columns)) in enumerate(fields.items(), start=1):
            sensors = data[name] = initialize_array("input", name, int(present.sum()))
            update = self._updates[name] = initialize_array("update", name, (len(values), len(sensors)))
            sensors["id"] = update["id"] = number * 10**7 + np.arange(len(sensors))
            sensors["measured_object"] = nodes[present]
            for column, array in columns.items():
                sensors[column], update[column] = array[0, present], array[:, present]
        # Each island needs a reference angle.
        meters = data["sym_voltage_sensor"]
        meters["u_angle_measured"] = np.where(np.isin(meters["measured_object"], data["source"]["node"]), 0, np.nan)
        data["sym_power_sensor"]["measured_terminal_type"] = MeasuredTerminalType.node
        self._model = PowerGridModel(data)

    def magnitudes(self, snapshot: int | None = None) -> np.ndarray:
        """|V| in pu of one snapshot, or of all in one batch."""
        options: Any = {"calculation_method": "newton_raphson", "output_component_types": {"node": ["u_pu", "u_angle"]}}
        if snapshot is None:
            return self._model.calculate_state_estimation(update_data=self._updates, **options)["node"]["u_pu"]
        self._model.update(update_data={name: rows[snapshot] for name, rows in self._updates.items()})
        return self._model.calculate_state_estimation(**options)["node"]["u_pu"]
