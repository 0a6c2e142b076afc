"""The shape of a domain, apart from any mesh of it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_GAP = 0.07  # between two balls, or a ball and a wall, so that a coarse mesh still has a passage
_TRIES = 200


class Balls(NamedTuple):
    """Discs in 2-D, spheres in 3-D."""

    centres: np.ndarray  # [balls, D]
    radii: np.ndarray  # [balls]

    def distances(self, points: np.ndarray) -> np.ndarray:
        """[points, balls]: to each surface, negative inside."""
        return np.linalg.norm(points[:, None] - self.centres, axis=2) - self.radii

    def clearance(self, points: np.ndarray) -> np.ndarray:
        return self.distances(points).min(axis=1, initial=np.inf)


@dataclass(frozen=True)
class Shape:
    """The box from the origin to ``sides`` without its ``holes``, bent by x -> x + sway * sin(waves @ x + phases).

    Holes, inclusions and sources are placed in the straight box, whose points are called reference points.
    """

    sides: np.ndarray  # [D]
    holes: Balls
    inclusions: Balls
    contrasts: np.ndarray  # [inclusions]: the logarithm of each one's coefficient
    sway: np.ndarray  # [D]
    waves: np.ndarray  # [D, D]
    phases: np.ndarray  # [D]

    def bend(self, reference: np.ndarray) -> np.ndarray:
        return reference + self.sway * np.sin(reference @ self.waves.T + self.phases)

    def draw_place(self, low: np.ndarray, high: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A position clear of the holes, between two corners that are given as shares of the sides."""
        tried = rng.uniform(low, high, (_TRIES, len(self.sides))) * self.sides
        return self.bend(tried[np.argmax(self.holes.clearance(tried) > _GAP)])


def draw_balls(sides: np.ndarray, count: int, radii: tuple[float, float], rng: np.random.Generator) -> Balls:
    """Up to ``count`` balls that touch neither each other nor the box. One that finds no room is left out."""
    balls = Balls(np.empty((0, len(sides))), np.empty(0))
    for radius in np.sort(rng.uniform(*radii, count))[::-1]:
        margin = radius + _GAP
        tried = rng.uniform(margin, sides - margin, (_TRIES, len(sides)))
        free = tried[balls.clearance(tried) > margin]
        if len(free):
            balls = Balls(np.vstack([balls.centres, free[0]]), np.append(balls.radii, radius))
    return balls


def bent_shape(sides: np.ndarray, holes: Balls, rng: np.random.Generator) -> Shape:
    """With a random outline, and no inclusions."""
    axes = len(sides)
    waves = rng.normal(size=(axes, axes))
    np.fill_diagonal(waves, 0)
    waves *= rng.uniform(2, 4, (axes, 1)) / np.linalg.norm(waves, axis=1, keepdims=True)
    # Each coordinate's slope stays under 0.3, so no cell folds over.
    sway = rng.uniform(0.02, 0.07, axes)
    phases = rng.uniform(0, 2 * np.pi, axes)
    return Shape(sides, holes, Balls(np.empty((0, axes)), np.empty(0)), np.empty(0), sway, waves, phases)
