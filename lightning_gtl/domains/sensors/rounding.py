"""Tells a change of unit by the step that values are rounded to, even where they lie within their history's range."""

import numpy as np

_FEWEST_LEVELS, _MOST_VALUES = 8, 4096
# The least gap between two values may be this many steps.
_MOST_STEPS = 20
# In steps, and of a ratio.
_OFF_THE_STEP, _OFF_THE_RATIO = 0.02, 0.005


def rounding_step(values: np.ndarray) -> float | None:
    """The largest step of which all gaps between the values are multiples. None if they have none, or are too few."""
    levels = np.unique(values[~np.isnan(values)][-_MOST_VALUES:])
    if len(levels) < _FEWEST_LEVELS:
        return None
    gaps = np.diff(levels)
    steps = gaps.min() / np.arange(1, _MOST_STEPS + 1)
    multiples = gaps / steps[:, None]
    fits = (np.abs(multiples - multiples.round()) < _OFF_THE_STEP).all(1) & (multiples.max(1) < 1e6)
    return float(steps[fits][0]) if fits.any() else None


def is_converted(step: float | None, earlier: float | None) -> bool:
    """Coarser rounding, or means of several readings, change a step by a whole or half factor. A unit does not."""
    if step is None or earlier is None:
        return False
    doubled = 2 * max(step / earlier, earlier / step)
    return abs(doubled / round(doubled) - 1) > _OFF_THE_RATIO
