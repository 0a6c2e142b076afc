"""The back end's passes: each aligns its tensors, picks its kernels' configurations, and runs them.

The recurrence runs on the narrower side. On the output's, it is Clenshaw's forward and the adjoint's backward. On the
input's, the same kernels change places: the input's terms are kept, and Clenshaw's form gives the input's gradient.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from lightning_gtl.kernels._layout import Layout
from lightning_gtl.kernels._triton import adjoint, clenshaw, gradients, sharing, tuning, values
from lightning_gtl.kernels._triton.launching import Config
from lightning_gtl.kernels._triton.shape import Shape, aligned, shape_of, trimmed

# Between them, ``Passes(0)`` to ``Passes(VARIANTS - 1)`` launch every configuration.
VARIANTS = max(len(module.CONFIGS) for module in (clenshaw, adjoint, gradients))
Result = TypeVar("Result")
Gradients = tuple[Tensor | None, Tensor, Tensor]


class Passes:
    takes_half = takes_any_rank = True

    def __init__(self, variant: int | None = None) -> None:
        """With a ``variant``, each kernel runs in that configuration, and nothing is timed."""
        self._variant = variant

    def forward(self, x: Tensor, layout: Layout, weight: Tensor, bias: Tensor | None, activation: bool) -> Tensor:
        shape = shape_of(x, weight)
        with torch.cuda.device_of(x):
            if not shape.recurs_on_input():
                return self._clenshaw(aligned(x, shape.in_width), layout, weight, bias, activation, x, shape)
            terms = self._input_terms(x, layout, weight, shape)
            stacked = _stacked(weight, shape)
            return self._clenshaw(terms, layout, stacked, bias, activation, x, shape.of_product())

    def backward(
        self, grad: Tensor, y: Tensor | None, x: Tensor, layout: Layout, weight: Tensor, needs_x: bool
    ) -> Gradients:
        shape = shape_of(x, weight)
        with torch.cuda.device_of(x):
            if shape.recurs_on_input(needs_x):
                return self._backward_on_input(grad, y, x, layout, weight, needs_x, shape)
            terms = self._terms(grad, y, layout, shape)
            return self._gradients(terms, aligned(x, shape.in_width), layout, weight, needs_x, shape)

    def values_gradient(self, grad: Tensor, y: Tensor | None, x: Tensor, layout: Layout, weight: Tensor) -> Tensor:
        shape = shape_of(x, weight)
        if shape.orders == 1 or not layout.matrix.values.shape[0]:
            return torch.zeros_like(layout.matrix.values)
        width = shape.out_width
        with torch.cuda.device_of(x):
            run = partial(clenshaw.inner_terms, aligned(x, shape.in_width), layout, aligned(weight, width), shape)
            inner_terms = self._tuned(run, clenshaw.CONFIGS, width, x, layout, shape)
            return values.gradient(layout.matrix, self._terms(grad, y, layout, shape), inner_terms)

    def _backward_on_input(
        self, grad: Tensor, y: Tensor | None, x: Tensor, layout: Layout, weight: Tensor, needs_x: bool, shape: Shape
    ) -> Gradients:
        orders, inputs, outputs = weight.shape
        product = shape.of_product()
        gated = self._terms(grad, y, layout, product)
        terms = self._input_terms(x, layout, weight, shape)
        # Without x's gradient, the weight gives only its dtype.
        _, stacked, grad_bias = self._gradients(gated, terms, layout, weight, False, product)
        del terms
        grad_weight = stacked.view(orders, -1, outputs)[:, :inputs].clone(memory_format=torch.contiguous_format)
        if not needs_x:
            return None, grad_weight, grad_bias
        adjoint_weight = weight.mH.clone(memory_format=torch.contiguous_format)
        grad_x = self._clenshaw(gated, _swapped(layout), adjoint_weight, None, False, x, shape.transposed())
        return grad_x, grad_weight, grad_bias

    def _input_terms(self, x: Tensor, layout: Layout, weight: Tensor, shape: Shape) -> Tensor:
        """[B, N, K * padded channels], in the weight's dtype."""
        return self._terms(x, None, _swapped(layout), shape.transposed()).flatten(2).view(weight.dtype)

    def _clenshaw(
        self, x: Tensor, layout: Layout, weight: Tensor, bias: Tensor | None, relu: bool, like: Tensor, shape: Shape
    ) -> Tensor:
        width = shape.out_width
        bias = None if bias is None else aligned(bias, width)
        run = partial(clenshaw.forward, x, layout, aligned(weight, width), bias, relu, like, shape)
        return trimmed(self._tuned(run, clenshaw.CONFIGS, width, like, layout, shape), width)

    def _terms(self, grad: Tensor, y: Tensor | None, layout: Layout, shape: Shape) -> Tensor:
        width = shape.out_width
        run = partial(adjoint.terms_of, aligned(grad, width), None if y is None else aligned(y, width), layout, shape)
        return self._tuned(run, adjoint.CONFIGS, width, grad, layout, shape)

    def _gradients(
        self, terms: Tensor, x: Tensor, layout: Layout, weight: Tensor, needs_x: bool, shape: Shape
    ) -> Gradients:
        width = shape.in_width
        run = partial(gradients.of_terms, terms, x, aligned(weight, shape.out_width), needs_x, shape)
        grad_x, grad_weight, grad_bias = self._tuned(run, gradients.CONFIGS, width, x, layout, shape, needs_x)
        return None if grad_x is None else trimmed(grad_x, width), grad_weight, grad_bias

    def _tuned(
        self,
        run: Callable[[Config], Result],
        configs: tuple[Config, ...],
        width: int,
        x: Tensor,
        layout: Layout,
        shape: Shape,
        needs_x: bool = True,
    ) -> Result:
        paths = sharing.paths(layout, shape.signals, shape.nodes, shape.orders)
        job = tuning.job_for(x, layout, (paths, shape.orders, shape.in_width, shape.out_width, needs_x))
        return run(tuning.choose(run, configs, width, job, self._variant))


def _swapped(layout: Layout) -> Layout:
    """The adjoint's layout."""
    return layout._replace(matrix=layout.adjoint, adjoint=layout.matrix)


def _stacked(weight: Tensor, shape: Shape) -> Tensor:
    """[K * padded channels, Cout], to match the input's terms."""
    spare = -shape.in_width % 4 >> shape.is_complex
    return (pad(weight, (0, 0, 0, spare)) if spare else weight).flatten(0, 1)
