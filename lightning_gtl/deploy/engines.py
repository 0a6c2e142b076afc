"""From the solver's rows to voltages: compiled for a conditioned model, and in torch for the others."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from lightning_gtl.data.batch import metered_nodes, observe
from lightning_gtl.data.graph import Structure
from lightning_gtl.deploy.inference import compile_anchors, compile_weights, learned_prior
from lightning_gtl.nn.network import DualPathNetwork
from lightning_gtl.power.conditioning import STD_FLOOR
from lightning_gtl.power.prior import prior_columns, shaped
from lightning_gtl.power.solver.gross_errors import weigh
from lightning_gtl.power.solver.passes import condition, screen
from lightning_gtl.power.solver.system import System

_CLEARLY_WORSE, _GOOD_FIT = 1.3, 0.8


class Solution(NamedTuple):
    """By snapshot. Voltages are relative to no load."""

    voltage: np.ndarray  # [nodes] complex; NaN if no reading could be used
    std: np.ndarray  # [nodes, (magnitude, angle)]; 1 if the model predicts none
    reason: np.ndarray  # [rows, 4]: why a reading was set aside
    latent: np.ndarray
    misfit: np.ndarray


@torch.inference_mode()
def _prior_in_torch(
    network: DualPathNetwork, structure: Structure, values: np.ndarray, weight: np.ndarray, clues: np.ndarray
) -> tuple[np.ndarray, ...]:
    """``learned_prior`` for a user's own student or decoder, which has no compiled twin."""
    observation = observe([structure], [np.where(weight > 0, values, np.nan)[:, : structure.nodes]], False)
    present = ~observation.readings.isnan().all(-1) | (observation.physics["slack"][:, None] > 0)
    observation = replace(observation, clues=torch.from_numpy(clues)[None], **metered_nodes(present))
    latent = network.encode_readings(observation)
    outputs = shaped(network.decoder_outputs(latent, observation))
    prior = prior_columns(outputs, observation.physics["rating"][:, None])
    return tuple(each[0].double().contiguous().numpy() for each in (prior, outputs[..., -2:], latent))


class ConditionedEngine:
    def __init__(self, network: DualPathNetwork, structure: Structure) -> None:
        if network.architecture.student or network.architecture.decoder:
            self._learned_prior = partial(_prior_in_torch, network, structure)
        else:
            self._learned_prior = partial(learned_prior, compile_weights(network), compile_anchors(network, structure))
        self.accuracy = np.array(network.channels.accuracy)

    def prior(self, system: System, values: np.ndarray, std: np.ndarray) -> tuple[np.ndarray, ...]:
        """The screen's weights, reasons, voltages and misfits, then what ``learned_prior`` returns."""
        weight, reason = weigh(system, values, std, self.accuracy)
        start, clues, _, misfit = screen(system, values, weight, reason)
        return weight, reason, start, misfit, *self._learned_prior(values, weight, clues)

    def signs_seem_reversed(self, system: System, values: np.ndarray, std: np.ndarray) -> bool:
        """Whether the readings would fit clearly better with every P and Q negated."""
        given, negated = (
            screen(system, each, *weigh(system, each, std, self.accuracy))[-1].mean()
            for each in (values, values * [1, 1, -1, -1])
        )
        return bool(given > max(_CLEARLY_WORSE * negated, _GOOD_FIT))

    def solve(self, system: System, values: np.ndarray, std: np.ndarray, spread: bool) -> Solution:
        weight, reason, start, misfit, prior, gain, latent = self.prior(system, values, std)
        voltage, variance = condition(system, prior, values, weight, start, True, spread)
        voltage[~weight.any(axis=(1, 2))] = np.nan
        if spread:
            gain *= np.sqrt(variance.clip(min=0) + STD_FLOOR**2)
        return Solution(voltage, gain, reason, latent, misfit)


class DirectEngine:
    def __init__(self, network: DualPathNetwork, structure: Structure) -> None:
        self._network, self._structure = network, structure
        self.accuracy = np.array(network.channels.accuracy)

    @torch.inference_mode()
    def solve(self, system: System, values: np.ndarray, std: np.ndarray, spread: bool) -> Solution:
        network, (_, reason) = self._network, weigh(system, values, std, self.accuracy)
        values = np.where(reason > 0, np.nan, values)
        observation = observe([self._structure], [values], network.architecture.spectral)
        latent = network.encode_readings(observation)
        voltage = 1 + network.decode(latent, observation).mean[0].double().numpy().view(complex)[..., 0]
        voltage[np.isnan(values).all(axis=(1, 2))] = np.nan
        return Solution(
            voltage, np.ones((*voltage.shape, 2)), reason, latent[0].double().numpy(), np.zeros(len(values))
        )
