"""Sound scattered by hard obstacles: -laplace(u) - k^2 u = source, with du/dn = i k u on the outer boundary.

Each snapshot has its own wavenumber k, and one or two sources of any phase. The field is the complex pressure u.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu
from skfem.models import laplace, mass

from lightning_gtl.domains.field.simulators.geometry import Geometry, Solution
from lightning_gtl.domains.field.simulators.shapes import Shape, bent_shape, draw_balls

_WAVENUMBERS = (9.0, 15.0)  # 1.4 to 3.3 wavelengths across, and 8 or more nodes a wavelength on 500 nodes
_SOURCE_WIDTH = 0.06
_SOURCE_HEIGHT = 500.0


class Acoustics(NamedTuple):
    """The matrices that all wavenumbers share."""

    stiffness: sp.csr_matrix
    mass: sp.csr_matrix
    absorption: sp.csr_matrix

    def pressure(self, wavenumber: float, source: np.ndarray) -> np.ndarray:
        """[N], for a ``source`` [N]."""
        matrix = self.stiffness - wavenumber**2 * self.mass - 1j * wavenumber * self.absorption
        return np.asarray(splu(matrix.tocsc()).solve(self.mass @ source.astype(complex)))


def draw_shape(rare: bool, rng: np.random.Generator) -> Shape:
    """One or two obstacles, or a crowd of five to seven."""
    sides = np.array([rng.uniform(1.0, 1.4), rng.uniform(0.8, 1.1)])
    count = int(rng.integers(5, 8) if rare else rng.integers(1, 3))
    return bent_shape(sides, draw_balls(sides, count, (0.08, 0.17), rng), rng)


def simulate(geometry: Geometry, rng: np.random.Generator) -> Iterator[Solution]:
    """Snapshots without end. The causes are the complex source and the wavenumber, scaled to [-1, 1]."""
    acoustics = assemble(geometry)
    while True:
        wavenumber = rng.uniform(*_WAVENUMBERS)
        source = np.zeros(geometry.nodes, dtype=complex)
        for _ in range(rng.integers(1, 3)):
            centre = geometry.shape.draw_place(np.full(2, 0.08), np.full(2, 0.92), rng)
            amplitude = rng.uniform(0.6, 1.4) * np.exp(2j * np.pi * rng.random())
            source += amplitude * geometry.bump(centre, _SOURCE_WIDTH)
        scaled = np.full(geometry.nodes, np.interp(wavenumber, _WAVENUMBERS, (-1, 1)))
        yield Solution(acoustics.pressure(wavenumber, _SOURCE_HEIGHT * source), np.column_stack([source, scaled]))


def assemble(geometry: Geometry) -> Acoustics:
    basis = geometry.basis()
    facets = basis.mesh.boundary_facets()
    outer = facets[geometry.on_walls[basis.mesh.facets[:, facets]].all(axis=0).any(axis=(1, 2))]
    consistent = mass.assemble(basis)
    # Waves run too fast with the consistent mass and too slowly with the lumped one: their mean has less dispersion.
    blended = (consistent + sp.diags(consistent @ np.ones(geometry.nodes))) / 2
    return Acoustics(laplace.assemble(basis), blended, mass.assemble(basis.boundary(outer)))
