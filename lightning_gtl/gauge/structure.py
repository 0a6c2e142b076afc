"""Features for graphs that have none. They depend on the edges alone, and not on the nodes' numbers."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components, dijkstra

_REFINEMENTS = 6
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def _hashed(values: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser."""
    values = values + _GOLDEN
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def fixed_signs(keys: np.ndarray, width: int) -> np.ndarray:
    """A row of ±1 for each whole number. Saved models rely on these, and NumPy's generators may change."""
    cells = _hashed(_hashed(keys.astype(np.uint64))[:, None] + np.arange(width, dtype=np.uint64) * _GOLDEN)
    return 1.0 - 2.0 * (cells >> np.uint64(63))


def _row_sums(entries: np.ndarray, matrix: sp.csr_array) -> np.ndarray:
    """Sums of integers wrap around exactly, so the entries' order does not show."""
    return np.diff(np.concatenate([np.zeros(1, np.uint64), entries.cumsum()])[matrix.indptr])


def colours(adjacency: sp.csr_array, x: np.ndarray | sp.csr_array | None = None) -> np.ndarray:
    """Each node's Weisfeiler-Leman colour, refined from its degree, its edges' weights and any features ``x``."""
    found = _hashed(np.diff(adjacency.indptr).astype(np.uint64))
    if x is not None:
        rows = sp.csr_array(x, dtype=np.float32)
        cells = _hashed(_hashed(rows.indices.astype(np.uint64)) + rows.data.view(np.uint32))
        found += _row_sums(cells * (rows.data != 0), rows)
    # The weights' ranks have no unit, and are all 0 without weights.
    ranks = np.unique(adjacency.data, return_inverse=True)[1].astype(np.uint64)
    for _ in range(_REFINEMENTS):
        found = _hashed(found + _row_sums(_hashed(found[adjacency.indices] + ranks), adjacency))
    return found


def positions(adjacency: sp.csr_array, width: int) -> np.ndarray:
    """A random unit vector for each colour. Once diffused, nearby nodes share theirs."""
    return fixed_signs(colours(adjacency), width) / width**0.5


def components(adjacency: sp.csr_array) -> np.ndarray:
    """[N], each node's connected component."""
    return connected_components(adjacency, directed=False)[1]


def diameter_bound(adjacency: sp.csr_array) -> int:
    """No shortest path has more edges. Unlike the rest here, the bound depends on the nodes' numbers."""
    firsts = np.unique(components(adjacency), return_index=True)[1]
    # By way of its arrays, which narrows the indices to the 32 bits that older versions of SciPy need.
    narrow = sp.csr_matrix((adjacency.data, adjacency.indices, adjacency.indptr), adjacency.shape)
    return 2 * int(dijkstra(narrow, indices=firsts, unweighted=True, min_only=True).max())


def role_measures(adjacency: sp.csr_array) -> np.ndarray:
    """[N, 5]: the weighted degree, the neighbours' mean log degree, what they pass on, triangles and clustering."""
    degree, count = adjacency.sum(axis=1), np.diff(adjacency.indptr)
    share, triangles = 1 / np.where(degree > 0, degree, 1), _triangles(adjacency)
    around = share * (adjacency @ np.log1p(degree))
    return np.c_[degree, around, adjacency @ share, triangles, 2 * triangles / (count * (count - 1.0)).clip(min=1)]


def _triangles(adjacency: sp.csr_array) -> np.ndarray:
    """Edges point to the end of higher degree, so that a hub costs no more than its edges."""
    order = np.diff(adjacency.indptr).argsort()
    up = sp.csr_array(sp.triu(adjacency[order][:, order] != 0), dtype=np.float32)
    outer, inner = (up @ up) * up, (up.T @ up) * up
    return (outer.sum(axis=1) + outer.sum(axis=0) + inner.sum(axis=1))[order.argsort()]


def roles(adjacency: sp.csr_array, width: int) -> np.ndarray:
    """Unit vectors that turn with the logarithm of the degree, alike on every graph."""
    frequencies = np.linspace(0, 4, width, endpoint=False)
    phases = np.pi / 2 * (np.arange(width) % 2)
    waves = np.cos(np.log1p(adjacency.sum(axis=1))[:, None] * frequencies - phases)
    return waves / np.linalg.norm(waves, axis=1, keepdims=True)
