"""What the screen sets aside, and whether the bound holds, under true events and under faults of the sensors."""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.spatial import KDTree

import lightning_gtl as gtl
from benchmarks.scenes import show

PAST, NOW, DAY = 288, 48, 48


class Site(NamedTuple):
    graph: sp.csr_array
    positions: np.ndarray
    field: np.ndarray  # [PAST + NOW, N]: smooth in space and time, with unit variance
    read: np.ndarray  # by node
    during: np.ndarray  # [PAST + NOW, 1]: when it happens
    rng: np.random.Generator

    def noise(self) -> np.ndarray:
        return self.rng.standard_normal(self.field.shape)

    def apart(self) -> np.ndarray:
        """Each node's distance from a random sensor, over that of the third to twelfth nearest sensor."""
        centre = self.positions[self.rng.choice(np.flatnonzero(self.read))]
        distances = np.linalg.norm(self.positions - centre, axis=1)
        return distances / np.sort(distances[self.read])[self.rng.integers(2, min(12, self.read.sum() // 2))]

    def swell(self) -> np.ndarray:
        """Rises and falls while it happens."""
        return self.during * np.sin(np.pi * self.during.cumsum(0) / (self.during.sum() + 1))

    def day(self) -> np.ndarray:
        return np.sin(2 * np.pi * (np.arange(len(self.field))[:, None] / DAY + self.rng.random()))

    def ordinary(self) -> np.ndarray:
        """Temperatures, dust or speeds."""
        kinds = 12 + 3 * self.field, np.exp(2.3 + 0.3 * self.field), 62 + 2 * self.field + self.noise()
        return kinds[self.rng.integers(3)].round(2)

    def some_sensors(self) -> np.ndarray:
        sensors = np.flatnonzero(self.read)
        return np.isin(np.arange(len(self.read)), self.rng.choice(sensors, max(1, len(sensors) // 12), replace=False))


# The values [PAST + NOW, N], and which of them the event or the fault has touched.
Touched = tuple[np.ndarray, np.ndarray]


def calm(site: Site) -> Touched:
    return site.ordinary(), np.ones(site.field.shape, dtype=bool)


def storm(site: Site) -> Touched:
    dust = site.during * site.rng.uniform(100, 1500) * np.exp(0.1 * site.noise())
    return (site.ordinary() + dust).round(1), dust > 0


def plume(site: Site) -> Touched:
    dust = site.swell() * site.rng.uniform(50, 1000) * np.exp(-2 * site.apart() ** 2 + 0.1 * site.noise())
    return (site.ordinary() + dust).round(1), dust > 10


def jam(site: Site) -> Touched:
    queue = site.during & (site.apart() <= 0.5 + site.swell())
    return np.where(queue, 15 + 4 * site.noise(), 65 + site.field + site.noise()).round(1), queue


def closure(site: Site) -> Touched:
    closed = site.during & (site.apart() <= 1)
    counts = site.rng.poisson(300 + site.rng.uniform(0, 200) * site.day() + 15 * site.field)
    return np.where(closed, 0.0, counts), closed


def blackout(site: Site) -> Touched:
    dark = site.during & (site.apart() <= site.rng.uniform(1, 3))
    return np.where(dark, 0, 230 + site.field).round(1), dark


def zone(site: Site) -> Touched:
    low = np.broadcast_to(site.apart() <= site.rng.uniform(0.3, 1), site.field.shape)
    return (75 + 0.3 * site.field - site.rng.uniform(5, 40) * low).round(3), low


def saturation(site: Site) -> Touched:
    spaces = site.rng.integers(100, 400, len(site.read))
    cars = (spaces * (0.75 + 0.5 * site.day() + 0.05 * site.field)).round().clip(0, spaces)
    return cars, cars == spaces


def gap_codes(site: Site, truth: np.ndarray) -> Touched:
    gaps = site.rng.random(truth.shape) < site.rng.uniform(0.03, 0.3)
    return np.where(gaps, site.rng.choice([-9999, -200, -99.9, 999.9, 9999, 65535]), truth), gaps


def spikes(site: Site, truth: np.ndarray) -> Touched:
    struck = site.rng.random(truth.shape) < 0.005
    struck[-1] |= site.some_sensors()
    sizes = site.rng.choice([-1, 1], truth.shape) * np.exp(site.rng.uniform(np.log(15), np.log(1000), truth.shape))
    return truth + struck * sizes * truth.std(), struck


def stuck(site: Site, truth: np.ndarray) -> Touched:
    start = PAST + site.rng.integers(NOW // 2)
    frozen = (np.arange(len(truth))[:, None] >= start) & site.some_sensors()
    return np.where(frozen, truth[start] * site.rng.integers(2), truth), frozen


def offset(site: Site, truth: np.ndarray) -> Touched:
    moved = site.during & site.some_sensors()
    return truth + moved * site.rng.choice([-1, 1]) * site.rng.uniform(8, 40) * truth.std(), moved


def outage(site: Site, truth: np.ndarray) -> Touched:
    """The whole feed writes 0, which a blackout would too."""
    return np.where(site.during, 0, truth), np.broadcast_to(site.during, truth.shape)


def other_unit(site: Site, truth: np.ndarray) -> Touched:
    """Without a history it is no fault, so then it is not scored."""
    return truth * site.rng.choice([1.609, 1 / 1.609, 1.8, 3.6]), np.ones(truth.shape, dtype=bool)


EVENTS: dict[str, Callable[[Site], Touched]] = {
    each.__name__: each for each in (calm, storm, plume, jam, closure, blackout, zone, saturation)
}
FAULTS: dict[str, Callable[[Site, np.ndarray], Touched]] = {
    each.__name__: each for each in (gap_codes, spikes, stuck, offset, outage, other_unit)
}


class Case(NamedTuple):
    site: Site
    history: np.ndarray
    readings: np.ndarray
    truth: np.ndarray
    touched: np.ndarray  # among the readings


def case(kind: str, seed: int, sizes: tuple[int, int] = (30, 150)) -> Case:
    """Every third one happens in the newest snapshots, and every sixth is that snapshot alone."""
    rng = np.random.default_rng([seed, [*EVENTS, *FAULTS].index(kind)])
    nodes, times = round(sizes[0] * (sizes[1] / sizes[0]) ** rng.random()), np.arange(PAST + NOW)[:, None]
    positions = rng.random((nodes, 2))
    nearest = KDTree(positions).query(positions, 7)[1][:, 1:]
    graph = sp.csr_array((np.ones(nearest.size), (np.arange(nodes).repeat(6), nearest.ravel())), (nodes, nodes))
    waves = (positions @ rng.normal(0, 3, 2) + times / rng.uniform(3, 30) + rng.uniform(0, 7) for _ in range(12))
    field = sum(map(np.sin, waves)) / 6**0.5 + 0.15 * rng.standard_normal((len(times), nodes))
    length = rng.integers(1, NOW // 2)
    start = PAST + (rng.integers(NOW - length) if seed % 3 else NOW - length)
    read = rng.permutation(nodes) < rng.uniform(0.4, 0.7) * nodes
    site = Site(graph.maximum(graph.T), positions, field, read, (start <= times) & (times < start + length), rng)
    truth, touched = EVENTS.get(kind, calm)(site)
    values = truth
    if kind in FAULTS:
        values, touched = FAULTS[kind](site, truth)
    now = slice(PAST if seed % 6 else -1, None)
    return Case(site, truth[: now.start], np.where(read, values[now], np.nan), truth[now], touched[now] & read)


def outcome(predictor: gtl.Predictor, drawn: Case, with_history: bool) -> dict[str, float]:
    site, history, readings, truth, touched = drawn
    found = predictor.predict(site.graph, readings, history if with_history else None, site.positions)
    replaced = found.values != readings
    error = np.sqrt(np.mean((found.values - truth)[replaced] ** 2))
    slack = (found.certificate.bound_unread or np.nan) / error
    return {"touched": touched.sum(), "set aside": (replaced & touched).sum(), "slack": slack}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=24, help="of each kind; each runs with and without a history")
    parser.add_argument("--seed", type=int, default=3000, help="of the first site")
    parser.add_argument("--nodes", type=int, nargs=2, default=(30, 150), help="the fewest and the most")
    options = parser.parse_args()
    predictor, rows = gtl.Predictor.load(), []
    for kind in (*EVENTS, *FAULTS):
        cases = (case(kind, options.seed + index, options.nodes) for index in range(options.sites))
        histories = (True,) if kind == "other_unit" else (False, True)
        runs = pd.DataFrame(outcome(predictor, each, past) for each in cases for past in histories)
        rows.append(
            {
                "kind": kind,
                "readings": runs["touched"].sum(),
                "set aside": runs["set aside"].sum() / max(runs["touched"].sum(), 1),
                "certified": runs["slack"].notna().mean(),
                "certified wrongly": (runs["slack"] < 1).mean(),
                "bound / RMSE": runs["slack"].median(),
            }
        )
    show("The readings that an event or a fault has touched, and the verdicts on their runs:", rows)


if __name__ == "__main__":
    main()
