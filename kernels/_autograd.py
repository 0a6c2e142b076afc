"""Joins the passes to autograd. Eager calls go straight to them: the dispatcher costs more than a small graph does."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _has_storage
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack, is_in_torch_dispatch_mode

from lightning_gtl.kernels import _flops, _passes, _reference
from lightning_gtl.kernels._layout import Layout, unflatten
from lightning_gtl.kernels._op import TENSORS, cheb_conv_backward_op, cheb_conv_op, values_backward_op
from lightning_gtl.kernels.timing import Stopwatch

_PLAIN = (Tensor, torch.nn.Parameter)
Gradients = tuple[Tensor | None, ...]


class Context(Protocol):
    """What autograd's ``ctx`` carries from the forward pass to the backward pass."""

    saved_tensors: tuple[Tensor, ...]
    needs_input_grad: tuple[bool, ...]
    backend: str
    layout: Layout
    small_graphs: bool

    def save_for_backward(self, *tensors: Tensor | None) -> None: ...


def convolve(x: Tensor, layout: Layout, weight: Tensor, bias: Tensor | None, activation: bool, backend: str) -> Tensor:
    """The layer on checked arguments."""
    if torch.compiler.is_compiling() or Stopwatch.running is None or recording(x):
        return _convolve(x, layout, weight, bias, activation, backend)

    def layer(x: Tensor, weight: Tensor) -> Tensor:
        return _convolve(x, layout, weight, bias, activation, backend)

    chosen = "reference" if takes_plain_torch(backend) else _passes.backend_name(backend, x, weight)
    return Stopwatch.running.timed(layer, x, weight, chosen)


def _convolve(x: Tensor, layout: Layout, weight: Tensor, bias: Tensor | None, activation: bool, backend: str) -> Tensor:
    if takes_plain_torch(backend):
        with _passes.without_autocast(x):
            return _reference.forward(x.to(weight.dtype), layout, weight, bias, activation).to(x.dtype)
    if torch.compiler.is_compiling() or _watched(x, weight):
        return cheb_conv_op(x, weight, bias, activation, backend, layout.small_graphs, *layout.tensors())
    if not torch.is_grad_enabled():
        return _passes.forward(x, layout, weight, bias, activation, backend)
    return ChebConvFunction.apply(x, weight, bias, layout.matrix.values, layout, activation, backend)


def takes_plain_torch(backend: str) -> bool:
    """The reference runs outside the op, so that autograd, ``torch.func`` and exporters see plain PyTorch."""
    if backend == "reference" or torch.compiler.is_compiling():
        return backend == "reference"
    return _in_forward_mode() or (backend == "auto" and _are_functorch_transforms_active())


def _in_forward_mode() -> bool:
    """Whether any tensor may carry a tangent, which a kernel would drop."""
    return forward_ad._current_level >= 0  # noqa: SLF001


def recording(x: Tensor) -> bool:
    """Whether the call may hold no data, or be replayed on other data."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or x.is_meta:
        return True
    return is_in_torch_dispatch_mode() and any(mode.is_infra_mode() for mode in _get_current_dispatch_mode_stack())


def _watched(x: Tensor, weight: Tensor) -> bool:
    """Whether something needs to see the call as an op: a dispatch mode, a tracer, a tensor subclass or vmap."""
    if is_in_torch_dispatch_mode():
        _flops.teach_counters()
        return True
    plain = type(x) in _PLAIN and type(weight) in _PLAIN and _has_storage(x) and not x.is_meta
    return not plain or torch.jit.is_tracing() or _are_functorch_transforms_active()


def gradients(grad: Tensor, saved: Sequence[Tensor], layout: Layout, needs: Sequence[bool], backend: str) -> Gradients:
    """Of x, weight, bias and the operator's values, where ``needs`` asks for them."""
    y, x, weight = saved
    needs_x, _, needs_bias, needs_values = needs
    if torch.is_grad_enabled() or _in_forward_mode():
        # The gradients must themselves be differentiable.
        wide = grad.to(weight.dtype), None if y is None else y.to(weight.dtype), x.to(weight.dtype)
        with _passes.without_autocast(x):
            grads = _reference.backward(*wide, layout, weight, needs_x)
            grad_values = _reference.values_gradient(*wide, layout, weight) if needs_values else None
    elif _watched(grad, weight):
        operator = (backend, layout.small_graphs, *layout.tensors())
        grads = cheb_conv_backward_op(grad, y, x, weight, needs_x, *operator)
        grad_values = values_backward_op(grad, y, x, weight, *operator) if needs_values else None
    else:
        grads = _passes.backward(grad, y, x, layout, weight, needs_x, backend)
        grad_values = _passes.values_gradient(grad, y, x, layout, weight, backend) if needs_values else None
    return grads[0] if needs_x else None, grads[1], grads[2] if needs_bias else None, grad_values


class ChebConvFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Context,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        values: Tensor,
        layout: Layout,
        activation: bool,
        backend: str,
    ) -> Tensor:
        y = _passes.forward(x, layout, weight, bias, activation, backend)
        ctx.layout, ctx.backend = layout, backend
        ctx.save_for_backward(y if activation else None, x, weight)
        return y

    @staticmethod
    def backward(ctx: Context, grad: Tensor) -> Gradients:
        return *gradients(grad, ctx.saved_tensors, ctx.layout, ctx.needs_input_grad[:4], ctx.backend), None, None, None


def _save(ctx: Context, inputs: tuple, output: Tensor) -> None:
    x, weight, _, activation, ctx.backend, ctx.small_graphs, *operator = inputs
    ctx.save_for_backward(output if activation else None, x, weight, *operator)


def _differentiate(ctx: Context, grad: Tensor) -> Gradients:
    saved = ctx.saved_tensors
    layout = unflatten(ctx.small_graphs, *saved[3:])
    needs = (*ctx.needs_input_grad[:3], layout.matrix.values.requires_grad)
    *grads, grad_values = gradients(grad, saved[:3], layout, needs, ctx.backend)
    # The adjoint holds the same values again, so the matrix's gradient is the whole of it.
    return *grads, None, None, None, *(grad_values if name == "values" else None for name in TENSORS)


cheb_conv_op.register_autograd(_differentiate, setup_context=_save)
