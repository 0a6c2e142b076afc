"""Settings of the whole process, which a command may make and the library may not."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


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
