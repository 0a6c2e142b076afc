"""What the networks derive from a graph's operator."""

import hashlib

import numpy as np
import scipy.sparse as sp

EIGENVECTORS = 2
_DIFFUSION_STEPS = 3


def couplings(operator: sp.csr_array) -> sp.csr_array:
    """The nonzero entries off the diagonal."""
    found = sp.csr_array(operator - sp.diags_array(operator.diagonal(), dtype=operator.dtype))
    found.eliminate_zeros()
    return found


def undirected(operator: sp.csr_array) -> sp.csr_array:
    """Symmetric, positive weights between the nodes that the operator couples."""
    magnitudes = abs(couplings(operator))
    return sp.csr_array(magnitudes + magnitudes.T)


def random_walk(operator: sp.csr_array) -> sp.coo_array:
    """The chances of a step from row to column on the undirected graph."""
    walk = undirected(operator).tocoo()
    walk.data /= walk.sum(axis=1)[walk.row]
    return walk


def bounded_shift(operator: sp.csr_array) -> sp.csr_array:
    """``D^-1 A - I`` for the complex diagonal D, with D enlarged where a row is not diagonally dominant.

    No row's absolute sum exceeds 1, so ``|T_k| <= (1 + sqrt 2)^k`` even if A is not Hermitian. A Laplacian gives minus
    its random-walk matrix, and an adjacency matrix gives the random-walk matrix.
    """
    diagonal, shift = operator.diagonal(), couplings(operator)
    size = np.maximum(np.abs(diagonal), abs(shift).sum(axis=1))
    phase = np.divide(diagonal, np.abs(diagonal), out=np.ones_like(diagonal), where=diagonal != 0)
    shift.data /= np.repeat(size * phase, np.diff(shift.indptr))
    return shift


def eigenvector_features(operator: sp.csr_array) -> np.ndarray:
    """Real and imaginary parts of the smoothest eigenvectors after the first: [N, 2 * EIGENVECTORS]."""
    dense = operator.toarray()
    values, vectors = (np.linalg.eigh if np.array_equal(dense, dense.conj().T) else np.linalg.eig)(dense)
    chosen = vectors[:, np.argsort(np.abs(values))[1 : EIGENVECTORS + 1]].astype(complex)
    # A solver returns each vector at an arbitrary phase.
    peak = np.take_along_axis(chosen, np.abs(chosen).argmax(axis=0, keepdims=True), axis=0)
    chosen *= np.sqrt(len(chosen)) * np.abs(peak) / peak
    chosen = np.pad(chosen, ((0, 0), (0, EIGENVECTORS - chosen.shape[1])))
    return np.concatenate([chosen.real, chosen.imag], axis=1)


def degree_features(operator: sp.csr_array) -> np.ndarray:
    """Log degree and its first diffusions: descriptors that need no more than the operator."""
    walk = abs(bounded_shift(operator))
    features = [np.log1p(np.diff(walk.indptr))]
    for _ in range(_DIFFUSION_STEPS):
        features.append(walk @ features[-1])
    return np.stack(features, axis=1)


def topology_key(operator: sp.csr_array) -> str:
    """A Weisfeiler-Lehman hash of the undirected pattern: isomorphic graphs always share it."""
    rows, columns = operator.nonzero()
    return edge_list_key(rows, columns, operator.shape[0])


def edge_list_key(tails: np.ndarray, heads: np.ndarray, nodes: int, rounds: int = 16) -> str:
    """``topology_key`` from an edge list. Direction, repeats and self-loops do not count."""
    tails, heads = tails.astype(np.int64), heads.astype(np.int64)
    pairs = np.concatenate([tails * nodes + heads, heads * nodes + tails])
    tails, heads = np.divmod(np.unique(pairs[np.tile(tails != heads, 2)]), nodes)
    colour = np.ones(nodes, dtype=np.uint64)
    for _ in range(rounds):
        mixed = colour * np.uint64(0x9E3779B97F4A7C15)
        np.add.at(mixed, tails, colour[heads])
        mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
        colour = mixed ^ (mixed >> np.uint64(29))
    return hashlib.sha256(np.sort(colour).astype("<u8").tobytes()).hexdigest()[:16]
