"""Attention pooling over each snapshot's nodes: by torch-scatter's ``segment_csr`` if it is installed."""

import warnings
from collections.abc import Callable
from importlib.util import find_spec

import torch
from torch import Tensor

from lightning_gtl.data.batch import Batch


def _segment_csr() -> Callable[..., Tensor] | None:
    if find_spec("torch_scatter") is None:
        return None
    try:
        from torch_scatter import segment_csr
    except (ImportError, OSError, RuntimeError) as error:  # built for another torch
        warnings.warn(f"torch-scatter does not load, so pooling uses plain torch: {error}", stacklevel=2)
        return None
    return segment_csr


SEGMENT_CSR = _segment_csr()


def attention_pool(rows: Tensor, scores: Tensor, batch: Batch) -> Tensor:
    """The means of ``rows`` [rows, C] under each head's softmax of ``scores`` [rows, heads]: [G, S, heads * C]."""
    shape, scores = batch.target.shape[:3], scores.to(rows.dtype)
    if SEGMENT_CSR is None:
        nodes, padded = (
            each.new_full((shape.numel(), each.shape[1]), fill).index_copy(0, batch.slot, each).unflatten(0, shape)
            for each, fill in ((rows, 0.0), (scores, -torch.inf))
        )
        return (padded.softmax(dim=2).mT @ nodes).flatten(2)
    sample = batch.slot // shape[2]
    weights = (scores - SEGMENT_CSR(scores.detach(), batch.pointers, reduce="max")[sample]).exp()
    pooled = SEGMENT_CSR(weights[:, :, None] * rows[:, None], batch.pointers, reduce="sum")
    return (pooled / SEGMENT_CSR(weights, batch.pointers, reduce="sum")[:, :, None]).flatten(1).unflatten(0, shape[:2])
