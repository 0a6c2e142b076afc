"""Who feeds whom: a spanning tree of a grid, from its slacks."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order, depth_first_order

from lightning_gtl.domains.power.flows import Branches
from lightning_gtl.domains.power.grid import Grid


class FeederTree:
    """Arrays run over the nodes. In the depth-first ``order``, a node's subtree takes places ``first`` to ``stop``."""

    def __init__(self, grid: Grid, line: Branches) -> None:
        links, slack, root = grid.admittance.tocoo(), np.flatnonzero(grid.slack), len(grid.slack)
        ends, shape = (np.r_[links.row, np.full(len(slack), root)], np.r_[links.col, slack]), (root + 1, root + 1)
        parent = breadth_first_order(coo_array((np.ones(len(ends[0])), ends), shape=shape), root)[1][:root]
        tree = coo_array((np.ones(root), (parent, np.arange(root))), shape=shape)
        self.order = depth_first_order(tree, root, return_predecessors=False)[1:]
        self.parent, self.first = np.where(parent == root, -1, parent), np.argsort(self.order)
        size, above = [1] * (root + 1), parent.tolist()
        for node in self.order[::-1].tolist():
            size[above[node]] += size[node]
        self.stop = self.first + size[:root]
        self.line = np.full(root, -1)  # the position of the line from the parent, if it is one
        for near, far in (line.node, line.node[::-1]):
            feeds = line.live & (self.parent[far] == near)
            self.line[far[feeds]] = np.flatnonzero(feeds)
        # Each branch that closes a loop adds a random number at one end, and takes it away at the other.
        tail, head = links.row[links.row < links.col], links.col[links.row < links.col]
        loop = (self.parent[tail] != head) & (self.parent[head] != tail)
        marks, crossing = np.random.default_rng(0).integers(1, 2**40, np.count_nonzero(loop)), np.zeros(root, np.int64)
        np.add.at(crossing, np.r_[tail[loop], head[loop]], np.r_[marks, -marks])
        self.is_radial = self.sums(crossing) == 0  # whether its subtree has no other feed

    def behind(self, top: int | np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """Which of the nodes are ``top`` or are fed through it."""
        return (self.first[top] <= self.first[nodes]) & (self.first[nodes] < self.stop[top])

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Over each node's subtree."""
        running = np.r_[0, values[self.order].cumsum()]
        return running[self.stop] - running[self.first]

    def upwards(self, node: int) -> list[int]:
        """From the node to its slack."""
        path = [int(node)]
        while self.parent[path[-1]] >= 0:
            path.append(int(self.parent[path[-1]]))
        return path

    def between(self, a: int, b: int) -> list[int]:
        """The nodes whose branches from their parents lead from ``a`` to ``b``, in that order."""
        up, down = self.upwards(a), self.upwards(b)
        shared = set(up) & set(down)
        return [node for node in up + down[::-1] if node not in shared]
