"""The ``torch.library`` ops: the form in which compilers, tracers and dispatch modes see the layer."""

import torch
from torch import Tensor

from lightning_gtl.kernels import _passes
from lightning_gtl.kernels._layout import Csr, unflatten

# The operator's tensors go one by one: as a list they would be packed and unpacked in Python on every call.
TENSORS = [*Csr._fields, *(f"adjoint_{field}" for field in Csr._fields), "tiles"]
_OPERATOR = "str backend, bool small_graphs, " + ", ".join(f"Tensor {name}" for name in TENSORS)
_SAVED = "Tensor grad, Tensor? y, Tensor x, Tensor weight"


@torch.library.custom_op(
    "lightning_gtl::cheb_conv",
    mutates_args=(),
    schema=f"(Tensor x, Tensor weight, Tensor? bias, bool activation, {_OPERATOR}) -> Tensor",
)
def cheb_conv_op(
    x: Tensor, weight: Tensor, bias: Tensor | None, activation: bool, backend: str, small: bool, *operator: Tensor
) -> Tensor:
    with torch.no_grad():
        return _passes.forward(x, unflatten(small, *operator), weight, bias, activation, backend)


@torch.library.custom_op(
    "lightning_gtl::cheb_conv_backward",
    mutates_args=(),
    schema=f"({_SAVED}, bool needs_x, {_OPERATOR}) -> (Tensor, Tensor, Tensor)",
)
def cheb_conv_backward_op(
    grad: Tensor,
    y: Tensor | None,
    x: Tensor,
    weight: Tensor,
    needs_x: bool,
    backend: str,
    small: bool,
    *operator: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Gradients of x (empty unless ``needs_x``), weight and bias."""
    with torch.no_grad():
        grads = _passes.backward(grad, y, x, unflatten(small, *operator), weight, needs_x, backend)
    return x.new_empty(0) if grads[0] is None else grads[0], grads[1].contiguous(), grads[2]


@torch.library.custom_op(
    "lightning_gtl::cheb_conv_values_backward", mutates_args=(), schema=f"({_SAVED}, {_OPERATOR}) -> Tensor"
)
def values_backward_op(
    grad: Tensor, y: Tensor | None, x: Tensor, weight: Tensor, backend: str, small: bool, *operator: Tensor
) -> Tensor:
    with torch.no_grad():
        return _passes.values_gradient(grad, y, x, unflatten(small, *operator), weight, backend).contiguous()


@cheb_conv_op.register_fake
def _forward_shape(x: Tensor, weight: Tensor, *_: object) -> Tensor:
    return x.new_empty(*x.shape[:-1], weight.shape[2])


@cheb_conv_backward_op.register_fake
def _backward_shapes(
    grad: Tensor, y: Tensor | None, x: Tensor, weight: Tensor, needs_x: bool, *_: object
) -> tuple[Tensor, Tensor, Tensor]:
    return x.new_empty(x.shape if needs_x else (0,)), weight.new_empty(weight.shape), weight.new_empty(weight.shape[2])


@values_backward_op.register_fake
def _values_shape(
    grad: Tensor, y: Tensor | None, x: Tensor, weight: Tensor, backend: str, small: bool, *operator: Tensor
) -> Tensor:
    return torch.empty_like(unflatten(small, *operator).matrix.values)
