"""State estimation on a pandapower network with a trained student and decoder."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from tqdm.auto import tqdm

from lightning_gtl.certificate.calibration import Calibration
from lightning_gtl.certificate.verdict import judge
from lightning_gtl.data.batch import metered_nodes, observe
from lightning_gtl.deploy.model_file import load_model
from lightning_gtl.deploy.result import Result
from lightning_gtl.errors import InputError
from lightning_gtl.files import PathLike
from lightning_gtl.nn.network import DualPathNetwork
from lightning_gtl.power.buses import IMPLAUSIBLE_VOLTAGE
from lightning_gtl.power.flows import long_table
from lightning_gtl.power.grid import DOMAIN, QUANTITIES
from lightning_gtl.power.pandapower_net import Network, read_network
from lightning_gtl.power.readings import read_readings, rejections

# Metered nodes times all nodes, summed over the snapshots solved at once.
_CHUNK_ENTRIES = 2**17


class Estimator:
    """A deployed model. It holds no teacher.

    Example:
        >>> estimator = Estimator.load("runs/quick/model.safetensors")
        >>> result = estimator.estimate(pandapower.networks.case33bw(), "readings.csv")
        >>> result.bus, result.certificate.verdict
    """

    def __init__(self, network: DualPathNetwork, calibration: Calibration | None) -> None:
        # Flows over short lines are small differences of voltages, which float32 would lose.
        self._network, self._calibration = network.double(), calibration

    @classmethod
    def load(cls, path: PathLike | None = None) -> Self:
        """Open a model file."""
        if path is None:
            raise InputError(
                "this release bundles no model: train one with 'gtl fit --config quick' and name its model.safetensors"
            )
        network, calibration = load_model(path)
        if network.channels.domain != DOMAIN:
            raise InputError(f"the model in {path} was not trained on power grids")
        return cls(network, calibration)

    def prepare(self, grid: Any) -> "PreparedGrid":
        """Do all per-grid work for a pandapower network, which is left unchanged, or the path of its JSON file."""
        return PreparedGrid(self._network, self._calibration, read_network(grid))

    def estimate(self, grid: Any, readings: Any) -> Result:
        """``prepare(grid).estimate(readings)``."""
        return self.prepare(grid).estimate(readings)


@dataclass
class _Solution:
    voltage: np.ndarray  # [snapshots, nodes]; NaN for a snapshot without a usable reading
    std: np.ndarray  # [snapshots, nodes], of the voltage relative to no load; 1 if the model predicts none
    latents: Tensor  # of the solved snapshots alone
    misfit: Tensor


class PreparedGrid:
    """An estimator bound to one grid, as it was when prepared. A snapshot's voltages depend on its readings alone."""

    def __init__(self, network: DualPathNetwork, calibration: Calibration | None, model: Network) -> None:
        self._network, self._calibration, self._model = network, calibration, model
        nodes = model.buses.nodes
        network.architecture.check_size(nodes, "the grid")
        unread = np.full((1, nodes, len(QUANTITIES)), np.nan)
        self._blank = observe([model.grid.structure()], [unread], network.architecture.spectral, torch.float64)

    def solve(self, values: Any) -> np.ndarray:
        """Complex voltages [snapshots, buses] in pu, equal to ``estimate``'s.

        Args:
            values: [snapshots, buses in ``net.bus`` order, (vm_pu, va_degree, p_mw, q_mvar)], NaN where unread.
        """
        buses = self._model.buses
        expected = f"values must be numbers of shape [snapshots, {len(buses.labels)} buses, 4 quantities]"
        try:
            values = np.asarray(values, dtype=float)
        except (TypeError, ValueError) as error:
            raise InputError(f"{expected}: {error}") from error
        if values.shape[1:] != (len(buses.labels), len(QUANTITIES)):
            raise InputError(f"{expected}, not {values.shape}")
        return buses.spread(self._solve(self._gather(values)[0], spread=False).voltage)

    def estimate(self, readings: Any) -> Result:
        """Estimate every snapshot of a DataFrame or CSV file with ``time``, ``bus`` and any of the four quantities."""
        grid, buses = self._model.grid, self._model.buses
        table = read_readings(readings, buses.labels)
        gathered, set_aside = self._gather(table.values)
        rejected = [table.rejected]
        for reason, mask in set_aside.items():
            time, bus, quantity = mask.nonzero()
            rejected.append(rejections(table.times[time], buses.labels[bus], quantity, table.values[mask], reason))
        if np.isnan(gathered).all():
            reasons = sorted({rows["reason"].iloc[0] for rows in rejected if len(rows)})
            raise InputError(f"no reading can be used: {'; '.join(reasons) or 'all values are missing'}")

        solution = self._solve(gathered, spread=True)
        voltage, power = buses.spread(solution.voltage), buses.share(grid.power(solution.voltage))
        scale = np.nan if self._calibration is None else self._calibration.interval_scale[0]
        margin = buses.spread(scale * solution.std * np.abs(grid.idle_voltage))
        magnitude = np.abs(voltage)
        columns = {"vm_pu": magnitude, "va_degree": np.angle(voltage, deg=True)}
        columns |= {"vm_low_pu": magnitude - margin, "vm_high_pu": magnitude + margin}
        columns |= {"p_mw": power.real, "q_mvar": np.where(np.isnan(power), np.nan, power.imag)}
        return Result(
            bus=long_table(table.times, "bus", buses.labels, columns),
            line=self._model.line.table(table.times, solution.voltage),
            trafo=self._model.trafo.table(table.times, solution.voltage),
            rejected=pd.concat(rejected, ignore_index=True),
            certificate=judge(
                self._calibration, solution.latents, solution.misfit, float(np.abs(grid.idle_voltage).max())
            ),
        )

    def _gather(self, values: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        gathered, set_aside = self._model.buses.gather(values)
        wrong = values[set_aside[IMPLAUSIBLE_VOLTAGE]]
        # A meter that has failed reads 0, which says nothing of the unit.
        if wrong.any() and np.isnan(gathered[..., 0]).all() and len(wrong) > 1:
            raise InputError(f"every vm_pu is {IMPLAUSIBLE_VOLTAGE}, such as {wrong.max():g}: give it in per unit")
        return gathered, set_aside

    @torch.inference_mode()
    def _solve(self, readings: np.ndarray, spread: bool) -> _Solution:
        grid, (snapshots, nodes, _) = self._model.grid, readings.shape
        metered = (~np.isnan(readings)).any(2).sum(1)
        solvable = np.flatnonzero(metered)
        target, std = np.full((snapshots, nodes, 2), np.nan), np.ones((snapshots, nodes))
        latents = torch.zeros(snapshots, self._network.architecture.latent, dtype=torch.float64)
        misfit = torch.zeros(snapshots, dtype=torch.float64)
        size = max(1, _CHUNK_ENTRIES // (nodes * metered.max(initial=1)))
        for start in tqdm(range(0, len(solvable), size), desc="Estimating", delay=3, disable=None, leave=False):
            chunk = solvable[start : start + size]
            signal = torch.from_numpy(grid.signal(readings[chunk]))[None]
            observation = replace(self._blank, readings=signal, metered=metered_nodes(signal))
            latent = self._network.encode_readings(observation)
            prediction = self._network.decode(latent, observation, spread)
            target[chunk], latents[chunk] = prediction.mean[0].numpy(), latent[0]
            if prediction.std is not None:
                std[chunk] = prediction.std[0, :, :, 0].numpy()
            if prediction.misfit is not None:
                misfit[chunk] = prediction.misfit[0]
        return _Solution(grid.voltage(target), std, latents[solvable], misfit[solvable])
