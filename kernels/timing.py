"""Adds up the time in ``cheb_conv``'s passes for a training run's logs, and never waits for a device."""

import time
from collections import deque
from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor


class Stopwatch:
    """Times every pass while it is ``Stopwatch.running``: on CUDA between events, and elsewhere on the host's clock."""

    running: ClassVar["Stopwatch | None"] = None

    def __init__(self) -> None:
        self.backends: set[str] = set()
        self._seconds = self._began = 0.0
        self._first: torch.cuda.Event | None = None
        self._queued: deque[tuple[torch.cuda.Event, torch.cuda.Event]] = deque()

    def start(self, x: Tensor, backend: str) -> None:
        self.backends.add(backend)
        self._first, self._began = _event(x) if x.is_cuda else None, time.perf_counter()

    def stop(self, x: Tensor) -> None:
        if self._first is None:
            self._seconds += time.perf_counter() - self._began
        else:
            self._queued.append((self._first, _event(x)))
            self._collect()

    def plain(self, layer: Callable[[Tensor], Tensor], weight: Tensor) -> Tensor:
        """Time ``layer(weight)`` in plain PyTorch. Autograd runs its newest node first, and so the view's node last."""
        self.start(weight, "reference")
        y = layer(view := weight.view_as(weight))
        self.stop(weight)
        if view.requires_grad and y.requires_grad:
            y.register_hook(lambda grad: self.start(grad, "reference"))
            view.register_hook(self.stop)
        return y

    def take(self) -> float:
        """The seconds of the passes that have finished since the last call."""
        self._collect()
        seconds, self._seconds = self._seconds, 0.0
        return seconds

    def _collect(self) -> None:
        while self._queued and self._queued[0][1].query():
            first, last = self._queued.popleft()
            self._seconds += first.elapsed_time(last) / 1000


def _event(x: Tensor) -> torch.cuda.Event:
    event = torch.cuda.Event(enable_timing=True)
    event.record(torch.cuda.current_stream(x.device))
    return event
