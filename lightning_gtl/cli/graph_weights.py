"""A graph file of any form that the package reads, as edge weights for ``ChebConv``."""

import warnings
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from lightning_gtl.data.sources import read_fields
from lightning_gtl.errors import InputError, blaming
from lightning_gtl.io.graph_files import PYG_SUFFIXES, Fields, fields_of_each

_MOST_NODES_AN_EDGE, _FEW_NODES = 100, 10**6


def read_weights(path: Path) -> sp.csr_array:
    """The row receives. Edge lists are undirected and unweighted, and a collection is one batch."""
    if path.suffix.lower() not in (".npz", *PYG_SUFFIXES):
        # Late, because it brings pandas and Arrow along.
        from lightning_gtl.gauge.sources import read_graph

        return _checked(read_graph(path).adjacency, path)
    if not (graphs := fields_of_each(path)):
        raise InputError(f"{path} holds no graph")
    return _checked(sp.csr_array(sp.block_diag([_matrix(fields, path) for fields in graphs])), path)


def _matrix(fields: Fields, path: Path) -> sp.coo_array:
    # Features on the edges are not weights.
    kept = {key: value for key, value in fields.items() if key != "edge_attr" or np.shape(value)[1:] in ((), (1,))}
    if np.shape(fields.get("x_shape", ())) == (2,):
        kept.setdefault("num_nodes", fields["x_shape"][0])
    operator = read_fields(kept | {"name": path})[0]["operator"]
    with blaming(path, ValueError, TypeError):
        matrix = sp.coo_array(operator)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"the matrix in {path} must be square, not of shape {matrix.shape}")
    if matrix.shape[0] > max(_FEW_NODES, _MOST_NODES_AN_EDGE * matrix.nnz):
        raise InputError(f"{path} has {matrix.shape[0]:,} nodes and only {matrix.nnz:,} edges: number them from 0")
    return matrix


def _checked(weights: sp.csr_array, path: Path) -> sp.csr_array:
    if not (np.abs(weights.data) <= np.finfo(np.float32).max).all():
        raise InputError(f"{path} has an edge weight that is NaN, infinite or too large for float32")
    if weights.dtype.kind == "c" or (weights.data < 0).any():
        warnings.warn(f"ChebConv needs positive weights, so it gets the magnitudes of those in {path}", stacklevel=2)
    weights = abs(weights).astype(np.float32)
    weights.eliminate_zeros()
    if weights.nnz == np.count_nonzero(weights.diagonal()):
        raise InputError(f"{path} has no edge between two nodes")
    return weights
