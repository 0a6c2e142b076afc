"""An open point that moves during the series: one feeder's head loses at a stroke what its neighbour's gains.

Ratings are too rough to show a small transfer in either state. The step between the two states needs no rating.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lightning_gtl.domains.power.diagnosis.record import Record
from lightning_gtl.domains.power.diagnosis.rewiring import Tie

# The snapshots compared on each side of a step.
SIDE = 8
# A transfer is this many times the largest ordinary step. Loads have heavy tails, so a long series has large ones.
_CLEAR = 3.0
# All steps are ordinary but the largest: a tenth of them, and at most this many.
_MOST_TRANSFERS = 4
# The least share of the larger head's step that the other must make the other way, and of the step that must last.
_OPPOSITE, _LASTING = 0.3, 0.6


class Transfer(NamedTuple):
    ties: list[int]  # those that join the two feeders
    heads: tuple[int, int]  # the nodes behind the two meters, first the one that loses
    power: float  # in MW
    before: slice  # the snapshots since the last transfer between these feeders
    after: slice  # and until the next


def _head_flows(record: Record) -> dict[int, np.ndarray]:
    """By the node behind a metered line: the power towards it, or else the current, at each snapshot."""
    system, parent, flows = record.rows.system, record.net.tree.parent, {}
    for kind in (0, 2):
        for meter in np.flatnonzero(record.on_branch & (record.kind == kind)):
            near, far = system.terminal[record.row[meter] - len(parent)].tolist()
            read = np.where(record.is_plausible[:, meter], record.values[:, meter], np.nan)
            if parent[far] == near:
                flows[far] = read
            elif parent[near] == far:
                flows[near] = -read if kind else read
    return flows


def _moved(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """From two heads' flows [2, steps]: what the first has passed to the second. A common factor passes nothing."""
    size = np.abs(before) + np.abs(after)
    share = size[0] / size.sum(axis=0).clip(min=1e-12)
    return share * (after[1] - before[1]) - (1 - share) * (after[0] - before[0])


def _steps(flows: np.ndarray) -> Iterator[tuple[int, float]]:
    """The first snapshot after each transfer between two ``flows`` [2, snapshots], and the power that has moved."""
    jump = _moved(flows[:, :-1], flows[:, 1:])
    level = np.median(sliding_window_view(flows, SIDE, axis=1), axis=2)
    lasting = _moved(level[:, :-SIDE], level[:, SIDE:])
    clear = _CLEAR * np.sort(np.abs(jump))[-1 - min(_MOST_TRANSFERS, len(jump) // 10)]
    for first in SIDE + np.flatnonzero(np.abs(lasting) > clear):
        change, size = flows[:, first] - flows[:, first - 1], jump[first - 1]
        is_opposite = change.prod() < 0 and np.abs(change).min() > _OPPOSITE * np.abs(change).max()
        is_sudden = abs(size) > clear and _LASTING < lasting[first - SIDE] / size < 1 / _LASTING
        if is_opposite and is_sudden:
            yield int(first), float(lasting[first - SIDE])


def find_transfers(record: Record, ties: list[Tie]) -> Iterator[Transfer]:
    flows, tree, pairs = _head_flows(record), record.net.tree, defaultdict(list)
    for index, tie in enumerate(ties):
        paths = [tree.upwards(node) for node in tie.nodes]
        shared = set(paths[0]) & set(paths[1])
        metered = [[node for node in path if node in flows and node not in shared] for path in paths]
        if all(metered):
            pairs[tuple(sorted(arm[-1] for arm in metered))].append(index)
    for (one, other), joining in pairs.items():
        both = np.array([flows[one], flows[other]])
        read = np.flatnonzero(~np.isnan(both).any(axis=0))
        if len(read) < 2 * SIDE:
            continue
        # Across a gap in the readings, a slow change would look sudden.
        gaps = np.diff(record.at[read], prepend=0)
        steps = [(read[first], power) for first, power in _steps(both[:, read]) if gaps[first] <= np.median(gaps)]
        edges = [0, *(first for first, _ in steps), both.shape[1]]
        for start, (first, power), stop in zip(edges, steps, edges[2:], strict=False):
            heads = (one, other) if power > 0 else (other, one)
            yield Transfer(joining, heads, abs(power), slice(start, first), slice(first, stop))
