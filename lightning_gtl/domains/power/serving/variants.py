"""A grid in each of the states that a series passes through: as stated, as ``states`` has it, or with a part dead."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lightning_gtl.certificate.findings import Finding
from lightning_gtl.deploy.model_file import Model
from lightning_gtl.domains.power.diagnosis.outages import DARK_PU, find_outages
from lightning_gtl.domains.power.diagnosis.record import runs
from lightning_gtl.domains.power.pandapower_net import PandapowerGrid, UnpoweredError, read_network
from lightning_gtl.domains.power.readings import Readings
from lightning_gtl.domains.power.serving.bound_model import BoundModel
from lightning_gtl.domains.power.site import SitePrior
from lightning_gtl.domains.power.states import State, net_in
from lightning_gtl.errors import blaming

_KEPT = 64
_REMEDY = "if it was switched off, give that as states, and its windows can be certified"


class Part(NamedTuple):
    bound: BoundModel | None  # None if nothing is energised
    snapshots: np.ndarray
    outages: list[Finding]
    is_outage: bool = False  # whether the readings, and not the states, made a part dead


def _outage(net: PandapowerGrid, top: int, snapshots: np.ndarray, certain: bool) -> Iterator[Finding]:
    dead = np.flatnonzero((net.buses.node >= 0) & net.tree.behind(top, net.buses.node))
    place = (
        ("line", int(net.tree.line[top]))
        if net.tree.line[top] >= 0
        else ("bus", int(dead[net.tree.first[net.buses.node[dead]].argmin()]))
    )
    evidence = "a meter here reads nothing, and none behind it shows life; it may have failed, or a loop may be open"
    if certain:
        evidence = f"two meters or more read nothing from here on, and none shows life: {len(dead)} buses are dead"
    for start, stop in runs(np.bincount(snapshots) > 0):
        yield Finding("outage", *place, start, stop - 1, evidence, _REMEDY)


def _without(net: PandapowerGrid, tops: tuple[int, ...]) -> State:
    dead = (net.buses.node >= 0) & np.any([net.tree.behind(top, net.buses.node) for top in tops], axis=0)
    # A slack stays, so that the net is still one.
    dead &= ~net.grid.slack[net.buses.node] | ~np.isin(net.buses.node, tops)
    lines = np.isin(net.line.buses, net.buses.labels[dead]).any(0)
    return tuple((name, int(k), 0.0) for name, own in (("bus", dead), ("line", lines)) for k in np.flatnonzero(own))


class Variants:
    def __init__(self, model: Model, net: PandapowerGrid, site: SitePrior | None) -> None:
        self.stated, self.site = BoundModel(model, net, site), site
        self._prepared: dict[State, BoundModel | None] = {}

    def of(self, state: State) -> BoundModel | None:
        if not state:
            return self.stated
        if state not in self._prepared:
            if len(self._prepared) >= _KEPT:
                del self._prepared[next(iter(self._prepared))]
            bound = None
            with blaming("in one of its states"), suppress(UnpoweredError):
                net = read_network(net_in(self.stated.net.source, state))
                logged = tuple(position for table, position, _ in state if table == "trafo")
                bound = BoundModel(self.stated.model, replace(net, logged_taps=logged), self.site)
            self._prepared[state] = bound
        return self._prepared[state]

    def voltages(self, values: np.ndarray) -> np.ndarray:
        """As ``BoundModel.voltages``, with NaN where a part is dead."""
        stated, voltage = self.stated, self.stated.voltages(values)
        if np.count_nonzero(values[..., 0] < DARK_PU) > 1:
            for tops, snapshots in find_outages(stated.net, stated.buses_only, values).certain.items():
                bound = self.of(_without(stated.net, tops))
                voltage[snapshots] = np.nan if bound is None else bound.voltages(values[snapshots])
        return voltage

    def parts(self, table: Readings, states: dict[State, np.ndarray]) -> Iterator[Part]:
        """Each snapshot is in one."""
        for state, snapshots in states.items():
            if (bound := self.of(state)) is None:
                yield Part(None, snapshots, [])
                continue
            net, values = bound.net, table.values if len(states) == 1 else table.values[snapshots]
            certain, suspected = find_outages(net, bound.rows(table), values)
            whole = np.delete(snapshots, [each for own in certain.values() for each in own])
            doubts = [each for top, own in suspected.items() for each in _outage(net, top, snapshots[own], False)]
            yield Part(bound, whole, doubts)
            for tops, own in certain.items():
                outages = [each for top in tops for each in _outage(net, top, snapshots[own], True)]
                yield Part(self.of(state + _without(net, tops)), snapshots[own], outages, True)
