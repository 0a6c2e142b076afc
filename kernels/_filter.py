"""``cheb_filter``: checks its arguments, and joins the back ends to autograd as a ``torch.library`` op."""

from types import ModuleType

import torch
from jaxtyping import Inexact
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from lightning_gtl.errors import InputError
from lightning_gtl.kernels import _reference
from lightning_gtl.kernels._autograd import Context, Gradients, takes_plain_torch
from lightning_gtl.kernels._conv import check_kinds, common_dtype, layout_for
from lightning_gtl.kernels._layout import unflatten
from lightning_gtl.kernels._op import TENSORS
from lightning_gtl.kernels._operator import SparseOperator
from lightning_gtl.kernels._passes import as_signals, dense, without_autocast

_OPERATOR = ", ".join(f"Tensor {name}" for name in TENSORS)


def cheb_filter(
    x: Inexact[Tensor, "*signals nodes channels"],
    op: SparseOperator,
    weight: Inexact[Tensor, "orders channels"],
    *,
    backend: str = "auto",
) -> Inexact[Tensor, "*signals nodes channels"]:
    """A depthwise Chebyshev filter, ``sum_k (T_k(L) @ x) * weight[k]``: each channel has its own polynomial.

    No channels mix, so an order costs one sparse product. No term is kept for the backward pass, so the memory does
    not grow with K. Gradients of the operator's values, second derivatives, forward mode and ``torch.func`` go through
    the reference, which keeps them all. The ops are ``lightning_gtl::cheb_filter`` and ``cheb_filter_backward``.

    Args:
        x: node features [..., N, C]. Leading dimensions are signals that share the operator.
        op: the operator L [N, N]. It is used in the precision of ``weight``.
        weight: [K, C], in double precision if and only if ``x`` is. Half precision is computed in single.
        backend: "reference" (plain PyTorch), "cpu" (numba), or "auto", which is plain PyTorch off the CPU.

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
    tensors = {"x": x, "weight": weight}
    check_kinds(tensors, op.device, backend)
    if backend == "triton":
        raise InputError('cheb_filter has no back end "triton": use "auto"')
    if x.dim() < 2 or x.shape[-2] != op.shape[0]:
        raise InputError(f"x must be [..., N, C] with the operator's N = {op.shape[0]}, not {list(x.shape)}")
    if weight.dim() != 2 or weight.shape[1] != x.shape[-1] or not weight.shape[0]:
        raise InputError(f"weight must be [K, C] with K from 1 and x's C = {x.shape[-1]}, not {list(weight.shape)}")
    dtype = common_dtype(tensors, op.dtype.is_complex)
    x, weight, layout = x.to(dtype), weight.to(dtype), layout_for(op.layout, dtype)
    values = layout.matrix.values
    if takes_plain_torch(backend) or values.requires_grad or _has_tangent(x, weight, values):
        with without_autocast(x):
            return _reference.filter_forward(x, layout, weight)
    return _filter_op(x, weight, *layout.tensors())


def _has_tangent(*tensors: Tensor) -> bool:
    return not torch.compiler.is_compiling() and any(unpack_dual(each).tangent is not None for each in tensors)


def _backend(x: Tensor) -> ModuleType:
    if not (x.is_cpu and x.numel()):
        return _reference
    from lightning_gtl.kernels._cpu import depthwise

    return depthwise


@torch.library.custom_op(
    "lightning_gtl::cheb_filter", mutates_args=(), schema=f"(Tensor x, Tensor weight, {_OPERATOR}) -> Tensor"
)
def _filter_op(x: Tensor, weight: Tensor, *operator: Tensor) -> Tensor:
    with torch.no_grad(), without_autocast(x):
        return _backend(x).filter_forward(as_signals(x, x.dtype), unflatten(False, *operator), dense(weight)).view_as(x)


@torch.library.custom_op(
    "lightning_gtl::cheb_filter_backward",
    mutates_args=(),
    schema=f"(Tensor grad, Tensor x, Tensor weight, {_OPERATOR}) -> (Tensor, Tensor)",
)
def _backward_op(grad: Tensor, x: Tensor, weight: Tensor, *operator: Tensor) -> tuple[Tensor, Tensor]:
    with torch.no_grad(), without_autocast(x):
        signals = as_signals(grad, x.dtype), as_signals(x, x.dtype)
        grad_x, grad_weight = _backend(x).filter_backward(*signals, unflatten(False, *operator), dense(weight))
    return grad_x.view_as(x), grad_weight


@_filter_op.register_fake
def _forward_shape(x: Tensor, *_: Tensor) -> Tensor:
    return x.new_empty(x.shape)


@_backward_op.register_fake
def _backward_shapes(grad: Tensor, x: Tensor, weight: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), weight.new_empty(weight.shape)


def _save(ctx: Context, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _differentiate(ctx: Context, grad: Tensor) -> Gradients:
    x, weight, *operator = ctx.saved_tensors
    if torch.is_grad_enabled():
        # create_graph=True: the gradients must themselves be differentiable.
        with without_autocast(x):
            grads = _reference.filter_backward(grad, x, unflatten(False, *operator), weight)
    else:
        grads = _backward_op(grad, x, weight, *operator)
    return *grads, *(None for _ in operator)


_filter_op.register_autograd(_differentiate, setup_context=_save)
