"""A pass as a CUDA graph, whose replay has no Python and no gaps between launches."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from lightning_gtl.kernels.bench.contenders import Pass

_WARM_CALLS = 3


def captured(run: Pass) -> Pass:
    """Gives the same tensors at every replay. They start as NaN, so a replay that writes nothing cannot pass.

    The graph reads the memory that ``run`` holds: keep ``run`` for as long.
    """
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    # A failed capture does not put the stream back by itself.
    with torch.cuda.stream(stream):
        for _ in range(_WARM_CALLS):
            run()
        _refuse_waiting(run)
        with torch.cuda.graph(graph, stream=stream):
            results = run()
    torch.cuda.synchronize()
    for tensor in results:
        tensor.fill_(math.nan)

    def replay() -> Sequence[Tensor]:
        graph.replay()
        return results

    return replay


def _refuse_waiting(run: Pass) -> None:
    """Raise now if ``run`` waits for the GPU: inside a capture, that leaves torch's allocator in disorder."""
    torch.cuda.set_sync_debug_mode("error")
    try:
        run()
    finally:
        torch.cuda.set_sync_debug_mode("default")
