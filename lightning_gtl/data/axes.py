"""The axes along which a graph's magnetic operators turn: its positions, or what stands in for them."""

import numpy as np


def in_box(positions: np.ndarray) -> np.ndarray:
    """About the centre of the bounding box, in halves of its diagonal: no unit or origin shows."""
    low, high = positions.min(axis=0), positions.max(axis=0)
    return (2 * positions - low - high) / (np.linalg.norm(high - low) or 1)
