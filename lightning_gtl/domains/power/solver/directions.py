"""Which way the power flows where only a current is read.

To turn a current is, about the present state, to change its reading. So the cost of turning any set of them is a
quadratic form, and all sets of the few doubtful ones can be tried.
"""

import numpy as np

from lightning_gtl.domains.power.solver.jit import compiled, lean
from lightning_gtl.domains.power.solver.steps import SCREEN_STEP, converge, cost
from lightning_gtl.domains.power.solver.system import System
from lightning_gtl.domains.power.solver.update import left_out, respond, variances
from lightning_gtl.domains.power.solver.work import ADJOINT, Work, clear_adjoint, copy_taps, fill

# The odds of a flow that the ratings do not allow.
_UNLISTED_FLOW = 0.003
# The fixed prior is only roughly right, so what it says of a direction counts half.
_TEMPER = 0.5
_MOST_TURNS, _MOST_TOGETHER = 2, 8


@lean
def _is_directionless(weight: np.ndarray, row: int) -> bool:
    return weight[row, 0] > 0 and not weight[row, 2]


@lean
def _turned_by(work: Work, row: int) -> float:
    """The change of the reading that reverses the active power."""
    return -2 * work.fitted[row, 2] ** 2 / max(np.hypot(work.fitted[row, 2], work.fitted[row, 3]), 1e-30)


@lean
def _push(system: System, work: Work, row: int, size: float) -> None:
    for end in range(2):
        node, slope = system.terminal[row - len(system.order), end], size * work.slope[row, 0, end]
        work.sides[node, ADJOINT, 0] += slope.real
        work.sides[node, ADJOINT, 1] += slope.imag


@compiled
def _couplings(system: System, work: Work, rows: np.ndarray, inverse_pivot: np.ndarray) -> np.ndarray:
    """What turning two of the currents adds to the log odds, beyond what each does alone."""
    found, factor = np.zeros((len(rows), len(rows))), work.factor.copy()
    for i in range(1, len(rows)):
        clear_adjoint(work)
        _push(system, work, rows[i], _turned_by(work, rows[i]) * work.weight[rows[i], 0])
        respond(system, work, inverse_pivot)
        for j in range(i):
            for end in range(2):
                node, slope = system.terminal[rows[j] - len(system.order), end], work.slope[rows[j], 0, end]
                found[i, j] += slope.real * work.sides[node, ADJOINT, 0] + slope.imag * work.sides[node, ADJOINT, 1]
            found[j, i] = found[i, j] = found[i, j] * _TEMPER * _turned_by(work, rows[j]) * work.weight[rows[j], 0]
    fill(work.factor, factor)
    return found


@compiled
def _reversals(
    system: System, work: Work, values: np.ndarray, inverse_pivot: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """After ``variances``, by terminal: the log odds of the other way, and whether the best set turns it."""
    nodes = len(system.order)
    odds, doubt = np.full(len(values) - nodes, -np.inf), np.full(len(values) - nodes, -np.inf)
    for row in range(nodes, len(values)):
        if _is_directionless(work.weight, row):
            (deviation, std), change = left_out(work, values, row, np.int64(0)), _turned_by(work, row)
            active, low, high = work.fitted[row, 2], system.usual[row, 0], system.usual[row, 1]
            odds[row - nodes] = -_TEMPER * change * (deviation + change / 2) / std**2
            odds[row - nodes] += np.log(_UNLISTED_FLOW) * (int(low <= active <= high) - int(low <= -active <= high))
            if low <= -active <= high or odds[row - nodes] > 0:
                doubt[row - nodes] = max(deviation / std, odds[row - nodes])
    best, together = odds > 0, np.empty(min(_MOST_TOGETHER, int((doubt > -np.inf).sum())), np.int64)
    if len(together) < 2:
        return odds, best
    for i in range(len(together)):
        together[i] = doubt.argmax()
        doubt[together[i]] = -np.inf
    pairs, sets = _couplings(system, work, nodes + together, inverse_pivot), np.zeros(1 << len(together))
    for i in range(len(together)):
        for lower in range(1 << i):
            sets[lower + (1 << i)] = sets[lower] + odds[together[i]]
            for j in range(i):
                sets[lower + (1 << i)] += pairs[i, j] * (lower >> j & 1)
    chosen, chances = sets.argmax(), np.exp(sets - sets.max())
    for i in range(len(together)):
        ways = np.full(2, 1e-300)
        for each in range(len(sets)):
            ways[each >> i & 1] += chances[each]
        odds[together[i]], best[together[i]] = np.log(ways[1] / ways[0]), chosen >> i & 1
    return odds, best


@compiled
def turn_currents(system: System, work: Work, values: np.ndarray, inverse_pivot: np.ndarray) -> bool:
    """After ``variances``: have the next step turn the currents that likelier flow the other way."""
    if not len(work.turn):
        return False
    best = _reversals(system, work, values, inverse_pivot)[1]
    for terminal in range(len(best)):
        work.turn[terminal] = -np.sign(work.fitted[len(system.order) + terminal, 2]) * best[terminal]
    return bool(best.any())


@lean
def turn_unlisted(system: System, work: Work, weight: np.ndarray) -> float:
    """Have the next step turn the currents that flow as the ratings do not allow. Returns the log odds of that."""
    odds = 0.0
    for row in range(len(system.order), len(weight)):
        active, low, high = work.fitted[row, 2], system.usual[row, 0], system.usual[row, 1]
        if _is_directionless(weight, row) and low <= -active <= high and not low <= active <= high:
            work.turn[row - len(system.order)], odds = -np.sign(active), odds - np.log(_UNLISTED_FLOW)
    return odds


@lean
def _share(odds: float) -> float:
    """Of a rival's distance. From a chance of 6% on, two standard deviations reach it."""
    return np.sqrt(min(0.5, 4 / (1 + np.exp(-max(odds, -700)))))


@compiled
def push_other_ways(system: System, work: Work, values: np.ndarray, inverse_pivot: np.ndarray) -> bool:
    """Set the adjoint to turning each current by its share, all towards one side. Returns whether there is any."""
    odds, nodes = _reversals(system, work, values, inverse_pivot)[0], len(system.order)
    clear_adjoint(work)
    for terminal in range(len(odds)):
        if odds[terminal] > -np.inf:
            row = nodes + terminal
            side = np.sign(work.fitted[row, 2]) * system.outward[terminal]
            _push(system, work, row, side * _turned_by(work, row) * _share(odds[terminal]) * work.weight[row, 0])
    return bool((odds > -np.inf).any())


@compiled
def try_both_ways(
    system: System,
    work: Work,
    prior: np.ndarray,
    values: np.ndarray,
    weight: np.ndarray,
    found: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> bool:
    """Feeders share their weather and reverse together, so start once from all drawing and once from all feeding.

    Leaves the better in ``u``. Returns whether any metered current could flow both ways.
    """
    (u, rival, inverse_pivot), nodes, usual = found, len(system.order), system.usual
    reversible = [
        row
        for row in range(nodes, len(values))
        if _is_directionless(weight, row) and min(-usual[row, 0], usual[row, 1]) > 0.7 * values[row, 0]
    ]
    if not len(reversible):
        return False
    drawing, feeding, taps, lead = u.copy(), u.copy(), work.tap.copy(), 0.0
    for sign, own in ((1.0, drawing), (-1.0, feeding)):
        for row in reversible:
            work.turn[row - nodes] = sign * system.outward[row - nodes]
        for turns in range(_MOST_TURNS + 1):
            converge(system, work, prior, values, weight, own, SCREEN_STEP, np.bool_(False))
            fill(inverse_pivot, work.pivot)
            variances(system, work)
            if turns == _MOST_TURNS or not turn_currents(system, work, values, inverse_pivot):
                break
        lead -= sign * cost(system, work, prior, values, own) / 2
        copy_taps(work.tap, taps)
    fill(u, feeding if lead < 0 else drawing)
    share = _share(-_TEMPER * abs(lead)) if np.isfinite(lead) else 0.0
    for node in range(nodes):
        rival[node] = share * (drawing[node] - feeding[node]) if share else 0
    return True
