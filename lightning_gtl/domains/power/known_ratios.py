"""The screen, where some transformers' ratios are better known than a tap changer's, or cannot be known."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from lightning_gtl.domains.power.grid import Grid
from lightning_gtl.domains.power.solver.passes import Screen, screen
from lightning_gtl.domains.power.solver.system import System
from lightning_gtl.domains.power.solver.work import PRIOR_VARIANCE, VARIANCE

Screening = Callable[[System, np.ndarray, np.ndarray, np.ndarray, bool], Screen]
# A node is behind a transformer if it follows this share of a change of the ratio.
_FOLLOWS = 0.1
# The share of a regulator's variance past which the readings leave its ratio open.
LEFT_OPEN = 0.25


def alike(choice: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each distinct row of ``choice`` [snapshots, ...], with its snapshots."""
    distinct, group = np.unique(choice, axis=0, return_inverse=True)
    order = np.argsort(group.ravel(), kind="stable")
    return zip(distinct, np.split(order, np.bincount(group.ravel()).cumsum()[:-1]), strict=True)


def _holding(system: System, held: np.ndarray) -> System:
    """No reading depends on the shifts of these transformers, so none can be explained by them."""
    ends = system.trafo.copy()
    ends[held, 2:] = -1
    regulating = system.regulating * ~held[: len(system.regulating)]
    return system._replace(trafo=ends, trafo_admittance=system.trafo_admittance * ~held[:, None], regulating=regulating)


class KnownRatios:
    """A ratio moves only if ``witnesses`` voltmeters stand behind it. Arrays run over the system's transformers."""

    def __init__(self, grid: Grid, system: System, witnesses: np.ndarray) -> None:
        self.grid, self.system, self.witnesses = grid, system, witnesses
        self.known, self._followers = np.flatnonzero(witnesses), dict[int, np.ndarray]()
        self.logged = np.flatnonzero(np.isinf(witnesses))

    @cached_property
    def _feeding_end(self) -> np.ndarray:
        """Of two ends, the one that does not follow the ratio."""
        ends = self.system.trafo[:, :2]
        return np.array([own[int(own[0] in self._behind(trafo))] for trafo, own in enumerate(ends)])

    def _behind(self, trafo: int) -> np.ndarray:
        if trafo not in self._followers:
            high_high, high_low, low_high, _ = self.system.trafo_admittance[trafo]
            drive = np.zeros(len(self.grid.slack), complex)
            drive[self.system.trafo[trafo, :2]] = 2 * high_high + high_low, low_high
            self._followers[trafo] = np.flatnonzero(np.abs(self.grid.respond(drive * ~self.grid.slack)) > _FOLLOWS)
        return self._followers[trafo]

    def _unwitnessed(self, freed: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """In one snapshot. Transformers that share their feeding end, and have moved together, share witnesses."""
        found = np.zeros_like(freed)
        for trafo in self.known[freed[self.known]]:
            together = np.flatnonzero(freed & (self._feeding_end == self._feeding_end[trafo]))
            nodes = np.unique(np.concatenate([self._behind(each) for each in together.tolist()]))
            found[trafo] = np.count_nonzero(weight[nodes, 0]) < self.witnesses[trafo]
        return found

    @property
    def screen(self) -> Screening:
        """The solver's own, where no ratio is special."""
        if len(self.system.regulating):
            return self._watched
        return self._witnessed if len(self.known) else screen

    def _watched(
        self, system: System, values: np.ndarray, weight: np.ndarray, reason: np.ndarray, in_full: bool
    ) -> Screen:
        """As the solver's ``screen``, with each regulator held that no meter watches.

        Its ratio would otherwise follow from the cables' charging, which is never known that well.
        """
        given_weight, given_reason = weight.copy(), reason.copy()
        found = self._witnessed(system, values, weight, reason, True)
        unwatched = (found.taps[..., VARIANCE] > LEFT_OPEN * system.regulating) & (system.regulating > 0)
        for trafo in np.flatnonzero(unwatched.any(axis=0)).tolist():
            unwatched[:, trafo] &= ~weight[:, self._behind(trafo), 0].any(axis=1)
        for held, own in alike(unwatched) if unwatched.any() else ():
            if held.any():
                own_weight, own_reason = given_weight[own], given_reason[own]
                again = self._witnessed(_holding(system, held), values[own], own_weight, own_reason, True)
                again.taps[:, held], weight[own], reason[own] = 0, own_weight, own_reason
                for whole, part in zip(found, again, strict=True):
                    whole[own] = part
        return found

    def _witnessed(
        self, system: System, values: np.ndarray, weight: np.ndarray, reason: np.ndarray, in_full: bool
    ) -> Screen:
        """A snapshot that moves a ratio without its witnesses is screened again."""
        if not len(self.known):
            return screen(system, values, weight, reason, in_full)
        given_weight, given_reason = weight.copy(), reason.copy()
        if len(self.logged):
            system = _holding(system, np.isinf(self.witnesses))
        found = screen(system, values, weight, reason, in_full)
        if len(self.logged):
            found.taps[:, self.logged] = 0
        freed = found.taps[..., PRIOR_VARIANCE]
        if not freed.any():
            return found
        for snapshot in np.flatnonzero(freed[:, self.known].any(axis=1)):
            own, held = slice(snapshot, snapshot + 1), np.zeros(len(self.witnesses), bool)
            while (more := self._unwitnessed(freed[snapshot] > 0, weight[snapshot])).any():
                held |= more
                weight[own], reason[own] = given_weight[own], given_reason[own]
                again = screen(_holding(system, held), values[own], weight[own], reason[own], in_full)
                again.taps[:, held | np.isinf(self.witnesses)] = 0
                for whole, part in zip(found, again, strict=True):
                    whole[own] = part
        return found
