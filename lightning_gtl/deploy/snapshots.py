"""From the solver's rows to voltages: by the network itself, or by its compiled twin."""

import copy
from typing import NamedTuple

import numpy as np
import torch

from lightning_gtl.data.graph import Structure
from lightning_gtl.nn.network import DualPathNetwork
from lightning_gtl.power.compiled_network import compile_anchors, compile_weights, learned_prior
from lightning_gtl.power.domain import GridPosterior
from lightning_gtl.power.prior import STD_FLOOR
from lightning_gtl.power.screening import ScreenedGrids
from lightning_gtl.power.solver.gross_errors import weigh
from lightning_gtl.power.solver.passes import condition, screen
from lightning_gtl.power.solver.system import System


class Solution(NamedTuple):
    """By snapshot. Voltages are relative to no load."""

    voltage: np.ndarray  # [nodes] complex; NaN if no reading could be used
    std: np.ndarray  # [nodes, (magnitude, angle)]; 1 if the model predicts none
    reason: np.ndarray  # [rows, 4]: why a reading was set aside
    latent: np.ndarray
    misfit: np.ndarray


# A conditioned model's prior, the readings' weights, and the screen's voltages.
Update = tuple[np.ndarray, ...]


class ByNetwork:
    """As in training. It serves any model of grids."""

    def __init__(self, network: DualPathNetwork, structure: Structure) -> None:
        self.network, self.structure, self.accuracy = network, structure, np.array(network.channels.accuracy)

    @torch.inference_mode()
    def solve(self, system: System, values: np.ndarray, std: np.ndarray, with_std: bool) -> tuple[Solution, Update]:
        network, structure, count = self.network, copy.copy(self.structure), len(values)
        structure.physics, nodes, reason = system, structure.nodes, weigh(system, values, std, self.accuracy)[1]
        if not network.architecture.conditioned:
            values = np.where(reason > 0, np.nan, values)
        observation = network.domain.observe([structure], [np.arange(count)], [values[:, :nodes]])
        observation.physics = observation.physics._replace(
            branch_readings=torch.tensor(values[None, :, nodes:]), std=torch.tensor(std[None]) if len(std) else None
        )
        screened = network.domain.screen(observation)
        latent = network.encode_readings(screened)
        # Flows follow from small differences of voltages.
        (posterior,) = network.domain.condition_each([network.decode(latent, screened).double()], screened, with_std)
        voltage, latents = 1 + posterior.mean[0].numpy().view(complex)[..., 0], latent[0].double().numpy()
        std = np.ones((count, nodes, 2)) if posterior.std is None else posterior.std[0].numpy()
        if not (isinstance(screened, ScreenedGrids) and isinstance(posterior, GridPosterior)):
            voltage[np.isnan(values).all(axis=(1, 2))] = np.nan
            return Solution(voltage, std, reason, latents, np.zeros(count)), ()
        weight, start = screened.sparse.weight.reshape(values.shape), screened.sparse.start.reshape(count, nodes)
        voltage[~weight.any(axis=(1, 2))] = np.nan
        reason, misfit = screened.reason.reshape(values.shape), screened.misfit[0].double().numpy()
        return Solution(voltage, std, reason, latents, misfit), (posterior.prior[0].numpy(), weight, start)


class ByTwin(ByNetwork):
    """The same in numba, for a conditioned model of the built-in parts."""

    def __init__(self, network: DualPathNetwork, structure: Structure) -> None:
        super().__init__(network, structure)
        self._weights, self._anchors = compile_weights(network), compile_anchors(network, structure)

    def solve(self, system: System, values: np.ndarray, std: np.ndarray, with_std: bool) -> tuple[Solution, Update]:
        weight, reason = weigh(system, values, std, self.accuracy)
        start, clues, _, _, misfit = screen(system, values, weight, reason)
        prior, gain, latent = learned_prior(self._weights, self._anchors, values, weight, clues)
        voltage, variance = condition(system, prior, values, weight, start, True, with_std)
        voltage[~weight.any(axis=(1, 2))] = np.nan
        if with_std:
            gain *= np.sqrt(variance.clip(min=0) + STD_FLOOR**2)
        return Solution(voltage, gain, reason, latent, misfit), (prior, weight, start)
