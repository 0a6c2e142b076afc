"""Keeps the operators of recent graphs, so that a layer does not lay out an unchanged graph again.

Outside deterministic mode nothing here waits for a GPU. A CUDA capture neither reads the cache nor writes to it.
"""

import threading
import weakref

import torch
from torch import Tensor

from lightning_gtl.kernels._edges import counted_nodes, require_below
from lightning_gtl.kernels._laplacian import Scaling, laplacian_values, with_diagonal
from lightning_gtl.kernels._layout import Layout
from lightning_gtl.kernels._pattern import Pattern, counted_pattern, node_counts, sorted_sides, uncounted_pattern

SCALINGS_KEPT = 4


class Snapshot:
    """Tells whether a later tensor holds the same as this one does now.

    On the CPU it compares with a copy. Elsewhere that would be a wait, so only the same tensor matches, and only
    while torch has counted no change in place. torch keeps no count for a tensor made in inference mode.
    """

    def __init__(self, tensor: Tensor) -> None:
        self.copy = tensor.detach().clone(memory_format=torch.contiguous_format) if tensor.is_cpu else None
        self._tensor = weakref.ref(tensor)
        self._version = None if tensor.is_inference() else tensor._version

    def matches(self, tensor: Tensor) -> bool:
        if self.copy is not None:
            return tensor.is_cpu and tensor.dtype == self.copy.dtype and torch.equal(self.copy, tensor)
        return self._tensor() is tensor and self._version is not None and self._version == tensor._version


class Download:
    """A copy to the host, which may be read once it has arrived."""

    def __init__(self, tensor: Tensor) -> None:
        self.copy = tensor.to("cpu", non_blocking=True)
        self._event = torch.cuda.Event()
        self._event.record(torch.cuda.current_stream(tensor.device))

    def arrived(self) -> bool:
        # The layout sets the order of sums, so it must not depend on timing where results have to repeat.
        if torch.are_deterministic_algorithms_enabled():
            self._event.synchronize()
        return self._event.query()


class Graph:
    """One graph's pattern, and its Laplacians under the last few scalings."""

    def __init__(self, edge_index: Tensor, nodes: int, kept: bool) -> None:
        self._scaled: list[tuple[tuple[object, ...], list[Snapshot], Layout]] = []
        self._counts: Download | None = None
        # What validation caches in inference mode must also serve training.
        with torch.inference_mode(False):
            self.nodes, self.edges = nodes, Snapshot(edge_index)
            if self.edges.copy is None:
                self.pattern = self._on_device(edge_index, kept)
            else:
                self.pattern = self._on_host(self.edges.copy)

    def _on_host(self, edge_index: Tensor) -> Pattern:
        from lightning_gtl.kernels._cpu.sorting import find_pattern

        counted_nodes(edge_index, self.nodes)
        self._edge_index = edge_index
        return find_pattern(*with_diagonal(edge_index, self.nodes), self.nodes)

    def _on_device(self, edge_index: Tensor, kept: bool) -> Pattern:
        """Hubs and tiles take the host, so they are left until the graph comes again. Only Triton uses them."""
        self._edge_index = require_below(edge_index, self.nodes, f"edge_index must lie in 0 to {self.nodes - 1}")
        entries = with_diagonal(self._edge_index, self.nodes)
        self._sides = sorted_sides(*entries, self.nodes)
        if kept and _on_cuda(edge_index):
            self._counts = Download(node_counts(self._sides, *entries))
        return uncounted_pattern(self._sides)

    def refine(self) -> None:
        counts = self._counts
        if counts is not None and counts.arrived():
            with torch.inference_mode(False):
                self.pattern = counted_pattern(self._sides, counts.copy.numpy(), scheduled=True)
            self._counts, self._scaled = None, []

    def laplacian(self, scaling: Scaling) -> Layout:
        if scaling.needs_gradient():
            return self._filled(scaling)
        settings, tensors = scaling.settings_and_tensors()
        for known, snapshots, layout in self._scaled:
            if known == settings and all(map(Snapshot.matches, snapshots, tensors)):
                return layout
        with torch.inference_mode(False), torch.no_grad():
            snapshots, layout = [Snapshot(tensor) for tensor in tensors], self._filled(scaling)
        self._scaled = [(settings, snapshots, layout), *self._scaled][:SCALINGS_KEPT]
        return layout

    def _filled(self, scaling: Scaling) -> Layout:
        return self.pattern.filled(laplacian_values(self._edge_index, self.nodes, scaling.with_checked_batch()))


_held_by_any: weakref.WeakSet[Graph] = weakref.WeakSet()
_lock = threading.Lock()


class RecentGraphs:
    """Holds its owner's last few graphs, and finds those that others hold. A copy or a pickle of it is empty."""

    def __init__(self, room: int) -> None:
        self._room, self._graphs = room, list[Graph]()

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return RecentGraphs, (self._room,)

    def find(self, edge_index: Tensor, nodes: int) -> Graph:
        if not edge_index.is_cpu and (edge_index.is_inference() or _capturing(edge_index)):
            # A replay lays out whatever the edges then are, in memory that the CUDA graph owns.
            return Graph(edge_index, nodes, kept=False)
        graph = _among(self._graphs, edge_index, nodes)
        if graph is None:
            with _lock:
                others = [other for other in _held_by_any if other not in self._graphs]
            graph = _among(others, edge_index, nodes)
        if graph is None:
            graph = Graph(edge_index, nodes, kept=True)
            with _lock:
                _held_by_any.add(graph)
        else:
            graph.refine()
        if not self._graphs or self._graphs[0] is not graph:
            self._graphs = [graph, *(other for other in self._graphs if other is not graph)][: self._room]
        return graph


def _among(graphs: list[Graph], edge_index: Tensor, nodes: int) -> Graph | None:
    for graph in graphs:
        if graph.nodes == nodes and graph.edges.matches(edge_index):
            return graph
    return None


def _on_cuda(tensor: Tensor) -> bool:
    return tensor.is_cuda


def _capturing(tensor: Tensor) -> bool:
    return _on_cuda(tensor) and torch.cuda.is_current_stream_capturing()
