"""A tracer in a potential flow through a channel with obstacles: u . grad c - div(D grad c) + decay c = source.

Each snapshot has its own sources, speed, and circulation around each obstacle. The field is asinh(c) / 2, which is
logarithmic in a plume and 0 outside of it, as a concentration is usually reported.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
import skfem
from scipy.sparse.linalg import splu
from skfem.helpers import dot, grad
from skfem.models import laplace

from lightning_gtl.domains.field.simulators.geometry import Geometry, Solution
from lightning_gtl.domains.field.simulators.shapes import Shape, bent_shape, draw_balls

_DIFFUSIVITY = 0.005
_DECAY = 0.3
_SOURCE_WIDTH = 0.05
_SOURCE_HEIGHT = 80.0


def draw_shape(rare: bool, rng: np.random.Generator) -> Shape:
    """One to three obstacles, or a crowd of six to eight."""
    sides = np.array([rng.uniform(1.6, 2.2), rng.uniform(0.8, 1.1)])
    count = int(rng.integers(6, 9) if rare else rng.integers(1, 4))
    return bent_shape(sides, draw_balls(sides, count, (0.09, 0.19), rng), rng)


def simulate(geometry: Geometry, rng: np.random.Generator) -> Iterator[Solution]:
    """Snapshots without end. The causes are the source and the two components of the velocity."""
    basis = geometry.basis()
    modes = stream_functions(geometry, basis)
    inlet = np.flatnonzero(geometry.on_walls[:, 0, 0])
    while True:
        speed = np.exp(rng.uniform(-0.7, 0.7))
        circulations = rng.normal(0, 0.5, len(geometry.shape.holes.radii))
        velocity = curl(basis, speed * modes @ np.append(1, circulations))
        source = np.zeros(geometry.nodes)
        for _ in range(rng.integers(1, 4)):
            centre = geometry.shape.draw_place(np.array([0.05, 0.08]), np.array([0.65, 0.92]), rng)
            source += np.exp(rng.uniform(-0.7, 0.7)) * geometry.bump(centre, _SOURCE_WIDTH)
        tracer = concentration(basis, velocity, _SOURCE_HEIGHT * source, inlet, _DIFFUSIVITY, _DECAY)
        field = np.arcsinh(tracer.clip(0)) / 2  # a coarse mesh undershoots 0 just upstream of a source
        yield Solution(field, np.column_stack([source, _at_nodes(geometry, velocity)]))


def stream_functions(geometry: Geometry, basis: skfem.CellBasis) -> np.ndarray:
    """[N, 1 + holes]: of a flow along x at a mean speed of 1, then of a unit circulation around each obstacle."""
    on_holes = geometry.on_holes
    bottom, top = geometry.on_walls[:, 1].T
    free = np.flatnonzero(~(bottom | top | on_holes.any(axis=1)))
    # An obstacle is a streamline, so all its nodes share one unknown.
    spread = sp.hstack([sp.eye_array(geometry.nodes, format="csc")[:, free], sp.csc_array(on_holes, dtype=float)])
    stiffness = laplace.assemble(basis)
    walls = np.zeros((geometry.nodes, 1 + on_holes.shape[1]))
    walls[top, 0] = geometry.shape.sides[1]
    loads = -spread.T @ (stiffness @ walls)
    loads[len(free) :, 1:] = np.eye(on_holes.shape[1])
    return walls + spread @ splu(sp.csc_array(spread.T @ stiffness @ spread)).solve(loads)


def curl(basis: skfem.CellBasis, stream: np.ndarray) -> np.ndarray:
    """The velocity [2, cells, quadrature points] of a stream function. It has no divergence on any mesh."""
    along_x, along_y = grad(basis.interpolate(stream))
    return np.stack([along_y, -along_x])


def concentration(
    basis: skfem.CellBasis,
    velocity: np.ndarray,
    source: np.ndarray,
    inlet: np.ndarray,
    diffusivity: float,
    decay: float,
) -> np.ndarray:
    """[N]: 0 at the ``inlet`` nodes, and with no diffusion through any other boundary.

    Streamline upwinding (SUPG) damps the wiggles of plain Galerkin where a cell's Peclet number is above 1.
    """
    size = np.sqrt(2 * basis.dx.sum(axis=1, keepdims=True))
    delay = 1 / np.hypot(2 * np.linalg.norm(velocity, axis=0) / size, 12 * diffusivity / size**2)
    density = np.asarray(basis.interpolate(source))

    def upwinded(test: Any) -> np.ndarray:
        return test + delay * dot(velocity, grad(test))

    def balance(trial: Any, test: Any, _: Any) -> np.ndarray:
        carried = dot(velocity, grad(trial)) + decay * trial
        return carried * upwinded(test) + diffusivity * dot(grad(trial), grad(test))

    matrix = skfem.BilinearForm(balance).assemble(basis)
    load = skfem.LinearForm(lambda test, _: density * upwinded(test)).assemble(basis)
    return np.asarray(skfem.solve(*skfem.enforce(matrix, load, D=inlet)))


def _at_nodes(geometry: Geometry, velocity: np.ndarray) -> np.ndarray:
    """[N, 2]: the mean over each node's triangles."""
    corners = geometry.cells.ravel()
    sums = [np.bincount(corners, np.repeat(component[:, 0], 3)) for component in velocity]
    return np.column_stack(sums) / np.bincount(corners)[:, None]
