"""Estimates a graph's state from one set of sensors, by that graph's own snapshots, and tests itself on them."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from lightning_gtl.data.series_order import independent_count
from lightning_gtl.inference.kernel_ridge import Kernel, KernelRidge, best_kernel
from lightning_gtl.inference.low_rank import Modes, evenly
from lightning_gtl.inference.ridge import LeftOut, Ridge, best_penalty, clear_share

MISFIT_OFFSET = 0.5
# In scales. The second is single precision's, in which readings arrive.
_LEAST_NOISE, _ROUNDING = 1e-5, 3e-8
_TUNING_SNAPSHOTS, _TUNING_TARGETS = 320, 48
# Of an entry's variance, this share is its channel's mean: few snapshots can miss where errors occur.
_POOLED_VARIANCE = 0.03
_POWERS = (0.0, 0.33, 0.67, 1.0)


@dataclass(frozen=True)
class Experience:
    """What is known of one graph. The first channels of its entries can be read, and the last are the target."""

    modes: Modes
    noise: np.ndarray  # [D]: a reading's variance, in scales
    blocks: np.ndarray  # [T]: labels the snapshots that are not independent of each other
    earlier: np.ndarray  # [T]: how many snapshots directly precede each in time
    channels: int
    targets: int

    def of_target(self, values: np.ndarray) -> np.ndarray:
        """[..., N, Y] of ``values`` [..., D]."""
        return values.reshape(*values.shape[:-1], -1, self.channels)[..., -self.targets :]

    def entries(self, read: np.ndarray) -> np.ndarray:
        """Those that ``read`` [N, X] marks."""
        nodes, channels = read.nonzero()
        return nodes * self.channels + channels

    @cached_property
    def gram(self) -> np.ndarray:
        """[rank, rank]: turns an error of the scores into the target's mean squared error, in its own units."""
        basis = self.of_target(self.modes.basis.T) * self.of_target(self.modes.scale)
        rows = basis.reshape(len(basis), -1)
        return rows @ rows.T / basis.shape[1]


class Estimate(NamedTuple):
    mean: np.ndarray  # [S, N, Y]
    variance: np.ndarray
    misfit: np.ndarray  # [S]: near 1 if the readings are like the snapshots'


class Trials(NamedTuple):
    """The snapshots, each estimated by a fit without its block."""

    risk: np.ndarray  # [T]: the mean squared error, summed over the target's channels
    predicted_risk: np.ndarray
    misfit: np.ndarray


class SnapshotFit:
    """The Gaussian's conditional mean, moved towards kernel regression as far as the left-out snapshots bear out.

    Readings are [S, 1 + lags, M]: of the ``entries``, now and then further and further back.

    Args:
        kept: Marks the snapshots that it may learn from.
        anchors: So many of them are tried, and carry the kernel regression.
    """

    def __init__(
        self, experience: Experience, entries: np.ndarray, kept: np.ndarray, anchors: int, lags: int = 0
    ) -> None:
        self._experience, self._entries, modes = experience, entries, experience.modes
        self._centre, scale = modes.mean[entries], modes.scale[entries]
        rounding = _LEAST_NOISE**2 + np.square(_ROUNDING * self._centre / scale)
        variance = modes.rest[entries] + experience.noise[entries] + rounding
        self._deviation, self._own_share = scale * variance**0.5, modes.rest[entries] / variance
        self._loadings = modes.basis[entries] / variance[:, None] ** 0.5
        # More readings than modes say no more than their projection does.
        self._span, self.response = None, self._loadings
        if len(entries) > modes.basis.shape[1]:
            self._span, self.response = np.linalg.qr(self._loadings)
        rows, clean = np.flatnonzero(kept & (experience.earlier >= lags)), modes.scores @ self.response.T
        inputs = np.concatenate([clean[rows - lag] for lag in range(lags + 1)], axis=1)
        scores, self._blocks = modes.scores[rows], experience.blocks[rows]
        self.ridge = Ridge(inputs, scores, best_penalty(inputs, scores, self._blocks, clean.shape[1]))
        self._penalty = self.ridge.penalty[:1].max(initial=1)  # of the present readings, if there are any
        self._tried = evenly(len(rows), anchors)
        self.tried_rows = rows[self._tried]
        self._noise = np.random.default_rng(0).standard_normal((len(self._tried), inputs.shape[1]))
        self._inputs, self._scores = inputs[self._tried] + self._noise, scores[self._tried]
        self._regression: KernelRidge | None = None
        self.share = 0.0  # of the kernel regression

    def best_kernel(self) -> tuple[Kernel, np.ndarray]:
        """With the snapshots that it was tuned on."""
        some = evenly(len(self._tried), _TUNING_SNAPSHOTS)
        directions = np.linalg.svd(self._left_out.errors[some], full_matrices=False)[2][:_TUNING_TARGETS]
        targets = (self._scores[some] - self.ridge.level) @ directions.T
        kernel = best_kernel(self.ridge, self._inputs[some], targets, self._blocks[self._tried][some])
        return kernel, self.tried_rows[some]

    def kernel_like(self, other: "SnapshotFit", kernel: Kernel) -> Kernel:
        """The ``other``'s kernel, on what these sensors say of its coordinates. Earlier readings count as present."""
        metric = kernel.metric.reshape(-1, len(other.response), kernel.metric.shape[1]).sum(axis=0)
        return kernel._replace(metric=self.ridge.gain @ (other.response.T @ metric))

    def add(self, kernel: Kernel, tuned_on: np.ndarray) -> None:
        """Before any estimate. The snapshots that it was ``tuned_on`` [T] flatter it, and so do not weigh it."""
        blocks = self._blocks[self._tried]
        regression = KernelRidge(kernel, self.ridge, self._inputs, self._scores, blocks)
        others = ~tuned_on[self.tried_rows]
        errors = self._left_out.errors[others]
        correction = errors - regression.errors[others]
        self.share = clear_share((errors * correction).sum(axis=1), np.square(correction).sum(axis=1), blocks[others])
        self._regression = regression if self.share else None

    def scores(self, readings: np.ndarray) -> np.ndarray:
        """[S, rank]: the Gaussian's."""
        return self.ridge(self._reduced(self._white(readings)))

    def estimate(self, readings: np.ndarray) -> Estimate:
        white = self._white(readings)
        inputs = self._reduced(white)
        scores, novelty = self.ridge(inputs), np.ones(len(inputs))
        if self._regression is not None:
            other, novelty = self._regression(inputs)
            scores += self.share * (other - scores)
        distances = np.square((inputs - self.ridge.centre) @ self.ridge.root).sum(axis=1)
        distances += np.square(self._outside(white[:, 0])).sum(axis=1) / self._penalty
        misfit = distances / self._distances.mean()
        factor = self._factor(novelty, misfit, *self._powers)
        variance = factor[:, None, None] * self.variance
        return Estimate(self.field(scores, readings), variance, self._worse(misfit, novelty))

    def residuals(self, readings: np.ndarray) -> np.ndarray:
        """[S, M]: each reading minus the Gaussian's mean given the others, in that one's deviations."""
        white, root = self._white(readings), self.ridge.root[: len(self.response)]
        weights = (self._reduced(white) - self.ridge.centre) @ self.ridge.root @ root.T
        if self._span is None:
            return weights / np.linalg.norm(root, axis=1)
        outside = (1 - np.square(self._span).sum(axis=1)).clip(min=0) / self._penalty
        weights = weights @ self._span.T + self._outside(white[:, 0]) / self._penalty
        return weights / np.sqrt(np.square(self._span @ root).sum(axis=1) + outside)

    @cached_property
    def gaussian_trials(self) -> tuple[np.ndarray, np.ndarray]:
        """The Gaussian's scores of the tried snapshots, and their errors when left out."""
        return self.ridge(self._inputs), self._left_out.errors

    @cached_property
    def errors(self) -> np.ndarray:
        """[tried, rank]: of the scores, each when left out."""
        errors = self._left_out.errors
        return errors if self._regression is None else errors + self.share * (self._regression.errors - errors)

    @cached_property
    def variance(self) -> np.ndarray:
        """[N, Y]: of the error, on average over the snapshots."""
        experience, modes = self._experience, self._experience.modes
        spread = modes.basis @ np.transpose(np.linalg.qr(self.errors, mode="r"))
        variance = np.einsum("dk,dk->d", spread, spread) / len(self.errors) + modes.rest
        variance = experience.of_target((variance + _LEAST_NOISE**2) * modes.scale**2 + (_ROUNDING * modes.mean) ** 2)
        return (1 - _POOLED_VARIANCE) * variance + _POOLED_VARIANCE * variance.mean(axis=0)

    @cached_property
    def trials(self) -> Trials:
        misfit = self._distances / self._distances.mean()
        factor = self._factor(self._novelty, misfit, *self._powers)
        return Trials(self._risk, factor * self.variance.sum(axis=1).mean(), self._worse(misfit, self._novelty))

    @property
    def independent(self) -> float:
        """How many of the trials are as good as that."""
        return independent_count(self.errors)

    @cached_property
    def _left_out(self) -> LeftOut:
        return self.ridge.left_out(self._tried, self._blocks, self._noise)

    @cached_property
    def _distances(self) -> np.ndarray:
        outside = len(self._entries) - len(self.response)
        return self._left_out.distances + outside / self._penalty + 1e-12

    @cached_property
    def _novelty(self) -> np.ndarray:
        return np.ones(len(self._tried)) if self._regression is None else self._regression.novelty

    @cached_property
    def _risk(self) -> np.ndarray:
        experience = self._experience
        rest = experience.of_target(experience.modes.rest * experience.modes.scale**2).sum(axis=1).mean()
        return (self.errors @ experience.gram * self.errors).sum(axis=1).clip(min=0) + rest + 1e-60

    @cached_property
    def _powers(self) -> tuple[float, float, float]:
        """Of the novelty and of the misfit, by which a snapshot's variance is likeliest to grow; and a constant."""
        misfit, risk = self._distances / self._distances.mean(), self._risk / self._risk.mean()

        def with_constant(powers: tuple[float, ...]) -> tuple[float, float, float]:
            return powers[0], powers[1], float(np.mean(risk / self._factor(self._novelty, misfit, *powers, 1.0)))

        fitted = map(with_constant, product(_POWERS, repeat=2))
        return min(fitted, key=lambda each: np.log(self._factor(self._novelty, misfit, *each)).mean())

    def _worse(self, misfit: np.ndarray, novelty: np.ndarray) -> np.ndarray:
        """Readings may fit the Gaussian, and lie off the curved set of snapshots that the regression relies on."""
        return misfit if self._regression is None else np.maximum(misfit, novelty / self._novelty.mean())

    @staticmethod
    def _factor(novelty: np.ndarray, misfit: np.ndarray, *powers: float) -> np.ndarray:
        return novelty ** powers[0] * (misfit + MISFIT_OFFSET) ** powers[1] * powers[2]

    def _white(self, readings: np.ndarray) -> np.ndarray:
        return (readings - self._centre) / self._deviation

    def _reduced(self, white: np.ndarray) -> np.ndarray:
        return (white if self._span is None else white @ self._span).reshape(len(white), -1)

    def _outside(self, white: np.ndarray) -> np.ndarray:
        """What no mix of the modes explains."""
        return np.zeros_like(white) if self._span is None else white - white @ self._span @ self._span.T

    def field(self, scores: np.ndarray, readings: np.ndarray) -> np.ndarray:
        """[S, N, Y]."""
        modes = self._experience.modes
        field = modes.mean + modes.scale * (scores @ modes.basis.T)
        # A reading also tells of its entry's own part, which no mode carries. The penalty's excess is such a part.
        own = 1 - (1 - self._own_share) / self._penalty
        field[:, self._entries] += own * (readings[:, 0] - field[:, self._entries])
        return self._experience.of_target(field)
