"""Rare events that are true. Each changes a site's values [T, N] during some of its last snapshots."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lightning_gtl.domains.sensors.synthetic.draws import Rng, log_uniform
from lightning_gtl.domains.sensors.synthetic.patterns import Patterns


@dataclass
class Episode:
    site: Patterns
    course: np.ndarray  # [T, 1]: from 0 to 1, and 0 outside the event
    apart: np.ndarray  # [N]: the distance from its centre, in its radii

    @classmethod
    def draw(cls, site: Patterns, recent: int) -> "Episode":
        """It begins within the ``recent`` snapshots, and may still go on at the end."""
        rng, positions = site.rng, site.layout.positions
        start = site.steps - rng.integers(1, recent + 1)
        age = (np.arange(site.steps)[:, None] - start + 1) / log_uniform(rng, 2, 60)
        ramp = log_uniform(rng, 0.01, 0.5)
        distances = np.linalg.norm(positions - positions[rng.integers(site.nodes)], axis=1)
        radius = np.quantile(distances, log_uniform(rng, 0.05, 0.5)) + 1e-9
        return cls(site, (np.minimum(age, 1 - age) / ramp).clip(0, 1), distances / radius)

    @property
    def rng(self) -> Rng:
        return self.site.rng

    def texture(self) -> np.ndarray:
        """[T, N]: a factor near 1."""
        return np.exp(log_uniform(self.rng, 0.03, 0.5) * (self.site.moving() + self.site.own().clip(-4, 4)))


def storm(episode: Episode, values: np.ndarray) -> np.ndarray:
    return values + log_uniform(episode.rng, 3, 150) * values.std() * episode.course * episode.texture()


def plume(episode: Episode, values: np.ndarray) -> np.ndarray:
    height = log_uniform(episode.rng, 3, 150) * values.std() * np.exp(-(episode.apart ** episode.rng.uniform(1, 2)))
    return values + height * episode.course * episode.texture()


def jam(episode: Episode, values: np.ndarray) -> np.ndarray:
    """The queue grows from its centre."""
    crawl = values.mean() - log_uniform(episode.rng, 3, 30) * values.std() * episode.texture() ** 0.3
    return np.where(episode.apart < episode.course, crawl, values)


def closure(episode: Episode, values: np.ndarray) -> np.ndarray:
    """Or a blackout: one exact value, at or far below the least."""
    level = values.min() - episode.rng.integers(2) * log_uniform(episode.rng, 1, 200) * values.std()
    return np.where((episode.apart < 1) & (episode.course > 0), level, values)


def zone(episode: Episode, values: np.ndarray) -> np.ndarray:
    """It has always stood apart."""
    step = episode.rng.choice([-1, 1]) * log_uniform(episode.rng, 3, 100) * values.std()
    return values + step * (episode.apart < 1)


def saturation(episode: Episode, values: np.ndarray) -> np.ndarray:
    """Each node has a capacity, which it often reaches."""
    return np.minimum(values, np.quantile(values, episode.rng.uniform(0.5, 0.9), axis=0))


EVENTS: dict[str, Callable[[Episode, np.ndarray], np.ndarray]] = {
    each.__name__: each for each in (storm, plume, jam, closure, zone, saturation)
}
