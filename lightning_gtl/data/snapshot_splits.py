"""Splits one graph's snapshots: one by one, in blocks of time with gaps between them, or by whole runs and groups."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lightning_gtl.data.meters import Meters
from lightning_gtl.data.series_order import memory
from lightning_gtl.data.snapshots import NO_FOLD, Snapshots
from lightning_gtl.errors import InputError

HELD_OUT = ("test", "calibration", "validation", "tuning")
# A fold is so small a share of the snapshots that a fit without it is nearly the whole fit.
_FOLD_SHARE, _LONGEST_GAP = 0.1, 0.025
_MOST_PIECES, _MOST_BLOCKS, _FEWEST_BLOCKS = 6, 24, 8
_FEWEST_GROUPS, _FEWEST_RUNS, _FEWEST_TRAINED = 3, 10, 6


@dataclass
class Layout:
    """Arrays have an entry for each row of the ``snapshots``."""

    snapshots: Snapshots
    meters: Meters
    split: np.ndarray  # "train", one of HELD_OUT, or "gap"
    folds: np.ndarray  # of calibration, validation and tuning snapshots
    blocks: np.ndarray  # labels those that are not independent of each other
    gap: int  # rows that part a held-out block from what is fitted; 0 if they are not in the order of time
    window: int

    def rows(self, name: str) -> np.ndarray:
        return np.flatnonzero(self.split == name)

    @cached_property
    def learnt(self) -> np.ndarray:
        """The rows that the deployed closed-form estimate rests on: all but the test's, and those beside them."""
        return np.flatnonzero(~widened(self.split == "test", self.gap))

    @cached_property
    def noise(self) -> np.ndarray:
        """[N, X]: the meters' deviation."""
        graph = self.snapshots.graph
        return np.broadcast_to(np.asarray(self.meters.noise) * graph.unit, graph.signal.shape[1:])

    @cached_property
    def sensors(self) -> np.ndarray | None:
        """[N, X]: what is read in every snapshot but for gaps. None if the meters move."""
        availability, signal = np.asarray(self.meters.availability), self.snapshots.rows("signal", self.learnt)
        if self.meters.nodes is None or not np.isin(availability, (0, 1)).all():
            return None
        nodes, read = self.meters.nodes_among(signal.shape[1]), np.zeros(signal.shape[1:], dtype=bool)
        read[nodes] = ~np.isnan(signal.at_nodes(nodes)).all(axis=0) & (availability > 0)
        if not read.any():
            raise InputError(f"the signal of {self.snapshots.graph.name} is NaN at all of the meters' nodes")
        return read

    @cached_property
    def key(self) -> str:
        arrays = self.snapshots.sample.astype("<f4"), self.split.astype("S"), self.noise.astype("<f4")
        meters = [np.ravel(getattr(self.meters, name)).tolist() for name in ("nodes", "rate", "availability")]
        return hashlib.sha256(b"".join(each.tobytes() for each in arrays) + str(meters).encode()).hexdigest()[:16]


def widened(marked: np.ndarray, by: int) -> np.ndarray:
    return np.convolve(marked, np.ones(2 * by + 1))[by : by + len(marked)] > 0


def gap_of(snapshots: Snapshots, ordered: bool | None, window: int) -> int:
    if ordered is False:
        return 0
    found = memory(snapshots.sample, math.ceil(_LONGEST_GAP * len(snapshots)))
    return max(found, window, int(bool(ordered)))


def units_of(snapshots: Snapshots, insist: bool) -> np.ndarray | None:
    """By row, the name of what must stay in one split: a group, or if there are enough of them a run.

    A user may ``insist`` on splitting a graph that has too few groups for that.
    """
    runs = snapshots.runs
    names = [f"group {each.group}" if each.group else f"run {each.name}" for each in runs]
    if any(each.group for each in runs):
        is_kept = not insist or len({*names}) >= _FEWEST_GROUPS
    else:
        is_kept = len(runs) >= _FEWEST_GROUPS and not snapshots.is_one_series
    return np.array(names)[snapshots.run] if is_kept else None


def layout_of(
    snapshots: Snapshots,
    meters: Meters,
    sizes: Mapping[str, int],
    units: np.ndarray | None,
    gap: int,
    window: int,
    seed: int,
    placed: dict[str, str],
) -> Layout:
    """``sizes`` are of the splits in HELD_OUT. ``placed`` has each group's split, and gains this graph's groups."""
    count, rng = len(snapshots), np.random.default_rng([seed, 2])
    if units is not None:
        # Tuning is a part of training, so it need not cost one of a few groups.
        are_few = len(np.unique(units)) < _FEWEST_RUNS
        split, pieces = _by_unit(units, {**sizes, "tuning": 0} if are_few else sizes, placed, rng)
        if are_few and len(trained := np.flatnonzero(split == "train")):
            tuned = min(sizes["tuning"], len(trained) // 4)
            split[trained[max(len(trained) - tuned - gap, 0) :]] = "gap"
            split[trained[len(trained) - tuned :]] = "tuning"
    elif gap:
        split, pieces = _in_time(count, sizes, gap)
    else:
        split, pieces = _by_unit(_copies(snapshots.sample_of("state")), sizes, {}, rng)
    if units is None and gap:
        blocks = np.arange(count) * np.clip(count // (2 * gap), _FEWEST_BLOCKS, _MOST_BLOCKS) // count
    else:
        blocks = pieces if pieces.max() + 1 == count else pieces % _MOST_BLOCKS
    if (split == "train").sum() < _FEWEST_TRAINED:
        wanted = ", ".join(f"{size} for {name}" for name, size in sizes.items() if size)
        have = f"{count} snapshots of {snapshots.graph.name} leave too few to train on after {wanted}"
        if units is not None and any(each.group for each in snapshots.runs):
            remedy = f"give each graph {_FEWEST_GROUPS} groups or more, or split one with fewer by split='snapshot'"
            raise InputError(f"{have}, since a group never lands in two splits: {remedy}")
        raise InputError(f"{have}{f', and gaps of {gap} between them' * bool(gap)}: give more snapshots")
    return Layout(snapshots, meters, split, _folds(split, pieces), blocks, gap, window)


def _copies(sample: np.ndarray) -> np.ndarray:
    """By row, the first that is the same. A state that makes up much of the data is no copy: it is a common one."""
    rows = np.array([each.tobytes() for each in sample], dtype=object)
    _, first, index, counts = np.unique(rows, return_index=True, return_inverse=True, return_counts=True)
    return np.where(counts[index] > _FOLD_SHARE * len(rows), np.arange(len(rows)), first[index])


def _by_unit(
    units: np.ndarray, sizes: Mapping[str, int], placed: dict[str, str], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's split, and its unit's number."""
    names, index, counts = np.unique(units, return_inverse=True, return_counts=True)
    chosen = np.array([placed.get(name, "") for name in names.tolist()], dtype="U16")
    free = [each for each in rng.permutation(len(names)) if not chosen[each]]
    for name in HELD_OUT:
        missing = sizes[name] - counts[chosen == name].sum()
        while free and missing > 0:
            chosen[unit := free.pop()] = name
            missing -= counts[unit]
    chosen[free] = "train"
    placed.update(zip(names.tolist(), chosen.tolist(), strict=True))
    return chosen[index], index


def _in_time(count: int, sizes: Mapping[str, int], gap: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's split, and its piece's number. The splits' pieces take turns all along, and the test comes last."""
    pieces = []
    for turn, name in enumerate(HELD_OUT[1:]):
        number = max(math.ceil(sizes[name] / (_FOLD_SHARE * count) - 0.1), min(sizes[name] // (3 * gap), _MOST_PIECES))
        lengths = np.diff(np.linspace(0, sizes[name], max(number, 1) + 1).astype(int))
        pieces += [((place + 0.25 * (turn + 1)) / len(lengths), name, own) for place, own in enumerate(lengths) if own]
    split, numbers = np.full(count, "train", dtype="U16"), np.zeros(count, dtype=int)
    space, start = max(count - sum(sizes.values()), 0) / (len(pieces) + 1), 0.0
    for number, (_, name, length) in enumerate(sorted(pieces)):
        start += space
        own = slice(round(start), round(start) + length)
        split[own], numbers[own] = name, number
        start += length
    split[count - min(sizes["test"], count) :] = "test"
    is_held_out = split != "train"
    split[widened(is_held_out, gap) & ~is_held_out] = "gap"
    split[widened(split == "test", gap) & (split != "test")] = "gap"
    return split, numbers


def _folds(split: np.ndarray, pieces: np.ndarray) -> np.ndarray:
    folds = np.full(len(split), NO_FOLD)
    for name in HELD_OUT[1:]:
        own = split == name
        number = max(1, math.ceil(own.mean() / _FOLD_SHARE - 0.1))
        folds[own] = folds.max() + 1 + np.unique(pieces[own], return_inverse=True)[1] % number
    return folds
