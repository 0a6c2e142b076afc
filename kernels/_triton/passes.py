"""The forward and backward passes of a strategy, which itself sees only real, aligned rows."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from lightning_gtl.kernels._layout import Layout
from lightning_gtl.kernels._reference import gate
from lightning_gtl.kernels._triton import rows, tiles, tuning
from lightning_gtl.kernels._triton.launching import Tuning


class Strategy:
    def __init__(self, name: str, kernels: ModuleType, fixed: Tuning | None = None) -> None:
        self.name, self._kernels, self._fixed = name, kernels, fixed

    def in_each_configuration(self, precision: str) -> list["Strategy"]:
        """Copies that do not autotune: between them they launch every binary of this precision."""
        return [Strategy(self.name, self._kernels, fixed) for fixed in self._kernels.TUNINGS[precision]]

    def forward(self, x: Tensor, layout: Layout, weight: Tensor, bias: Tensor | None, activation: bool) -> Tensor:
        return torch.stack([self._forward(signal, layout, weight, bias, activation) for signal in x])

    def backward(
        self, grad: Tensor, y: Tensor | None, x: Tensor, layout: Layout, weight: Tensor, needs_x: bool
    ) -> tuple[Tensor | None, Tensor, Tensor]:
        signals = zip(grad, [None] * len(x) if y is None else y, x, strict=True)
        xs, weights, biases = zip(*(self._backward(*each, layout, weight, needs_x) for each in signals), strict=True)
        return torch.stack(xs) if needs_x else None, torch.stack(weights).sum(0), torch.stack(biases).sum(0)

    def _forward(self, x: Tensor, layout: Layout, weight: Tensor, bias: Tensor | None, activation: bool) -> Tensor:
        offsets = None if bias is None else _real_rows(bias)
        run = partial(self._kernels.forward, _real_rows(x), layout, _real_weight(weight), offsets, activation)
        y = self._tuned(run, "forward", layout, x, weight)
        return _like(x, y, weight.shape[2])

    def _backward(
        self, grad: Tensor, y: Tensor | None, x: Tensor, layout: Layout, weight: Tensor, needs_x: bool
    ) -> tuple[Tensor | None, Tensor, Tensor]:
        _, inputs, outputs = weight.shape
        grad = gate(grad, y)
        run = partial(self._kernels.backward, _real_rows(grad), _real_rows(x), layout, _real_weight(weight), needs_x)
        grad_x, cross = self._tuned(run, "backward" if needs_x else "weight only", layout, x, weight)
        cross = _like(x, cross, outputs)
        if x.is_complex():
            # Its rows are Re(x)^T terms and Im(x)^T terms, in turn.
            cross = torch.sub(cross[:, 0::2], cross[:, 1::2], alpha=1j)
        return None if grad_x is None else _like(x, grad_x, inputs), cross[:, :inputs], grad.sum(0)

    def _tuned(self, run: Callable[[Tuning], Any], job: str, layout: Layout, x: Tensor, weight: Tensor) -> Any:
        # Sizes go by powers of two, so that batches of changing size are tuned once.
        sizes = (len(x).bit_length(), (len(layout.matrix.values) // len(x)).bit_length(), *weight.shape)
        candidates = self._kernels.TUNINGS[tuning.precision(x.device)]
        with torch.cuda.device_of(x):
            return run(self._fixed or tuning.choose(run, candidates, x.device, (self.name, job, x.dtype, *sizes)))


TILES, ROWS = Strategy("tiles", tiles), Strategy("rows", rows)


def strategy_for(layout: Layout) -> Strategy:
    return TILES if layout.small_graphs else ROWS


def _real_rows(tensor: Tensor) -> Tensor:
    """Real numbers, each row starting on a 16-byte boundary. Copies only if it has to."""
    real = torch.view_as_real(tensor).flatten(-2) if tensor.is_complex() else tensor
    if real.shape[-1] % 4:
        return pad(real, (0, -real.shape[-1] % 4))
    return real.clone() if real.data_ptr() % 16 else real


def _real_weight(weight: Tensor) -> Tensor:
    """The real matrices that act on ``_real_rows`` as the weights act on the rows themselves."""
    if weight.is_complex():
        weight = torch.stack([weight, 1j * weight], dim=2).flatten(1, 2)
    real = _real_rows(weight)
    return pad(real, (0, 0, 0, -real.shape[1] % 4)) if real.shape[1] % 4 else real


def _like(x: Tensor, real: Tensor, channels: int) -> Tensor:
    """The inverse of ``_real_rows``."""
    whole = torch.view_as_complex(real.unflatten(-1, (-1, 2))) if x.is_complex() else real
    if whole.shape[-1] == channels:
        return whole.detach()  # autograd would forbid in-place changes to an output that it knew for a view
    return whole[..., :channels].clone(memory_format=torch.contiguous_format)
