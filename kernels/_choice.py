"""Chooses the back end for a call. numba and triton are imported only once they are chosen."""

import warnings
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Protocol

import torch
from torch import Tensor

from lightning_gtl.errors import InputError
from lightning_gtl.kernels import _reference
from lightning_gtl.kernels._layout import Layout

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


def choose_backend(name: str, x: Tensor) -> Backend:
    if name == "triton":
        return _demanded_triton(x)
    if x.is_cpu:
        from lightning_gtl.kernels import _cpu

        return _cpu
    return proven_triton(x) if x.is_cuda and x.dtype in SINGLE else _reference


def proven_triton(x: Tensor) -> Backend:
    """The Triton back end if it has passed its trial on this device, and otherwise the reference."""
    if not _has_triton():
        warnings.warn("cheb_conv is using its slow reference: install lightning-gtl[triton]", stacklevel=2)
        return _reference
    backend, trusted, _ = _triton()
    return backend if trusted(x.device) else _reference


def _demanded_triton(x: Tensor) -> Backend:
    if x.dtype not in SINGLE:
        raise InputError(f'backend "triton" takes float32 and complex64, not {x.dtype}')
    if not _has_triton():
        raise InputError('backend "triton" needs triton: install lightning-gtl[triton]')
    backend, _, interpreted = _triton()
    if not x.is_cuda and not (x.is_cpu and interpreted):
        raise InputError(f'backend "triton" needs tensors on a GPU, not on {x.device}, or TRITON_INTERPRET=1')
    return backend


@cache
def _has_triton() -> bool:
    return find_spec("triton") is not None


@cache
def _triton() -> tuple[Backend, Callable[[torch.device], bool], bool]:
    """The back end, its trial, and whether it is interpreted. Cached: import statements are too slow for every call."""
    import triton

    from lightning_gtl.kernels._triton import passes, trial

    return passes.Passes(), trial.trusted, triton.knobs.runtime.interpret
