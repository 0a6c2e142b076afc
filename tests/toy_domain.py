"""A domain that the package knows nothing of, written with its public names alone: temperatures on rings."""

import numpy as np
import scipy.sparse as sp
import torch

import lightning_gtl as gtl


def ring(nodes, seed, snapshots=6):
    rng, angle = np.random.default_rng(seed), 2 * np.pi * np.arange(nodes) / nodes
    phase, size, level = rng.uniform(0, 2 * np.pi, (3, snapshots, 1))
    state = 20 + level + size * np.cos(angle + phase) + 0.1 * rng.standard_normal((snapshots, nodes))
    return gtl.Graph(sp.eye_array(nodes, k=1) + sp.eye_array(nodes, k=1 - nodes), state[..., None])


class Rings(gtl.Domain):
    name, noun, units, hypotheses = "rings", "ring", "kelvin", "whether a thermometer is in the sun"
    clue_channels = 1

    def __init__(self, architecture, channels):
        super().__init__(architecture, channels)
        self.log_scatter = torch.nn.Parameter(torch.tensor(-2.0))

    @classmethod
    def describe(cls, structure, architecture):
        return np.full((structure.nodes, 1), np.log(structure.nodes))

    def gather(self, structures, nodes):
        return torch.stack([2 * torch.pi * torch.arange(nodes) / each.nodes for each in structures])

    def screen(self, observation):
        readings = observation.readings.where(observation.readings.abs() < 1000, torch.nan)
        return gtl.Screened.of(observation, readings=readings, clues=(readings != observation.readings).float())

    def condition(self, decoded, screened):
        angle, read = screened.physics[:, None], ~screened.readings[..., 0].isnan()
        identity = torch.eye(angle.shape[-1], device=angle.device)
        prior = 1 + (angle[..., None] - angle[..., None, :]).cos() + self.log_scatter.exp() ** 2 * identity
        cross, innovation = prior * read[..., None], (self.signal_scaling(screened.readings) - decoded)[..., 0]
        update = gtl.GaussianUpdate(cross * read[..., None, :] + 1e-3 * identity, innovation.where(read, 0))
        variance = prior.diagonal(dim1=-2, dim2=-1) - update.explained(cross)
        residuals = update.residuals().detach().where(read, torch.nan)
        return gtl.Posterior(
            mean=self.signal_scaling.inverse(decoded + update.shift(cross)[..., None]),
            std=variance.clamp(min=1e-6).sqrt()[..., None] * self.signal_scaling.std,
            residuals=residuals[..., None],
            misfit=residuals.square().nanmean(-1),
        )
