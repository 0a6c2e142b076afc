"""Random loads, generators and storage: their ratings, and what they draw in independent snapshots."""

import numpy as np
from scipy.special import expit

from lightning_gtl.domains.power.synthetic.draws import correlated, log_uniform, scatter
from lightning_gtl.domains.power.synthetic.wiring import Tree

_CLASSES = 6
_HIGHEST_SHARE = 1.2
_PV, _WIND, _STEADY = range(3)


def draw_loads(
    tree: Tree, low_voltage: bool, snapshots: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Ratings [nodes] and demand [snapshots, nodes], in complex MVA."""
    size = len(tree.parent)
    connected = ~tree.slack & (rng.random(size) > rng.uniform(0, 0.6) * rng.random()) & ~tree.behind_transformer
    connected[-1] = True
    typical = log_uniform(rng, 0.0015, 0.02) if low_voltage else log_uniform(rng, 0.04, 0.8)
    rating = typical * scatter(rng, rng.uniform(0.1, 0.9), size)
    # Shops and farms among households, or factories among local substations.
    large = rng.random(size) < rng.uniform(0, 0.15)
    rating *= np.where(large, log_uniform(rng, 1.5, 6), 1) * connected
    if rng.random() < 0.25:
        # Feeders that the model leaves out, lumped at the busbar.
        rating += tree.behind_transformer * rating.sum() * log_uniform(rng, 0.05, 4) * scatter(rng, 0.2, size)
    large |= tree.behind_transformer
    tangent = rng.uniform(0.15, 0.6) * scatter(rng, rng.uniform(0, 0.4), size)

    return rating * (1 + 1j * tangent), draw_demand(rating, tangent, large, low_voltage, snapshots, rng)


def draw_demand(
    rating: np.ndarray,
    tangent: np.ndarray,
    large: np.ndarray,
    low_voltage: bool,
    snapshots: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Complex MVA [snapshots, nodes] of loads with the given MW ``rating``, and rated Q / P."""
    size = len(rating)
    # Customers of one class rise and fall together, and the classes share the time of day.
    kinds = rng.choice(_CLASSES, size, p=rng.dirichlet(np.full(_CLASSES, log_uniform(rng, 0.3, 5))))
    kinds = np.where(large, rng.integers(_CLASSES, _CLASSES + 2, size), kinds)
    households = low_voltage and rng.random() < 0.8
    mean = log_uniform(rng, 0.05, 0.4) if households else log_uniform(rng, 0.12, 0.8)
    means = mean * scatter(rng, rng.uniform(0.05, 0.45), _CLASSES + 2)
    if households:
        means[_CLASSES:] = rng.uniform(0.12, 0.5, 2)
    swing = rng.uniform(0.25, 0.7) * scatter(rng, 0.25, _CLASSES + 2)
    levels = means * np.exp(swing * correlated(rng, rng.uniform(0.35, 0.97), snapshots, _CLASSES + 2) - swing**2 / 2)
    own = np.where(households & ~large, rng.uniform(0.5, 1.2), log_uniform(rng, 0.06, 0.5))
    share = (levels[:, kinds] * scatter(rng, own, (snapshots, size))).clip(max=_HIGHEST_SHARE)

    # Ratings are wrong by a lasting factor, and so is the power factor.
    active = share * rating * scatter(rng, log_uniform(rng, 0.03, 0.45), size)
    drift = log_uniform(rng, 0.03, 0.5) * correlated(rng, 0.4, snapshots, _CLASSES + 2)[:, kinds]
    jitter = log_uniform(rng, 0.03, 0.7) * rng.standard_normal((snapshots, size))
    reactive = active * tangent * (scatter(rng, 0.25, 1) + drift + jitter)
    return active + 1j * reactive


def draw_generators(
    tree: Tree, load: np.ndarray, low_voltage: bool, snapshots: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Ratings [nodes] and output [snapshots, nodes], in complex MVA."""
    size = len(load)
    if rng.random() < 0.2:
        return np.zeros(size, dtype=complex), np.zeros((snapshots, size), dtype=complex)
    on_feeder = ~tree.slack & ~tree.behind_transformer
    typical = np.median(load.real[load.real > 0])
    present = (load.real > 0) & on_feeder & (rng.random(size) < rng.uniform(0.05, 0.6 if low_voltage else 1.2))
    rating = present * typical * log_uniform(rng, *((0.5, 6) if low_voltage else (0.05, 1.5)))
    rating *= scatter(rng, rng.uniform(0.2, 0.9), size)
    mix = [1.0, 0, 0] if low_voltage or rng.random() < 0.5 else rng.dirichlet([3, 1, 0.7])
    kinds = rng.choice(3, size, p=mix)
    if not low_voltage and rng.random() < 0.55:
        plants = rng.choice(np.flatnonzero(~tree.slack), rng.integers(1, 3 + size // 12))
        rating[plants] = typical * log_uniform(rng, 1.5, 10) * scatter(rng, 0.5, len(plants))
        kinds[plants] = rng.choice(3, len(plants), p=rng.dirichlet([0.6, 2, 0.5]))

    share = draw_weather(kinds, snapshots, rng)
    # Some inverters draw reactive power to hold the voltage down, whether or not their data says so.
    drawn = 1 - 1j * rng.uniform(0, 0.33) * (rng.random() < 0.15)
    return rating * (drawn if rng.random() < 0.5 else 1 + 0j), share * rating * drawn


def draw_weather(kinds: np.ndarray, snapshots: int, rng: np.random.Generator) -> np.ndarray:
    """Output as a share of the rating [snapshots, nodes], for PV (kind 0), wind (1) and steady plants (2)."""
    size = len(kinds)
    sun = (rng.random((snapshots, 1)) < rng.uniform(0.4, 0.7)) * rng.beta(0.8, rng.uniform(1, 2.5), (snapshots, 1))
    # Roofs that face one way, and turbines on one ridge, share their weather.
    sites = rng.integers(0, 4, size)
    clouds = scatter(rng, log_uniform(rng, 0.05, 0.45), (snapshots, 4))[:, sites]
    pv = sun * clouds * scatter(rng, log_uniform(rng, 0.03, 0.25), (snapshots, size))
    gusts = correlated(rng, rng.uniform(0.5, 0.98), snapshots, 4)[:, sites]
    wind = expit(1.9 * gusts - 1.3 + log_uniform(rng, 0.1, 0.7) * rng.standard_normal((snapshots, size)))
    steady = rng.uniform(0.25, 0.9, size) * scatter(rng, 0.15, (snapshots, size))
    return np.select([kinds == _PV, kinds == _WIND, kinds == _STEADY], [pv, wind, steady]).clip(max=1)


def draw_storage(load: np.ndarray, snapshots: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Ratings [nodes] and demand [snapshots, nodes], in MW."""
    rating = load.real * (rng.random(len(load)) < 0.15 * (rng.random() < 0.12)) * scatter(rng, 0.5, len(load))
    return rating, draw_charging(rating, snapshots, rng)


def draw_charging(rating: np.ndarray, snapshots: int, rng: np.random.Generator) -> np.ndarray:
    return rating * np.tanh(0.6 * correlated(rng, 0.3, snapshots, len(rating)))
