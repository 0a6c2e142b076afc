"""Keeps the operators of recent graphs, so that a layer does not lay out an unchanged graph again."""

import threading
import weakref

import torch
from torch import Tensor

from lightning_gtl.kernels._edges import counted_nodes, find_pattern
from lightning_gtl.kernels._laplacian import Scaling, laplacian_values, with_diagonal
from lightning_gtl.kernels._layout import Layout

SCALINGS_KEPT = 4


class Snapshot:
    """A copy of a tensor, to tell whether a later one holds the same."""

    def __init__(self, tensor: Tensor) -> None:
        self.copy = tensor.detach().clone(memory_format=torch.contiguous_format)
        self._seen = weakref.ref(tensor), _version(tensor)

    def matches(self, tensor: object) -> bool:
        copy, (seen, version) = self.copy, self._seen
        if not isinstance(tensor, Tensor):
            return False
        if (tensor.shape, tensor.dtype, tensor.device) != (copy.shape, copy.dtype, copy.device):
            return False
        if seen() is tensor and version is not None and version == _version(tensor):
            return True
        same = torch.equal(copy, tensor)
        if same:
            self._seen = weakref.ref(tensor), _version(tensor)
        return same


def _version(tensor: Tensor) -> int | None:
    """torch's count of in-place changes, where comparing would make the host wait. It misses those made by numpy."""
    return None if tensor.is_cpu or tensor.is_inference() else tensor._version


class Graph:
    """One graph's pattern, and its Laplacians under the last few scalings."""

    def __init__(self, edge_index: Tensor, nodes: int) -> None:
        # What validation caches in inference mode must also serve training.
        with torch.inference_mode(False):
            self.nodes, self.edges = counted_nodes(edge_index, nodes), Snapshot(edge_index)
            self.pattern = find_pattern(*with_diagonal(self.edges.copy, nodes), nodes)
        self._scaled: list[tuple[list[object], Layout]] = []

    def laplacian(self, scaling: Scaling) -> Layout:
        if scaling.needs_gradient():
            return self._filled(scaling)
        for known, layout in self._scaled:
            if all(map(_same, known, scaling)):
                return layout
        with torch.inference_mode(False), torch.no_grad():
            known = [Snapshot(part) if isinstance(part, Tensor) else part for part in scaling]
            layout = self._filled(scaling)
        self._scaled = [(known, layout), *self._scaled][:SCALINGS_KEPT]
        return layout

    def _filled(self, scaling: Scaling) -> Layout:
        scaling.check_batch()
        return self.pattern.filled(laplacian_values(self.edges.copy, self.nodes, scaling))


def _same(known: object, part: object) -> bool:
    return known.matches(part) if isinstance(known, Snapshot) else not isinstance(part, Tensor) and known == part


_held_by_any: weakref.WeakSet[Graph] = weakref.WeakSet()
_lock = threading.Lock()


class RecentGraphs:
    """Holds its owner's last few graphs, and finds those that others hold. A copy or a pickle of it is empty."""

    def __init__(self, room: int) -> None:
        self._room, self._graphs = room, list[Graph]()
        self._captured: dict[int, Layout] = {}

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return RecentGraphs, (self._room,)

    def laplacian(self, edge_index: Tensor, nodes: int, scaling: Scaling) -> Layout:
        layout = self.find(edge_index, nodes).laplacian(scaling)
        if edge_index.is_cuda and torch.cuda.is_current_stream_capturing():
            self._captured[id(layout)] = layout  # a CUDA graph reads this memory at every replay
        return layout

    def find(self, edge_index: Tensor, nodes: int) -> Graph:
        graph = _among(self._graphs, edge_index, nodes)
        if graph is None:
            with _lock:
                others = [other for other in _held_by_any if other not in self._graphs]
            graph = _among(others, edge_index, nodes) or Graph(edge_index, nodes)
            with _lock:
                _held_by_any.add(graph)
        self._graphs = [graph, *(other for other in self._graphs if other is not graph)][: self._room]
        return graph


def _among(graphs: list[Graph], edge_index: Tensor, nodes: int) -> Graph | None:
    return next((graph for graph in graphs if graph.nodes == nodes and graph.edges.matches(edge_index)), None)
