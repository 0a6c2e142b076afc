"""Cuts a call's rows into spans and blocks, and shares them among threads.

No entry of the operator leaves a span. A block is as many rows as fit the cache. A span of small graphs is one
block, and one thread takes it from input to output. All the threads work together on a large graph's span.
The shares are fixed, so sums come out the same on every run.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np
from torch import Tensor

from lightning_gtl.kernels._cpu import arrays, threads
from lightning_gtl.kernels._layout import TILE_ROWS, Layout, pack_graphs

BLOCK_BYTES = 2**22
FEWEST_BLOCK_ROWS = 256
FEWEST_BYTES_PER_THREAD = 2**19


class Worker:
    """One thread's scratch space and running sums."""

    def __init__(self, dtype: np.dtype) -> None:
        self._dtype = dtype
        self._rooms: dict[str, np.ndarray] = {}
        self.sums: dict[str, np.ndarray] = {}

    def room(self, name: str, *shape: int) -> np.ndarray:
        """An uninitialised array, on the memory that the last one of this name had."""
        size = math.prod(shape)
        if name not in self._rooms or len(self._rooms[name]) < size:
            self._rooms[name] = arrays.empty((size + size // 8,), self._dtype)
        return self._rooms[name][:size].reshape(shape)

    def total(self, name: str, *shape: int) -> np.ndarray:
        """The running sum of this name, which starts at zero."""
        if name not in self.sums:
            self.sums[name] = arrays.empty(shape, self._dtype)
            self.sums[name][:] = 0
        return self.sums[name]


class Span:
    """A range of rows, and the workers that have it."""

    def __init__(self, rows: slice, workers: list[Worker], block_rows: int) -> None:
        self.rows, self._workers = rows, workers
        self.room = workers[0].room
        length = rows.stop - rows.start
        each = math.ceil(length / (block_rows * len(workers)))
        count = each * len(workers)
        blocks = [slice(length * index // count, length * (index + 1) // count) for index in range(count)]
        self._shares = [blocks[first : first + each] for first in range(0, count, each)]

    def each_block(self, task: Callable[[Worker, slice], None]) -> None:
        """Blocks count their rows from the start of the span."""

        def work(worker: Worker, share: list[slice]) -> None:
            for block in share:
                if block.stop > block.start:
                    task(worker, block)

        threads.run_together([partial(work, *pair) for pair in zip(self._workers, self._shares, strict=True)])


def each_span(layout: Layout, weight: Tensor, task: Callable[[Span], None]) -> dict[str, np.ndarray]:
    """Run ``task`` on every span, and return the totals of the workers' sums."""
    orders, inputs, outputs = weight.shape
    cuts = layout.tiles.numpy()
    nodes = int(cuts[-1])
    row_bytes = (orders * min(inputs, outputs) + max(inputs, outputs)) * weight.element_size() * 3 // 2
    count = max(1, min(threads.available(), nodes * row_bytes // FEWEST_BYTES_PER_THREAD, nodes // TILE_ROWS))
    blocks = count * math.ceil(nodes / (count * max(BLOCK_BYTES // row_bytes, FEWEST_BLOCK_ROWS)))
    # The slack keeps spans, which end only between graphs, from leaving a sliver at the end.
    block_rows = nodes // blocks + TILE_ROWS
    workers = [Worker(weight.numpy().real.dtype) for _ in range(count)]
    shares: list[list[Span]] = [[] for _ in workers]
    for first, last in pairwise(pack_graphs(cuts, block_rows).tolist()):
        if last - first > max(block_rows, nodes // (4 * count)):
            task(Span(slice(first, last), workers, block_rows))
        else:
            owner = (first + last) * count // (2 * nodes)
            shares[owner].append(Span(slice(first, last), [workers[owner]], block_rows))

    def work(share: list[Span]) -> None:
        for span in share:
            task(span)

    if any(shares):
        threads.run_together([partial(work, share) for share in shares])
    totals: dict[str, np.ndarray] = {}
    for worker in workers:
        for name, part in worker.sums.items():
            totals[name] = totals[name] + part if name in totals else part
    return totals
