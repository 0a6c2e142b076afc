"""Runs Python tasks on torch's own OpenMP threads.

Those threads spin for a while after every torch op, so a second pool, numba's or Python's, has to fight them for
the cores. On them, too, torch and its BLAS know to stay serial, and a block of rows stays in one core's cache.
"""

import ctypes
from collections.abc import Callable, Sequence

import torch

from lightning_gtl.kernels._cpu.blas import linked_by_torch

TEAM_ENTRY = "GOMP_parallel"  # what ``#pragma omp parallel`` calls
_Body = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_Launcher = ctypes.CFUNCTYPE(None, _Body, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint)


def available() -> int:
    """How many tasks ``run_together`` can run at once."""
    return 1 if linked_by_torch(TEAM_ENTRY) is None else torch.get_num_threads()


def run_together(tasks: Sequence[Callable[[], None]]) -> None:
    """Return once all have ended. They overlap while they are in compiled code, which releases the GIL."""
    if len(tasks) == 1:
        return tasks[0]()
    # OpenMP may grant fewer threads than asked for, so each takes tasks until none is left.
    waiting, errors = iter(tasks), []

    def work(_: object) -> None:
        try:
            for task in waiting:
                task()
        except BaseException as error:  # ctypes would print it and carry on
            errors.append(error)

    _Launcher(linked_by_torch(TEAM_ENTRY) or 0)(_Body(work), None, len(tasks), 0)
    if errors:
        raise errors[0]
