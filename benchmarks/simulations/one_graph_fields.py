"""Fields with many snapshots on one graph: linear and not, independent and in the order of time."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import laplacian, minimum_spanning_tree
from scipy.spatial import Delaunay, distance_matrix

from lightning_gtl.data.graph import Graph
from lightning_gtl.domains.field.simulators import FAMILIES, Family, draw_geometry, solve

_HAZEN_WILLIAMS, _NEWTON_STEPS = 1.852, 25


def _mesh(nodes: int, rng: np.random.Generator) -> tuple[np.ndarray, sp.csr_array]:
    places = rng.random((nodes, 2))
    corners = Delaunay(places).simplices
    edges = sp.coo_array((np.ones(corners.size), (corners.ravel(), np.roll(corners, 1, 1).ravel())), (nodes, nodes))
    return places, sp.csr_array((edges + edges.T > 0) * 1.0)


def pipes(snapshots: int, rng: np.random.Generator, nodes: int = 150) -> Graph:
    """Heads in a looped network with Hazen-Williams losses, three tanks, pumps that are on or off, and leaks."""
    places, mesh = _mesh(nodes, rng)
    lengths = distance_matrix(places, places)
    tree = minimum_spanning_tree(lengths).toarray() > 0
    first, second = np.nonzero(np.triu(tree | tree.T | (mesh.toarray() * rng.random(lengths.shape) > 0.85)))
    incidence = sp.csr_array(np.eye(nodes)[first] - np.eye(nodes)[second])
    resistance = 300 * lengths[first, second] * rng.lognormal(0, 1, len(first))
    tanks, pumps, free = np.arange(3), rng.choice(len(first), 4, replace=False), np.arange(3, nodes)
    base, zone = rng.lognormal(0, 0.7, nodes) / nodes, (3 * places[:, 0]).astype(int)
    heads = np.zeros((snapshots, nodes))
    for head in heads:
        demand = base * rng.uniform(0.3, 1.7) * rng.lognormal(0, 0.3, 3)[zone] * rng.lognormal(0, 0.3, nodes)
        demand[rng.integers(nodes)] += 0.15 * rng.random() * (rng.random() < 0.3)
        lift = np.zeros(len(first))
        lift[pumps] = 4.0 * (rng.random(len(pumps)) < 0.5)
        head[tanks], flow = 50 + rng.uniform(-2, 2, len(tanks)), np.full(len(first), 0.05)
        for _ in range(_NEWTON_STEPS):
            slope = _HAZEN_WILLIAMS * resistance * np.abs(flow).clip(1e-5) ** (_HAZEN_WILLIAMS - 1)
            offset = flow * (1 - 1 / _HAZEN_WILLIAMS) + lift / slope
            system = (incidence.T @ (incidence / slope[:, None])).toarray()
            load = -demand - incidence.T @ offset - system[:, tanks] @ head[tanks]
            head[free] = np.linalg.solve(system[3:, 3:], load[free])
            flow, before = offset + incidence @ head / slope, flow
            if np.abs(flow - before).max() < 1e-5:
                break
    return Graph(incidence.T @ incidence, heads[..., None], positions=places)


def front(snapshots: int, rng: np.random.Generator, nodes: int = 400) -> Graph:
    """A steep front, whose place and slope follow from two parameters that also shape the smooth field around it."""
    places, mesh = _mesh(nodes, rng)
    (x, y), (speed, angle) = places.T, rng.uniform(-1, 1, (2, snapshots, 1))
    smooth = (1 + 0.4 * speed) * np.sin(3 * x + angle) + 0.5 * angle * np.cos(4 * y)
    field = smooth + np.tanh(25 * (x - 0.5 - 0.3 * speed - 0.3 * angle * (y - 0.5)))
    return Graph(laplacian(mesh), field[..., None], positions=places)


def weather(snapshots: int, rng: np.random.Generator, nodes: int = 400) -> Graph:
    """Hours in their order: smooth patterns that a wind carries along, and a daily cycle that clouds damp."""
    places, mesh = _mesh(nodes, rng)
    waves = rng.standard_t(3, (2, 200)) * 2.5
    amplitudes, field = rng.standard_normal(200) + 1j * rng.standard_normal(200), np.zeros((snapshots, nodes))
    inland, modes = np.tanh(4 * np.sin(5 * places @ rng.standard_normal(2))) + 1, np.exp(1j * places @ waves)
    for hour, own in enumerate(field):
        fresh = rng.standard_normal(200) + 1j * rng.standard_normal(200)
        amplitudes = 0.98 * amplitudes * np.exp(-0.05j * waves[0]) + 0.2 * fresh
        pattern = (modes @ amplitudes).real / 200**0.5
        own[:] = 283 + 2 * pattern + inland * np.sin(2 * np.pi * hour / 24) * (1 + np.tanh(pattern))
    return Graph(laplacian(mesh), field[..., None], positions=places)


def _simulated(family: Family) -> Callable[[int, np.random.Generator], Graph]:
    return lambda snapshots, rng: solve(draw_geometry(family, 400, rng), snapshots, rng)


FIELDS: dict[str, Callable[[int, np.random.Generator], Graph]] = {
    "pipes": pipes,
    "front": front,
    "weather": weather,
    **{family: _simulated(family) for family in FAMILIES},
}
