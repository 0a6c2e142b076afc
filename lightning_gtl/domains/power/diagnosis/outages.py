"""Parts of a grid that are dead: no voltage and no flow, and no reading behind them that shows life."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from lightning_gtl.domains.power.diagnosis.record import lasting
from lightning_gtl.domains.power.pandapower_net import PandapowerGrid
from lightning_gtl.domains.power.reading_rows import ReadingRows
from lightning_gtl.domains.power.tree import FeederTree

DARK_PU = 0.1
# No flow, as a share of the rating behind a meter: where a dead voltmeter agrees, and on its own.
_NO_FLOW, _NO_FLOW_ALONE = 0.01, 0.002
# One meter alone may have failed. It takes this many snapshots, and for a flow this many loads behind it.
_LASTING, _LOADS = 3, 3


class Outages(NamedTuple):
    """Each has, by the highest node that must be dead, its snapshots."""

    certain: dict[tuple[int, ...], list[int]]  # two meters agree. A key has all of a snapshot's
    suspected: dict[int, list[int]]  # by one meter


def _dead_parts(tree: FeederTree, dead: np.ndarray, live: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """The ``dead`` nodes in groups with nothing ``live`` among them: each one's common feed, and its members."""
    alive, groups = tree.sums(np.bincount(live, minlength=len(tree.parent))) > 0, defaultdict(list)
    for index, node in enumerate(dead):
        if not alive[node]:
            groups[[each for each in tree.upwards(node) if not alive[each]][-1]].append(index)
    return [
        (next(node for node in tree.upwards(dead[own[0]]) if tree.behind(node, dead[own]).all()), np.array(own))
        for own in groups.values()
    ]


def _flows(net: PandapowerGrid, rows: ReadingRows, values: np.ndarray) -> tuple[np.ndarray, ...]:
    """The metered branches' lower nodes; by snapshot whether each is dead, live, and dead by its own word."""
    places = len(net.buses.labels) + np.flatnonzero(rows.row[len(net.buses.labels) :] >= 0)
    if not len(places):
        return places, (none := np.zeros((len(values), 0), bool)), none, none
    tree, (near, far), flows = net.tree, rows.system.terminal.T, np.abs(values[:, places] * rows.scale[places])
    downwards: np.ndarray = tree.parent[far] == near
    lower, in_tree = np.choose(downwards, (near, far)), downwards | (tree.parent[near] == far)
    largest, rating = np.fmax.reduce(flows, axis=2), tree.sums(net.grid.rating)[lower] * in_tree
    # Active power alone also passes through zero at noon.
    is_whole = ~np.isnan(flows[..., 0]) | ~np.isnan(flows[..., 2] + flows[..., 3]) | (largest == 0)
    feeds_many = tree.sums(1 * (net.grid.load != 0))[lower] >= _LOADS
    # With a parallel branch or a loop, no flow here leaves nothing dead.
    rating *= tree.is_radial[lower] & (
        np.abs(rows.system.terminal_admittance[:, 1]) > 0.99 * np.abs(net.grid.operator[near, far])
    )
    alone = (largest < _NO_FLOW_ALONE * rating) & is_whole & feeds_many & net.grid.rated
    # An exact zero needs no time.
    alone = lasting(alone, min(_LASTING, len(values))) | (alone & (np.count_nonzero(flows == 0, axis=2) > 1))
    return lower, largest < _NO_FLOW * rating, largest > _NO_FLOW * tree.sums(net.grid.rating)[lower], alone


def find_outages(net: PandapowerGrid, rows: ReadingRows, values: np.ndarray) -> Outages:
    """In readings [snapshots, places, 4] in the user's units."""
    found, buses = Outages(defaultdict(list), defaultdict(list)), len(net.buses.labels)
    lower, no_flow, flow, alone = _flows(net, rows, values)
    dark = (np.abs(values[:, :buses, 0]) < DARK_PU) & (net.buses.node >= 0)
    if not (dark.any() or alone.any()):
        return found
    metered = np.flatnonzero(~np.isnan(values[:, :buses]).all(axis=(0, 2)) & (net.buses.node >= 0))
    own, nodes = values[:, metered], np.r_[net.buses.fused[metered], lower]
    powered = (
        np.fmax(np.abs(own[..., 2]), np.abs(own[..., 3])) > _NO_FLOW * net.grid.power_unit[net.buses.node[metered]]
    )
    dark, lit = dark[:, metered] & ~powered, own[..., 0] > 0.5
    # A voltmeter that never shows life has failed.
    alone = np.c_[lasting(dark, _LASTING) & lit.any(0), alone]
    dead, live, known = np.c_[dark, no_flow], np.c_[lit | powered, flow], {}
    for snapshot in np.flatnonzero((dark.any(1) & (dead.sum(1) > 1)) | alone.any(1)).tolist():
        if (pattern := dead[snapshot].tobytes() + live[snapshot].tobytes()) not in known:
            known[pattern] = _dead_parts(net.tree, nodes[dead[snapshot]], nodes[live[snapshot]])
        certain = []
        for top, members in known[pattern]:
            witnesses = np.flatnonzero(dead[snapshot])[members]
            agreed = len(witnesses) > 1 and witnesses.min() < len(metered)
            if agreed and (net.tree.is_radial[top] or net.grid.slack[top]):
                certain.append(top)
            elif agreed or alone[snapshot, witnesses].any():
                found.suspected[top].append(snapshot)
        if certain:
            found.certain[tuple(sorted(certain))].append(snapshot)
    return found
