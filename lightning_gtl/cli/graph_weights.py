"""A graph file of any form that the package reads, as edge weights for ``ChebConv``."""

import warnings
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from lightning_gtl.data.arrays import as_matrix
from lightning_gtl.data.sources import operator_of
from lightning_gtl.errors import InputError, blaming
from lightning_gtl.io.graph_files import PYG_SUFFIXES, Fields, fields_of_each
from lightning_gtl.io.limits import check_stated


def read_weights(path: Path) -> sp.csr_array:
    """The row receives. Edge lists are undirected and unweighted, and a collection is one batch."""
    if path.suffix.lower() not in (".npz", *PYG_SUFFIXES):
        # Late, because it brings pandas and Arrow along.
        from lightning_gtl.gauge.sources import read_graph

        return _checked(read_graph(path).adjacency, path)
    if not (graphs := fields_of_each(path)):
        raise InputError(f"{path} holds no graph")
    joined = sp.block_diag([_matrix(fields, path) for fields in graphs])
    check_stated(str(path), joined.shape[0], "nodes", joined.nnz)
    return _checked(sp.csr_array(joined), path)


def _matrix(fields: Fields, path: Path) -> sp.coo_array:
    with blaming(path, ValueError, TypeError, IndexError):
        matrix = sp.coo_array(as_matrix(operator_of(fields), "the operator"))
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"the matrix in {path} must be square, not of shape {matrix.shape}")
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
