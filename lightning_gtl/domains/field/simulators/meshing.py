"""Unstructured meshes of a shape: graded Poisson-disc points, joined by Delaunay cells."""

from itertools import combinations, product

import numpy as np
import scipy.sparse as sp
from scipy.spatial import Delaunay, KDTree

from lightning_gtl.domains.field.simulators.shapes import Shape

_FINEST = 0.7  # the spacing at a hole, over that far from all holes
_GRADED_WITHIN = 0.25  # of a hole
_CANDIDATES_A_NODE = 6
# Nodes in a volume of spacing ** D, as measured.
_PACKING = {2: 0.525, 3: 0.46}
ON_SURFACE = 1e-9


def mesh_shape(shape: Shape, nodes: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Reference points [about ``nodes``, D], and triangles or tetrahedra [cells, D + 1]."""
    spacing = _spacing_for(shape, nodes, rng)
    points = _candidates(shape, spacing, _CANDIDATES_A_NODE * nodes, rng)
    # Corners go first, then edges, then surfaces, so that the outline is kept.
    surfaces = on_walls(shape, points).sum(axis=(1, 2)) + (shape.holes.clearance(points) < ON_SURFACE)
    points = points[np.argsort(-surfaces, kind="stable")]
    points = points[_thinned(points, spacing * _grading(shape, points))]
    cells = Delaunay(points).simplices
    cells = cells[_solid(shape, points[cells], spacing)]
    used, cells = np.unique(cells, return_inverse=True)
    return points[used], cells.reshape(-1, len(shape.sides) + 1)


def on_walls(shape: Shape, reference: np.ndarray) -> np.ndarray:
    """[N, D, 2]: whether each point lies on the low and the high wall of each axis."""
    return np.stack([reference < ON_SURFACE, reference > shape.sides - ON_SURFACE], axis=2)


def edge_laplacian(cells: np.ndarray, nodes: int) -> sp.csr_array:
    """Degree minus adjacency, with a weight of 1 on each edge of the mesh."""
    first, second = cells[:, list(combinations(range(cells.shape[1]), 2))].reshape(-1, 2).T
    shared = sp.csr_array((np.ones(len(first)), (first, second)), shape=(nodes, nodes))
    adjacency = (shared + shared.T).sign()
    return sp.csr_array(sp.diags_array(adjacency.sum(axis=1)) - adjacency)


def _grading(shape: Shape, points: np.ndarray) -> np.ndarray:
    return np.interp(shape.holes.clearance(points), [0, _GRADED_WITHIN], [_FINEST, 1])


def _spacing_for(shape: Shape, nodes: int, rng: np.random.Generator) -> float:
    axes = len(shape.sides)
    probes = rng.uniform(0, shape.sides, (1000, axes))
    density = _PACKING[axes] * np.mean((shape.holes.clearance(probes) > 0) / _grading(shape, probes) ** axes)
    spacing = 0.0
    for _ in range(8):  # the walls hold nodes as if the box were one spacing wider
        spacing = float(density * np.prod(shape.sides + spacing) / nodes) ** (1 / axes)
    return spacing


def _candidates(shape: Shape, spacing: float, count: int, rng: np.random.Generator) -> np.ndarray:
    """Random points, of which those within half a spacing of a surface are moved onto it."""
    band = spacing / 2
    points = rng.uniform(-band, shape.sides + band, (count, len(shape.sides)))
    points = np.where(points < band, 0, points)
    points = np.where(points > shape.sides - band, shape.sides, points)
    inner = ~on_walls(shape, points).any(axis=(1, 2))
    for centre, radius in zip(*shape.holes, strict=True):
        offsets = points - centre
        lengths = np.linalg.norm(offsets, axis=1)
        near = inner & (np.abs(lengths - radius) < _FINEST * band)
        points[near] = centre + offsets[near] * (radius / lengths[near, None])
        inner &= ~near
    corners = np.array(list(product((0, 1), repeat=len(shape.sides)))) * shape.sides
    return np.vstack([corners, points[shape.holes.clearance(points) > -ON_SURFACE]])


def _thinned(points: np.ndarray, spacings: np.ndarray) -> np.ndarray:
    """Which points are kept if each in turn is, unless a kept one lies within its spacing."""
    earlier, later = KDTree(points).query_pairs(spacings.max(), output_type="ndarray").T
    close = np.linalg.norm(points[earlier] - points[later], axis=1) < spacings[later]
    earlier, later = earlier[close], later[close]
    kept = np.ones(len(points), dtype=bool)
    while len(earlier):
        waiting = np.zeros(len(points), dtype=bool)
        waiting[later] = True
        kept[later[~waiting[earlier]]] = False
        undecided = kept[earlier] & kept[later]
        earlier, later = earlier[undecided], later[undecided]
    return kept


def _solid(shape: Shape, corners: np.ndarray, spacing: float) -> np.ndarray:
    """Which cells, given as ``corners`` [cells, D + 1, D], neither fill a hole nor lie flat in a wall."""
    axes = len(shape.sides)
    solid = np.abs(np.linalg.det(corners[:, 1:] - corners[:, :1])) > 1e-9 * spacing**axes
    for centre, radius in zip(*shape.holes, strict=True):
        solid &= (np.linalg.norm(corners - centre, axis=2) > radius + ON_SURFACE).any(axis=1)
    return solid
