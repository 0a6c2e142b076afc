"""Features for graphs that have none. They depend on the edges alone, and not on the nodes' numbers."""

import numpy as np
import scipy.sparse as sp

_REFINEMENTS = 6
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def _hashed(values: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser."""
    values = values + _GOLDEN
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def fixed_signs(keys: np.ndarray, width: int) -> np.ndarray:
    """A row of ±1 for each whole number. Saved models rely on these, and NumPy's generators may change."""
    cells = _hashed(_hashed(keys.astype(np.uint64))[:, None] + np.arange(width, dtype=np.uint64) * _GOLDEN)
    return 1.0 - 2.0 * (cells >> np.uint64(63))


def positions(adjacency: sp.csr_array, width: int) -> np.ndarray:
    """A random unit vector for each Weisfeiler-Leman colour. Once diffused, nearby nodes share theirs."""
    colours = _hashed(np.diff(adjacency.indptr).astype(np.uint64))
    for _ in range(_REFINEMENTS):
        # Sums of integers wrap around exactly, so the neighbours' order does not show.
        running = np.concatenate([np.zeros(1, np.uint64), _hashed(colours)[adjacency.indices].cumsum()])
        colours = _hashed(colours + np.diff(running[adjacency.indptr]))
    return fixed_signs(colours, width) / width**0.5


def roles(adjacency: sp.csr_array, width: int) -> np.ndarray:
    """Unit vectors that turn with the logarithm of the degree, alike on every graph."""
    frequencies = np.linspace(0, 4, width, endpoint=False)
    phases = np.pi / 2 * (np.arange(width) % 2)
    waves = np.cos(np.log1p(np.diff(adjacency.indptr))[:, None] * frequencies - phases)
    return waves / np.linalg.norm(waves, axis=1, keepdims=True)
