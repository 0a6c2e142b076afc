"""For ``gtl bench --meshes``: the graphs of a file, one by one."""

from pathlib import Path

import numpy as np
import scipy.sparse as sp

from lightning_gtl.cli.graph_weights import read_weights
from lightning_gtl.errors import InputError, blaming
from lightning_gtl.io.graph_files import Fields, fields_of_each
from lightning_gtl.io.limits import check_stated
from lightning_gtl.kernels.bench.graphs import Meshes, components

# A workload joins up to 256.
_MOST_NODES = 4096
_PACKED = ("nodes", "edges", "edge_index")


def read_meshes(path: Path) -> Meshes:
    """Its connected components in turn, and then again."""
    (fields,) = fields_of_each(path) if path.suffix.lower() == ".npz" else [{}]
    is_packed = all(name in fields for name in _PACKED)
    graphs = components(_unpacked(fields, path) if is_packed else read_weights(path))
    if not graphs:
        raise InputError(f"{path} has no edge between two nodes")
    if (largest := max(graph.shape[0] for graph in graphs)) > _MOST_NODES:
        raise InputError(f"--meshes takes graphs of up to {_MOST_NODES:,} nodes, and {path} has one of {largest:,}")
    return lambda count: [graphs[index % len(graphs)] for index in range(count)]


def _unpacked(fields: Fields, path: Path) -> sp.csr_array:
    """``nodes`` and ``edges`` count each graph's, and ``edge_index`` numbers each graph's nodes from 0."""
    with blaming(path, ValueError, TypeError, IndexError):
        nodes, edges, edge_index = (np.asarray(fields[name]).astype(np.int64, casting="safe") for name in _PACKED)
        if nodes.shape != edges.shape or edge_index.shape != (2, edges.sum()):
            raise ValueError("nodes and edges must have a count for each graph, and edge_index be [2, all edges]")
        if ((edge_index < 0) | (edge_index >= nodes.repeat(edges))).any():
            raise ValueError("edge_index must number each graph's nodes from 0")
        total = int(nodes.sum())
        check_stated(str(path), total, "nodes", edge_index.shape[1])
        ends = edge_index + (nodes.cumsum() - nodes).repeat(edges)
        return sp.csr_array((np.ones(ends.shape[1]), tuple(ends)), shape=(total, total))
