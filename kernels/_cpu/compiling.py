"""Compiles a loop over rows twice, serial and threaded, and runs it on as many threads as torch uses."""

import threading
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numba
import torch

# numba's fallback thread pool aborts the process if two threads enter it together.
_pool_lock = threading.Lock()


def inlined(function: Callable[..., Any]) -> Any:
    return numba.njit(function, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    try:
        return numba.njit(function, cache=True, nogil=True, **options)
    except RuntimeError:  # no folder that the cache can be written to
        return numba.njit(function, nogil=True, **options)


def row_loop(function: Any) -> Callable[..., None]:
    """Decorates a function whose outer loop is a ``numba.prange``."""
    # numba's cache tells functions apart by name, and not by their options.
    twin = FunctionType(function.__code__, function.__globals__)
    twin.__qualname__ = f"{function.__qualname__}_threaded"
    serial, threaded = compiled(function), compiled(twin, parallel=True)

    def run(*arguments: Any) -> None:
        threads = torch.get_num_threads()
        if threads == 1:
            return serial(*arguments)
        with _pool_lock:
            before = numba.get_num_threads()
            # Starting numba's pool resets the thread count of the OpenMP runtime that it shares with torch.
            if torch.get_num_threads() != threads:
                torch.set_num_threads(threads)
            numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
            try:
                threaded(*arguments)
            finally:
                numba.set_num_threads(before)

    return run
