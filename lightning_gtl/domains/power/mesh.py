"""How much work a grid's factorisation takes, found without doing it."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from lightning_gtl.errors import InputError
from lightning_gtl.io.limits import LIMITS


def check_mesh(admittance: sp.csr_array) -> None:
    """Eliminating a node with d neighbours takes d^2 steps, and links them all. Real grids need tens a node."""
    limit = LIMITS["steps of factorisation"]
    links = _without_loops(admittance.astype(bool) + admittance.T.astype(bool))
    loops = links.nnz // 2 - links.shape[0] + connected_components(links, directed=False)[0]
    # Once the branches and chains are gone, at most two nodes a loop are left.
    if (2 * loops) ** 3 / 3 < limit:
        return
    steps, rng = 0.0, np.random.default_rng(0)
    while steps + (nodes := links.shape[0]) ** 3 / 3 > limit:
        degree = np.diff(links.indptr).astype(float)
        chosen = _lowest_apart(links, degree + rng.random(nodes))
        ahead = np.square(degree[chosen]).sum()
        # Every link must go, and that costs least if each node takes as many.
        if steps + max(ahead, (links.nnz / 2) ** 2 / max(nodes, 1)) > limit:
            raise InputError(
                f"the grid is too densely meshed: with its {loops:,} loops, factorising it would take past the limit "
                f"of {limit:,} steps for each snapshot. Check the ends of its lines, or split it"
            )
        rest = links[~chosen]
        reach = rest[:, chosen]
        links, steps = _without_loops(rest[:, ~chosen] + reach @ reach.T), steps + ahead


def _without_loops(links: sp.sparray) -> sp.csr_array:
    return sp.csr_array(links > sp.eye_array(links.shape[0], dtype=bool, format="csr"))


def _lowest_apart(links: sp.csr_array, rank: np.ndarray) -> np.ndarray:
    """Nodes of about the least degree, no two of them neighbours."""
    linked = np.diff(links.indptr) > 0
    lowest_near = np.full(len(rank), np.inf)
    lowest_near[linked] = np.minimum.reduceat(rank[links.indices], links.indptr[:-1][linked])
    return (rank < lowest_near) & (rank < 1.5 * rank.min() + 2)
