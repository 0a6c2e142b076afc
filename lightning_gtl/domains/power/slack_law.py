"""How a site's slacks move together. Those on one transmission grid do, and then each one's voltmeters inform all.

A slack's voltage is its own mean, plus a level that all share, plus a small part of its own. A law has a row for each
slack, and among buses or nodes zeros for the others.
"""

import numpy as np

from lightning_gtl.domains.power.solver.system import SLACK_MEAN, SLACK_WEIGHT

# Columns of a law, in pu. Past the limit, a slack has left the others.
CENTRE, OWN_STD, LIMIT = range(LAW_COLUMNS := 3)
_LEVEL_STD, _LEAST_STD, _MOST_STD, _LIMIT_SIGMAS = 0.01, 5e-4, 3e-3, 3


def _apart(deviation: np.ndarray) -> np.ndarray:
    return deviation - deviation.mean(axis=1, keepdims=True)


def slack_law(deviation: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """From estimates [snapshots, slacks] of the deviations from the set points. All zeros if they move apart."""
    slacks, centre = deviation.shape[1], deviation.mean(axis=0)
    spread = _apart(deviation - centre).std(axis=0)
    # The estimates' own errors are part of that spread.
    own = np.sqrt(np.maximum(spread**2 * slacks / max(slacks - 1, 1) - variance.mean(axis=0), _LEAST_STD**2))
    return np.c_[centre, own, _LIMIT_SIGMAS * spread] * (max(own.max(), spread.max()) < _MOST_STD)


def with_shared_level(prior: np.ndarray, law: np.ndarray, screened: np.ndarray) -> np.ndarray:
    """``prior`` with one more factor, in the snapshots whose ``screened`` voltages [snapshots, nodes] obey the law."""
    if not len(slacks := np.flatnonzero(law[:, OWN_STD])):
        return prior
    centre, own, limit = law[slacks].T
    together = (abs(_apart(screened[:, slacks].real - 1 - centre)) <= limit).all(axis=1)
    prior, (rows, nodes) = np.pad(prior, ((0, 0), (0, 0), (0, 2))), np.ix_(together, slacks)
    prior[rows, nodes, SLACK_MEAN], prior[rows, nodes, SLACK_WEIGHT] = centre, own**-2
    prior[rows, nodes, -2] = _LEVEL_STD
    return prior
