"""From the solver's rows to voltages: by the network's prior and the Gaussian update, or by the network alone."""

import copy
from typing import NamedTuple

import numpy as np
import torch

from lightning_gtl.data.graph import Structure
from lightning_gtl.data.observation import Screened
from lightning_gtl.deploy.settings import torch_defaults
from lightning_gtl.domains.power.angle_reference import has_angles, screen_phasors
from lightning_gtl.domains.power.compiled_network import compile_anchors, compile_weights, learned_prior
from lightning_gtl.domains.power.known_ratios import Screening
from lightning_gtl.domains.power.prior import STD_FLOOR, prior_columns, shaped
from lightning_gtl.domains.power.site import SitePrior
from lightning_gtl.domains.power.slack_law import with_shared_level
from lightning_gtl.domains.power.solver.gross_errors import weigh
from lightning_gtl.domains.power.solver.jit import compiled
from lightning_gtl.domains.power.solver.passes import NO_BRANCHES, Screen, condition, condition_loosely, screen
from lightning_gtl.domains.power.solver.regimes import rival_flow_variance, rival_variance
from lightning_gtl.domains.power.solver.system import System
from lightning_gtl.domains.power.solver.work import PRIOR_VARIANCE, TAP_COLUMNS, VARIANCE
from lightning_gtl.nn.network import DualPathNetwork

Branches = tuple[np.ndarray, np.ndarray]  # as ``flow_variances`` takes them
_FAINT = 1e-3
_NOT_ASKED = np.zeros((0, 0))


class Solution(NamedTuple):
    """By snapshot. Voltages are relative to no load."""

    voltage: np.ndarray  # [nodes] complex; NaN if no reading could be used
    std: np.ndarray  # [nodes, (magnitude, angle)]; 1 if the model predicts none
    reason: np.ndarray  # [rows, 4]: why a reading was set aside
    latent: np.ndarray
    misfit: np.ndarray
    taps: np.ndarray  # [the system's transformers, TAP_COLUMNS]
    flow_std: np.ndarray  # [branches, (current, P)]; NaN if the model predicts none
    unsettled: np.ndarray  # [nodes]: the part of both squares of ``std`` that regulators and shunts leave open
    angle_offset: np.ndarray  # in radians, of the phasor meters' own reference; 0 if they have the net's


class Update(NamedTuple):
    """What the Gaussian update was given."""

    prior: np.ndarray
    weight: np.ndarray
    screen: Screen


def _regulators_apart(
    system: System, given: tuple[np.ndarray, ...], voltage: np.ndarray, taps: np.ndarray, branches: Branches
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The voltages' variances if the regulators' ratios were known, what those add, and the flows' variances.

    A held one adds its whole range, also to the ``taps``. Freed by too little for any reading to tell, it shows how
    fast the variances grow.
    """
    prior, values, weight = given

    def variances(of_regulators: np.ndarray | float) -> tuple[np.ndarray, ...]:
        own = taps.copy()
        own[..., PRIOR_VARIANCE] = np.where(system.regulating > 0, of_regulators, taps[..., PRIOR_VARIANCE])
        return condition(system, prior, values, weight, (voltage, own), False, True, branches)[2:]

    free = taps[..., PRIOR_VARIANCE]
    if_known, (variance, flows) = variances(0.0)[0], variances(free)
    if (held := system.regulating * (free == 0)).any():
        faintly_free, its_flows = variances(free + _FAINT * held)
        variance += (faintly_free - variance) / _FAINT
        flows += ((its_flows - flows) / _FAINT).clip(min=0)
        taps[..., VARIANCE] += held
    return if_known, (variance - if_known).clip(min=0), flows


@compiled
def _blank_unread(voltage: np.ndarray, weight: np.ndarray) -> None:
    for snapshot in range(len(voltage)):
        if not weight[snapshot].any():
            for node in range(voltage.shape[1]):
                voltage[snapshot, node] = np.nan


class Unconditioned:
    """For a decoder that gives the voltages themselves."""

    def __init__(self, network: DualPathNetwork, structure: Structure) -> None:
        self.network, self.structure, self.accuracy = network, structure, np.array(network.channels.accuracy)

    def _decoded(
        self, system: System, values: np.ndarray, std: np.ndarray
    ) -> tuple[torch.Tensor, np.ndarray, Screened]:
        """As in training: the decoder's outputs, the latents, and what the domain's screen left."""
        network, structure = self.network, copy.copy(self.structure)
        structure.physics, nodes = system, structure.nodes
        observation = network.domain._observe([structure], [np.arange(len(values))], [values[:, :nodes]])
        observation.physics = observation.physics._replace(
            branch_readings=torch.tensor(values[None, :, nodes:]), std=torch.tensor(std[None]) if len(std) else None
        )
        latent = network.encode_readings(screened := network.domain.screen(observation))
        # Flows follow from small differences of voltages.
        return network.decode(latent, screened).double(), latent[0].double().numpy(), screened

    @torch.inference_mode()
    @torch_defaults()
    def solve(
        self,
        system: System,
        values: np.ndarray,
        std: np.ndarray,
        with_std: bool,
        branches: Branches = NO_BRANCHES,
        screen: Screening = screen,
    ) -> tuple[Solution, Update | None]:
        count, reason = len(values), weigh(system, values, std, self.accuracy)[1]
        decoded, latent, screened = self._decoded(system, values := np.where(reason > 0, np.nan, values), std)
        (posterior,) = self.network.domain._condition_each([decoded], screened, with_std)
        voltage = 1 + posterior.mean[0].numpy().view(complex)[..., 0]
        voltage[np.isnan(values).all(axis=(1, 2))] = np.nan
        std = np.ones((*voltage.shape, 2)) if posterior.std is None else posterior.std[0].numpy()
        taps, flows = np.zeros((count, len(system.trafo), TAP_COLUMNS)), np.full((count, len(branches[0]), 2), np.nan)
        return Solution(
            voltage, std, reason, latent, np.zeros(count), taps, flows, np.zeros(voltage.shape), np.zeros(count)
        ), None


class ByNetwork(Unconditioned):
    """For a decoder that gives a prior, whatever its parts are."""

    site: SitePrior | None = None

    @torch.inference_mode()
    @torch_defaults()
    def _learned(
        self, system: System, values: np.ndarray, std: np.ndarray, weight: np.ndarray, clues: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As ``learned_prior``."""
        decoded, latent, _ = self._decoded(system, values, std)
        outputs = shaped(decoded[0])
        return prior_columns(outputs, torch.from_numpy(system.rating)).numpy(), outputs[..., -2:].numpy(), latent

    def solve(
        self,
        system: System,
        values: np.ndarray,
        std: np.ndarray,
        with_std: bool,
        branches: Branches = NO_BRANCHES,
        screen: Screening = screen,
    ) -> tuple[Solution, Update]:
        """Angles with a reference of their own are brought to the net's, in ``values`` too."""
        weight, reason = weigh(system, values, std, self.accuracy)
        if has_angles(weight):
            found, offset, of_reference = screen_phasors(system, screen, values, weight, reason, with_std)
        else:
            found, offset, of_reference = screen(system, values, weight, reason, with_std), np.zeros(len(values)), None
        prior, gain, latent = self._learned(system, values, std, weight, found.clues)
        if self.site is not None:
            prior = with_shared_level(self.site.blended(prior, system.slack), self.site.slack_law, found.voltage)
        start = found.voltage, found.taps
        voltage, taps, variance, flows = condition_loosely(system, prior, values, weight, start, with_std, branches)
        unsettled = _NOT_ASKED
        if with_std:
            others, unsettled = rival_variance(found.rivals, found.voltage), np.zeros(voltage.shape)
            if of_reference is not None:
                others += (of_reference / found.voltage)[..., None].view(float) ** 2
            if len(system.regulating):
                # The network's factor was learnt on the loads' doubt, and must not narrow a regulator's range.
                variance, left_open, flows = _regulators_apart(system, (prior, values, weight), voltage, taps, branches)
                others, unsettled = others + left_open, left_open.sum(axis=2)
            gain = np.sqrt(gain**2 * (variance.clip(min=0) + STD_FLOOR**2) + others)
            flows[..., 1] += rival_flow_variance(found.rivals, voltage, branches)
            flows = np.sqrt(flows.clip(min=0))
        _blank_unread(voltage, weight)
        solution = Solution(voltage, gain, reason, latent, found.misfit, taps, flows, unsettled, offset)
        return solution, Update(prior, weight, found)


class ByTwin(ByNetwork):
    """The same in numba, for the built-in parts."""

    @torch_defaults()
    def __init__(self, network: DualPathNetwork, structure: Structure) -> None:
        super().__init__(network, structure)
        self._weights, self._anchors = compile_weights(network), compile_anchors(network, structure)

    def _learned(
        self, system: System, values: np.ndarray, std: np.ndarray, weight: np.ndarray, clues: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return learned_prior(self._weights, self._anchors, values, weight, clues)
