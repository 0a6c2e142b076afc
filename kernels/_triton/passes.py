"""The back end's passes: each aligns its tensors, picks its kernels' configurations, and runs them."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from lightning_gtl.kernels._layout import Layout
from lightning_gtl.kernels._triton import adjoint, clenshaw, gradients, sparse, tuning, values
from lightning_gtl.kernels._triton.launching import Config
from lightning_gtl.kernels._triton.shape import Shape, aligned, shape_of, trimmed
from lightning_gtl.kernels._triton.tuning import Job

# Between them, ``Passes(0)`` to ``Passes(VARIANTS - 1)`` launch every configuration.
VARIANTS = max(len(module.CONFIGS) for module in (clenshaw, adjoint, gradients))


class Passes:
    takes_half = takes_any_rank = True

    def __init__(self, variant: int | None = None) -> None:
        """With a ``variant``, each kernel runs in that configuration, and nothing is timed."""
        self._variant = variant

    def forward(self, x: Tensor, layout: Layout, weight: Tensor, bias: Tensor | None, activation: bool) -> Tensor:
        shape = shape_of(x, weight)
        width, job = shape.out_width, _job(x, layout, shape)
        bias = None if bias is None else aligned(bias, width)
        given = (aligned(x, shape.in_width), layout, aligned(weight, width), bias, activation, shape)
        with torch.cuda.device_of(x):
            run = partial(clenshaw.forward, *given)
            return trimmed(run(self._config(run, clenshaw.CONFIGS, width, job)), width)

    def backward(
        self, grad: Tensor, y: Tensor | None, x: Tensor, layout: Layout, weight: Tensor, needs_x: bool
    ) -> tuple[Tensor | None, Tensor, Tensor]:
        shape = shape_of(x, weight)
        width, job = shape.in_width, _job(x, layout, shape, needs_x)
        with torch.cuda.device_of(x):
            terms = self._adjoint_terms(grad, y, layout, shape, job)
            run = partial(
                gradients.of_terms, terms, aligned(x, width), aligned(weight, shape.out_width), needs_x, shape
            )
            grad_x, grad_weight, grad_bias = run(self._config(run, gradients.CONFIGS, width, job))
        return None if grad_x is None else trimmed(grad_x, width), grad_weight, grad_bias

    def values_gradient(self, grad: Tensor, y: Tensor | None, x: Tensor, layout: Layout, weight: Tensor) -> Tensor:
        shape = shape_of(x, weight)
        if shape.orders == 1 or not layout.matrix.values.shape[0]:
            return torch.zeros_like(layout.matrix.values)
        width, job = shape.out_width, _job(x, layout, shape)
        with torch.cuda.device_of(x):
            run = partial(clenshaw.inner_terms, aligned(x, shape.in_width), layout, aligned(weight, width), shape)
            inner_terms = run(self._config(run, clenshaw.CONFIGS, width, job))
            return values.gradient(layout.matrix, self._adjoint_terms(grad, y, layout, shape, job), inner_terms)

    def _adjoint_terms(self, grad: Tensor, y: Tensor | None, layout: Layout, shape: Shape, job: Job) -> Tensor:
        width = shape.out_width
        run = partial(adjoint.terms_of, aligned(grad, width), None if y is None else aligned(y, width), layout, shape)
        return run(self._config(run, adjoint.CONFIGS, width, job))

    def _config(self, run: Callable[[Config], object], configs: tuple[Config, ...], width: int, job: Job) -> Config:
        if self._variant is None:
            return tuning.choose(run, configs, width, job)
        return tuning.in_precision(configs[self._variant % len(configs)], job.precision)


def _job(x: Tensor, layout: Layout, shape: Shape, needs_x: bool = True) -> Job:
    signals, nodes, orders, in_width, out_width = shape[:5]
    # Sizes go by powers of two, so that batches of changing size are tuned once.
    sizes = ((signals * nodes).bit_length(), (layout.matrix.values.shape[0] // nodes).bit_length())
    kind = (x.dtype, sparse.in_tiles(layout, signals, nodes), sizes, orders, in_width, out_width, needs_x)
    device = x.device
    return Job(device, tuning.precision(device), torch.are_deterministic_algorithms_enabled(), kind)
