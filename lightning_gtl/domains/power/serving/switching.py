"""The shunts' steps in each snapshot, settled before the estimate, and what their doubt adds to its intervals."""

from typing import NamedTuple

import numpy as np

from lightning_gtl.domains.power.known_ratios import alike
from lightning_gtl.domains.power.reading_rows import ReadingRows
from lightning_gtl.domains.power.serving.snapshots import Solution, Update
from lightning_gtl.domains.power.shunts import Shunts, rival_spread
from lightning_gtl.domains.power.solver.gross_errors import weigh
from lightning_gtl.domains.power.solver.system import FLEXIBLE
from lightning_gtl.domains.power.solver.work import PRIOR_VARIANCE

_MOST_CHECKS = 2


class Steps(NamedTuple):
    """[snapshots, shunts]."""

    choice: np.ndarray  # rows of ``Shunts``
    against_net: np.ndarray  # the log odds against the net's own step, where another was chosen
    rival: np.ndarray  # the log odds of the likeliest other step


def likeliest_steps(
    shunts: Shunts, rows: ReadingRows, values: np.ndarray, std: np.ndarray, accuracy: np.ndarray
) -> Steps:
    """A first screen leaves the shunts' power open, so that it keeps the readings that show them.

    It keeps some faulty ones too. So another step stands only if what its own screen keeps still favours it.
    """
    system, (given, reason) = rows.system, weigh(rows.system, values, std, accuracy)
    # Angles may have a reference of their own, which is not yet known.
    given[..., 1] = 0
    choice, odds = np.tile(shunts.present, (len(values), 1)), np.empty((len(values), len(shunts.owner)))

    rating, weight = system.rating.copy(), given.copy()
    np.add.at(rating[:, FLEXIBLE], shunts.node[shunts.owner], np.abs(shunts.change))
    # A bus's own Q is read without the shunt, and would close what was left open.
    weight[:, shunts.node, 3] = 0
    found = rows.screen(system._replace(rating=rating), values, weight, reason.copy(), False)
    weight[:, shunts.node, 3] = given[:, shunts.node, 3]
    score, information, _ = shunts.evidence(system, values, weight, found)
    for snapshot in range(len(values)):
        choice[snapshot], odds[snapshot] = shunts.likeliest(score[snapshot], information[snapshot], shunts.present)

    checked = np.tile(shunts.present, (len(values), 1))
    for _ in range(_MOST_CHECKS):
        if not len(due := np.flatnonzero((choice != checked).any(axis=1) & (choice != shunts.present).any(axis=1))):
            break
        checked = choice.copy()
        for start, members in alike(choice[due]):
            own, switched = due[members], shunts.switched(system, start)
            found = rows.screen(switched, values[own], weight := given[own], reason[own], False)
            score, information, _ = shunts.evidence(switched, values[own], weight, found)
            for index, snapshot in enumerate(own):
                choice[snapshot], odds[snapshot] = shunts.likeliest(score[index], information[index], start)
    first = np.searchsorted(shunts.owner, np.arange(len(shunts.node)))
    return Steps(choice, -odds[:, shunts.present], np.maximum.reduceat(odds, first, axis=1))


def with_other_steps(
    shunts: Shunts, rows: ReadingRows, values: np.ndarray, solution: Solution, update: Update
) -> Solution:
    """With standard deviations that allow for the steps that the readings do not rule out."""
    evidence = shunts.evidence(rows.system, values, update.weight, update.screen)
    moves, response, u = shunts.rival_moves(evidence), evidence.response, update.screen.voltage[:, None]
    relative = response / u
    of_voltages = np.stack([relative.real * np.abs(u), relative.imag], axis=-1)
    ends, admittance = rows.branches
    current = (response[..., ends] * admittance).sum(-1)
    of_flows = np.stack([np.abs(current), (u[..., ends[:, 0]] * current.conj()).real], axis=-1)
    # Across a ratio that is estimated too, voltages do not tell the flow. All of the shunt's current may pass it.
    free = update.screen.taps[:, None, :, PRIOR_VARIANCE, None] > 0
    of_ratios = of_flows[:, :, : len(rows.system.trafo)]
    of_ratios[:] = np.where(free, np.minimum(np.abs(of_ratios), (1.0, 0.0)), of_ratios)
    spread = rival_spread(moves, of_voltages)
    return solution._replace(
        std=np.hypot(solution.std, spread),
        unsettled=solution.unsettled + (spread**2).sum(axis=2),
        flow_std=np.hypot(solution.flow_std, rival_spread(moves, of_flows)),
    )
