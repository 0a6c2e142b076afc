"""Simulated data sets on disk, under a key of their config. Any number of processes may build one at once."""

import hashlib
import json
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tqdm.auto import tqdm

from lightning_gtl.data.graph import Graph
from lightning_gtl.data.shards import PhysicsType, StoredGraph, read_shard, write_shard
from lightning_gtl.errors import InputError
from lightning_gtl.io.files import PathLike, check_folder

SHARD = 32
IN_MEMORY = 2**29
_MOST_REPEATS = 1000
# In the key. Shards of every format so far can share a folder.
_LAYOUT = 1


def cache_root(given: PathLike | None) -> Path:
    chosen = given or os.environ.get("LIGHTNING_GTL_CACHE")
    return Path(chosen or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "lightning-gtl").expanduser()


@dataclass
class SimulatedSet:
    """An endless sequence of draws, each of which depends on its index alone.

    Args:
        root: The cache's folder.
        config: All that the draws depend on, as JSON values. It has a "kind", which names the set in messages.
        simulate: The draw of an index.
        physics: The named tuple that the graphs' physics are.
    """

    root: Path
    config: dict[str, object]
    simulate: Callable[[int], Graph]
    physics: PhysicsType = None

    @property
    def folder(self) -> Path:
        text = json.dumps([_LAYOUT, SHARD, self.config], sort_keys=True, default=float)
        return self.root / f"{self.config['kind']}-{hashlib.sha256(text.encode()).hexdigest()[:16]}"

    def graphs(
        self,
        count: int,
        shares: Sequence[slice] = (),
        barrier: Callable[[], None] = lambda: None,
        progress: bool = False,
    ) -> list[Graph]:
        """The first ``count`` draws of distinct topologies: in memory if they are small, and otherwise on disk.

        Processes that work together each build their own ``shares`` of the shards, with a ``barrier`` after each.
        """
        found: dict[str, StoredGraph] = {}
        done = repeats = 0
        while len(found) < count:
            shards = range(done, done + math.ceil((count - len(found)) / SHARD))
            for share in shares:
                self._shards(shards[share], progress)
                barrier()
            for graph in self._shards(shards, progress):
                repeats = repeats + 1 if graph.topology in found else 0
                if len(found) < count and repeats > _MOST_REPEATS:
                    kind = self.config["kind"]
                    raise InputError(f"this family gave only {len(found)} of {count} distinct {kind}: widen it")
                found.setdefault(graph.topology, graph)
            done = shards.stop
        graphs = list(found.values())[:count]
        fits = sum(graph.size for graph in graphs) <= IN_MEMORY
        return [graph.loaded() if fits else graph for graph in graphs]

    def _shards(self, numbers: range, progress: bool) -> list[StoredGraph]:
        folder, graphs = self.folder, []
        work = f"Simulating {self.config['kind']}"
        for number in tqdm(numbers, work, unit_scale=SHARD, mininterval=1, delay=1, disable=not progress):
            path = folder / f"{number:06}.safetensors"
            while (shard := read_shard(path, self.physics)) is None:
                try:
                    check_folder(folder)
                except InputError as error:
                    raise InputError(f"{error}. Set the data's cache_dir, or LIGHTNING_GTL_CACHE") from error
                write_shard(path, [self.simulate(number * SHARD + index) for index in range(SHARD)])
                if not os.access(path, os.R_OK) or read_shard(path, self.physics) is None:
                    raise InputError(f"the cached data {path} cannot be read back: set another cache_dir")
            graphs += shard
        return graphs
