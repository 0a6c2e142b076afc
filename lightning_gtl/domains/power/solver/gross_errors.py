"""Which readings to set aside: by their size alone, and by what the other readings predict for them."""

import numpy as np

from lightning_gtl.domains.power.solver.jit import compiled, lean
from lightning_gtl.domains.power.solver.system import LOADINGS, MEAN, RATING, System
from lightning_gtl.domains.power.solver.unlisted import is_listed
from lightning_gtl.domains.power.solver.update import left_out
from lightning_gtl.domains.power.solver.work import Work

DEFAULT_STD = np.empty((0, 0, 4))
KEPT, IMPOSSIBLE_VOLTAGE, NOTHING_CONNECTED, PAST_RATING, FLIPPED, THOUSANDFOLD, DISAGREES = range(7)
REASONS = {
    IMPOSSIBLE_VOLTAGE: "no live bus has such a voltage",
    NOTHING_CONNECTED: "no load, generator or slack is at this bus",
    PAST_RATING: "far past the rating: is it in the wrong unit?",
    FLIPPED: "its sign seems to be flipped",
    THOUSANDFOLD: "it seems to be 1,000 times too large",
    DISAGREES: "it disagrees with the other readings",
}

# Multiples of the rating past which a power is far off. One customer varies more than a sum of many, and with other
# meters' support may go as far as the third, within half the grid's rating.
_BUS_LIMIT, _SUM_LIMIT, _SUPPORTED_LIMIT = 15.0, 4.0, 100.0
# The chance of each kind of fault.
_FLIP, _THOUSAND, _WILD_POWER, _WILD_VOLTAGE = 0.008, 0.008, 0.002, 0.015
# The chance of a true power that the ratings do not allow; at a bus with nothing connected; and if they are guesses.
_UNLISTED, _UNLISTED_BUS, _UNRATED = 0.004, 1e-5, 0.3
_Q_ALONE = 0.1  # the share of those with such a Q and an ordinary P
# Degrees of freedom of a good reading's surprise, with the density's constant: one customer's has heavy tails.
_HEAVY_TAILS, _LIGHT_TAILS = (4.0, 0.375), (20.0, 0.394)
# A gross error drags its neighbours' residuals along, so only those near the worst go in one round.
_NEAR_WORST = 0.8
# In the misfit, a rejected reading counts as this squared surprise, and no kept one as more.
_WORST_MISFIT = 25.0
# The log odds of a fault in a reading that fits perfectly.
_FAULT_ODDS = -7.5
# Of a slack's voltage in pu: as the screen's prior has it, and as it usually is.
SLACK_STD, _USUAL_SLACK_STD = 0.015, 0.01
Suspect = tuple[int, int, int]  # row, kind and fault


@compiled
def weigh(system: System, values: np.ndarray, std: np.ndarray, accuracy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Inverse variances and reasons for ``values`` [snapshots, rows, 4], with the impossible ones set aside.

    ``std`` is empty, or like ``values`` with NaN for the default ``accuracy``: that of voltage and angle, then that of
    power as a share of the apparent power read and of the rating.
    """
    weight, reason = np.zeros(values.shape), np.zeros(values.shape, np.int8)
    nodes, unit, slack, rating = len(system.order), system.unit, system.slack, system.rating
    total = rating[:, RATING].sum()
    for snapshot in range(len(values)):
        for row in range(len(unit)):
            is_customer = row < nodes and not slack[row]
            limit = unit[row] * (_BUS_LIMIT if is_customer else _SUM_LIMIT) * (1 if system.rated else 5)
            if is_customer:
                typical = unit[row] * (1 if rating[row, RATING] else 10)
                limit = max(limit, min(_SUPPORTED_LIMIT * typical, total / 2) if system.rated else 5 * total)
            apparent = 0.0
            for kind in range(2, 4):
                if abs(values[snapshot, row, kind]) <= limit:
                    apparent += values[snapshot, row, kind] ** 2
            for kind in range(4):
                value = values[snapshot, row, kind]
                if np.isnan(value):
                    continue
                if row < nodes and kind < 2:
                    variance, fault = accuracy[kind] ** 2, IMPOSSIBLE_VOLTAGE * (abs(value) > (4 if kind else 0.5))
                    finest = 1e-6
                else:
                    variance = accuracy[2] ** 2 * (apparent if kind else value**2) + (accuracy[3] * unit[row]) ** 2
                    fault, finest = PAST_RATING * (abs(value) > limit), 1e-4 * unit[row]
                    if is_customer and not rating[row, RATING]:
                        if value**2 <= 25 * variance:
                            continue
                        fault = NOTHING_CONNECTED * (abs(value) > limit)
                if len(std) and not np.isnan(std[snapshot, row, kind]):
                    variance = std[snapshot, row, kind] ** 2
                reason[snapshot, row, kind] = fault
                weight[snapshot, row, kind] = 0 if fault else 1 / max(variance, finest**2)
    return weight, reason


@lean
def _is_customer(system: System, row: int) -> bool:
    return row < len(system.order) and not system.slack[row]


@lean
def _density(deviation: float, std: float, tails: tuple[float, float]) -> float:
    return tails[1] / std * (1 + (deviation / std) ** 2 / tails[0]) ** (-(tails[0] + 1) / 2)


@lean
def _likeliest(flipped: float, thousandfold: float, wild: float) -> int:
    return FLIPPED if flipped > max(thousandfold, wild) else THOUSANDFOLD if thousandfold > wild else DISAGREES


@lean
def _diagnose_power(system: System, row: int, kind: int, value: float, mean: float, std: float, room: float) -> tuple:
    """The odds that a power or a current is faulty, and the likeliest fault, if the others predict ``mean``."""
    is_customer = _is_customer(system, row)
    tails, as_read, negated = _HEAVY_TAILS if is_customer else _LIGHT_TAILS, 1.0, _FLIP * (kind > 0)
    if is_customer:
        negated *= 1 if is_listed(system.rating, row, kind, -value, room) else _UNLISTED
    elif kind == 2 and row < len(system.order):
        low, high = system.usual[row, 0] - room, system.usual[row, 1] + room
        as_read, negated = 1 if low <= value <= high else _UNLISTED, _FLIP * (1 if low <= -value <= high else _UNLISTED)
    flipped = negated * _density(-value - mean, std, tails)
    thousandfold = _THOUSAND * _density(value / 1000 - mean, std, tails) / 1000
    wild = _WILD_POWER / (2 * _BUS_LIMIT * system.unit[row])
    good = as_read * _density(value - mean, std, tails)
    return (flipped + thousandfold + wild) / good, _likeliest(flipped, thousandfold, wild)


@lean
def _diagnose_unlisted(
    system: System, node: int, kind: int, read: tuple[float, float, float], usual: float, q_alone: bool
) -> tuple:
    """The same for a power past the ratings. Its prior was loosened, so ``read``'s mean is the other meters' word."""
    (value, mean, std), unit, connected = read, system.unit[node], system.rating[node, RATING] > 0
    chance = _UNRATED if not system.rated else _UNLISTED if connected else _UNLISTED_BUS
    chance *= _Q_ALONE if q_alone and system.rated else 1
    good = chance / (3 * np.pi * unit * (1 + (value / (3 * unit)) ** 2)) * _density(value - mean, std, _LIGHT_TAILS)
    scatter = (0.4 if kind == 2 else 0.15) * unit
    wild = _WILD_POWER / (2 * _BUS_LIMIT * unit) * _density(usual - mean, np.hypot(std, scatter), _LIGHT_TAILS)
    if not connected:
        return wild / good, NOTHING_CONNECTED
    flipped, thousandfold = (
        _density(-value - usual, scatter, _HEAVY_TAILS) * _density(-value - mean, std, _LIGHT_TAILS) * _FLIP,
        _density(value / 1000 - usual, scatter, _HEAVY_TAILS) * _density(value / 1000 - mean, std, _LIGHT_TAILS),
    )
    thousandfold *= _THOUSAND / 1000
    fault = PAST_RATING if abs(value) > _BUS_LIMIT * unit else _likeliest(flipped, thousandfold, wild)
    return (flipped + thousandfold + wild) / good, fault


@lean
def _only_fixed_taps(system: System, node: int) -> bool:
    """Whether no transformer at this node can follow its voltage."""
    found = len(system.off_load) > 0
    for trafo in range(len(system.off_load)):
        if system.trafo[trafo, 0] == node or system.trafo[trafo, 1] == node:
            found &= system.off_load[trafo]
    return found


@lean
def _odds_against_tap(system: System, work: Work, values: np.ndarray, suspect: Suspect) -> float:
    """The fault's log odds with Gaussian tails, as a moved tap's are."""
    row, kind, fault = suspect
    value, (deviation, std) = values[row, kind], left_out(work, values, row, kind)
    odds = _FAULT_ODDS
    if fault == FLIPPED and not _is_customer(system, row):
        odds = max(odds, np.log(_FLIP) - ((deviation - 2 * value) / std) ** 2 / 2)
    if row < len(system.order) and system.slack[row] and kind == 0 and _only_fixed_taps(system, row):
        # An odd voltage above, and a wrong tap that just undoes it, would be a coincidence.
        odds += max(value**2 * (_USUAL_SLACK_STD**-2 - SLACK_STD**-2) / 2 - np.log(SLACK_STD / _USUAL_SLACK_STD), 0)
    return odds + (deviation / std) ** 2 / 2


@lean
def _is_dragged(system: System, surprise: np.ndarray, suspect: Suspect) -> bool:
    """Whether a sum of powers only seems wrong because one customer's odd reading pulls the other customers along."""
    row, kind, fault = suspect
    if fault != DISAGREES or kind < 2 or _is_customer(system, row):
        return False
    oddest = 0.0
    for node in range(len(system.order)):
        if not system.slack[node]:
            oddest = max(oddest, abs(surprise[node, kind]))
    return oddest > abs(surprise[row, kind])


@compiled
def find_suspects(
    system: System, work: Work, prior: np.ndarray, values: np.ndarray, surprise: np.ndarray
) -> tuple[list[Suspect], float, float]:
    """After ``variances``: the worst readings that are likelier faulty than good.

    Fills ``surprise`` with each leave-one-out residual in standard deviations. Also returns the worst suspect's, and
    the log odds that a moved tap has to beat.
    """
    nodes, slack, used = len(system.order), system.slack, work.weight
    suspects, unlisted, worst, to_beat = [(0, 0, 0)][:0], [(0, 0, 0)][:0], 0.0, _FAULT_ODDS
    for row in range(len(used)):
        highest_odds, suspect = 1.0, (row, -1, 0)
        for kind in range(4):
            surprise[row, kind] = 0
            if not used[row, kind]:
                continue
            value, (deviation, std) = values[row, kind], left_out(work, values, row, kind)
            surprise[row, kind], room = deviation / std, 4 / np.sqrt(used[row, kind])
            at_node = row < nodes
            if at_node and kind >= 2 and not slack[row] and not is_listed(system.rating, row, kind, value, room):
                usual = prior[row, MEAN + kind - 2]
                for f in range(len(work.factor)):
                    usual += prior[row, LOADINGS + 2 * f + kind - 2] * work.factor[f]
                q_alone = kind == 3 and abs(values[row, 2]) <= system.unit[row]
                odds, fault = _diagnose_unlisted(system, row, kind, (value, value - deviation, std), usual, q_alone)
                if not odds <= 1:
                    unlisted.append((row, kind, fault))
                continue
            exports_too_much = at_node and slack[row] and kind == 2 and value > system.usual[row, 1] + room
            if abs(deviation) < 2.5 * std and not exports_too_much:
                continue
            if at_node and kind < 2:
                odds, fault = _WILD_VOLTAGE / 0.2 / _density(deviation, std, _LIGHT_TAILS), DISAGREES
            else:
                odds, fault = _diagnose_power(system, row, kind, value, value - deviation, std, room)
            if odds > highest_odds:
                highest_odds, suspect = odds, (row, kind, fault)
        if suspect[1] >= 0:
            suspects.append(suspect)
    suspects = [each for each in suspects if not _is_dragged(system, surprise, each)]
    for each in suspects:
        worst = max(worst, abs(surprise[each[0], each[1]]), 1e-9)
        to_beat = max(to_beat, _odds_against_tap(system, work, values, each))
    # These go first: under its loose prior, such a reading is no more surprising than the good ones that it upsets.
    if len(unlisted):
        return unlisted, max(worst, 1e-9), np.inf
    # Below 3 sigma a reading is suspect for its sign alone, which no other error causes.
    near = [each for each in suspects if abs(surprise[each[0], each[1]]) >= _NEAR_WORST * worst or worst < 3]
    # A sum that fits once its sign or unit is mended also explains the voltages that it upsets.
    mendable = [each for each in near if each[2] != DISAGREES and not _is_customer(system, each[0])]
    return mendable if len(mendable) else near, worst, to_beat


@compiled
def misfit_of(system: System, weight: np.ndarray, reason: np.ndarray, surprise: np.ndarray) -> float:
    """The mean squared surprise, where voltages, customers' powers and summed powers weigh alike.

    Otherwise a hundred households would hide that the substation's meter does not fit.
    """
    nodes, slack, total, count = len(system.order), system.slack, np.zeros(3), np.zeros(3)
    for row in range(len(weight)):
        for kind in range(4):
            if weight[row, kind] or reason[row, kind]:
                group = 0 if row < nodes and kind < 2 else 1 if row < nodes and not slack[row] else 2
                total[group] += min(surprise[row, kind] ** 2, _WORST_MISFIT) if weight[row, kind] else _WORST_MISFIT
                count[group] += 1
    means, groups = 0.0, 0
    for group in range(3):
        if count[group]:
            means, groups = means + total[group] / count[group], groups + 1
    return means / max(groups, 1)
