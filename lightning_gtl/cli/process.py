"""Settings of the whole process, which a command may make and the library may not."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


def let_threads_sleep() -> None:
    """By default idle threads spin, and on a busy machine they take the cores from those that have work."""
    # The libraries read these as they load. Whoever sets the number of threads has taken them in hand.
    if "torch" not in sys.modules and "OMP_NUM_THREADS" not in os.environ:
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def _terminate(number: int, frame: FrameType | None) -> None:
    # A Trainer's handler calls the one that it replaced, and then has the say.
    if signal.getsignal(number) is not _terminate:
        return
    if not (ranks := multiprocessing.active_children()):
        os._exit(128 + number)  # an exception could be swallowed on its way
    for rank in ranks:
        rank.terminate()


@contextmanager
def terminable() -> Iterator[None]:
    """SIGTERM gives the code 143, also in a container's first process, which would ignore it. Spawned ranks save."""
    ours = threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if ours:
        signal.signal(signal.SIGTERM, _terminate)
    try:
        yield
    finally:
        if ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
