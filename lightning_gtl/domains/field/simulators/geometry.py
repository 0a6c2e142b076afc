"""A meshed shape, and what the simulators share on it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import skfem

from lightning_gtl.domains.field.simulators.meshing import ON_SURFACE, edge_laplacian, on_walls
from lightning_gtl.domains.field.simulators.shapes import Shape

_INCLUSION_EDGE = 0.04  # the width over which a coefficient changes


class Solution(NamedTuple):
    """One snapshot."""

    field: np.ndarray  # [N]
    causes: np.ndarray  # [N, channels]


@dataclass(frozen=True, eq=False)
class Geometry:
    """A mesh that is not simulated yet. ``draw_geometry`` makes one."""

    family: str
    shape: Shape
    reference: np.ndarray  # [N, D]: the nodes before the shape is bent
    cells: np.ndarray  # [cells, D + 1]

    @property
    def nodes(self) -> int:
        return len(self.reference)

    @cached_property
    def positions(self) -> np.ndarray:
        """[N, D]."""
        return self.shape.bend(self.reference)

    @cached_property
    def operator(self) -> sp.csr_array:
        """The graph Laplacian of the mesh's edges."""
        return edge_laplacian(self.cells, self.nodes)

    @cached_property
    def descriptors(self) -> np.ndarray:
        """[N, D + 1 or 2]: the position, the distance to the nearest hole and, with inclusions, the log coefficient."""
        columns = [self.positions, self.shape.holes.clearance(self.reference).clip(0)]
        if len(self.shape.contrasts):
            columns.append(self.log_coefficient)
        return np.column_stack(columns).astype(np.float32)

    @property
    def log_coefficient(self) -> np.ndarray:
        """[N]: 0 away from the inclusions."""
        inside = (1 - np.tanh(self.shape.inclusions.distances(self.reference) / _INCLUSION_EDGE)) / 2
        return inside @ self.shape.contrasts

    @property
    def on_walls(self) -> np.ndarray:
        """[N, D, 2]: whether each node lies on the low and the high wall of each axis."""
        return on_walls(self.shape, self.reference)

    @property
    def on_holes(self) -> np.ndarray:
        """[N, holes]."""
        return self.shape.holes.distances(self.reference) < ON_SURFACE

    def basis(self) -> skfem.CellBasis:
        """Linear elements, with one degree of freedom a node, in the nodes' order."""
        kind = skfem.MeshTri if self.reference.shape[1] == 2 else skfem.MeshTet
        mesh = kind(np.ascontiguousarray(self.positions.T), np.ascontiguousarray(self.cells.T))
        return skfem.Basis(mesh, mesh.elem())

    def bump(self, centre: np.ndarray, width: float) -> np.ndarray:
        """[N]: a Gaussian of height 1."""
        return np.exp(-np.square(self.positions - centre).sum(axis=1) / (2 * width**2))
