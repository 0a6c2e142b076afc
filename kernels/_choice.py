"""Chooses the back end for a call. numba and triton are imported only once they are chosen."""

import warnings
from functools import cache
from importlib.util import find_spec
from typing import Protocol

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from lightning_gtl.errors import InputError
from lightning_gtl.kernels import _reference
from lightning_gtl.kernels._layout import Layout
from lightning_gtl.kernels._operator import SparseOperator

SINGLE = (torch.float32, torch.complex64)
TRIAL_TOLERANCE = {"ieee": 1e-4, "tf32": 2e-2}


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


def choose_backend(name: str, x: Tensor, layout: Layout) -> Backend:
    if name == "triton":
        return _demanded_triton(x, layout)
    if x.is_cpu:
        from lightning_gtl.kernels import _cpu

        return _cpu
    return proven_triton(x, layout) if x.is_cuda and x.dtype in SINGLE else _reference


def proven_triton(x: Tensor, layout: Layout) -> Backend:
    """The Triton strategy for this operator if it has passed its trial on this device, and otherwise the reference."""
    if not _has_triton():
        warnings.warn("cheb_conv is using its slow reference: install lightning-gtl[triton]", stacklevel=2)
        return _reference
    from lightning_gtl.kernels._triton import passes, tuning

    strategy = passes.strategy_for(layout)
    return strategy if _passes_trial(layout.small_graphs, x.device, tuning.precision(x.device)) else _reference


def _demanded_triton(x: Tensor, layout: Layout) -> Backend:
    if x.dtype not in SINGLE:
        raise InputError(f'backend "triton" takes float32 and complex64, not {x.dtype}')
    if not _has_triton():
        raise InputError('backend "triton" needs triton: install lightning-gtl[triton]')
    import triton

    if not x.is_cuda and not (x.is_cpu and triton.knobs.runtime.interpret):
        raise InputError(f'backend "triton" needs tensors on a GPU, not on {x.device}, or TRITON_INTERPRET=1')
    from lightning_gtl.kernels._triton.passes import strategy_for

    return strategy_for(layout)


@cache
def _has_triton() -> bool:
    return find_spec("triton") is not None


@cache
def _passes_trial(small_graphs: bool, device: torch.device, precision: str) -> bool:
    from lightning_gtl.kernels._triton.passes import strategy_for

    layout, (x, weight, bias, grad) = _trial_input(small_graphs, device)
    strategy, y = strategy_for(layout), _reference.forward(x, layout, weight, bias, True)
    expected = (y, *_reference.backward(grad, y, x, layout, weight, True))
    try:
        errors = [
            float((found - wanted).abs().max() / wanted.abs().max())
            for each in strategy.in_each_configuration(precision)
            for found, wanted in zip(
                (each.forward(x, layout, weight, bias, True), *each.backward(grad, y, x, layout, weight, True)),
                expected,
                strict=True,
            )
            if found is not None and wanted is not None
        ]
    except Exception as error:  # whatever the compiler or the driver raises
        fault = f"failed to launch ({type(error).__name__}: {error})"
    else:
        if np.max(errors) <= TRIAL_TOLERANCE[precision]:
            return True
        fault = f"disagrees with the reference (relative error {np.max(errors):.1e})"
    warnings.warn(
        f"cheb_conv's Triton strategy '{strategy.name}' {fault} on {device}: using the reference", stacklevel=2
    )
    return False


def _trial_input(small_graphs: bool, device: torch.device) -> tuple[Layout, list[Tensor]]:
    """Part-filled blocks and, in the large graph, a hub. Its own generator leaves the caller's seed alone."""
    rng = np.random.default_rng(0)

    def normal(*shape: int) -> np.ndarray:
        return (rng.normal(size=shape) + 1j * rng.normal(size=shape)).astype(np.complex64)

    graphs = []
    for size in (37, 20, 13) if small_graphs else (70,):
        present = rng.random((size, size)) < 1.5 / size
        present[0] = present[:, 0] = not small_graphs
        graphs.append(scipy.sparse.csr_array(normal(size, size) * present / 8))
    op = SparseOperator.from_scipy(scipy.sparse.block_diag(graphs)).to(device)
    shapes = [(2, 70, 19), (4, 19, 21), (21,), (2, 70, 21)]
    return op.layout, [torch.from_numpy(normal(*shape)).to(device) for shape in shapes]
