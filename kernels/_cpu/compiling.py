"""How numba compiles."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar

import numba
from llvmlite.binding import get_host_cpu_features

from lightning_gtl.io.numba_cache import cached

Given = ParamSpec("Given")
Result = TypeVar("Result")

_SOURCES = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))

# Those that numba compiles for, and keys its cache by.
FEATURES = (
    get_host_cpu_features().flatten() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
).split(",")
HAS_AVX512 = "+avx512f" in FEATURES


def compiled(function: Callable[Given, Result]) -> Callable[Given, Result]:
    """For Python to call."""
    return cached(numba.njit(function, nogil=True, error_model="numpy"), _SOURCES.hexdigest())


def inlined(function: Callable[Given, Result]) -> Callable[Given, Result]:
    return numba.njit(function, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy")


def called(function: Callable[Given, Result]) -> Callable[Given, Result]:
    """For compiled code to call. A constant argument makes numba compile it once more."""
    return numba.njit(function, no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy")


def merged(function: Callable[Given, Result]) -> Callable[Given, Result]:
    """For compiled code to call from one place. Compiled apart, it would compile all that it calls once more."""
    return numba.njit(function, inline="always")
