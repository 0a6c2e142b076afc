"""A grid in each of the states that a series passes through: as stated, as ``states`` has it, with shunts switched, or
with a part dead.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from lightning_gtl.certificate.findings import Finding
from lightning_gtl.deploy.model_file import Model
from lightning_gtl.domains.power.diagnosis.outages import DARK_PU, find_outages
from lightning_gtl.domains.power.diagnosis.record import runs
from lightning_gtl.domains.power.known_ratios import alike
from lightning_gtl.domains.power.pandapower_net import PandapowerGrid, UnpoweredError, read_network
from lightning_gtl.domains.power.reading_rows import ReadingRows
from lightning_gtl.domains.power.readings import Readings
from lightning_gtl.domains.power.serving.bound_model import BoundModel
from lightning_gtl.domains.power.serving.switching import Steps, likeliest_steps
from lightning_gtl.domains.power.shunts import Shunts
from lightning_gtl.domains.power.site import SitePrior
from lightning_gtl.domains.power.solver.gross_errors import DEFAULT_STD
from lightning_gtl.domains.power.states import State, net_in
from lightning_gtl.errors import blaming, listing

_KEPT = 64
# In log odds: for a step that is named, and for another step that the readings leave open.
_CLEAR, _OPEN = 3.0, -2.5
_REMEDY = "if it was switched off, give that as states, and its windows can be certified"


class Part(NamedTuple):
    bound: BoundModel | None  # None if nothing is energised
    snapshots: np.ndarray
    outages: list[Finding]
    is_outage: bool = False  # whether the readings, and not the states, made a part dead
    switched: tuple[Finding, ...] = ()  # of shunts
    unwatched: tuple[tuple[int, int], ...] = ()  # by shunt: its position, and the snapshots that leave its step open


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


def _as_state(shunts: Shunts, choice: np.ndarray) -> State:
    rows = choice[choice != shunts.present]
    return tuple(("shunt", int(shunts.position[shunts.owner[row]]), float(shunts.step[row])) for row in rows)


def _steps(
    bound: BoundModel, rows: ReadingRows, count: int, read: Callable[[slice], tuple[np.ndarray, np.ndarray]]
) -> Steps:
    shunts = cast(Shunts, bound.shunts)
    found = [likeliest_steps(shunts, rows, *read(chunk), bound.solver.accuracy) for chunk in bound.chunks(count)]
    return Steps(*map(np.concatenate, zip(*found, strict=True)))


def _switchings(shunts: Shunts, steps: Steps, snapshots: np.ndarray) -> Iterator[Finding]:
    """The runs in which a shunt is clearly not at the net's step."""
    for shunt, (position, stated) in enumerate(zip(shunts.position.tolist(), shunts.present, strict=True)):
        for start, stop in runs(steps.choice[:, shunt] != stated):
            if np.median(steps.against_net[start:stop, shunt]) > _CLEAR:
                taken = listing(f"{step:g}" for step in np.unique(shunts.step[steps.choice[start:stop, shunt]]))
                evidence = f"the readings fit best at step {taken}, where the net has {shunts.step[stated]:g}"
                remedy = "the estimate follows it; if its steps are logged, give them as states"
                yield Finding("shunt", "shunt", position, snapshots[start], snapshots[stop - 1], evidence, remedy)


class Variants:
    def __init__(self, model: Model, net: PandapowerGrid, site: SitePrior | None) -> None:
        self.stated, self.site = BoundModel(model, net, site), site
        self._prepared: dict[tuple[State, State], BoundModel | None] = {}

    def of(self, state: State, estimated: State = ()) -> BoundModel | None:
        """The ``state``'s settings are held, while the ``estimated`` ones stay in doubt."""
        if not (state or estimated):
            return self.stated
        if (key := (state, estimated)) not in self._prepared:
            if len(self._prepared) >= _KEPT:
                del self._prepared[next(iter(self._prepared))]
            bound = None
            with blaming("in one of its states"), suppress(UnpoweredError):
                net = read_network(net_in(self.stated.net.source, state + estimated))
                logged = tuple((table, position) for table, position, _ in state)
                net = replace(net, logged=logged, usual_steps=self.stated.net.usual_steps)
                bound = BoundModel(self.stated.model, net, self.site)
            self._prepared[key] = bound
        return self._prepared[key]

    def voltages(self, values: np.ndarray) -> np.ndarray:
        """As ``BoundModel.voltages``, with NaN where a part is dead."""
        stated = self.stated
        if stated.shunts is None or not len(values):
            voltage = stated.voltages(values)
        else:
            rows, voltage = stated.buses_only, np.empty(values.shape[:2], complex)
            steps = _steps(stated, rows, len(values), lambda chunk: (rows.signal(values[chunk]), DEFAULT_STD))
            for choice, own in alike(steps.choice):
                voltage[own] = cast(BoundModel, self.of((), _as_state(stated.shunts, choice))).voltages(values[own])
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
            if bound.shunts is None or not len(whole):
                yield Part(bound, whole, doubts)
            else:
                yield from self._by_steps(state, table, Part(bound, whole, doubts))
            for tops, own in certain.items():
                outages = [each for top in tops for each in _outage(net, top, snapshots[own], True)]
                yield Part(self.of(state + _without(net, tops)), snapshots[own], outages, True)

    def _by_steps(self, state: State, table: Readings, part: Part) -> Iterator[Part]:
        """The ``part``, split by its shunts' steps. The first piece has the findings of all."""
        bound, snapshots = cast(BoundModel, part.bound), part.snapshots
        shunts, rows = cast(Shunts, bound.shunts), bound.rows(table)
        steps = _steps(bound, rows, len(snapshots), lambda chunk: rows.of(table, snapshots[chunk]))
        unwatched = zip(shunts.position.tolist(), (steps.rival > _OPEN).sum(axis=0).tolist(), strict=True)
        pieces = (
            Part(self.of(state, _as_state(shunts, choice)), snapshots[own], []) for choice, own in alike(steps.choice)
        )
        switched = tuple(_switchings(shunts, steps, snapshots))
        yield next(pieces)._replace(outages=part.outages, switched=switched, unwatched=tuple(unwatched))
        yield from pieces
