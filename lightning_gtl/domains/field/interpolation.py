"""Classical ways to fill in unread nodes. They take ``values`` [G, S, N, X] on the CPU, NaN where unread."""

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.linalg import LinearOperator, bicgstab
from torch import Tensor

from lightning_gtl.domains.field.spreading import Walks

_MOST_ITERATIONS = 1000


def _by_node(values: Tensor, walks: Walks) -> tuple[np.ndarray, np.ndarray, sp.csr_array]:
    """The values [G * N, S * X] with 0 where unread, which are read, and the walk's matrix."""
    rows = values.transpose(1, 2).flatten(0, 1).flatten(1).double().numpy()
    walk = sp.csr_array((walks.chances.double().numpy(), tuple(walks.edges.numpy())), shape=(len(rows),) * 2)
    return np.nan_to_num(rows), ~np.isnan(rows), walk


def _like(values: Tensor, rows: np.ndarray) -> Tensor:
    graphs, snapshots, nodes, channels = values.shape
    return torch.from_numpy(rows).view(graphs, nodes, snapshots, channels).transpose(1, 2).to(values.dtype)


def neighbours_mean(values: Tensor, walks: Walks) -> Tensor:
    """Of the neighbours that are read, by the edges' weights; 0 without any."""
    known, read, walk = _by_node(values, walks)
    return _like(values, walk @ known / (walk @ read).clip(min=1e-30))


def harmonic(values: Tensor, walks: Walks) -> Tensor:
    """Each unread node is the weighted mean of all its neighbours; 0 in a component without a reading."""
    known, read, walk = _by_node(values, walks)

    def laplacian(x: np.ndarray) -> np.ndarray:
        return x - (~read * (walk @ x.reshape(read.shape))).ravel()

    # Iterative, and on all snapshots at once: a factorisation of a well-connected graph fills in.
    system, pull = LinearOperator((read.size,) * 2, laplacian, dtype=float), ~read * (walk @ known)
    size = np.linalg.norm(pull, axis=0).clip(min=1e-30)
    found, _ = bicgstab(system, (pull / size).ravel(), rtol=1e-8, maxiter=_MOST_ITERATIONS)
    return _like(values, known + found.reshape(read.shape) * size)
