"""The forward and backward passes. The recurrence runs on whichever side of the layer has fewer channels."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from lightning_gtl.kernels._cpu import arrays, loops
from lightning_gtl.kernels._cpu.products import Products, from_planes
from lightning_gtl.kernels._cpu.schedule import Span, Worker, each_span
from lightning_gtl.kernels._layout import Csr, Layout


def forward(x: Tensor, layout: Layout, weight: Tensor, bias: Tensor | None, activation: bool) -> Tensor:
    bias = None if bias is None else bias.detach()
    each = [_forward(signal, layout, weight.detach(), bias, activation) for signal in x.detach()]
    return torch.stack(each) if len(x) > 1 else each[0][None]


def backward(
    grad: Tensor, y: Tensor | None, x: Tensor, layout: Layout, weight: Tensor, needs_x: bool
) -> tuple[Tensor | None, Tensor, Tensor]:
    signals = zip(grad.detach(), [None] * len(x) if y is None else y.detach(), x.detach(), strict=True)
    xs, weights, biases = zip(*(_backward(*each, layout, weight.detach(), needs_x) for each in signals), strict=True)
    return torch.stack(xs) if needs_x else None, torch.stack(weights).sum(0), torch.stack(biases).sum(0)


def _forward(x: Tensor, layout: Layout, weight: Tensor, bias: Tensor | None, activation: bool) -> Tensor:
    orders, inputs, outputs = weight.shape
    source, y = arrays.real_rows(x), arrays.empty_rows(len(x), outputs, like=x)
    offsets = None if bias is None else arrays.real_rows(bias)
    recurrence = Recurrence(layout.matrix, orders)
    narrowing = outputs < inputs and orders > 1
    products = _products_by_order(weight, offsets) if narrowing else Products(weight.flatten(0, 1), offsets, activation)

    def run(span: Span) -> None:
        given, out = source[span.rows], y[span.rows]
        if narrowing:
            recurrence.clenshaw(span, given, products, out, activation)
        else:
            recurrence.expand(span, given, lambda worker, block, terms: products.run(worker, terms, [out[block]]), out)

    each_span(layout, weight, run)
    return arrays.as_tensor(y, x.is_complex())


def _backward(
    grad: Tensor, y: Tensor | None, x: Tensor, layout: Layout, weight: Tensor, needs_x: bool
) -> tuple[Tensor | None, Tensor, Tensor]:
    orders, inputs, outputs = weight.shape
    source, grad_x = arrays.real_rows(x), arrays.empty_rows(len(x) if needs_x else 0, inputs, like=x)
    gate = partial(_gate, arrays.real_rows(grad), None if y is None else arrays.real_rows(y))
    recurrence, adjoint = (Recurrence(csr, orders) for csr in (layout.matrix, layout.adjoint))
    widening = inputs < outputs
    products = _products_by_order(weight.mH, None) if widening else Products(weight.mH.flatten(0, 1))

    def run(span: Span) -> None:
        given, gated, out = source[span.rows], gate(span), grad_x[span.rows]

        def use_terms_of_x(worker: Worker, block: slice, terms: list[ndarray]) -> None:
            products.run(worker, terms, [], left=gated[block])

        def use_terms_of_grad(worker: Worker, block: slice, terms: list[ndarray]) -> None:
            products.run(worker, terms, [out[block]] if needs_x else [], left=given[block])

        if widening:
            recurrence.expand(span, given, use_terms_of_x, out)
            if needs_x:
                adjoint.clenshaw(span, gated, products, out, relu=False)
        else:
            adjoint.expand(span, gated, use_terms_of_grad, out)

    sums = each_span(layout, weight, run)
    cross = torch.from_numpy(from_planes(sums["cross"])).unflatten(1, (orders, -1)).transpose(0, 1)
    return (
        arrays.as_tensor(grad_x, x.is_complex()) if needs_x else None,
        cross.mH.resolve_conj() if widening else cross,
        arrays.as_tensor(sums["bias"], x.is_complex()),
    )


def _products_by_order(weight: Tensor, bias: ndarray | None) -> Products:
    return Products(weight.transpose(0, 1).flatten(1), bias)


def _gate(grad: ndarray, y: ndarray | None, span: Span) -> ndarray:
    """The span's gradient before the activation. Its rows go into the workers' sums for the bias."""
    given = grad[span.rows]
    gated = given if y is None else span.room("gated", *given.shape)

    def run(worker: Worker, block: slice) -> None:
        total = np.zeros(given.shape[1], given.dtype)
        loops.gate(given[block], given[:0] if y is None else y[span.rows][block], gated[block], total)
        worker.total("bias", len(total))[:] += total

    span.each_block(run)
    return gated


class Recurrence:
    """The Chebyshev recurrence of one matrix, run over a span in either direction."""

    def __init__(self, matrix: Csr, orders: int) -> None:
        self._starts, self._columns = matrix.starts.numpy(), matrix.columns.numpy()
        self._values = arrays.real_rows(matrix.values[:, None])
        self._orders = orders

    def expand(
        self, span: Span, x: ndarray, use: Callable[[Worker, slice, list[ndarray]], None], spare: ndarray
    ) -> None:
        """Hand ``use`` each block's T_0(L) x to T_{K-1}(L) x. Until then ``spare``'s rows are scratch."""
        terms = [x]

        def advance(block: slice, out: ndarray) -> ndarray:
            scale, minus = (1.0, None) if len(terms) == 1 else (2.0, terms[-2])
            self._step(span, block, terms[-1], scale, minus, out, keep=False)
            return out

        def store(term: ndarray, _: Worker, block: slice) -> None:
            advance(block, term[block])

        def finish(worker: Worker, block: slice) -> None:
            groups = [term[block] for term in terms]
            if self._orders > 1:
                # Nothing gathers from the last term, so it exists only a block at a time.
                groups.append(advance(block, worker.room("last term", *groups[0].shape)))
            use(worker, block, groups)

        for order in range(1, self._orders - 1):
            # Once T_2 is complete, a block reads only its own rows of T_1.
            borrow = order == 1 and self._orders > 3 and spare.shape == x.shape
            term = spare if borrow else span.room(f"term {order}", *x.shape)
            span.each_block(partial(store, term))
            terms.append(term)
        span.each_block(finish)

    def clenshaw(self, span: Span, x: ndarray, products: Products, out: ndarray, relu: bool) -> None:
        """sum_k T_k(L) x W_k, products first: b_k = x W_k + 2 L b_{k+1} - b_{k+2}, with L for 2 L at k = 0."""
        sums = [out, *(span.room(f"term {order}", *out.shape) for order in range(1, self._orders))]

        def mix(worker: Worker, block: slice) -> None:
            products.run(worker, [x[block]], [partial_sum[block] for partial_sum in sums])

        def descend(order: int, _: Worker, block: slice) -> None:
            minus = sums[order + 2] if order + 2 < len(sums) else None
            self._step(span, block, sums[order + 1], 2.0 if order else 1.0, minus, sums[order][block], keep=True)
            if relu and not order:
                torch.from_numpy(out[block]).relu_()

        span.each_block(mix)
        for order in reversed(range(self._orders - 1)):
            span.each_block(partial(descend, order))

    def _step(
        self, span: Span, block: slice, source: ndarray, scale: float, minus: ndarray | None, out: ndarray, keep: bool
    ) -> None:
        base = span.rows.start
        starts, subtracted = self._starts[base + block.start :], out[:0] if minus is None else minus[block]
        loops.recur(starts, self._columns, self._values, base, source, scale, subtracted, keep, out)
