"""Splits a graph into tiles, so that conditioning costs the same at every node of a large one."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse import csgraph
from torch import Tensor

# Up to here a graph is one tile, and every node is conditioned on every sensor.
MOST_NODES, MOST_SENSORS = 1200, 400
_TARGETS, _CELL, _RINGS = 32, 16, 3


@dataclass
class Tiles:
    """B tiles, each of n targets that are conditioned on its r sensors. The number N pads both."""

    sensors: Tensor  # [B, r]
    targets: Tensor  # [B, n]; every node is one tile's
    own: Tensor  # [B, n]: a target's place among its tile's sensors, or -1
    home: Tensor  # [N]: a node's place among all targets

    @property
    def columns(self) -> Tensor:
        """[B, r + n]: the nodes that a tile's covariance has a column for."""
        return torch.cat([self.sensors, self.targets], dim=1)

    def narrowed(self, count: int) -> "Tiles":
        """With the first ``count`` sensors of each. Those of several tiles come in the order of their nearness."""
        return Tiles(self.sensors[:, :count], self.targets, self.own.where(self.own < count, -1), self.home)

    def at(self, values: Tensor, nodes: Tensor) -> Tensor:
        """[T, N] at ``nodes`` [B, k], as [B, T, k] with zeros for the padding."""
        padded = torch.cat([values, values.new_zeros(len(values), 1)], dim=1)
        return padded.index_select(1, nodes.flatten()).view(len(values), *nodes.shape).transpose(0, 1)

    def by_node(self, values: Tensor) -> Tensor:
        """[B, T, n] as [T, N]."""
        return values.transpose(0, 1).flatten(1).index_select(1, self.home)


def tile(links: sp.csr_array, is_sensor: np.ndarray, sensors_each: int) -> Tiles:
    """``links`` is symmetric. Past the limits of one tile, the split depends on the nodes' numbers."""
    nodes, sensors = len(is_sensor), np.flatnonzero(is_sensor)
    if nodes <= MOST_NODES and len(sensors) <= MOST_SENSORS:
        targets, chosen = np.arange(nodes)[None], sensors[None]
    else:
        targets = np.pad(_local_order(links), (0, -nodes % _TARGETS), constant_values=nodes).reshape(-1, _TARGETS)
        chosen = _sensors_around(links, sensors, targets, min(sensors_each, len(sensors)))
    same = (targets[:, :, None] == chosen[:, None]) & (targets < nodes)[:, :, None]
    own = np.where(same.any(2), same.argmax(2), -1)
    return Tiles(
        *(torch.from_numpy(each).long() for each in (chosen, targets, own, np.argsort(targets.ravel())[:nodes]))
    )


def _cells(links: sp.csr_array, seeds: np.ndarray) -> tuple[np.ndarray, sp.csr_array]:
    """Each node's nearest seed by hops, or its own number among the seeds if it reaches none; and which cells touch."""
    reached = csgraph.dijkstra(links, indices=seeds, unweighted=True, min_only=True, return_predecessors=True)[2]
    cell = np.searchsorted(seeds, np.where(reached < 0, np.arange(len(reached)), reached)).clip(max=len(seeds) - 1)
    tails, heads = np.repeat(cell, np.diff(links.indptr)), cell[links.indices]
    across = tails != heads
    touching = sp.csr_array((np.ones(across.sum()), (tails[across], heads[across])), (len(seeds),) * 2)
    touching.data[:] = 1
    return cell, touching


def _local_order(links: sp.csr_array) -> np.ndarray:
    """An order in which any run of nodes lies close together: small cells, walked depth first."""
    nodes = links.shape[0]
    firsts = np.unique(csgraph.connected_components(links, connection="strong")[1], return_index=True)[1]
    seeds = np.union1d(np.random.default_rng(0).choice(nodes, nodes // _CELL + 1, replace=False), firsts)
    cell, touching = _cells(links, seeds)
    chain = sp.csr_array((np.ones(len(firsts) - 1), (cell[firsts[:-1]], cell[firsts[1:]])), touching.shape)
    walk = csgraph.depth_first_order(touching + chain, cell[firsts[0]], directed=False, return_predecessors=False)
    return np.argsort(np.argsort(walk)[cell], kind="stable")


def _sensors_around(links: sp.csr_array, sensors: np.ndarray, targets: np.ndarray, count: int) -> np.ndarray:
    """[B, count]: each tile's own sensors, then those that a walk from its nodes' nearest sensors meets most."""
    nodes = links.shape[0]
    cell, touching = _cells(links, sensors)
    step = sp.diags_array(0.3 / np.maximum(touching.sum(1), 1)) @ touching + sp.eye_array(len(sensors))
    tiles, inside = np.arange(nodes) // targets.shape[1], targets.ravel()[:nodes]
    score = sp.csr_array(
        (1 + 30.0 * (sensors[cell[inside]] == inside), (tiles, cell[inside])), (len(targets), len(sensors))
    )
    for _ in range(_RINGS):
        score = (score @ step).tocoo()
        order = np.argsort(score.row - score.data / (2 * score.data.max()), kind="stable")
        rows, columns, data = score.row[order], score.col[order], score.data[order]
        rank = np.arange(len(rows)) - np.searchsorted(rows, np.arange(len(targets)))[rows]
        kept = rank < count
        score = sp.csr_array((data[kept], (rows[kept], columns[kept])), score.shape)
    chosen = np.full((len(targets), count), nodes)
    chosen[rows[kept], rank[kept]] = sensors[columns[kept]]
    return chosen
