"""Fields for a network that filters over all nodes: kriging gives the start, and the network what it misses."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor, nn

from lightning_gtl.data.batch import Batch
from lightning_gtl.data.graph import Structure
from lightning_gtl.data.observation import Observation, Screened
from lightning_gtl.data.pyramid import Pyramid
from lightning_gtl.data.scaling import Standardizer
from lightning_gtl.data.shapes import ANY_SHAPE, Shape
from lightning_gtl.domains.field.domain import FieldDomain
from lightning_gtl.domains.field.field_serving import FieldServing
from lightning_gtl.domains.field.spreading import Walks
from lightning_gtl.inference import local_kriging
from lightning_gtl.inference.local_kriging import NEIGHBOURS, Kriged, Neighbourhoods
from lightning_gtl.inference.matern import Matern
from lightning_gtl.inference.placement import Covariance
from lightning_gtl.inference.placement_priors import matern_covariance
from lightning_gtl.inference.posterior import Posterior
from lightning_gtl.nn.architecture import Architecture, Channels
from lightning_gtl.nn.domain import LEAST_STD

_FITTED_TILES, _FIT_EVALUATIONS = 256, 200
# At a sensor kriging is all but exact, and the corrected estimate is not.
_ADDED_STD = 0.05
_ISOTROPY = 30


class Sensing(NamedTuple):
    walks: Walks | None  # for the baselines, so a training batch of a fixed shape has none
    neighbourhoods: Neighbourhoods


class KrigedField(FieldDomain):
    """The clues are kriging's mean, its log deviation and its residuals, under a Matérn prior fitted before training.

    Where a channel of the target is the signal's, the decoder corrects that mean. So training starts from kriging.
    """

    _serving = FieldServing()
    deviation: Tensor  # of the standardised signal, under the prior

    def __init__(self, architecture: Architecture, channels: Channels) -> None:
        super().__init__(architecture, channels)
        self.clue_channels = 3 * channels.signal
        self.outputs = channels.target * (1 if channels.labelled else 2)
        self.matern = Matern(self._count_axes())
        self.register_buffer("deviation", torch.ones(channels.signal))

    def _physics(self, shape: Shape, structures: Sequence[Structure], readings: Sequence[np.ndarray]) -> Any:
        near = local_kriging.find_neighbourhoods([self._hierarchy_of(each) for each in structures], readings, shape)
        return Sensing(super()._physics(shape, structures, readings) if shape == ANY_SHAPE else None, near)

    def walks(self, observation: Observation) -> Walks:
        return observation.physics.walks

    def _fit_constants(self, batches: Sequence[Batch]) -> None:
        """The prior under which the readings predict each other best."""
        super()._fit_constants(batches)
        places, readings = self._sample_of_tiles(batches)
        read = ~readings.isnan()

        def error(settings: np.ndarray) -> float:
            self.matern.settings = torch.tensor(settings)
            errors = local_kriging.conditioned(
                self.matern, places, readings, read, self.matern.nugget
            ).left_out_errors()
            # As a prior would: few readings do not bear out lengths that differ much.
            anisotropy = settings[: self._count_axes()].var() * _ISOTROPY / max(int(read.sum()), 1)
            return float((errors.square().mean() + 1e-12).log()) + anisotropy

        options = {"maxfun": _FIT_EVALUATIONS, "eps": 1e-5, "ftol": 1e-4}
        start = self.matern.settings.double().numpy()
        best = minimize(error, start, method="L-BFGS-B", bounds=self.matern.bounds, options=options)
        self.matern.settings = torch.tensor(best.x, dtype=torch.float32)
        residuals = local_kriging.conditioned(self.matern, places, readings, read, self.matern.nugget).residuals()
        self.deviation.copy_(
            (residuals.square().sum((0, 2)) / read.sum((0, 2)).clamp(min=1)).sqrt().clamp(min=LEAST_STD)
        )

    def screen(self, observation: Observation) -> Screened:
        kriged = self._kriged(observation)
        residuals = kriged.residuals / self.deviation
        clues = [kriged.mean, (kriged.std * self.deviation).log(), self.architecture.tamed(residuals.nan_to_num())]
        return Screened.of(observation, clues=torch.cat(clues, dim=-1), residuals=residuals)

    def condition(self, decoded: Tensor, screened: Screened) -> Posterior:
        misfit = screened.at_meters(screened.residuals).square().nanmean((2, 3)).nan_to_num(1.0, torch.inf)
        if self.channels.labelled:
            return replace(super().condition(decoded, screened), misfit=misfit)
        correction, width = self._pooled(decoded, screened).chunk(2, dim=-1)
        units = self._decoded_units
        mean, std = units.inverse(correction), nn.functional.softplus(width)
        if self.channels.reconstructs:
            start, log_std, _ = screened.clues.chunk(3, dim=-1)
            mean = mean + self.is_signal * (self.signal_scaling.inverse(start) - units.mean)
            std = std * ((log_std.exp() + _ADDED_STD) / math.log(2)).where(self.is_signal > 0, 1)
        return Posterior(mean, (std + LEAST_STD) * units.std, screened.residuals, misfit)

    def baselines(self, observation: Observation) -> dict[str, Tensor]:
        found = super().baselines(observation)
        if self.channels.reconstructs:
            moved = observation.to(self.deviation.device)
            found["kriging"] = self._in_signals_units(self._kriged(moved).mean, moved).cpu()
        return found

    @property
    def _decoded_units(self) -> Standardizer:
        return self.target_scaling

    def _in_signals_units(self, values: Tensor, observation: Observation) -> Tensor:
        return self.signal_scaling.inverse(values)

    def _placement_prior(self, structure: Structure, rank: int) -> Covariance | None:
        return matern_covariance(self.matern, self._hierarchy_of(structure).axes, rank)

    def _kriged(self, observation: Observation) -> Kriged:
        values, axes = self.signal_scaling(self._signal(observation)), cast(Pyramid, observation.pyramid).axes
        with torch.autocast(values.device.type, enabled=False):
            return local_kriging.krige(self.matern, axes, values, observation.physics.neighbourhoods)

    def _sample_of_tiles(self, batches: Sequence[Batch]) -> tuple[Tensor, Tensor]:
        """Their sensors' places [tiles, k, axes] and readings [tiles, X, k]."""
        places, readings = [], []
        for batch in batches:
            near, axes = cast(Sensing, batch.physics).neighbourhoods, cast(Pyramid, batch.pyramid).axes
            missing = NEIGHBOURS - near.sensors.shape[3]
            own = local_kriging.tile_readings(self.signal_scaling(self._signal(batch)), near).flatten(0, 2)
            readings.append(nn.functional.pad(own, (0, missing), value=torch.nan))
            own = local_kriging.at_sensors(axes[:, None], near).flatten(0, 2)
            places.append(nn.functional.pad(own, (0, 0, 0, missing)))
        all_places, all_readings = torch.cat(places), torch.cat(readings)
        chosen = torch.randperm(len(all_places), generator=torch.Generator().manual_seed(0))[:_FITTED_TILES]
        return all_places[chosen], all_readings[chosen]
