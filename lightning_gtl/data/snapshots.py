"""All snapshots of one graph, from any number of runs, and parts of them that share their arrays."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from lightning_gtl.data.arrays import release
from lightning_gtl.data.graph import Graph
from lightning_gtl.data.known import fingerprint_of

# In place of a held-out snapshot's fold, whose estimate leaves that fold out.
NO_FOLD, TRAINING = -1, -2
_ARRAYS = ("state", "signal", "target")
_SAMPLED_NODES, _COMPARED_SNAPSHOTS = 256, 16


class Rows:
    """Snapshots of several arrays [snapshots, N, channels] as one. Only those that are asked for are read."""

    def __init__(self, arrays: Sequence[np.ndarray], runs: np.ndarray, times: np.ndarray) -> None:
        self._arrays, self._runs, self._times = arrays, runs, times
        self.shape, self.dtype = (len(runs), *arrays[0].shape[1:]), np.result_type(*{each.dtype for each in arrays})

    def __len__(self) -> int:
        return len(self._runs)

    def __getitem__(self, index: np.ndarray | slice) -> np.ndarray:
        return self.at(index, ...)

    def at_nodes(self, nodes: np.ndarray) -> np.ndarray:
        """[snapshots, nodes, channels]."""
        return self.at(slice(None), nodes)

    def at(self, rows: np.ndarray | slice, places: Any) -> np.ndarray:
        """Of each of these snapshots, what ``places`` indexes."""
        runs, times = self._runs[rows], self._times[rows]
        found = np.empty((len(runs), *self._arrays[0][0][places].shape), self.dtype)
        for index, (run, time) in enumerate(zip(runs, times, strict=True)):
            found[index] = self._arrays[run][time][places]
            release(self._arrays[run])
        return found


class Part(Graph):
    """Some of a graph's snapshots: those that are ``usable``. Its arrays stand for all, and must be indexed."""

    fold = NO_FOLD
    split = ""  # the fold counts only for a model that was trained on this very split
    earlier: np.ndarray | None = None  # by snapshot, how many directly precede it; None once they are cut off
    noise: np.ndarray  # [N, X]: its meters' deviation

    def alone(self) -> "Part":
        """With arrays of its own snapshots only."""
        own = {name: getattr(self, name)[self.usable] for name in _ARRAYS}
        return _part_of(self, own | {"snapshots": len(self.usable), "_usable": None, "earlier": None})


def _part_of(graph: Graph, changes: dict[str, object]) -> Part:
    part = Part.__new__(Part)
    vars(part).update(vars(graph) | changes)
    return part


class Snapshots:
    """Of ``runs``, which are ``Graph`` objects of the same graph. Rows count their usable snapshots, run by run."""

    def __init__(self, runs: Sequence[Graph]) -> None:
        self.runs, self.graph = runs, runs[0]
        self.run = np.repeat(np.arange(len(runs)), [len(each.usable) for each in runs])
        self.time = np.concatenate([each.usable for each in runs])
        # Its parts share what is derived from it.
        _ = self.graph.shift, self.graph.topology, fingerprint_of(self.graph)
        for cache in ("_encoded", "_hierarchies"):
            vars(self.graph).setdefault(cache, {})

    def __len__(self) -> int:
        return len(self.run)

    def rows(self, name: str, chosen: np.ndarray | slice = slice(None)) -> Rows:
        return Rows([getattr(each, name) for each in self.runs], self.run[chosen], self.time[chosen])

    @property
    def is_one_series(self) -> bool:
        """Whether each run is one snapshot, so that the runs themselves may follow each other."""
        return len(self.runs) == len(self)

    def earlier(self, chosen: np.ndarray) -> np.ndarray:
        """How many of the ``chosen`` rows directly precede each."""
        follows = np.diff(chosen) == 1
        if not self.is_one_series:
            follows &= (np.diff(self.run[chosen]) == 0) & (np.diff(self.time[chosen]) == 1)
        places = np.arange(len(chosen))
        return places - np.maximum.accumulate(np.where(np.r_[False, follows], 0, places))

    @cached_property
    def sample(self) -> np.ndarray:
        return self.sample_of("target")

    def sample_of(self, name: str) -> np.ndarray:
        """[rows, entries]: that array at a few nodes."""
        nodes = np.sort(np.random.RandomState(0).permutation(self.graph.nodes)[:_SAMPLED_NODES])
        return self.rows(name).at_nodes(nodes).reshape(len(self), -1).astype(np.float64)

    @cached_property
    def signal_is_target(self) -> bool:
        """Where both are known, in a few snapshots."""
        some = slice(None, None, max(1, len(self) // _COMPARED_SNAPSHOTS))
        signal, target = (self.rows(name, some)[:] for name in ("signal", "target"))
        return signal.shape == target.shape and not (np.abs(signal - 1.0 * target) > 1e-6 * np.abs(target)).any()

    def part(self, rows: np.ndarray, name: str, **changes: object) -> Part:
        first, last = (self.runs[self.run[rows[end]]].group for end in (0, -1))
        group = first if first == last else None
        return _part_of(self._whole, {"_usable": rows, "name": name, "group": group, **changes})

    def name_of(self, row: int) -> str:
        return f"{self.runs[self.run[row]].name}[{self.time[row]}]"

    @cached_property
    def _whole(self) -> Part:
        arrays = {name: self.rows(name) for name in _ARRAYS}
        return _part_of(self.graph, arrays | {"snapshots": len(self), "earlier": self.earlier(np.arange(len(self)))})


class SideBySide:
    """The channels of several ``Rows``."""

    def __init__(self, parts: Sequence[Rows]) -> None:
        self._parts, self.shape = parts, (*parts[0].shape[:2], sum(each.shape[2] for each in parts))

    def __getitem__(self, index: slice) -> np.ndarray:
        return np.concatenate([each[index] for each in self._parts], axis=2)


def by_graph(graphs: Sequence[Graph], most: int) -> list[Snapshots] | None:
    """None if there are over ``most`` different ones."""
    found: list[list[Graph]] = []
    for graph in (each.loaded() for each in graphs):
        own = fingerprint_of(graph)
        if runs := next((each for each in found if not fingerprint_of(each[0]).difference(own)), None):
            runs.append(graph)
        elif len(found) == most:
            return None
        else:
            found.append([graph])
    return [Snapshots(runs) for runs in found]
