"""What the sensors measure: each function returns values [T, N]."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from lightning_gtl.domains.sensors.synthetic.draws import log_uniform, maybe, remembering
from lightning_gtl.domains.sensors.synthetic.patterns import Patterns


def weather(site: Patterns) -> np.ndarray:
    """A field with a shared swing, cycles, and an offset and a gain at each node."""
    rng = site.rng
    field = site.moving() + maybe(rng, 0.8, 0.3, 4) * site.common()
    cycle = site.peak(rng.random(), rng.uniform(0.1, 0.4), maybe(rng, 0.4, 0.005, 0.06) * site.fixed())
    clear = np.exp(maybe(rng, 0.6, 0.2, 0.7) * site.common())
    field += (
        maybe(rng, 0.7, 0.5, 12) * (cycle - cycle.mean()) * clear * (1 + log_uniform(rng, 0.05, 0.5) * site.fixed())
    )
    for _ in range(rng.integers(4)):
        # Regimes, such as frost in the valleys: a fixed pattern that comes and goes.
        field += log_uniform(rng, 0.1, 0.7) * site.fixed() * np.maximum(site.common(), rng.choice([-3, 0]))
    field *= np.exp(maybe(rng, 0.5, 0.1, 0.5) * site.common() + maybe(rng, 0.7, 0.03, 0.3) * site.fixed())
    return field + maybe(rng, 0.9, 0.15, 2.5) * site.fixed() + maybe(rng, 0.95, 0.05, 1) * site.own()


def concentrations(site: Patterns) -> np.ndarray:
    """Skewed and never negative: pollution, wind, rain."""
    rng, field = site.rng, weather(site)
    field, kind = (field - field.mean()) / field.std(), rng.random()
    if kind < 0.45:
        values = np.exp(rng.uniform(0.3, 1.1) * np.tanh(field / 4) * 4)
    elif kind < 0.8:
        values = np.maximum(field + rng.uniform(-0.8, 2.5), 0) ** rng.uniform(1, 2.2)
    else:
        values = np.hypot(field + rng.uniform(0, 2), log_uniform(rng, 0.2, 1) * site.moving())
    return values * np.exp(
        maybe(rng, 0.6, 0.05, 0.4) * site.fixed() + maybe(rng, 0.6, 0.03, 0.25) * site.own().clip(-5, 5)
    )


def fronts(site: Patterns) -> np.ndarray:
    """Sharp edges that travel over the plane, between two states or up to a ceiling."""
    rng, positions = site.rng, site.layout.positions
    field = log_uniform(rng, 0.2, 1) * site.moving() + maybe(rng, 0.7, 0.1, 0.8) * site.fixed()
    for _ in range(rng.integers(1, 3)):
        ahead = positions @ rng.standard_normal(2)
        delay = (ahead - ahead.min()) / np.ptp(ahead) * log_uniform(rng, 1, 20)
        source = remembering(rng.standard_normal(site.steps + 22), log_uniform(rng, 2, 40), twice=True)
        field += np.interp(np.arange(site.steps)[:, None] + delay, np.arange(len(source)), source)
    values = expit(log_uniform(rng, 0.7, 5) * (field + rng.normal(0, 0.8)))
    if rng.random() < 0.3:
        values *= np.maximum(site.peak(0.5, 0.25) - 0.3, 0) * np.exp(log_uniform(rng, 0.05, 0.8) * site.fixed())
        return values * np.exp(log_uniform(rng, 0.02, 0.2) * site.own().clip(-5, 5))
    return values + log_uniform(rng, 0.01, 0.15) * site.own() + maybe(rng, 0.6, 0.02, 0.2) * site.fixed()


def _carried(site: Patterns, sources: np.ndarray, links: np.ndarray, speed: float, keep: float) -> np.ndarray:
    """Each step, a node takes this share from the nodes that feed it."""
    feeding = links.sum(1, keepdims=True)
    step = keep * (np.diag(1 - speed * (feeding[:, 0] > 0)) + speed * links / np.maximum(feeding, 1e-9))
    values = sources.copy()
    for time in range(1, site.steps):
        values[time] += step @ values[time - 1]
    return values


def transport(site: Patterns) -> np.ndarray:
    """Advection and diffusion along the links, from steady or sudden sources."""
    rng, links = site.rng, site.layout.links
    links = links + maybe(rng, 0.4, 0.1, 1) * links.T
    sudden, sources = rng.random() < 0.5, site.moving()
    if sudden:
        bursts = rng.random(sources.shape) < log_uniform(rng, 0.003, 0.05)
        sources = np.maximum(sources - rng.uniform(0, 1.2), 0) + maybe(rng, 0.6, 0.3, 4) * bursts + 0.01
    else:
        sources += log_uniform(rng, 0.2, 3) * rng.standard_normal(sources.shape)
    values = _carried(site, sources, links, rng.uniform(0.2, 0.95), 1 - log_uniform(rng, 0.02, 0.4))
    values /= values.std()
    if sudden:
        return values * np.exp(
            log_uniform(rng, 0.1, 0.9) * site.fixed() + log_uniform(rng, 0.02, 0.2) * site.own().clip(-5, 5)
        )
    return values + maybe(rng, 0.7, 0.1, 1.5) * site.fixed() + log_uniform(rng, 0.02, 0.4) * site.own()


def jams(site: Patterns) -> np.ndarray:
    """Speeds that stay near a limit until the rush hour or an incident, whose queue grows upstream."""
    rng, quiet = site.rng, 1 - site.rng.uniform(0.3, 0.9) * site.weekend()
    pressure = rng.uniform(0.3, 1) * site.moving(int(rng.integers(2))) + rng.uniform(0.2, 0.9) * site.fixed(
        rng.uniform(0, 0.4)
    )
    for hour in (0.33, 0.72):
        rush = site.peak(hour, rng.uniform(0.04, 0.1), 0.01 * site.fixed(0.05)) * quiet * (1 + 0.2 * site.common())
        pressure += rush * rng.uniform(1.2, 2.5) * (1 + rng.uniform(0.3, 0.9) * site.fixed(rng.uniform(0, 0.25)))
    incidents = (rng.random(pressure.shape) < log_uniform(rng, 3e-4, 5e-3)) * rng.exponential(5, pressure.shape)
    pressure += _carried(site, incidents, site.layout.links.T, 0.4, 0.9) + log_uniform(rng, 0.05, 0.4) * site.own()
    jammed = expit(log_uniform(rng, 1.5, 6) * (pressure - rng.uniform(0.8, 2.2)))
    free = 1 + log_uniform(rng, 0.02, 0.08) * site.fixed() - maybe(rng, 0.5, 0.1, 0.5) * (rng.random(site.nodes) < 0.05)
    speed = free * (1 - jammed * expit(rng.uniform(0.3, 1.5) + 0.5 * site.fixed())) - 0.02 * pressure.clip(-2, 2)
    speed += log_uniform(rng, 0.015, 0.07) * site.own() * (1 + rng.uniform(0, 5) * jammed * (1 - jammed))
    return speed.clip(0.02, rng.choice([1.08, 2]))


def demand(site: Patterns) -> np.ndarray:
    """Passengers, loads or sales: a few daily profiles, and sizes that differ widely between nodes."""
    rng, rate = site.rng, np.zeros((site.steps, site.nodes))
    for _ in range(rng.integers(2, 6)):
        profile = site.peak(
            rng.uniform(0.25, 0.85), log_uniform(rng, 0.03, 0.2), maybe(rng, 0.5, 0.003, 0.03) * site.fixed()
        )
        profile = (
            profile
            * (1 + rng.uniform(-0.9, 0.4) * site.weekend())
            * np.exp(log_uniform(rng, 0.03, 0.3) * site.common())
        )
        rate += log_uniform(rng, 0.3, 1) * profile * np.exp(log_uniform(rng, 0.2, 1) * site.fixed().clip(-3, 3))
    rate += log_uniform(rng, 0.01, 1) * rate.mean()
    size = rng.uniform(0.3, 1.5) * site.fixed(rng.beta(2, 1)).clip(-3, 3)
    rate *= np.exp(
        size + log_uniform(rng, 0.03, 0.5) * site.moving() + log_uniform(rng, 0.03, 0.35) * site.own().clip(-5, 5)
    )
    return rng.poisson(rate / rate.mean() * log_uniform(rng, 0.4, 500)) * 1.0 if rng.random() < 0.75 else rate


def waves(site: Patterns) -> np.ndarray:
    """Long waves over the plane, which the sensors sample densely and with little noise."""
    rng, positions = site.rng, site.layout.positions
    count = int(rng.integers(4, 40))
    phases = positions / positions.std(0).max() @ rng.normal(0, log_uniform(rng, 0.3, 1.6), (2, count))
    amplitudes = remembering(rng.standard_normal((site.steps, 2 * count)), site.memory(), twice=True)
    field = amplitudes @ np.concatenate([np.sin(phases), np.cos(phases)], axis=1).T / count**0.5
    noise = log_uniform(rng, 0.005, 0.3) * rng.standard_normal(field.shape)
    return field + noise + maybe(rng, 0.3, 0.05, 1.5) * site.fixed() + maybe(rng, 0.5, 0.3, 3) * site.common()


DYNAMICS: dict[str, Callable[[Patterns], np.ndarray]] = {
    each.__name__: each for each in (weather, concentrations, fronts, transport, jams, demand, waves)
}
