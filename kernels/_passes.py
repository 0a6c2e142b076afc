"""Brings a call's tensors into the form that back ends take, and their results back. Nothing here is differentiated."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from lightning_gtl.kernels import _reference
from lightning_gtl.kernels._choice import Backend, choose_backend
from lightning_gtl.kernels._layout import Layout

_UNCHANGED = nullcontext()


def forward(x: Tensor, layout: Layout, weight: Tensor, bias: Tensor | None, activation: bool, name: str) -> Tensor:
    backend, dtype = _choose(name, x, layout, weight)
    with without_autocast(x):
        y = backend.forward(
            _signals(x, dtype), layout, _dense(weight), None if bias is None else _dense(bias), activation
        )
    return _shaped_like(x, y)


def backward(
    grad: Tensor, y: Tensor | None, x: Tensor, layout: Layout, weight: Tensor, needs_x: bool, name: str
) -> tuple[Tensor | None, Tensor, Tensor]:
    backend, dtype = _choose(name, x, layout, weight)
    given = _signals(grad, dtype), None if y is None else _signals(y, dtype), _signals(x, dtype)
    with without_autocast(x):
        grad_x, grad_weight, grad_bias = backend.backward(*given, layout, _dense(weight), needs_x)
    return None if grad_x is None else _shaped_like(x, grad_x), grad_weight, grad_bias


def values_gradient(grad: Tensor, y: Tensor | None, x: Tensor, layout: Layout, weight: Tensor, name: str) -> Tensor:
    backend, _ = _choose(name, x, layout, weight)
    given = _signals(grad, weight.dtype), None if y is None else _signals(y, weight.dtype), _signals(x, weight.dtype)
    with without_autocast(x):
        return getattr(backend, "values_gradient", _reference.values_gradient)(*given, layout, _dense(weight))


def autocasting(x: Tensor) -> bool:
    kind = x.device.type
    return kind != "meta" and torch.is_autocast_enabled(kind)


def without_autocast(x: Tensor) -> AbstractContextManager[object]:
    return torch.autocast(x.device.type, enabled=False) if autocasting(x) else _UNCHANGED


def _choose(name: str, x: Tensor, layout: Layout, weight: Tensor) -> tuple[Backend, torch.dtype]:
    """The back end, and the dtype in which it gets the signals. Only x can be in half precision."""
    backend = choose_backend(name, weight, layout) if x.numel() else _reference
    return backend, x.dtype if getattr(backend, "takes_half", False) else weight.dtype


def _dense(tensor: Tensor) -> Tensor:
    if tensor.is_conj() or tensor.is_neg():
        tensor = tensor.resolve_conj().resolve_neg()
    return tensor.contiguous()


def _signals(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """[..., N, C] as contiguous [B, N, C]."""
    tensor = _dense(tensor if tensor.dtype == dtype else tensor.to(dtype))
    if tensor.dim() == 2:
        return tensor.unsqueeze(0)
    return tensor if tensor.dim() == 3 else tensor.flatten(0, -3)


def _shaped_like(x: Tensor, signals: Tensor) -> Tensor:
    if signals.dtype != x.dtype:
        signals = signals.to(x.dtype)
    if x.dim() != 3:
        signals = signals.squeeze(0) if x.dim() == 2 else signals.unflatten(0, x.shape[:-2])
    return signals.detach()  # autograd would forbid in-place changes to an output that it knew for a view
