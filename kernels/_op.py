"""The ``torch.library`` op and its backward."""

from typing import Any

import torch
from torch import Tensor

from lightning_gtl.kernels import _reference
from lightning_gtl.kernels._choice import choose_backend
from lightning_gtl.kernels._layout import Csr, unflatten

# The operator's tensors go one by one: as a list they would be packed and unpacked in Python on every call.
_TENSORS = [*Csr._fields, *(f"adjoint_{field}" for field in Csr._fields), "tiles"]
_COMMON = "str backend, bool small_graphs, " + ", ".join(f"Tensor {name}" for name in _TENSORS)


@torch.library.custom_op(
    "lightning_gtl::cheb_conv",
    mutates_args=(),
    schema=f"(Tensor x, Tensor weight, Tensor? bias, bool activation, {_COMMON}) -> Tensor",
)
def cheb_conv_op(
    x: Tensor, weight: Tensor, bias: Tensor | None, activation: bool, backend: str, *operator: Any
) -> Tensor:
    layout = unflatten(*operator)
    if not len(x):
        return x.new_empty(0, weight.shape[2])
    with torch.no_grad(), torch.autocast(x.device.type, enabled=False):
        bias = None if bias is None else _dense(bias)
        return choose_backend(backend, x, layout).forward(_dense(x), layout, _dense(weight), bias, activation)


@torch.library.custom_op(
    "lightning_gtl::cheb_conv_backward",
    mutates_args=(),
    schema=f"(Tensor grad, Tensor? y, Tensor x, Tensor weight, bool needs_x, {_COMMON}) -> (Tensor, Tensor, Tensor)",
)
def cheb_conv_backward_op(
    grad: Tensor, y: Tensor | None, x: Tensor, weight: Tensor, needs_x: bool, backend: str, *operator: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """Gradients of x (empty unless ``needs_x``), weight and bias."""
    layout = unflatten(*operator)
    chosen = choose_backend(backend, x, layout) if len(x) else _reference
    with torch.no_grad(), torch.autocast(x.device.type, enabled=False):
        y = None if y is None else _dense(y)
        grad_x, grad_weight, grad_bias = chosen.backward(_dense(grad), y, _dense(x), layout, _dense(weight), needs_x)
    return x.new_empty(0) if grad_x is None else grad_x, grad_weight.contiguous(), grad_bias


def _dense(tensor: Tensor) -> Tensor:
    return tensor.detach().resolve_conj().resolve_neg().contiguous()


@cheb_conv_op.register_fake
def _forward_shape(x: Tensor, weight: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.shape[0], weight.shape[2])


@cheb_conv_backward_op.register_fake
def _backward_shapes(
    grad: Tensor, y: Tensor | None, x: Tensor, weight: Tensor, needs_x: bool, *_: Any
) -> tuple[Tensor, Tensor, Tensor]:
    return x.new_empty(x.shape if needs_x else (0,)), x.new_empty(weight.shape), x.new_empty(weight.shape[2])


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weight, bias, activation, ctx.backend, ctx.small_graphs, *operator = inputs
    ctx.needs_x, ctx.has_bias = x.requires_grad, bias is not None
    ctx.save_for_backward(output if activation else None, x, weight, *operator)


def _backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    y, x, weight, *operator = ctx.saved_tensors
    if torch.is_grad_enabled():
        # create_graph=True: the gradients must themselves be differentiable.
        with torch.autocast(x.device.type, enabled=False):
            grads = _reference.backward(grad, y, x, unflatten(ctx.small_graphs, *operator), weight, ctx.needs_x)
    else:
        grads = cheb_conv_backward_op(grad, y, x, weight, ctx.needs_x, ctx.backend, ctx.small_graphs, *operator)
    grad_x, grad_bias = grads[0] if ctx.needs_x else None, grads[2] if ctx.has_bias else None
    return grad_x, grads[1], grad_bias, None, None, None, *[None] * len(operator)


cheb_conv_op.register_autograd(_backward, setup_context=_save)
