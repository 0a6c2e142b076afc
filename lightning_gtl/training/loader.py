"""Hands batches to Lightning, and goes on where a checkpoint left off within an epoch."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any, Protocol, cast

from torch.utils.data import DataLoader


class Planned(Protocol):
    """One rank's batches of an epoch, by index."""

    epoch: int | None

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Any: ...


def _unchanged(batch: Any) -> Any:
    return batch


def _outlive_preemption(_: int) -> None:
    """A scheduler sends SIGTERM to the workers too, and the run needs them until it has saved. Only its own counts."""

    def wait() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
            pass
        os._exit(0)

    if hasattr(signal, "sigwaitinfo"):
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        threading.Thread(target=wait, daemon=True).start()


class Loader:
    """Not a ``DataLoader``, to which Lightning would add a distributed sampler: the batches are already dealt out.

    Workers also ``screen`` their batches.
    """

    def __init__(self, batches: Planned, workers: int, screen: Callable[[Any], Any] | None = None) -> None:
        self._batches, self._workers = batches, workers
        self._finish = screen if workers and screen else _unchanged
        self._first = self._done = 0

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Any]:
        # A generator, so that it starts after Lightning has loaded the state.
        self._done, self._first = self._first, 0
        left = range(self._done, len(self))
        workers: dict[str, Any] = {"num_workers": self._workers, "worker_init_fn": _outlive_preemption}
        for batch in DataLoader(cast(Any, self._batches), None, sampler=left, collate_fn=self._finish, **workers):
            self._done += 1
            yield batch

    def state_dict(self) -> dict[str, Any]:
        return {"epoch": self._batches.epoch, "done": self._done}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["epoch"] == self._batches.epoch and state["done"] < len(self):
            self._first = state["done"]
