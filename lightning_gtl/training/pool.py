"""Simulates the pool's graphs that expansion has chosen: each once, on rank 0, and kept on disk for a resumed run."""

import hashlib
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from lightning.pytorch import Trainer

from lightning_gtl.data.graph import Graph, real_channels
from lightning_gtl.errors import InputError, blaming
from lightning_gtl.io.files import replacing
from lightning_gtl.io.graph_files import fields_of

Arrays = dict[str, np.ndarray]


class Simulations:
    """Each run has a folder of its own, so that a changed simulator never meets an earlier one's results."""

    def __init__(self, simulate: Callable[[Graph], object], cache: Path) -> None:
        self._simulate, self._cache = simulate, cache
        self.run = uuid.uuid4().hex  # a checkpoint keeps it

    def of(self, graphs: Sequence[Graph], like: Graph, trainer: Trainer | None) -> list[Graph]:
        """``like`` is a training graph. All ranks must call this. Their wait for rank 0 has the group's timeout."""
        found: list[Arrays] | None = None
        try:
            if trainer is None or trainer.is_global_zero:
                found = [self._arrays(graph, like) for graph in graphs]
        finally:
            # The others hear of a failure too, and do not wait for ever.
            found = found if trainer is None else trainer.strategy.broadcast(found)
        if found is None:
            raise InputError("a simulation failed on rank 0, which names the cause")
        return [_with_arrays(graph, arrays) for graph, arrays in zip(graphs, found, strict=True)]

    def _arrays(self, graph: Graph, like: Graph) -> Arrays:
        key = hashlib.sha256(f"{graph.name}:{graph.topology}".encode()).hexdigest()[:16]
        path = self._cache / f"pool-{self.run}" / f"{key}.npz"
        if not path.exists():
            arrays = _results(graph, self._simulate(graph), like)
            with replacing(path) as scratch, scratch.open("wb") as file:
                np.savez(file, **arrays)  # type: ignore[arg-type]
        with blaming(f"the simulation of {graph.name}: delete its file, and it will be simulated anew"):
            return dict(fields_of(path) or {})


def _results(candidate: Graph, result: object, like: Graph) -> Arrays:
    if result is None:
        raise InputError(f"simulate returned None for {candidate.name}, and must return its Graph or its states")
    plain = all(np.array_equal(real_channels(like.state), each, equal_nan=True) for each in (like.signal, like.target))
    if not (plain or isinstance(result, Graph)):
        raise InputError("the graphs have a signal or a target of their own, so simulate must return a whole Graph")
    graph = result if isinstance(result, Graph) else _with_arrays(candidate, {"state": result})
    if graph.nodes != candidate.nodes or not graph.snapshots:
        found = f"{graph.snapshots} snapshots on {graph.nodes} nodes"
        raise InputError(f"simulate must return states on the {candidate.nodes} nodes of {candidate.name}, not {found}")
    target = graph.target[:, 0] if graph.pooled else graph.target
    task = {"labels": target.argmax(-1)} if graph.labelled else {"target": target}
    return {"state": graph.state, "signal": graph.signal, "unit": graph.unit} | task


def _with_arrays(candidate: Graph, arrays: dict) -> Graph:
    descriptors = candidate.descriptors if candidate.has_descriptors else None
    given: dict = {"descriptors": descriptors, "positions": candidate.positions, "unit": candidate.unit} | arrays
    given |= {name: getattr(candidate, name) for name in ("edge_features", "history", "name", "group")}
    graph = Graph(candidate.operator, **given)
    graph.from_pos = candidate.from_pos
    return graph
