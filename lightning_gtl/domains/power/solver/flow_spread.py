"""How well the flows are known."""

import numpy as np

from lightning_gtl.domains.power.solver.blocks import link_between
from lightning_gtl.domains.power.solver.jit import lean
from lightning_gtl.domains.power.solver.system import System
from lightning_gtl.domains.power.solver.taps import branch_variance_with_tap
from lightning_gtl.domains.power.solver.update import branch_variance
from lightning_gtl.domains.power.solver.work import PRIOR_VARIANCE, SHIFT, Work, magnitude


@lean
def flow_variances(
    system: System, work: Work, u: np.ndarray, branches: tuple[np.ndarray, np.ndarray], found: np.ndarray
) -> None:
    """After ``variances``: fill ``found`` [branches, (current, P)] for their first ends.

    ``branches`` are nodes and admittances, as for terminals. The system's transformers come first, at their high side.
    """
    ends, admittance = branches
    for branch in range(len(ends)):
        near, far, is_trafo = ends[branch, 0], ends[branch, 1], branch < len(work.tap)
        ratio = 1 + work.tap[branch, SHIFT] if is_trafo else 1.0
        y_near, y_far = admittance[branch, 0] * ratio**2, admittance[branch, 1] * ratio
        current, (link, owner) = (
            y_near * u[near] + y_far * u[far],
            link_between(system.start, system.neighbour, near, far),
        )
        by_shift = (current + y_near * u[near]) / ratio
        for kind in range(2):
            # Each is Re(conj(weight) current), and for a power the weight moves with the voltage.
            weight = u[near] if kind else current / max(magnitude(current), 1e-300)
            slopes = weight * y_near.conjugate() + kind * current, weight * y_far.conjugate()
            if is_trafo and work.tap[branch, PRIOR_VARIANCE]:
                direct = (weight.conjugate() * by_shift).real
                found[branch, kind] = branch_variance_with_tap(system, work, branch, slopes, direct)
            else:
                found[branch, kind] = branch_variance(work, near, far, link, owner, slopes)
