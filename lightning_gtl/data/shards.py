"""A file of 32 graphs of the data cache, of which any one can be read alone.

A shard is safetensors with one byte tensor, `records`, which is memory-mapped. Its metadata lists `format`, the
`fields` (name, dtype, axes) and the `graphs` (name, topology, nodes, snapshots, bytes, CRC-32, and a group if it has
one). A record is three int64 sizes for each field, then each field's array, all aligned to 16 bytes. Format 1 lacks the
fields of a grid's transformers and feeder directions, and formats 1 and 2 have no positions. Before format 4 there are
no groups or edge features, and two of a grid's `solver.*` fields have copies under `physics.*`, which are ignored.

A shard depends on the config and its number alone, and is renamed into place when whole, so interrupted and concurrent
builds are safe. A truncated shard is simulated anew, and a failed checksum stops the run with the file's name.
"""

import json
import math
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from lightning_gtl.data.graph import Graph
from lightning_gtl.errors import InputError
from lightning_gtl.io.files import check_format, replacing

FORMAT = 4
_KEY = "lightning_gtl"
_PLAIN = ("descriptors", "unit", "state", "signal", "target")
_OPTIONAL = ("positions", "edge_features")
_MATRICES, _CSR = ("operator", "shift"), ("data", "indices", "indptr")
_ALIGNMENT, _MOST_AXES = 16, 3
PhysicsType = Callable[..., NamedTuple] | None


def _arrays(graph: Graph) -> dict[str, np.ndarray]:
    arrays = {name: getattr(graph, name) for name in _PLAIN}
    arrays |= {f"{name}.{part}": getattr(getattr(graph, name), part) for name in _MATRICES for part in _CSR}
    arrays |= {name: getattr(graph, name) for name in _OPTIONAL if getattr(graph, name) is not None}
    if graph.physics is not None:
        arrays |= {f"solver.{name}": np.asarray(array) for name, array in graph.physics._asdict().items()}
    return arrays


def write_shard(path: Path, graphs: Sequence[Graph]) -> None:
    """All graphs must have the same fields. Each is stored in the widest type that any of them has."""
    everything = [_arrays(graph) for graph in graphs]
    fields = [
        (name, np.result_type(*(arrays[name] for arrays in everything)).str, first.ndim)
        for name, first in everything[0].items()
    ]
    records = []
    for arrays in everything:
        shapes = np.array([(*arrays[name].shape, *[0] * (_MOST_AXES - axes)) for name, _, axes in fields], "<i8")
        parts = [shapes.tobytes(), *(arrays[name].astype(dtype).tobytes() for name, dtype, _ in fields)]
        records.append(b"".join(part + bytes(-len(part) % _ALIGNMENT) for part in parts))
    index = [
        (graph.name, graph.topology, graph.nodes, graph.snapshots, len(record), zlib.crc32(record))
        + (() if graph.group is None else (graph.group,))
        for graph, record in zip(graphs, records, strict=True)
    ]
    metadata = {_KEY: json.dumps({"format": FORMAT, "fields": fields, "graphs": index})}
    with replacing(path) as scratch:
        scratch.write_bytes(save({"records": np.frombuffer(b"".join(records), np.uint8)}, metadata))


@dataclass(frozen=True)
class _Shard:
    path: Path
    fields: list[tuple[str, np.dtype, int]]
    physics: PhysicsType


class StoredGraph(Graph):
    """A graph that stays on disk. Only its name, group, size and topology are in memory."""

    def __init__(self, shard: _Shard, offset: int, entry: Sequence[Any]) -> None:
        self.name, self.topology, self.nodes, self.snapshots, self.size, self._checksum, *group = entry
        self.group = next(iter(group), None)
        self._shard, self._offset = shard, offset

    @property
    def positions(self) -> np.ndarray | None:  # type: ignore[override]
        return self.loaded().positions

    @property
    def edge_features(self) -> np.ndarray | None:  # type: ignore[override]
        return self.loaded().edge_features

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.loaded(), name)

    def loaded(self) -> Graph:
        arrays, graph = self._read(), Graph.__new__(Graph)
        groups: dict[str, dict[str, object]] = defaultdict(dict)
        for name, array in arrays.items():
            group, _, part = name.rpartition(".")
            groups[group][part] = array if array.ndim else array.item()
        vars(graph).update(groups[""], name=self.name, group=self.group, topology=self.topology)
        graph.nodes, graph.snapshots = self.nodes, self.snapshots
        graph.physics = self._shard.physics(**groups["solver"]) if self._shard.physics and groups["solver"] else None
        for name in _MATRICES:
            setattr(graph, name, sp.csr_array(tuple(groups[name].values()), shape=(self.nodes, self.nodes)))
        return graph

    def _read(self) -> dict[str, np.ndarray]:
        path, fields = self._shard.path, self._shard.fields
        try:
            # Mapped only while it is copied: pages that stayed mapped would count towards the process's memory.
            with safe_open(path, "numpy") as file:
                record = file.get_slice("records")[self._offset : self._offset + self.size]
        except (SafetensorError, OSError) as error:
            raise InputError(f"the cached data {path} went missing or was damaged during the run: run again") from error
        if zlib.crc32(record) != self._checksum:
            raise InputError(f"the cached data {path} is damaged: delete it, and it will be simulated anew")
        shapes, arrays = np.frombuffer(record, "<i8", len(fields) * _MOST_AXES).reshape(-1, _MOST_AXES), {}
        end = shapes.nbytes
        for (name, dtype, axes), shape in zip(fields, shapes.tolist(), strict=True):
            start = end + -end % _ALIGNMENT
            arrays[name] = np.ndarray(shape[:axes], dtype, record, start)
            end = start + math.prod(shape[:axes]) * dtype.itemsize
        return arrays


def read_shard(path: Path, physics: PhysicsType = None) -> list[StoredGraph] | None:
    """None if the file is missing or not whole. ``physics`` is the named tuple that the graphs' physics are."""
    try:
        with safe_open(path, "numpy") as file:
            metadata = json.loads(file.metadata()[_KEY])
    except (SafetensorError, OSError, KeyError, TypeError, json.JSONDecodeError):
        return None
    check_format(metadata["format"], FORMAT, f"the cached data {path}")
    fields = [(name, np.dtype(dtype), axes) for name, dtype, axes in metadata["fields"]]
    if any(dtype.hasobject for _, dtype, _ in fields):
        return None
    shard, graphs, offset = _Shard(path, fields, physics), [], 0
    for entry in metadata["graphs"]:
        graphs.append(StoredGraph(shard, offset, entry))
        offset += graphs[-1].size
    return graphs
