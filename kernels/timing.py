"""Adds up the time in eager calls of ``cheb_conv`` for a training run's logs, and never waits for a device.

It stands around a call, and not in the op. So compiled code and CUDA graphs hold nothing of it, and are not timed.
"""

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
        self._seconds = 0.0
        self._began: torch.cuda.Event | float | None = None
        self._queued: deque[tuple[torch.cuda.Event, torch.cuda.Event]] = deque()

    def timed(self, layer: Callable[[Tensor, Tensor], Tensor], x: Tensor, weight: Tensor, backend: str) -> Tensor:
        """``layer(x, weight)``. Autograd runs its newest node first, and so that of a view made beforehand last."""
        self.backends.add(backend)
        if weight.requires_grad:
            weight = view = weight.view_as(weight)
        else:
            x = view = x.view_as(x)
        self.start(x)
        y = layer(x, weight)
        self.stop(x)
        if view.requires_grad and y.requires_grad:
            y.register_hook(self.start)
            view.register_hook(self.stop)
        return y

    def start(self, x: Tensor) -> None:
        self._began = _event(x) if x.is_cuda else time.perf_counter()

    def stop(self, x: Tensor) -> None:
        began, self._began = self._began, None
        if isinstance(began, float):
            self._seconds += time.perf_counter() - began
        elif began is not None and (ended := _event(x)) is not None:
            self._queued.append((began, ended))

    def take(self) -> float:
        """The seconds of the passes that have finished since the last call. Only this asks about an event."""
        while self._queued and self._queued[0][1].query():
            first, last = self._queued.popleft()
            self._seconds += first.elapsed_time(last) / 1000
        seconds, self._seconds = self._seconds, 0.0
        return seconds


def _event(x: Tensor) -> torch.cuda.Event | None:
    """None during a capture, which would record the event and not run it."""
    if torch.cuda.is_current_stream_capturing():
        return None
    event = torch.cuda.Event(enable_timing=True)
    event.record(torch.cuda.current_stream(x.device))
    return event
