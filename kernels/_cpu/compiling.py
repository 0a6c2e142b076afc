"""How numba compiles. Its cache watches only the file of a ``compiled`` function, not the files of what that calls."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(function: Callable[..., None]) -> Any:
    try:
        return numba.njit(function, nogil=True, cache=True)
    except RuntimeError:  # no folder that the cache can be written to
        return numba.njit(function, nogil=True)


def inlined(function: Callable[..., None]) -> Any:
    return numba.njit(function, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)
