"""The graph of a mesh's points, along the cells' edges, or of its cells, through shared faces.

Node i is always the file's point or cell i, so no number ever needs translating. Points in the same place count as one
where cells meet, and are joined to each other. Nodes that are no part of the field stay, as ``unused``.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from lightning_gtl.errors import InputError, blaming
from lightning_gtl.io.limits import check_limit
from lightning_gtl.io.meshes.mesh import Location, Mesh

# Relative to the mesh's extent.
_SAME_PLACE, _FLAT = 1e-9, 1e-7
_SAMPLED_CELLS = 64
_CLEARLY_NEARER = 0.85
_MOST_POINTS_A_CELL = 1000


class _Shape(NamedTuple):
    corners: np.ndarray  # of the regular cell, [corners, dimension]
    faces: list[tuple[int, ...]]


_TRIANGLE = [(0, 0), (1, 0), (0.5, 0.75**0.5)]
_SQUARE = [(0, 0), (1, 0), (1, 1), (0, 1)]


def _prism(base: list) -> _Shape:
    count = len(base)
    sides = [(at, (at + 1) % count, (at + 1) % count + count, at + count) for at in range(count)]
    corners = np.array([(*corner, height) for height in (0, 1) for corner in base])
    return _Shape(corners, [tuple(range(count)), tuple(range(count, 2 * count)), *sides])


def _cone(base: list) -> _Shape:
    count, centre = len(base), np.mean(base, axis=0)
    corners = np.array([*((*corner, 0) for corner in base), (*centre, (1 - centre @ centre) ** 0.5)])
    return _Shape(corners, [tuple(range(count)), *((at, (at + 1) % count, count) for at in range(count))])


def _polygon(count: int) -> _Shape:
    angles = 2 * np.pi * np.arange(count) / count
    return _Shape(np.c_[np.cos(angles), np.sin(angles)], [(at, (at + 1) % count) for at in range(count)])


_LINE = _Shape(np.array([[0.0], [1.0]]), [(0,), (1,)])
# By a part of meshio's name. A cell of higher order lists its corners first.
_SHAPES = {
    "vertex": _Shape(np.zeros((1, 0)), []),
    "line": _LINE,
    "curve": _LINE,
    "triangle": _polygon(3),
    "quad": _polygon(4),
    "tetra": _cone(_TRIANGLE),
    "pyramid": _cone(_SQUARE),
    "wedge": _prism(_TRIANGLE),
    "hexahedron": _prism(_SQUARE),
}


class _Cells(NamedTuple):
    """All of one kind."""

    shape: _Shape
    numbers: np.ndarray
    points: np.ndarray  # [cells, points of each]

    @property
    def dimension(self) -> int:
        return self.shape.corners.shape[1]

    @property
    def corners(self) -> np.ndarray:
        return self.points[:, : len(self.shape.corners)]


@dataclass(frozen=True)
class MeshNodes:
    operator: sp.csr_array  # 1 for each edge, both ways
    places: np.ndarray  # [N, 3]: the points, or the means of the cells' corners
    unused: np.ndarray  # [N]: points of no cell, or cells on the boundary of others

    @property
    def axes(self) -> np.ndarray:
        """Those along which the mesh extends."""
        extent = np.ptp(self.places[~self.unused], axis=0)
        return np.flatnonzero(extent > _FLAT * extent.max())

    @property
    def positions(self) -> np.ndarray:
        """A stray point must not stretch the box in which a network sees the mesh."""
        used = self.places[~self.unused]
        return self.places.clip(used.min(axis=0), used.max(axis=0))[:, self.axes]


def nodes_of(mesh: Mesh, location: Location) -> MeshNodes:
    with blaming(mesh.path):
        kinds = _by_kind(mesh)
        if not any(cells.dimension for cells in kinds):
            raise InputError("it has no cells that join its points")
        unused = np.ones(len(mesh.points), bool)
        for cells in (cells for cells in kinds if cells.dimension):
            unused[cells.points] = False
        sites = _sites(mesh.points, unused)
        nodes = _of_points(mesh, kinds, sites, unused) if location == "points" else _of_cells(mesh, kinds, sites)
        if not len(nodes.axes):
            raise InputError(f"its {location} are all in one place")
    return nodes


def _by_kind(mesh: Mesh) -> list[_Cells]:
    """Mixed cells may alternate, in as many blocks as there are cells."""
    parts, start = defaultdict(list), 0
    for kind, points in mesh.blocks:
        parts[kind, points.shape[1]].append((start + np.arange(len(points)), points))
        start += len(points)
    return [_Cells(_shape_of(*kind), *map(np.concatenate, zip(*blocks, strict=True))) for kind, blocks in parts.items()]


def _shape_of(kind: str, points: int) -> _Shape:
    if points > _MOST_POINTS_A_CELL:
        raise InputError(f"a {kind} cell has {points:,} points, past the limit of {_MOST_POINTS_A_CELL:,}")
    shape = next((shape for name, shape in _SHAPES.items() if name in kind.lower()), None)
    shape = _polygon(points) if kind == "polygon" else shape
    if shape is None or points < len(shape.corners):
        raise InputError(f"its {kind} cells of {points} points cannot be read")
    return shape


def _numbered(rows: np.ndarray) -> np.ndarray:
    """Equal rows get equal numbers, in linear time."""
    import pandas as pd  # late, since gtl bench reads graphs without it

    numbers = np.zeros(len(rows), np.int64)
    for column in rows.T:
        codes, distinct = pd.factorize(column)
        numbers = pd.factorize(numbers * len(distinct) + codes)[0]
    return numbers


def _sites(points: np.ndarray, unused: np.ndarray) -> np.ndarray:
    """A number for each place. Pieces of a parallel run, and some solvers' cells, each have their own points."""
    low, extent = points[~unused].min(axis=0), np.ptp(points[~unused], axis=0).max() or 1
    sites = _numbered(((points - low) / (_SAME_PLACE * extent)).round() + 0.0)
    return np.where(unused, len(points) + np.arange(len(points)), sites)


def _sharing(nodes: np.ndarray, things: np.ndarray, count: int) -> sp.csr_array:
    """Joins the nodes that have a thing in common."""
    owners = np.bincount(things)
    check_limit("its graph", int((owners * (owners - 1)).sum()), "edges of a mesh")
    incidence = sp.csr_array((np.ones(len(nodes), np.float32), (nodes, things)), (count, len(owners)))
    return incidence @ incidence.T


def _adjacency(entries: sp.csr_array) -> sp.csr_array:
    edges = sp.triu(entries + entries.T, 1, "csr").astype(bool)
    return sp.csr_array(edges + edges.T).astype(np.float64)


def _of_points(mesh: Mesh, kinds: list[_Cells], sites: np.ndarray, unused: np.ndarray) -> MeshNodes:
    count = len(mesh.points)
    entries = _sharing(np.arange(count), sites, count)
    for cells in (cells for cells in kinds if cells.dimension):
        pairs = _neighbours(_regular_places(cells, mesh.points))
        tails, heads = (cells.points[:, ends].ravel() for ends in pairs)
        entries = entries + sp.csr_array((np.ones(len(tails), np.float32), (tails, heads)), (count, count))
    return MeshNodes(_adjacency(entries), mesh.points, unused)


def _regular_places(cells: _Cells, points: np.ndarray) -> np.ndarray:
    """Where a cell's points would lie in the regular one. So no table of each order's numbering is needed."""
    regular = cells.shape.corners - cells.shape.corners.mean(axis=0)
    sample = points[cells.points[:: max(1, len(cells.points) // _SAMPLED_CELLS)]]
    sample = sample - sample[:, : len(regular)].mean(axis=1, keepdims=True)
    jacobians = np.linalg.pinv(regular) @ sample[:, : len(regular)]
    return np.concatenate([regular, np.median(sample[:, len(regular) :] @ np.linalg.pinv(jacobians), axis=0)])


def _neighbours(places: np.ndarray) -> tuple[np.ndarray, ...]:
    """The relative neighbourhood graph: pairs to which no third point is nearer than they are to each other."""
    distances = np.linalg.norm(places[:, None] - places, axis=2)
    detours = np.array([np.maximum(row, distances).min(axis=1) for row in distances])
    return np.triu(detours >= _CLEARLY_NEARER * distances, 1).nonzero()


def _of_cells(mesh: Mesh, kinds: list[_Cells], sites: np.ndarray) -> MeshNodes:
    """A boundary cell is joined to the cells whose face it is."""
    count, top = mesh.count("cells"), max(cells.dimension for cells in kinds)
    inside = np.zeros(sites.max() + 1, bool)
    for cells in (cells for cells in kinds if cells.dimension == top):
        inside[sites[cells.corners]] = True
    places, unused = np.empty((count, 3)), np.zeros(count, bool)
    owners, faces = [], []
    for cells in kinds:
        corners = sites[cells.corners]
        places[cells.numbers] = mesh.points[cells.corners].mean(axis=1)
        bounding = inside[corners].all(axis=1) & (cells.dimension < top)
        unused[cells.numbers] = bounding | (cells.dimension == 0)
        for face in cells.shape.faces:
            owners.append(cells.numbers[~bounding])
            faces.append(_face_keys(corners[~bounding][:, face]))
        if corners.shape[1] <= 4:
            owners.append(cells.numbers[bounding])
            faces.append(_face_keys(corners[bounding]))
    entries = _sharing(np.concatenate(owners), _numbered(np.concatenate(faces)), count)
    return MeshNodes(_adjacency(entries), places, unused)


def _face_keys(corners: np.ndarray) -> np.ndarray:
    """Sorted, and padded to four. A corner may repeat, where a solver stores a wedge as a hexahedron."""
    keys = np.sort(np.pad(corners, ((0, 0), (4 - corners.shape[1], 0)), constant_values=-1), axis=1)
    keys[:, 1:][keys[:, 1:] == keys[:, :-1]] = -1
    return np.sort(keys, axis=1)
