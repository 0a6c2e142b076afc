"""Conduction in a solid with inclusions and cooled cavities: -div(k(x) (1 + T) grad T) = source.

The cavities are held at T = 0, and the outside is insulated. Each snapshot has two to four sources of its own. The
field is the temperature T.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyamg
import skfem
from scipy.sparse.linalg import splu
from skfem.helpers import dot, grad
from skfem.models import mass

from lightning_gtl.domains.field.simulators.geometry import Geometry, Solution
from lightning_gtl.domains.field.simulators.shapes import Shape, bent_shape, draw_balls

_SOURCE_WIDTH = 0.13
_SOURCE_HEIGHT = 200.0
_MOST_FACTORISED = 5_000  # nodes: beyond, the factors of a 3-D mesh fill in, and multigrid is faster


def draw_shape(rare: bool, rng: np.random.Generator) -> Shape:
    """Two or three cavities, or a crowd of six to eight, and two to four inclusions that conduct well or badly."""
    sides = np.array([rng.uniform(1.2, 1.7), rng.uniform(0.9, 1.2), rng.uniform(0.55, 0.7)])
    count = int(rng.integers(6, 9) if rare else rng.integers(2, 4))
    shape = bent_shape(sides, draw_balls(sides, count, (0.12, 0.18), rng), rng)
    inclusions = draw_balls(sides, int(rng.integers(2, 5)), (0.15, 0.2), rng)
    inclusions = inclusions._replace(radii=1.4 * inclusions.radii)  # so they may meet each other and the walls
    contrasts = rng.choice([-1, 1], len(inclusions.radii)) * rng.uniform(1, 2, len(inclusions.radii))
    return replace(shape, inclusions=inclusions, contrasts=contrasts)


def simulate(geometry: Geometry, rng: np.random.Generator) -> Iterator[Solution]:
    """Snapshots without end. The causes are the source and the logarithm of k."""
    log_conductivity = geometry.log_coefficient
    cooled = geometry.on_holes.sum(axis=1) > 0
    temperature = conduction(geometry.basis(), log_conductivity, cooled)
    while True:
        source = np.zeros(geometry.nodes)
        for _ in range(rng.integers(2, 5)):
            centre = geometry.shape.draw_place(np.zeros(3), np.ones(3), rng)
            source += np.exp(rng.uniform(-0.7, 0.7)) * geometry.bump(centre, _SOURCE_WIDTH)
        yield Solution(temperature(_SOURCE_HEIGHT * source), np.column_stack([source, log_conductivity]))


def conduction(
    basis: skfem.CellBasis, log_conductivity: np.ndarray, cooled: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """The function from a source [N] to the temperature [N], which is 0 where ``cooled`` [N] is true.

    The equation is linear in Kirchhoff's potential T + T^2 / 2, so one solver serves all sources.
    """
    conductivity = np.exp(np.asarray(basis.interpolate(log_conductivity)))
    stiffness = skfem.BilinearForm(lambda trial, test, _: conductivity * dot(grad(trial), grad(test))).assemble(basis)
    free = np.flatnonzero(~cooled)
    matrix = stiffness[free][:, free]
    loads = mass.assemble(basis)[free]
    if len(free) <= _MOST_FACTORISED:
        solver = splu(matrix.tocsc()).solve
    else:
        # Local weights, since the default estimates a spectral radius from numpy's global generator.
        levels = pyamg.smoothed_aggregation_solver(matrix, smooth=("jacobi", {"weighting": "local"}))
        solver = partial(levels.solve, tol=1e-8, maxiter=1000, accel="cg")

    def temperature(source: np.ndarray) -> np.ndarray:
        potential = np.zeros(len(source))
        potential[free] = solver(loads @ source)
        # A coarse mesh may undershoot 0 beside a cavity.
        return np.sqrt(1 + 2 * potential.clip(0)) - 1

    return temperature
