"""Features of the edges, and the descriptors through which a network reads them."""

import numpy as np
import scipy.sparse as sp

from lightning_gtl.data.arrays import MASKS_ARE_NAN, as_array, as_matrix
from lightning_gtl.errors import InputError


def by_entry(given: object, features: object, operator: sp.csr_array) -> np.ndarray:
    """From the order of the ``given`` matrix to that of its canonical ``operator``. Parallel edges get their mean."""
    if getattr(given, "is_sparse", False) and not given.is_coalesced():  # type: ignore[attr-defined]
        raise InputError("edge_features follow the operator's entries, whose order is open: coalesce it first")
    edges, values = sp.coo_array(as_matrix(given, "the operator")), as_array(features, "edge_features")
    values = values[:, None] if values.ndim == 1 else values
    if values.ndim != 2 or len(values) != edges.nnz or not values.shape[1] or values.dtype.kind not in "biuf":
        raise InputError(
            f"edge_features must be real [edges, channels], with a row for each of the operator's {edges.nnz} entries, "
            f"not {values.dtype} of shape {values.shape}"
        )
    if not np.isfinite(values).all():
        raise InputError(f"edge_features holds NaN or infinity {MASKS_ARE_NAN}")
    _, entry = np.unique(edges.row.astype(np.int64) * operator.shape[0] + edges.col, return_inverse=True)
    return _means(entry, values, operator.nnz)


def _means(owners: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """0 for an owner of no row."""
    members = sp.csr_array((np.ones(len(owners)), (owners, np.arange(len(owners)))), (count, len(owners)))
    return members @ values / np.bincount(owners, minlength=count).clip(min=1)[:, None]


def at_nodes(operator: sp.csr_array, features: np.ndarray, positions: np.ndarray | None) -> np.ndarray:
    """Each node's mean features over its edges in, and over its edges out. They tell a pump's inlet from its outlet.

    With positions also each feature's first moment, ``mean((f - mean f) u)`` over the edges' unit vectors u, which says
    on which side of the node the valve lies.
    """
    edges, nodes = operator.tocoo(), operator.shape[0]
    joins = edges.row != edges.col
    heads, tails, values = edges.row[joins], edges.col[joins], features[joins]
    parts = [_means(heads, values, nodes), _means(tails, values, nodes)]
    if positions is not None:
        own, other, values = np.r_[heads, tails], np.r_[tails, heads], np.r_[values, values]
        steps = positions[other] - positions[own]
        lengths = np.linalg.norm(steps, axis=1, keepdims=True)
        directions = np.divide(steps, lengths, out=np.zeros_like(steps), where=lengths > 0)
        excess = values - _means(own, values, nodes)[own]
        parts += [_means(own, excess * along[:, None], nodes) for along in directions.T]
    return np.concatenate(parts, axis=1).astype(np.float32)
