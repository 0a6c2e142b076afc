"""The depthwise filter's passes: small graphs stay on chip, and large ones go in steps."""

from functools import partial

import torch
from torch import Tensor

from lightning_gtl.kernels._layout import Layout, Packing
from lightning_gtl.kernels._triton import launching, resident, stepping, tuning
from lightning_gtl.kernels._triton.shape import Filtering, aligned, trimmed


class FilterPasses:
    def __init__(self, packing: Packing, variant: int | None = None) -> None:
        """With a ``variant``, the steps run in that configuration, and nothing is timed."""
        self._packing = packing
        self._variant = variant

    def forward(self, x: Tensor, layout: Layout, weight: Tensor, bias: Tensor | None, activation: bool) -> Tensor:
        width = x.shape[-1] << x.is_complex()
        x, weight = aligned(x, width), aligned(weight, width)
        bias = None if bias is None else aligned(bias, width)
        y = launching.allocate(x, x.shape, x.dtype)
        self._run(Filtering(x, weight, y, activation, bias=bias), layout)
        return trimmed(y, width)

    def backward(
        self, grad: Tensor, y: Tensor | None, x: Tensor, layout: Layout, weight: Tensor, needs_bias: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        channels = x.shape[-1]
        width = channels << x.is_complex()
        grad, x, weight = (aligned(each, width) for each in (grad, x, weight))
        y = None if y is None else aligned(y, width)
        grad_x = launching.allocate(x, x.shape, x.dtype)
        first, *others = self._run(Filtering(grad, weight, grad_x, y is not None, y=y, paired=x), layout)
        sums = sum(others, first)
        grad_bias = sums[-1, :channels].clone() if needs_bias else weight.new_empty(0)
        return trimmed(grad_x, width), trimmed(sums[:-1], width), grad_bias

    def _run(self, call: Filtering, layout: Layout) -> list[Tensor]:
        """Backward, returns each path's [K + 1, C]: its share of the weight's gradient, and then of the bias's."""
        matrix = layout.adjoint if call.backward else layout.matrix
        any_small, sums = self._packing.rows > 0, []
        with torch.cuda.device_of(call.out):
            if any_small:
                sums.append(resident.run(call, matrix, self._packing))
            if not layout.small_graphs:
                run = partial(stepping.run, call, layout, matrix, any_small)
                job = tuning.job_for(call.out, layout, (call.orders, call.backward))
                sums.append(run(tuning.choose(run, stepping.CONFIGS, 4 * call.quads, job, self._variant)))
        return [each for each in sums if each is not None]
