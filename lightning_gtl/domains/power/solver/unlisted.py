"""Power that the net does not list, such as a wallbox or a roof's PV. Where a meter reads it, the prior gives way."""

import numpy as np

from lightning_gtl.domains.power.solver.jit import compiled, lean
from lightning_gtl.domains.power.solver.system import COVARIANCE, FLEXIBLE, GENERATION_P, LOAD_P, RATING, System


@lean
def _range(rating: np.ndarray, node: int) -> tuple[float, float]:
    """Of the P that a customer's ratings allow. Loads may pass theirs by far, generators hardly."""
    load, generation = rating[node, LOAD_P], rating[node, GENERATION_P]
    drawn, fed = max(load, 0) - min(generation, 0), max(generation, 0) - min(load, 0)
    room = 1.5 * rating[node, FLEXIBLE] + 0.02 * rating[node, RATING]
    return -1.3 * fed - room, 2 * drawn + room


@compiled
def listed_range(rating: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """[nodes, (low, high)]."""
    found = np.empty((len(nodes), 2))
    for index in range(len(nodes)):
        found[index, 0], found[index, 1] = _range(rating, nodes[index])
    return found


@lean
def is_listed(rating: np.ndarray, node: int, kind: int, value: float, room: float) -> bool:
    """Whether a customer's ratings allow this P (``kind`` 2) or Q."""
    if kind == 3:
        return abs(value) <= 2 * rating[node, RATING] + room
    low, high = _range(rating, node)
    return low - room <= value <= high + room


@lean
def loosen(system: System, values: np.ndarray, weight: np.ndarray, prior: np.ndarray) -> None:
    """Widen the ``prior`` where a kept reading is past the ratings, so that it says nothing of other customers."""
    rating, slack, unit = system.rating, system.slack, system.unit
    for node in range(len(prior)):
        for kind in range(2, 4):
            if slack[node] or not weight[node, kind]:
                continue
            if not is_listed(rating, node, kind, values[node, kind], 4 / np.sqrt(weight[node, kind])):
                variance = (2 * (abs(values[node, kind]) + unit[node])) ** 2
                prior[node, COVARIANCE] += variance * (kind == 2)
                prior[node, COVARIANCE + 2] += variance * (1 if kind == 3 else 0.01)
