"""What the readings say of more reactive power at some nodes, as a switched shunt would draw it."""

from typing import NamedTuple

import numpy as np

from lightning_gtl.domains.power.solver.jit import compiled
from lightning_gtl.domains.power.solver.passes import FIXED_FACTORS, screen_prior
from lightning_gtl.domains.power.solver.steps import SCREEN_STEP, converge
from lightning_gtl.domains.power.solver.system import LOADINGS, System
from lightning_gtl.domains.power.solver.update import respond
from lightning_gtl.domains.power.solver.work import ADJOINT, DATA, clear_adjoint, copy_taps, new_work


class Evidence(NamedTuple):
    """By snapshot. Drawing q more Mvar adds ``score @ q - q @ information @ q / 2`` to the log likelihood."""

    score: np.ndarray  # [shunts]
    information: np.ndarray  # [shunts, shunts]
    response: np.ndarray  # [shunts, nodes]: how the estimated voltages would move, per Mvar


@compiled
def shunt_evidence(
    system: System, values: np.ndarray, weight: np.ndarray, start: tuple[np.ndarray, np.ndarray], at: np.ndarray
) -> Evidence:
    """Under the fixed prior, from the screen's voltages and taps, for shunts ``at`` these nodes."""
    (snapshots, nodes), shunts = start[0].shape, len(at)
    work, prior = new_work(system, np.int64(FIXED_FACTORS)), np.zeros((nodes, LOADINGS + 2 * FIXED_FACTORS))
    score, information = np.empty((snapshots, shunts)), np.empty((snapshots, shunts, shunts))
    response, sides = np.empty((snapshots, shunts, nodes), np.complex128), work.sides
    for t in range(snapshots):
        copy_taps(work.tap, start[1][t])
        screen_prior(system, values[t], weight[t], work.tap, prior)
        converge(system, work, prior, values[t], weight[t], start[0][t].copy(), SCREEN_STEP, np.bool_(False))
        for shunt in range(shunts):
            score[t, shunt] = sides[at[shunt], DATA, 3]
            clear_adjoint(work)
            sides[at[shunt], ADJOINT, 3] = 1
            respond(system, work, work.pivot)
            for other in range(shunts):
                information[t, shunt, other] = -sides[at[other], ADJOINT, 3]
            for node in range(nodes):
                response[t, shunt, node] = complex(sides[node, ADJOINT, 0], sides[node, ADJOINT, 1])
    return Evidence(score, information, response)
