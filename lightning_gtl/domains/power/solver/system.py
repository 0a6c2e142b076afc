"""A grid as the flat arrays that the compiled solver walks."""

import heapq
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

# Columns of ``System.rating``, in MVA.
LOAD_P, LOAD_Q, GENERATION_P, GENERATION_Q, FLEXIBLE, RATING = range(6)

# Columns of a prior [nodes, PRIOR_COLUMNS] over the load-positive powers (P, Q).
MEAN = 0  # P, Q
COVARIANCE = 2  # PP, PQ, QQ
SLACK_MEAN = 5  # of a slack's voltage, as a deviation in pu
SLACK_WEIGHT = 6  # its inverse variance
VOLTAGE_TRUST = 7  # factor on the weight of the node's voltage reading
LOADINGS = 8  # P, Q of each common factor. At a slack, the P of one past FACTORS is the loading of its voltage
FACTORS = 5  # of the decoder's prior. The solver takes any number
PRIOR_COLUMNS = LOADINGS + 2 * FACTORS


class System(NamedTuple):
    """Node k's links are ``start[k]:start[k + 1]``. They lead to nodes eliminated after k, the earliest first.

    Readings are [nodes + terminals, 4]. A node's row holds ``|u| - 1``, the angle, P and Q. A terminal is a metered end
    of a branch, and its row holds the current's magnitude, nothing, P and Q.
    """

    order: np.ndarray  # of elimination
    start: np.ndarray
    neighbour: np.ndarray
    diagonal: np.ndarray  # Y[k, k]
    coupling: np.ndarray  # [links, (Y[k, neighbour], Y[neighbour, k])]; 0 where elimination made the link
    slack: np.ndarray
    rating: np.ndarray
    unit: np.ndarray  # [nodes + terminals], the MVA against which a power reading is judged
    usual: np.ndarray  # [nodes + terminals, (low, high)]: the range of P that the ratings allow
    rated: bool  # False if the ratings are guesses
    terminal: np.ndarray = np.zeros((0, 2), np.int64)  # (near node, far node)
    terminal_admittance: np.ndarray = np.zeros((0, 2), np.complex128)  # the current is this row @ (u near, u far)
    outward: np.ndarray = np.zeros(0)  # [terminals]: the sign of P when the loads draw and nothing feeds
    trafo: np.ndarray = np.zeros(
        (0, 4), np.int64
    )  # its tapped ("high") and other node, then those sides' terminals or -1
    trafo_admittance: np.ndarray = np.zeros((0, 4), np.complex128)  # its part of Y: high-high, -low, low-high, -low
    # [transformers]: the variance of a regulator's shift, which is always free, and 0 for others. Empty without any.
    regulating: np.ndarray = np.zeros(0)
    off_load: np.ndarray = np.zeros(0, bool)  # [transformers]: whether its tap is set by hand. Empty if unknown


def elimination(operator: sp.csr_array, slack: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """``order``, ``start`` and ``neighbour`` by minimum degree, which adds no link to a tree.

    Slacks go last: until one is eliminated, every pivot is grounded through it.
    """
    size = len(slack)
    links: list[set[int]] = [set() for _ in range(size)]
    for tail, head in zip(*(index.tolist() for index in operator.nonzero()), strict=True):
        if tail != head:
            links[tail].add(head)
            links[head].add(tail)
    last = slack.tolist()
    heap = [(last[node], len(links[node]), node) for node in range(size)]
    heapq.heapify(heap)
    position: dict[int, int] = {}
    while heap:
        _, degree, node = heapq.heappop(heap)
        if node not in position and degree == len(links[node]):
            position[node] = len(position)
            for other in links[node]:
                links[other] |= links[node]
                links[other] -= {node, other}
                heapq.heappush(heap, (last[other], len(links[other]), other))
    neighbour = [other for later in links for other in sorted(later, key=position.__getitem__)]
    start = np.cumsum([0, *map(len, links)], dtype=np.int64)
    return np.fromiter(position, np.int64), start, np.array(neighbour, np.int64)


def on_pattern(operator: sp.csr_array, slack: np.ndarray) -> dict[str, Any]:
    """The fields of a ``System`` that hold its operator."""
    order, start, neighbour = elimination(operator, slack)
    owner = np.repeat(np.arange(len(slack)), np.diff(start))
    coupling = np.stack([operator[owner, neighbour], operator[neighbour, owner]], axis=1)
    return dict(zip(System._fields, (order, start, neighbour, operator.diagonal(), coupling), strict=False))
