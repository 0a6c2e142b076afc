"""Hands batches to Lightning, and goes on where a checkpoint left off within an epoch."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar, cast

from torch.utils.data import DataLoader, Dataset

Item = TypeVar("Item")
Made = TypeVar("Made", covariant=True)


class Planned(Protocol[Made]):
    """One rank's batches of an epoch, by index."""

    epoch: int | None

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Made: ...


@dataclass
class Built(Generic[Item]):
    """Planned by a function of the index."""

    count: int
    build: Callable[[int], Item]
    epoch: int | None = None

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Item:
        return self.build(index)


def _unchanged(batch: Item) -> Item:
    return batch


def _outlive_preemption(_: int) -> None:
    """A scheduler signals the workers too, and the run needs them until it has saved. Only its own SIGTERM counts."""

    def wait() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
            pass
        os._exit(0)

    if hasattr(signal, "sigwaitinfo"):
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGUSR1})
        threading.Thread(target=wait, daemon=True).start()


class Loader(Generic[Item]):
    """Not a ``DataLoader``, to which Lightning would add a distributed sampler: the batches are already dealt out.

    Workers also ``screen`` their batches. ``items`` is how many graphs or nodes there are to fill a batch with.
    """

    def __init__(
        self, batches: Planned[Item], workers: int, screen: Callable[[Item], Item] | None = None, items: int = 0
    ) -> None:
        self._batches, self._workers = batches, workers
        self.dataset = range(items) if items else None  # its length ends the search for a batch size
        self._finish = screen if workers and screen else _unchanged
        self._first = self._done = 0

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Item]:
        # A generator, so that it starts after Lightning has loaded the state.
        self._done, self._first = self._first, 0
        for batch in DataLoader(
            cast(Dataset[Item], self._batches),
            batch_size=None,
            sampler=range(self._done, len(self)),
            num_workers=self._workers,
            collate_fn=self._finish,  # type: ignore[arg-type]
            worker_init_fn=_outlive_preemption,
        ):
            self._done += 1
            yield batch

    def state_dict(self) -> dict[str, int | None]:
        return {"epoch": self._batches.epoch, "done": self._done}

    def load_state_dict(self, state: dict[str, int]) -> None:
        if state["epoch"] == self._batches.epoch and state["done"] < len(self):
            self._first = state["done"]
