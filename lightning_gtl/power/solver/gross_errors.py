"""Which readings to set aside: by their size alone, and by what the other readings predict for them."""

import numpy as np

from lightning_gtl.power.solver.assembly import Work
from lightning_gtl.power.solver.jit import compiled
from lightning_gtl.power.solver.system import RATING, System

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

# Multiples of the rating past which a power cannot be true. One customer varies more than a sum of many.
_BUS_LIMIT, _SUM_LIMIT = 15.0, 4.0
# The chance of each kind of fault.
_FLIP, _THOUSAND, _WILD_POWER, _WILD_VOLTAGE = 0.008, 0.008, 0.002, 0.015
# The chance that a bus truly feeds in more than its generators can, or draws more than its loads can.
_UNLISTED = 0.003
# Degrees of freedom of a good reading's surprise, with the density's constant: one customer's has heavy tails.
_HEAVY_TAILS, _LIGHT_TAILS = (4.0, 0.375), (20.0, 0.394)
# A gross error drags its neighbours' residuals along, so only those near the worst go in one round.
_NEAR_WORST = 0.8
# In the misfit, a rejected reading counts as this squared surprise, and no kept one as more.
_WORST_MISFIT = 25.0


@compiled
def weigh(system: System, values: np.ndarray, std: np.ndarray, accuracy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Inverse variances and reasons for ``values`` [snapshots, rows, 4], with the impossible ones set aside.

    ``std`` is empty, or like ``values`` with NaN for the default ``accuracy``: that of voltage and angle, then that of
    power as a share of the apparent power read and of the rating.
    """
    weight, reason = np.zeros(values.shape), np.zeros(values.shape, np.int8)
    nodes, unit, slack, rating = len(system.order), system.unit, system.slack, system.rating
    for snapshot in range(len(values)):
        for row in range(len(unit)):
            is_customer = row < nodes and not slack[row]
            limit = unit[row] * (_BUS_LIMIT if is_customer else _SUM_LIMIT) * (1 if system.rated else 5)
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
                        reason[snapshot, row, kind] = NOTHING_CONNECTED * (value**2 > 25 * variance)
                        continue
                if len(std) and not np.isnan(std[snapshot, row, kind]):
                    variance = std[snapshot, row, kind] ** 2
                reason[snapshot, row, kind] = fault
                weight[snapshot, row, kind] = 0 if fault else 1 / max(variance, finest**2)
    return weight, reason


@compiled
def _density(deviation: float, std: float, tails: tuple[float, float]) -> float:
    return tails[1] / std * (1 + (deviation / std) ** 2 / tails[0]) ** (-(tails[0] + 1) / 2)


@compiled
def _diagnose_power(
    value: float, mean: float, std: float, tails: tuple[float, float], unit: float, low: float, high: float
) -> tuple[float, int]:
    """The odds that the reading is faulty, and the likeliest fault. True values mostly lie from ``low`` to ``high``."""
    good = _density(value - mean, std, tails) * (1 if low <= value <= high else _UNLISTED)
    flipped = _FLIP * _density(-value - mean, std, tails) * (1 if low <= -value <= high else _UNLISTED)
    thousandfold = _THOUSAND * _density(value / 1000 - mean, std, tails) / 1000
    wild = _WILD_POWER / (2 * _BUS_LIMIT * unit)
    fault = FLIPPED if flipped > max(thousandfold, wild) else THOUSANDFOLD if thousandfold > wild else DISAGREES
    return (flipped + thousandfold + wild) / good, fault


@compiled
def reject_worst(
    system: System, work: Work, values: np.ndarray, weight: np.ndarray, reason: np.ndarray, surprise: np.ndarray
) -> float:
    """After ``variances``: set aside the worst readings that are likelier faulty than good.

    Fills ``surprise`` with each leave-one-out residual in standard deviations. Returns the worst rejected, or 0.
    """
    nodes, unit, slack, usual = len(system.order), system.unit, system.slack, system.usual
    used, fitted, variance = work.weight, work.fitted, work.variance
    suspects, worst = [(0, 0, 0)][:0], 0.0
    for row in range(len(unit)):
        highest_odds, suspect = 1.0, (row, -1, 0)
        for kind in range(4):
            surprise[row, kind] = 0
            if not used[row, kind]:
                continue
            value, unexplained = values[row, kind], max(1 - used[row, kind] * variance[row, kind], 1e-10)
            deviation, std = (value - fitted[row, kind]) / unexplained, 1 / np.sqrt(used[row, kind] * unexplained)
            surprise[row, kind] = deviation / std
            low, high = -np.inf, np.inf
            if kind == 2 and row < nodes:
                room = 4 / np.sqrt(used[row, kind])
                low, high = usual[row, 0] - room, usual[row, 1] + room
            if abs(deviation) < 2.5 * std and low <= value <= high:
                continue
            if row < nodes and kind < 2:
                odds, fault = _WILD_VOLTAGE / 0.2 / _density(deviation, std, _LIGHT_TAILS), DISAGREES
            else:
                tails = _HEAVY_TAILS if row < nodes and not slack[row] else _LIGHT_TAILS
                odds, fault = _diagnose_power(value, value - deviation, std, tails, unit[row], low, high)
            if odds > highest_odds:
                highest_odds, suspect = odds, (row, kind, fault)
        if suspect[1] >= 0:
            suspects.append(suspect)
            worst = max(worst, abs(surprise[row, suspect[1]]), 1e-9)
    for row, kind, fault in suspects:
        # Below 3 sigma a reading is suspect for its sign alone, which no other error causes.
        if abs(surprise[row, kind]) >= _NEAR_WORST * worst or worst < 3:
            weight[row, kind], reason[row, kind] = 0, fault
    return worst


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
