"""Fills the space between scattered nodes in a plane, but not the holes and bays of their mesh."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import Delaunay, KDTree, QhullError

_PIXELS = 640
_NEIGHBOURS = 4
# A triangle spans a hole if its relative size is this many median deviations above the median, and this many times it.
_DEVIATIONS, _LEAST_EXCESS = 6.0, 1.4
_LEAST_HOLE = 4  # triangles


@dataclass
class Surface:
    """An image whose pixels each lie in a triangle of nodes, or outside the mesh."""

    extent: tuple[float, float, float, float]  # left, right, bottom, top
    inside: np.ndarray  # [rows, columns]
    corners: np.ndarray  # [pixels inside, 3]: nodes
    weights: np.ndarray  # [pixels inside, 3]: barycentric
    outline: np.ndarray  # [points, 2]: the boundary's edges, with NaN between them
    loose: np.ndarray  # [N]: the nodes in no triangle

    @classmethod
    def through(cls, points: np.ndarray) -> Self | None:
        """Of ``points`` [N, 2]; None if they span no area."""
        try:
            mesh = Delaunay(points)
        except QhullError:
            return None
        solid = _solid(mesh)
        low, high = points.min(axis=0), points.max(axis=0)
        counts = np.ceil(_PIXELS * (high - low) / (high - low).max()).astype(int)
        centres = [
            low[axis] + (np.arange(count) + 0.5) / count * (high - low)[axis] for axis, count in enumerate(counts)
        ]
        pixels = np.stack(np.meshgrid(*centres), axis=-1)
        triangle = mesh.find_simplex(pixels)
        inside = (triangle >= 0) & solid[triangle]
        transform = mesh.transform[triangle[inside]]
        first_two = np.einsum("pij,pj->pi", transform[:, :2], pixels[inside] - transform[:, 2])
        return cls(
            extent=(low[0], high[0], low[1], high[1]),
            inside=inside,
            corners=mesh.simplices[triangle[inside]],
            weights=np.column_stack([first_two, 1 - first_two.sum(axis=1)]),
            outline=_outline(mesh, solid),
            loose=~np.isin(np.arange(len(points)), mesh.simplices[solid]),
        )

    def image(self, values: np.ndarray, blend: bool) -> np.ndarray:
        """[rows, columns], NaN outside and around a gap. Without ``blend`` a pixel takes its nearest corner's value."""
        at_corners = values[self.corners]
        found = at_corners[np.arange(len(at_corners)), self.weights.argmax(axis=1)]
        if blend:
            known = np.isfinite(found)
            weights = np.where(np.isfinite(at_corners), self.weights, 0)[known]
            found[known] = (weights * np.nan_to_num(at_corners[known])).sum(axis=1) / weights.sum(axis=1)
        image = np.full(self.inside.shape, np.nan)
        image[self.inside] = found
        return image


def _solid(mesh: Delaunay) -> np.ndarray:
    """An alpha shape that follows the nodes' own spacing, since a report keeps no edges."""
    points, triangles = mesh.points, mesh.simplices
    spacing = KDTree(points).query(points, min(_NEIGHBOURS + 1, len(points)))[0][:, 1:].mean(axis=1)
    sides = points[triangles] - points[np.roll(triangles, 1, axis=1)]
    twice_area = np.abs(sides[:, 0, 0] * sides[:, 1, 1] - sides[:, 0, 1] * sides[:, 1, 0])
    circumradius = np.linalg.norm(sides, axis=2).prod(axis=1) / (2 * twice_area).clip(min=1e-30)
    size = circumradius / spacing[triangles].mean(axis=1).clip(min=1e-30)
    usual = np.median(size)
    limit = max(usual + _DEVIATIONS * np.median(np.abs(size - usual)), _LEAST_EXCESS * usual)
    # A few triangles that are just past the limit are a thin spot of the mesh.
    hollow = size > limit
    return ~hollow | ((_group_sizes(mesh, hollow) < _LEAST_HOLE) & (size < 2 * limit))


def _group_sizes(mesh: Delaunay, chosen: np.ndarray) -> np.ndarray:
    """For each chosen triangle, how many chosen ones hang together with it."""
    own, side = np.nonzero(chosen[:, None] & (mesh.neighbors >= 0) & chosen[mesh.neighbors])
    links = coo_array((np.ones(len(own)), (own, mesh.neighbors[own, side])), shape=(len(chosen), len(chosen)))
    group = connected_components(links, directed=False)[1]
    return np.bincount(group)[group]


def _outline(mesh: Delaunay, solid: np.ndarray) -> np.ndarray:
    own, opposite = np.nonzero(solid[:, None] & ((mesh.neighbors < 0) | ~solid[mesh.neighbors]))
    start, end = (mesh.points[mesh.simplices[own, (opposite + step) % 3]] for step in (1, 2))
    return np.stack([start, end, np.full_like(start, np.nan)], axis=1).reshape(-1, 2)
