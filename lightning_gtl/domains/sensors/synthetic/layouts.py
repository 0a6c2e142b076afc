"""Where the sensors stand, how they are really linked, and the graph that their owner would draw."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import shortest_path
from scipy.spatial import Delaunay
from scipy.spatial.distance import cdist

from lightning_gtl.domains.sensors.synthetic.draws import Rng, log_uniform


@dataclass
class Layout:
    """Matrices are dense [N, N], with a row for the receiver."""

    positions: np.ndarray
    links: np.ndarray  # along which things really flow
    drawn: np.ndarray  # what the model is told
    along_links: float  # the share of a field's variance that follows the links, and not the plane
    lines: np.ndarray  # by node: its road, route or region


def _weighted(rng: Rng, joined: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """Owners give closeness, lengths, or nothing."""
    joined = joined & ~np.eye(len(joined), dtype=bool)
    length = np.where(joined, distance, 1.0)
    length = length / np.median(length[joined]) + 1e-3
    kinds = np.ones_like(length), np.exp(-((length / rng.uniform(0.7, 2)) ** 2)) + 1e-4, 1 / (length + 0.1), length
    return joined * kinds[rng.choice(4, p=[0.35, 0.4, 0.15, 0.1])]


def _nearest(distance: np.ndarray, count: int) -> np.ndarray:
    return distance <= np.sort(distance, axis=1)[:, min(count, len(distance) - 1), None]


def cloud(rng: Rng, nodes: int) -> Layout:
    """Stations, spread evenly or crowded in towns."""
    positions, towns = rng.random((nodes, 2)), rng.integers(rng.integers(1, 6), size=nodes)
    crowded = rng.random(nodes) < rng.choice([0, 0, 0.4, 0.75])
    around = rng.random((5, 2))[towns] + log_uniform(rng, 0.04, 0.2) * rng.standard_normal((nodes, 2))
    positions = np.where(crowded[:, None], around, positions) * [1, log_uniform(rng, 0.35, 1)]
    distance, kind = cdist(positions, positions), rng.random()
    if kind < 0.6:
        joined = _nearest(distance, int(rng.integers(3, 11)))
    elif kind < 0.85:
        joined = distance < np.quantile(distance, min(0.7, (1 + log_uniform(rng, 4, 24)) / nodes))
    else:
        joined, corners = np.zeros((nodes, nodes), dtype=bool), Delaunay(positions).simplices
        joined[corners, np.roll(corners, 1, axis=1)] = True
    joined = joined if rng.random() < 0.15 else joined | joined.T
    near = _nearest(distance, 4) & (distance > 0)
    return Layout(positions, (near | near.T) * 1.0, _weighted(rng, joined, distance), rng.choice([0, 0, 0, 0.3]), towns)


def routes(rng: Rng, nodes: int) -> Layout:
    """Roads or transit lines that cross. A road's two directions lie side by side, and have little in common."""
    count, two_way = int(rng.integers(1, max(2, min(9, nodes // 8)))), rng.random() < 0.4
    lines = np.sort(np.arange(nodes) % (count * (1 + two_way)))
    positions, links = np.zeros((nodes, 2)), np.zeros((nodes, nodes))
    for line in range(lines[-1] + 1):
        own = np.flatnonzero(lines == line)
        if two_way and line % 2:
            positions[own] = positions[lines == line - 1][: len(own)][::-1] + 0.1 * rng.standard_normal((len(own), 2))
        else:
            heading = rng.uniform(0, 2 * np.pi) + np.cumsum(0.15 * rng.standard_normal(len(own)))
            path = np.cumsum(rng.gamma(4, 0.25, (len(own), 1)) * np.c_[np.cos(heading), np.sin(heading)], axis=0)
            crossing = positions[rng.integers(max(own[0], 1))]
            positions[own] = path - path[rng.integers(len(own))] + crossing + 0.2 * rng.standard_normal(2)
        links[own[1:], own[:-1]] = 1
    distance, road = cdist(positions, positions), lines // (1 + two_way)
    ramps = (distance < 0.8) & (road[:, None] != road) & (rng.random((nodes, nodes)) < 0.5)
    links += log_uniform(rng, 0.1, 1) * ramps
    directed = rng.random() < 0.45
    travel = shortest_path((links > 0) * (distance + 1e-3), directed=directed)
    joined = (links if directed else links + links.T) > 0
    if rng.random() < 0.4:
        joined |= travel < rng.uniform(2, 6)
    return Layout(positions, links, _weighted(rng, joined, travel), rng.choice([0.5, 0.9, 1, 1]), lines)


def river(rng: Rng, nodes: int) -> Layout:
    """A tree that drains to node 0: streams, sewers or pipes."""
    positions, heading, lines = np.zeros((nodes, 2)), np.zeros(nodes), np.zeros(nodes, dtype=int)
    links, forks = np.zeros((nodes, nodes)), rng.uniform(0.1, 0.6)
    for node in range(1, nodes):
        fork = rng.random() < forks
        below = int(rng.integers(node)) if fork else node - 1
        heading[node], lines[node] = heading[below] + rng.normal(0, 0.9 if fork else 0.25), lines[node - 1] + fork
        positions[node] = positions[below] + rng.gamma(3, 0.33) * np.array(
            [np.cos(heading[node]), np.sin(heading[node])]
        )
        links[below, node] = 1
    joined = (links, links.T, links + links.T)[rng.choice(3, p=[0.5, 0.1, 0.4])] > 0
    return Layout(
        positions, links, _weighted(rng, joined, cdist(positions, positions)), rng.choice([0.4, 0.8, 1]), lines
    )


def mesh(rng: Rng, nodes: int) -> Layout:
    """A lattice with walls in it."""
    rows, columns = np.divmod(np.arange(nodes), max(2, round(np.sqrt(nodes) * log_uniform(rng, 0.6, 1.7))))
    positions = np.c_[rows, columns].astype(float)
    joined = np.triu(cdist(positions, positions) < rng.choice([1.1, 1.1, 1.5]), 1)
    joined &= rng.random(joined.shape) >= rng.choice([0, 0, 0.1, 0.25])
    positions += rng.choice([0.001, 0.15]) * rng.standard_normal(positions.shape)
    drawn = _weighted(rng, joined | joined.T, cdist(positions, positions))
    return Layout(positions, (joined | joined.T) * 1.0, drawn, rng.choice([0, 0.5, 1]), rows // 4)


def web(rng: Rng, nodes: int) -> Layout:
    """Communities and hubs, whose edges say how much passes between two places."""
    groups, pull = rng.integers(rng.integers(2, 7), size=nodes), rng.lognormal(0, rng.uniform(0.1, 0.9), nodes)
    positions = rng.standard_normal((7, 2))[groups] + log_uniform(rng, 0.3, 3) * rng.standard_normal((nodes, 2))
    affinity = np.outer(pull, pull) * np.where(groups[:, None] == groups, 1, log_uniform(rng, 0.01, 0.2))
    chance = affinity * log_uniform(rng, 2, 10) / affinity.sum(1).mean()
    links = np.triu(rng.random((nodes, nodes)) < chance, 1) * rng.lognormal(0, rng.choice([0, 1]), (nodes, nodes))
    links[0, 1] = 1
    return Layout(positions, links + links.T, links + links.T, 1.0, groups)


LAYOUTS: dict[str, Callable[[Rng, int], Layout]] = {each.__name__: each for each in (cloud, routes, river, mesh, web)}
