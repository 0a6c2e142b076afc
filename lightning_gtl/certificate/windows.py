"""The judge of one window of snapshots, and the rule that combines windows. Every domain's verdicts come from these."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import pairwise

from lightning_gtl.certificate.calibration import Calibration, WindowStats
from lightning_gtl.certificate.reasons import CERTIFIED, REASONS, Kind, Verdict
from lightning_gtl.nn.domain import Domain

WINDOW = 32


def windows(snapshots: int, size: int = WINDOW) -> list[slice]:
    """Equal, and of ``size`` snapshots or somewhat more."""
    count = max(1, snapshots // size)
    return [slice(*ends) for ends in pairwise(snapshots * index // count for index in range(count + 1))]


def judge_window(calibration: Calibration, stats: WindowStats, domain: Domain | type[Domain] = Domain) -> Verdict:
    """The first check that fails decides. The reason is in the ``domain``'s words."""
    limits = calibration.constants[stats.kind].limits | stats.limits
    details = {"noun": domain.noun, "hypotheses": domain.hypotheses, "distance": calibration.distance} | stats.details
    reason = ""
    for cause, value in stats.checks.items():
        limit = limits.get(cause, 0)
        if not value <= limit:
            return Verdict.of(cause, value=value, limit=limit, **details)
        reason = REASONS[cause].passed.format(value=value, limit=limit, **details) or reason
    return Verdict(CERTIFIED, reason, calibration.bound(stats))


def combine(
    whole: Verdict,
    parts: Sequence[Verdict],
    where: Callable[[int], str],
    tolerated: Mapping[Kind, float],
    decisive: Collection[str] = (),
) -> Verdict:
    """A fault that lasts a while hides in the ``whole``, and in a long series a few windows fail by chance.

    Args:
        where: The words that place a window, from its index among the ``parts``.
        tolerated: The share of the windows that may have each verdict.
        decisive: Causes of which one window is enough.
    """
    # An unfamiliar latent may be the effect of a passing fault, which is the more telling reason.
    is_open = whole.cause in (CERTIFIED, "w_x")
    for kind, share in tolerated.items():
        failing = [index for index, each in enumerate(parts) if each.verdict == kind]
        deciding = [index for index in failing if parts[index].cause in decisive]
        if deciding or (is_open and len(failing) > share * len(parts)):
            first = (deciding or failing)[0]
            cause = "misfit_in_windows" if parts[first].cause == "misfit" else parts[first].cause
            place = f"{len(failing)} of {len(parts)} windows are {kind}, and {where(first)} "
            return Verdict(cause, place * (len(failing) < len(parts)) + parts[first].reason)
    uncertified = sum(each.bound is None for each in parts)
    if whole.bound is None or not uncertified:
        return whole
    return whole.adding(f"; {uncertified} of {len(parts)} windows are not certified")


def pooled_bound(parts: Sequence[tuple[float, float]]) -> float:
    """The bound on an RMSE over several parts, from each one's bound and count of values."""
    squares = sum(bound**2 * count for bound, count in parts)
    return math.sqrt(squares / max(sum(count for _, count in parts), 1))
