"""A sum of losses that holds their gradients in place of their activations."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from lightning_gtl.gauge.neighbours import Context


class GradientSum:
    """Differentiates each loss as it is added, so that memory does not grow with their number.

    It leaves ``.grad`` alone. ``total()`` hands the gradients to the one backward pass that Lightning runs, so DDP,
    accumulation and clipping see an ordinary loss. ``scaled`` is a loss scaler's ``scale``, without which gradients
    would vanish in float16.
    """

    def __init__(self, network: nn.Module, scaled: Callable[[Tensor], Tensor] | None) -> None:
        self._parameters = [each for each in network.parameters() if each.requires_grad]
        self._gradients = [torch.zeros_like(each) for each in self._parameters]
        self._value = self._parameters[0].new_zeros(())
        self._scale = scaled(self._value + 1) if scaled else self._value + 1

    def add(self, loss: Tensor) -> None:
        with torch.autocast(loss.device.type, enabled=False):
            found = torch.autograd.grad(loss * self._scale, self._parameters, materialize_grads=True)
        for total, gradient in zip(self._gradients, found, strict=True):
            total += gradient
        self._value += loss.detach()

    def total(self) -> Tensor:
        return _Known.apply(self._value, [each / self._scale for each in self._gradients], *self._parameters)


class _Known(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Context, value: Tensor, gradients: list[Tensor], *parameters: Tensor) -> Tensor:
        ctx.save_for_backward(*gradients)
        return value.clone()

    @staticmethod
    def backward(ctx: Context, incoming: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(incoming * each for each in ctx.saved_tensors)
