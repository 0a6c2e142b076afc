"""The forward and backward passes.

The rows are cut into spans that no entry crosses, and a span into blocks that fit the cache. A span of small graphs
is one block, so its terms never leave the cache. The recurrence runs on whichever side of the layer is narrower.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from lightning_gtl.kernels._cpu import arrays, loops
from lightning_gtl.kernels._cpu.products import CrossProduct, Mixer, Planes
from lightning_gtl.kernels._layout import Csr, Layout, pack_graphs

BLOCK_BYTES = 2**21
FEWEST_BLOCK_ROWS = 256


def forward(x: Tensor, layout: Layout, weight: Tensor, bias: Tensor | None, activation: bool) -> Tensor:
    orders, inputs, outputs = weight.shape
    plan, source = Plan(layout, weight), arrays.real_rows(x)
    y = plan.empty(len(x), outputs)
    offsets = None if bias is None else arrays.real_rows(bias)
    if outputs < inputs:
        clenshaw = Clenshaw(plan, layout.matrix, weight)
        for span in plan.spans:
            clenshaw.run(span.start, source[span], y[span], offsets)
            if activation:
                torch.from_numpy(y[span]).relu_()
    else:
        terms, mixer = Terms(plan, layout.matrix, orders, inputs), Mixer(weight.flatten(0, 1), plan.block_rows)
        for span in plan.spans:
            for block, planes in terms.blocks(span.start, source[span]):
                mixer.multiply(planes)
                mixer.write(y[span][block], 0, offsets, activation)
    return arrays.as_tensor(y, x.is_complex())


def backward(
    grad: Tensor, y: Tensor | None, x: Tensor, layout: Layout, weight: Tensor, needs_x: bool
) -> tuple[Tensor | None, Tensor, Tensor]:
    orders, inputs, outputs = weight.shape
    plan, source = Plan(layout, weight), arrays.real_rows(x)
    grad_x = plan.empty(len(x) if needs_x else 0, inputs)
    grad_bias = x.new_zeros(outputs)
    if inputs < outputs:
        terms, cross = (
            Terms(plan, layout.matrix, orders, inputs),
            CrossProduct(plan.block_rows, outputs, orders * inputs, x),
        )
        clenshaw = Clenshaw(plan, layout.adjoint, weight.mH) if needs_x else None
        for span, gated in _gated_spans(plan, grad, y, grad_bias):
            for block, planes in terms.blocks(span.start, source[span]):
                cross.add(gated[block], planes)
            if clenshaw:
                clenshaw.run(span.start, gated, grad_x[span], None)
        grad_weight = cross.total().mH.resolve_conj().unflatten(0, (orders, inputs))
    else:
        terms, cross = (
            Terms(plan, layout.adjoint, orders, outputs),
            CrossProduct(plan.block_rows, inputs, orders * outputs, x),
        )
        mixer = Mixer(weight.mH.flatten(0, 1), plan.block_rows) if needs_x else None
        for span, gated in _gated_spans(plan, grad, y, grad_bias):
            for block, planes in terms.blocks(span.start, gated):
                cross.add(source[span][block], planes)
                if mixer:
                    mixer.multiply(planes)
                    mixer.write(grad_x[span][block])
        grad_weight = cross.total().unflatten(1, (orders, outputs)).transpose(0, 1)
    return arrays.as_tensor(grad_x, x.is_complex()) if needs_x else None, grad_weight, grad_bias


def _gated_spans(plan: "Plan", grad: Tensor, y: Tensor | None, total: Tensor) -> Iterator[tuple[slice, np.ndarray]]:
    """Each span's gradient before the activation. Their sum over the rows is added to ``total``."""
    room = torch.from_numpy(plan.empty(0 if y is None else plan.span_rows, grad.shape[1]))
    given, sums = torch.from_numpy(arrays.real_rows(grad)), torch.from_numpy(arrays.real_rows(total))
    outputs = None if y is None else torch.from_numpy(arrays.real_rows(y))
    for span in plan.spans:
        gated = given[span]
        if outputs is not None:
            gated = torch.ops.aten.threshold_backward.grad_input(gated, outputs[span], 0, grad_input=room[: len(gated)])
        sums += gated.sum(0)
        yield span, gated.numpy()


class Plan:
    """How one call cuts up its rows."""

    def __init__(self, layout: Layout, weight: Tensor) -> None:
        orders, inputs, outputs = weight.shape
        row_bytes = (orders * min(inputs, outputs) + max(inputs, outputs)) * weight.element_size() * 3 // 2
        rows = max(BLOCK_BYTES // row_bytes, FEWEST_BLOCK_ROWS) * torch.get_num_threads()
        self.spans = [slice(*ends) for ends in pairwise(pack_graphs(layout.tiles.numpy(), rows).tolist())]
        self.span_rows = max(span.stop - span.start for span in self.spans)
        self.block_rows = min(rows, self.span_rows)
        self.like = weight

    def blocks(self, rows: int) -> Iterator[slice]:
        return (slice(first, min(first + self.block_rows, rows)) for first in range(0, rows, self.block_rows))

    def empty(self, rows: int, channels: int) -> np.ndarray:
        return arrays.empty((rows, channels * (2 if self.like.is_complex() else 1)), self.like.numpy().real.dtype)


class Terms:
    """T_0(L) x to T_{K-1}(L) x, side by side as planes."""

    def __init__(self, plan: Plan, matrix: Csr, orders: int, channels: int) -> None:
        self._plan, self._matrix, self._orders = plan, _entries(matrix), orders
        self._middle = [plan.empty(plan.span_rows, channels) for _ in range(orders - 2)]
        # Nothing gathers from the last term, so it exists only a block at a time.
        self._last = plan.empty(plan.block_rows, channels)
        self._planes = Planes(plan.block_rows, orders, channels, plan.like)

    def blocks(self, base: int, x: np.ndarray) -> Iterator[tuple[slice, Tensor]]:
        """For the span that starts at row ``base``. Each block's planes overwrite those before."""
        terms = [x]
        for room in self._middle:
            terms.append(self._next(base, terms, slice(0, len(x)), room))
        for block in self._plan.blocks(len(x)):
            if self._orders > 1:
                self._planes.fill(self._orders - 1, self._next(base, terms, block, self._last))
            for order, term in enumerate(terms):
                self._planes.fill(order, term[block])
            yield block, self._planes.first(block.stop - block.start)

    def _next(self, base: int, terms: list[np.ndarray], rows: slice, room: np.ndarray) -> np.ndarray:
        starts, columns, values = self._matrix
        out = room[: rows.stop - rows.start]
        scale, minus = (1.0, out[:0]) if len(terms) == 1 else (2.0, terms[-2][rows])
        loops.recur(starts[base + rows.start :], columns, values, base, terms[-1], scale, minus, False, out)
        return out


class Clenshaw:
    """sum_k T_k(L) x W_k with the products first: b_k = x W_k + 2 L b_{k+1} - b_{k+2}, with L for 2 L at k = 0."""

    def __init__(self, plan: Plan, matrix: Csr, weight: Tensor) -> None:
        orders, inputs, outputs = weight.shape
        self._plan, self._matrix = plan, _entries(matrix)
        self._planes = Planes(plan.block_rows, 1, inputs, plan.like)
        self._mixer = Mixer(weight.transpose(0, 1).flatten(1), plan.block_rows, orders)
        self._room = [plan.empty(plan.span_rows, outputs) for _ in range(orders - 1)]

    def run(self, base: int, x: np.ndarray, out: np.ndarray, bias: np.ndarray | None) -> None:
        """For the span that starts at row ``base``."""
        sums = [out, *(room[: len(x)] for room in self._room)]
        for block in self._plan.blocks(len(x)):
            self._planes.fill(0, x[block])
            self._mixer.multiply(self._planes.first(block.stop - block.start))
            for order, partial in enumerate(sums):
                self._mixer.write(partial[block], order, None if order else bias)
        starts, columns, values = self._matrix
        for order in reversed(range(len(sums) - 1)):
            minus = sums[order + 2] if order + 2 < len(sums) else out[:0]
            scale = 2.0 if order else 1.0
            loops.recur(starts[base:], columns, values, base, sums[order + 1], scale, minus, True, sums[order])


def _entries(matrix: Csr) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return matrix.starts.numpy(), matrix.columns.numpy(), arrays.real_rows(matrix.values[:, None])
