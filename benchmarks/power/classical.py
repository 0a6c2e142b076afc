"""Estimators that know a feeder's exact parameters and many draws of its true loads."""

import numpy as np

from benchmarks.peers import pandapower_wls, with_pseudo_measurements
from benchmarks.scenes import Scene
from lightning_gtl.domains.power.feeders import Feeder

_SWEEPS = 4


class Classical:
    """Each method takes readings and their standard deviations [snapshots, buses, 4], and gives complex voltages."""

    def __init__(self, feeder: Feeder, history: Scene) -> None:
        self._history, self._mean_power = history, history.power.mean(0)
        self._slack = history.voltage[:, 0].real.mean()
        # Row k marks the lines between the slack and bus k.
        self._paths = np.zeros((len(feeder.parents) + 1, len(feeder.parents)))
        for bus, path in enumerate(self._paths):
            while bus:
                path[bus - 1], bus = 1, feeder.parents[bus - 1]
        self._impedance = feeder.ohms / history.net.bus.vn_kv[0] ** 2
        draws = np.concatenate([history.exact, history.voltage[..., None].view(float)], axis=-1)
        self._mean = draws.mean(0)
        self._covariance = np.cov(draws.reshape(len(draws), -1).T)
        self.wls_seconds: list[float] = []

    def wls(self, values: np.ndarray, std: np.ndarray) -> np.ndarray:
        net = self._history.net
        voltage, self.wls_seconds = pandapower_wls(
            net, *with_pseudo_measurements(net, values, std, self._history.power)
        )
        return voltage

    def distflow(self, values: np.ndarray, std: np.ndarray) -> np.ndarray:
        """Backward and forward sweeps, with mean powers where unread. The slack follows the voltage readings."""
        power = np.where(np.isnan(values[..., 2]), self._mean_power, values[..., 2] + 1j * values[..., 3])
        voltage = np.full(power.shape, self._slack, dtype=complex)
        for _ in range(_SWEEPS):
            voltage = voltage[:, :1] - ((power / voltage).conj() @ self._paths * self._impedance) @ self._paths.T
            voltage += np.nanmean(values[..., 0] - abs(voltage), axis=1, keepdims=True)
        return voltage

    def linear(self, values: np.ndarray, std: np.ndarray) -> np.ndarray:
        """The best linear estimator, from the joint mean and covariance of readings and voltages."""
        place, voltages = np.arange(self._mean.size).reshape(self._mean.shape), []
        for value, spread in zip(values, std, strict=True):
            read = ~np.isnan(value)
            rows = self._covariance[place[:, :4][read]]
            among = rows[:, place[:, :4][read]] + np.diag(spread[read] ** 2)
            moved = np.linalg.solve(among, value[read] - self._mean[:, :4][read]) @ rows[:, place[:, 4:].ravel()]
            voltages.append((self._mean[:, 4:].ravel() + moved).view(complex))
        return np.array(voltages)
