"""Node descriptors that need no more than the operator, and survive a renumbering.

All are taken on the undirected graph whose weights are the operator's magnitudes, one connected component at a time.
"""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import ArpackNoConvergence, eigsh

from lightning_gtl.data.operators import undirected

Encoding = Literal["eigenvectors", "random_walk", "diffusion"]
ENCODINGS: tuple[str, ...] = get_args(Encoding)

EIGENSPACES, DIFFUSION_TIMES = 4, (0.25, 1.0, 4.0)
_EIGENPAIRS, _MOST_DENSE = 12, 300
_SAME_EIGENVALUE = 1e-6
_LANCZOS_RESTARTS = 60
_BLOCK_ENTRIES = 2**23


def encode(operator: sp.csr_array, encodings: Sequence[str]) -> np.ndarray:
    """The named descriptors side by side: [N, channels]."""
    weights = undirected(operator)
    degree = weights.sum(axis=1)
    scaling = sp.diags_array(np.where(degree > 0, degree, 1) ** -0.5)
    adjacency, found = sp.csr_array(scaling @ weights @ scaling), {}
    if "random_walk" in encodings:
        found["random_walk"] = return_probabilities(adjacency, 6)
    if {"eigenvectors", "diffusion"} & set(encodings):
        found["eigenvectors"], found["diffusion"] = np.split(_spectral(adjacency, degree), [2 * EIGENSPACES], axis=1)
    return np.concatenate([found[name] for name in encodings], axis=1)


def return_probabilities(adjacency: sp.csr_array, steps: int) -> np.ndarray:
    """The chance that a walk is back after 2 to ``steps`` steps: exact, in blocks of rows that bound the memory."""
    pattern, reach, half = adjacency.astype(bool).astype(float), np.ones(adjacency.shape[0]), (steps + 1) // 2
    for _ in range(half):
        reach = pattern @ reach
    block = np.minimum(reach, len(reach)).cumsum() // _BLOCK_ENTRIES
    parts = []
    for rows in np.split(np.arange(len(reach)), np.flatnonzero(np.diff(block)) + 1):
        powers = [adjacency[rows]]
        while len(powers) < half:
            powers.append(powers[-1] @ adjacency)
        pairs = ((powers[step // 2 - 1], powers[(step - 1) // 2]) for step in range(2, steps + 1))
        parts.append(np.stack([(left * right).sum(axis=1) for left, right in pairs], axis=1))
    return np.concatenate(parts)


def _spectral(adjacency: sp.csr_array, degree: np.ndarray) -> np.ndarray:
    features = np.zeros((len(degree), 2 * EIGENSPACES + len(DIFFUSION_TIMES)))
    _, component = connected_components(adjacency, directed=False)
    order, ends = np.argsort(component, kind="stable"), np.bincount(component).cumsum()
    adjacency = adjacency[order][:, order]
    for start, end in zip([0, *ends[:-1]], ends, strict=True):
        if end - start > 1:
            nodes = order[start:end]
            features[nodes] = _of_component(adjacency[start:end, start:end], degree[nodes])
    return features


def _of_component(adjacency: sp.csr_array, degree: np.ndarray) -> np.ndarray:
    """From each eigenspace's projector P: ``sqrt(diag P)`` and ``P diag P``. No sign or basis shows in either.

    For a single vector v these are ``|v|`` and ``v mean(v^3)``, which keeps its two sides apart.
    """
    values, vectors = _smoothest(adjacency)
    share = degree / degree.sum()
    vectors = vectors / np.sqrt(share)[:, None]
    spaces = np.split(
        np.arange(1, len(values)), np.flatnonzero(np.diff(values[1:]) > _SAME_EIGENVALUE * values[2:]) + 1
    )
    if len(values) < len(degree):
        spaces.pop()  # it may go on past the computed pairs, and a part of it would depend on the solver
    features = np.zeros((len(degree), 2 * EIGENSPACES + len(DIFFUSION_TIMES)))
    for rank, space in enumerate(spaces):
        basis = vectors[:, space]
        diagonal = np.square(basis).sum(axis=1)
        if rank < EIGENSPACES:
            features[:, 2 * rank] = np.sqrt(diagonal / len(space))
            features[:, 2 * rank + 1] = basis @ (basis.T @ (share * diagonal)) / len(space)
        decay = np.exp(-2 * np.array(DIFFUSION_TIMES) * (values[space[0]] / values[1] - 1))
        features[:, 2 * EIGENSPACES :] += diagonal[:, None] * decay
    # The length of a node's diffusion coordinates, at times in units of the slowest mode's.
    features[:, 2 * EIGENSPACES :] **= 0.5
    return features


def _smoothest(adjacency: sp.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """The lowest eigenpairs of a connected graph's normalised Laplacian, in rising order."""
    size = adjacency.shape[0]
    laplacian = sp.eye_array(size) - adjacency
    if size <= _MOST_DENSE:
        values, vectors = np.linalg.eigh(laplacian.toarray())
    else:
        start = np.random.default_rng(0).standard_normal(size)
        # Lanczos is quick on well-connected graphs, whose factors fill up. On meshes and trees it is the reverse.
        try:
            values, vectors = eigsh(laplacian, _EIGENPAIRS, which="SA", v0=start, ncv=60, maxiter=_LANCZOS_RESTARTS)
        except ArpackNoConvergence:
            values, vectors = eigsh(laplacian.tocsc(), _EIGENPAIRS, sigma=-1e-9, v0=start)
    order = np.argsort(values)[:_EIGENPAIRS]
    return values[order].clip(min=1e-15), vectors[:, order]
