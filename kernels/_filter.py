"""``cheb_filter``: checks its arguments, and joins the back ends to autograd as a ``torch.library`` op."""

from typing import Any, Protocol

import torch
from jaxtyping import Inexact
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from lightning_gtl.errors import InputError
from lightning_gtl.kernels import _flops
from lightning_gtl.kernels._autograd import Gradients, takes_plain_torch
from lightning_gtl.kernels._choice import REFERENCE_FILTER, FilterBackend, choose_filter
from lightning_gtl.kernels._conv import check_kinds, common_dtype, layout_for
from lightning_gtl.kernels._layout import Layout, Packing, unflatten
from lightning_gtl.kernels._op import TENSORS
from lightning_gtl.kernels._operator import SparseOperator
from lightning_gtl.kernels._passes import as_signals, dense, without_autocast

_CONSTANTS = "str backend, bool small_graphs, int pack_rows"
_OPERATOR = ", ".join([_CONSTANTS, *(f"Tensor {name}" for name in ["pack_cuts", *TENSORS])])
_SAVED = "Tensor grad, Tensor? y, Tensor x, Tensor weight"


def cheb_filter(
    x: Inexact[Tensor, "*signals nodes channels"],
    op: SparseOperator,
    weight: Inexact[Tensor, "orders channels"],
    bias: Inexact[Tensor, " channels"] | None = None,
    activation: bool = False,
    *,
    backend: str = "auto",
) -> Inexact[Tensor, "*signals nodes channels"]:
    """A depthwise Chebyshev filter, ``sum_k (T_k(L) @ x) * weight[k] + bias``: each channel has its own polynomial.

    No channels mix, so an order costs one sparse product. No term is kept for the backward pass, so only the weight's
    gradient grows with K. Gradients of the operator's values, second derivatives, forward mode and ``torch.func`` go
    through the reference, which keeps all terms. The ops are ``lightning_gtl::cheb_filter`` and
    ``cheb_filter_backward``.

    On a GPU, all graphs of up to 1,024 nodes run in one launch, and larger ones in a launch for each order. After the
    first call nothing waits for the device. Those kernels have been interpreted and compiled, but never run on a GPU.

    Args:
        x: node features [..., N, C]. Leading dimensions are signals that share the operator.
        op: the operator L [N, N]. It is used in the precision of ``weight``.
        weight: [K, C], in double precision if and only if ``x`` is. Half precision is computed in single.
        bias: [C], likewise.
        activation: whether to apply a ReLU, which acts on real and imaginary parts separately.
        backend: "reference" (plain PyTorch), "cpu" (numba), "triton", or "auto" to choose by device.

    Returns:
        [..., N, C] in single or double precision, complex if any argument is.

    Examples:
        >>> import scipy.sparse
        >>> import torch
        >>> from lightning_gtl.kernels import SparseOperator, cheb_filter
        >>> swap = SparseOperator.from_scipy(scipy.sparse.csr_array([[0.0, 1], [1, 0]]))
        >>> cheb_filter(torch.tensor([[1.0, 1], [2, 2]]), swap, torch.tensor([[1.0, 0], [0, 1]])).tolist()
        [[1.0, 2.0], [2.0, 1.0]]
    """
    if not isinstance(op, SparseOperator):
        raise InputError(f"op must be a SparseOperator, not a {type(op).__name__}: see SparseOperator.from_scipy")
    if not isinstance(activation, bool):
        raise InputError(f"activation must be True or False, not {activation!r}")
    tensors = {"x": x, "weight": weight} if bias is None else {"x": x, "weight": weight, "bias": bias}
    check_kinds(tensors, op.device, backend)
    _check_shapes(x, op.shape[0], weight, bias)
    dtype = common_dtype(tensors, op.dtype.is_complex)
    x, weight = x.to(dtype), weight.to(dtype)
    bias = None if bias is None else bias.to(dtype)
    layout = layout_for(op.layout, dtype)
    values = layout.matrix.values
    learns_values = values.requires_grad and torch.is_grad_enabled()
    if takes_plain_torch(backend) or learns_values or _has_tangent(*tensors.values(), values):
        with without_autocast(x):
            return REFERENCE_FILTER.forward(x, layout, weight, bias, activation)
    if not torch.compiler.is_compiling() and is_in_torch_dispatch_mode():
        _flops.teach_counters()
    operator = (backend, layout.small_graphs, op.packing.rows, op.packing.cuts, *layout.tensors())
    return _filter_op(x, weight, bias, activation, *operator)


def _check_shapes(x: Tensor, nodes: int, weight: Tensor, bias: Tensor | None) -> None:
    if x.dim() < 2 or x.shape[-2] != nodes:
        raise InputError(f"x must be [..., N, C] with the operator's N = {nodes}, not {list(x.shape)}")
    if weight.dim() != 2 or weight.shape[1] != x.shape[-1] or not weight.shape[0]:
        raise InputError(f"weight must be [K, C] with K from 1 and x's C = {x.shape[-1]}, not {list(weight.shape)}")
    if bias is not None and bias.shape != (x.shape[-1],):
        raise InputError(f"bias must be [C] with x's C = {x.shape[-1]}, not {list(bias.shape)}")


def _has_tangent(*tensors: Tensor) -> bool:
    return not torch.compiler.is_compiling() and any(unpack_dual(each).tangent is not None for each in tensors)


def _prepared(
    x: Tensor, backend: str, small_graphs: bool, rows: int, cuts: Tensor, *tensors: Tensor
) -> tuple[FilterBackend, Layout]:
    return choose_filter(backend, x, Packing(cuts, rows)), unflatten(small_graphs, *tensors)


@torch.library.custom_op(
    "lightning_gtl::cheb_filter",
    mutates_args=(),
    schema=f"(Tensor x, Tensor weight, Tensor? bias, bool activation, {_OPERATOR}) -> Tensor",
)
def _filter_op(x: Tensor, weight: Tensor, bias: Tensor | None, activation: bool, *operator: Any) -> Tensor:
    backend, layout = _prepared(x, *operator)
    bias = None if bias is None else dense(bias)
    with torch.no_grad(), without_autocast(x):
        y = backend.forward(as_signals(x, x.dtype), layout, dense(weight), bias, activation)
    # Detached, since autograd would forbid in-place changes to an output that it knew for a view.
    return y.view_as(x).detach()


@torch.library.custom_op(
    "lightning_gtl::cheb_filter_backward",
    mutates_args=(),
    schema=f"({_SAVED}, bool needs_bias, {_OPERATOR}) -> (Tensor, Tensor, Tensor)",
)
def _backward_op(
    grad: Tensor, y: Tensor | None, x: Tensor, weight: Tensor, needs_bias: bool, *operator: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """Gradients of x, weight and bias. The last is empty unless ``needs_bias``."""
    backend, layout = _prepared(x, *operator)
    with torch.no_grad(), without_autocast(x):
        signals = as_signals(grad, x.dtype), None if y is None else as_signals(y, x.dtype), as_signals(x, x.dtype)
        grad_x, grad_weight, grad_bias = backend.backward(*signals, layout, dense(weight), needs_bias)
    return grad_x.view_as(x), grad_weight, grad_bias


@_filter_op.register_fake
def _forward_shape(x: Tensor, *_: object) -> Tensor:
    return x.new_empty(x.shape)


@_backward_op.register_fake
def _backward_shapes(
    grad: Tensor, y: Tensor | None, x: Tensor, weight: Tensor, needs_bias: bool, *_: object
) -> tuple[Tensor, Tensor, Tensor]:
    return x.new_empty(x.shape), weight.new_empty(weight.shape), weight.new_empty(weight.shape[1] if needs_bias else 0)


class _Context(Protocol):
    saved_tensors: tuple[Tensor, ...]
    needs_input_grad: tuple[bool, ...]
    constants: tuple[str, bool, int]

    def save_for_backward(self, *tensors: Tensor | None) -> None: ...


def _save(ctx: _Context, inputs: tuple, output: Tensor) -> None:
    x, weight, _, activation, backend, small_graphs, rows, *operator = inputs
    ctx.constants = backend, small_graphs, rows
    ctx.save_for_backward(output if activation else None, x, weight, *operator)


def _differentiate(ctx: _Context, grad: Tensor) -> Gradients:
    y, x, weight, cuts, *tensors = ctx.saved_tensors
    needs_bias = ctx.needs_input_grad[2]
    if torch.is_grad_enabled() or _has_tangent(grad):
        # The gradients must themselves be differentiable.
        with without_autocast(x):
            grads = REFERENCE_FILTER.backward(grad, y, x, unflatten(False, *tensors), weight, needs_bias)
    else:
        grads = _backward_op(grad, y, x, weight, needs_bias, *ctx.constants, cuts, *tensors)
    return *grads[:2], grads[2] if needs_bias else None, *(None for _ in ctx.needs_input_grad[3:])


_filter_op.register_autograd(_differentiate, setup_context=_save)
