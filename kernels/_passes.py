"""Brings a call's tensors into the form that back ends take, and their results back. Nothing here is differentiated."""

from contextlib import AbstractContextManager, nullcontext
from types import ModuleType

import torch
from torch import Tensor

from lightning_gtl.kernels import _reference
from lightning_gtl.kernels._choice import Backend, choose_backend
from lightning_gtl.kernels._layout import Layout

_UNCHANGED = nullcontext()


def forward(x: Tensor, layout: Layout, weight: Tensor, bias: Tensor | None, activation: bool, name: str) -> Tensor:
    backend, dtype, flatten = _choose(name, x, weight)
    bias = None if bias is None else dense(bias)
    with without_autocast(x):
        y = backend.forward(as_signals(x, dtype, flatten), layout, _readable(weight, backend), bias, activation)
    return _shaped_like(x, y, flatten)


def backward(
    grad: Tensor, y: Tensor | None, x: Tensor, layout: Layout, weight: Tensor, needs_x: bool, name: str
) -> tuple[Tensor | None, Tensor, Tensor]:
    backend, dtype, flatten = _choose(name, x, weight)
    grad, y = as_signals(grad, dtype, flatten), None if y is None else as_signals(y, dtype, flatten)
    with without_autocast(x):
        grads = backend.backward(grad, y, as_signals(x, dtype, flatten), layout, _readable(weight, backend), needs_x)
    return None if grads[0] is None else _shaped_like(x, grads[0], flatten), grads[1], grads[2]


def values_gradient(grad: Tensor, y: Tensor | None, x: Tensor, layout: Layout, weight: Tensor, name: str) -> Tensor:
    backend, *_ = _choose(name, x, weight)
    given = (
        as_signals(grad, weight.dtype),
        None if y is None else as_signals(y, weight.dtype),
        as_signals(x, weight.dtype),
    )
    with without_autocast(x):
        return getattr(backend, "values_gradient", _reference.values_gradient)(*given, layout, dense(weight))


def autocasting(x: Tensor) -> bool:
    if x.is_cpu:  # x.device is slow to build
        return torch.is_autocast_enabled("cpu")
    return not x.is_meta and torch.is_autocast_enabled(x.device.type)


def without_autocast(x: Tensor) -> AbstractContextManager[object]:
    return torch.autocast(x.device.type, enabled=False) if autocasting(x) else _UNCHANGED


def _choose(name: str, x: Tensor, weight: Tensor) -> tuple[Backend, torch.dtype, bool]:
    """The back end, the dtype in which it gets the signals, and whether they must be reshaped to [B, N, C]."""
    backend = choose_backend(name, weight) if x.numel() else _reference
    dtype = x.dtype if getattr(backend, "takes_half", False) else weight.dtype
    return backend, dtype, not getattr(backend, "takes_any_rank", False)


def backend_name(name: str, x: Tensor, weight: Tensor) -> str:
    """Of the one that a call gets. Triton's is an object, and the others are modules."""
    backend, *_ = _choose(name, x, weight)
    return backend.__name__.rpartition("._")[2] if isinstance(backend, ModuleType) else "triton"


def _readable(weight: Tensor, backend: Backend) -> Tensor:
    """With ``takes_transposed = True``, a back end reads real weights as linear modules hold them: [K, Cout, Cin]."""
    if getattr(backend, "takes_transposed", False) and not (weight.is_complex() or weight.is_neg()):
        _, inputs, outputs = weight.shape
        if weight.stride() == (inputs * outputs, 1, inputs):
            return weight
    return dense(weight)


def dense(tensor: Tensor) -> Tensor:
    if tensor.is_conj() or tensor.is_neg():
        tensor = tensor.resolve_conj().resolve_neg()
    return tensor.contiguous()


def as_signals(tensor: Tensor, dtype: torch.dtype, flatten: bool = True) -> Tensor:
    tensor = dense(tensor if tensor.dtype == dtype else tensor.to(dtype))
    if not flatten:
        return tensor
    return tensor.unsqueeze(0) if tensor.dim() == 2 else tensor.flatten(0, -3)


def _shaped_like(x: Tensor, signals: Tensor, flattened: bool) -> Tensor:
    if signals.dtype != x.dtype:
        signals = signals.to(x.dtype)
    # Detached, since autograd would forbid in-place changes to an output that it knew for a view.
    return signals.view(*x.shape[:-1], signals.shape[-1]).detach() if flattened else signals
