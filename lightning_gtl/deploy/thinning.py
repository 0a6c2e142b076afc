"""A mesh that is far finer than those of training, between as few sensors, is estimated on a sample of its nodes.

The filters have learned what lies a few edges away. On the sample an edge is as long as it was in training.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from lightning_gtl.data.axes import in_box, kd_tiles
from lightning_gtl.data.graph import Structure
from lightning_gtl.data.operators import couplings, undirected

# A mesh is thinned if it has this many times the nodes that it needs, and of the largest training graph.
_EXCESS, _PAST_LARGEST = 3, 1.5
_INTERPOLATED_FROM = 6


class Thinned(NamedTuple):
    structure: Structure
    kept: np.ndarray  # its nodes' numbers in the whole mesh
    interpolation: sp.csr_array  # [all nodes, kept]

    def spread(self, values: np.ndarray) -> np.ndarray:
        """[snapshots, kept, channels] to all nodes."""
        return np.stack([self.interpolation @ each for each in values]).astype(values.dtype)


def thinned(
    structure: Structure, read: np.ndarray, mean_nodes: float, most_nodes: float, share: float
) -> Thinned | None:
    """None unless it is called for. ``read`` [snapshots, N] marks the sensors, which are all kept.

    The rest describes the training graphs, and the share of their nodes that was read.
    """
    # The sample has other edges.
    if structure.edge_features is not None:
        return None
    sensors = np.flatnonzero(read.any(axis=0))
    wanted = max(mean_nodes, read.sum(axis=1).mean() / share)
    if structure.positions is None or structure.nodes < max(
        _EXCESS * wanted, _EXCESS * len(sensors), _PAST_LARGEST * most_nodes
    ):
        return None
    places = in_box(structure.positions)
    tiles = kd_tiles(places, wanted / 2**0.5)
    offsets = np.linalg.norm(places[tiles] - places[tiles].mean(axis=1, keepdims=True), axis=2).round(9)
    central = tiles[np.arange(len(tiles)), offsets.argmin(axis=1)]
    kept = np.union1d(central[~np.isin(tiles, sensors).any(axis=1)], sensors)
    descriptors = structure.descriptors[kept] if structure.has_descriptors else None
    operator = _between_cells(structure.operator, places, kept)
    history = None if structure.history is None else structure.history[:, kept]
    sample = Structure(operator, descriptors, structure.unit[kept], structure.name, structure.positions[kept], history)
    return Thinned(sample, kept, _inverse_distances(places, kept))


def _between_cells(operator: sp.csr_array, places: np.ndarray, kept: np.ndarray) -> sp.csr_array:
    """A node belongs to the kept one that is nearest along the edges. Two cells get their edges' mean."""
    edges = undirected(operator).tocoo()
    edges.data = np.linalg.norm(places[edges.row] - places[edges.col], axis=1) + 1e-12
    owner = dijkstra(edges.tocsr(), indices=kept, min_only=True, return_predecessors=True)[2]
    reached = np.flatnonzero(owner >= 0)
    cells = sp.csr_array((np.ones(len(reached)), (reached, kept.searchsorted(owner[reached]))), (len(owner), len(kept)))
    entries = couplings(operator)
    totals, counts = (couplings(sp.csr_array(cells.T @ each @ cells)) for each in (entries, entries.astype(bool) * 1.0))
    return sp.csr_array(totals.multiply(counts.power(-1)))


def _inverse_distances(places: np.ndarray, kept: np.ndarray) -> sp.csr_array:
    """The weights fall to 0 at the first node that is left out, so that the field is continuous."""
    count = min(_INTERPOLATED_FROM, len(kept))
    distances, nearest = KDTree(places[kept]).query(places, count + 1)
    weights = np.square(1 / (distances[:, :-1] + 1e-9) - 1 / (distances[:, -1:] + 2e-9))
    weights /= weights.sum(axis=1, keepdims=True)
    starts = count * np.arange(len(places) + 1)
    return sp.csr_array((weights.ravel(), nearest[:, :-1].ravel(), starts), (len(places), len(kept)))
