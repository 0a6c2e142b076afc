"""How the estimator's inner loops are compiled."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

from lightning_gtl.io.numba_cache import cached

Function = Callable[..., Any]
_SOLVER_SOURCE = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))
# Everything but the assumptions that NaN and infinity never occur.
_LOOSE_MATH = {"contract", "reassoc", "arcp", "nsz"}


def compiled(function: Function) -> Function:
    """``numba.njit``, cached on disk where there is a place to write.

    Compiled callers pass constants as ``np.int64`` or ``np.bool_``: numba compiles the callee anew for each literal.

    Each caller holds its own optimised copy of a callee, and a process uses whichever it loaded first. Only with strict
    arithmetic do the copies round alike, and does a resumed run repeat an unbroken one.
    """
    return cached(numba.njit(error_model="numpy", nogil=True, _nrt=True)(function), _SOLVER_SOURCE.hexdigest())


def lean(function: Function) -> Function:
    """``compiled`` without reference counts, which cost more than a small grid's sums. It gets no new array."""
    return cached(numba.njit(error_model="numpy", nogil=True, _nrt=False)(function), _SOLVER_SOURCE.hexdigest())


def compiled_loosely(function: Function) -> Function:
    """For code that training does not run: sums may be reordered, and so vectorised."""
    return cached(
        numba.njit(fastmath=_LOOSE_MATH, error_model="numpy", nogil=True)(function), _SOLVER_SOURCE.hexdigest()
    )
