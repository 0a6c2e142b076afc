"""Chooses the back end for a call. numba and triton are imported only once they are chosen."""

import warnings
from functools import cache
from importlib.util import find_spec
from types import ModuleType
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from lightning_gtl.errors import InputError
from lightning_gtl.kernels import _reference
from lightning_gtl.kernels._layout import Layout, Packing

SINGLE = (torch.float32, torch.complex64)


class Backend(Protocol):
    """Takes contiguous tensors of one dtype; only the operator may be real where they are complex.

    x, y and their gradients are [B, N, C]: B signals on the one operator, with B and N of 1 or more. Grad mode is off.
    Three members are optional. With ``takes_half = True``, real signals may come in half precision, and leave in it,
    while the rest stays single. With ``takes_any_rank = True``, both passes get the caller's [..., N, C], which spares
    the host some views, and must not return views. ``values_gradient`` replaces the reference's.
    """

    def forward(self, x: Tensor, layout: Layout, weight: Tensor, bias: Tensor | None, activation: bool) -> Tensor: ...

    def backward(
        self, grad: Tensor, y: Tensor | None, x: Tensor, layout: Layout, weight: Tensor, needs_x: bool
    ) -> tuple[Tensor | None, Tensor, Tensor]: ...


class FilterBackend(Protocol):
    """The same for ``cheb_filter``, with a weight [K, C]. The bias's gradient is empty unless it is needed."""

    def forward(self, x: Tensor, layout: Layout, weight: Tensor, bias: Tensor | None, activation: bool) -> Tensor: ...

    def backward(
        self, grad: Tensor, y: Tensor | None, x: Tensor, layout: Layout, weight: Tensor, needs_bias: bool
    ) -> tuple[Tensor, Tensor, Tensor]: ...


class Unfused:
    """A module's ``filter_forward`` and ``filter_backward``, with the bias and the ReLU left to torch."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def forward(self, x: Tensor, layout: Layout, weight: Tensor, bias: Tensor | None, activation: bool) -> Tensor:
        y = self._module.filter_forward(x, layout, weight)
        if bias is not None:
            y = y + bias
        return _reference.split_relu(y) if activation else y

    def backward(
        self, grad: Tensor, y: Tensor | None, x: Tensor, layout: Layout, weight: Tensor, needs_bias: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        grad = _reference.gate(grad, y)
        grad_x, grad_weight = self._module.filter_backward(grad, x, layout, weight)
        return grad_x, grad_weight, grad.flatten(0, -2).sum(0) if needs_bias else weight.new_empty(0)


REFERENCE_FILTER = Unfused(_reference)


def choose_backend(name: str, x: Tensor) -> Backend:
    if name == "triton":
        _check_triton(x)
        return _triton().passes.Passes()
    if x.is_cpu:
        from lightning_gtl.kernels import _cpu

        return _cpu
    return proven_triton(x) if x.is_cuda and x.dtype in SINGLE else _reference


def choose_filter(name: str, x: Tensor, packing: Packing) -> FilterBackend:
    if not x.numel():
        return REFERENCE_FILTER
    if name == "triton":
        _check_triton(x)
        return _triton().depthwise.FilterPasses(packing)
    if x.is_cpu:
        from lightning_gtl.kernels._cpu import depthwise

        return Unfused(depthwise)
    return proven_filter(x, packing) if x.is_cuda and x.dtype in SINGLE else REFERENCE_FILTER


def proven_triton(x: Tensor) -> Backend:
    """The Triton back end if it has passed its trial on this device, and otherwise the reference."""
    if _found_triton("cheb_conv") and _triton().trial.conv_trusted(x.device):
        return _triton().trial.TriedPasses()
    return _reference


def proven_filter(x: Tensor, packing: Packing) -> FilterBackend:
    if _found_triton("cheb_filter") and _triton().trial.filter_trusted(x.device):
        return _triton().depthwise.FilterPasses(packing)
    return REFERENCE_FILTER


def _found_triton(caller: str) -> bool:
    if not _has_triton():
        warnings.warn(f"{caller} is using its slow reference: install lightning-gtl[triton]", stacklevel=3)
    return _has_triton()


def _check_triton(x: Tensor) -> None:
    if x.dtype not in SINGLE:
        raise InputError(f'backend "triton" takes float32 and complex64, not {x.dtype}')
    if not _has_triton():
        raise InputError('backend "triton" needs triton: install lightning-gtl[triton]')
    if not x.is_cuda and not (x.is_cpu and _triton().interpreted):
        raise InputError(f'backend "triton" needs tensors on a GPU, not on {x.device}, or TRITON_INTERPRET=1')


@cache
def _has_triton() -> bool:
    return find_spec("triton") is not None


class _Triton(NamedTuple):
    passes: ModuleType
    depthwise: ModuleType
    trial: ModuleType
    interpreted: bool


@cache
def _triton() -> _Triton:
    """Cached: import statements are too slow for every call."""
    import triton

    from lightning_gtl.kernels._triton import depthwise, passes, trial

    return _Triton(passes, depthwise, trial, triton.knobs.runtime.interpret)
