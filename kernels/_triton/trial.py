"""Compares every configuration with the reference on a device, before "auto" relies on it there."""

import warnings
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from triton.runtime.errors import OutOfResources

from lightning_gtl.kernels import _reference
from lightning_gtl.kernels._layout import TILE_ROWS, Layout
from lightning_gtl.kernels._operator import SparseOperator
from lightning_gtl.kernels._triton import tuning
from lightning_gtl.kernels._triton.passes import VARIANTS, Passes

TOLERANCE = {"ieee": 1e-4, "tf32x3": 1e-4, "tf32": 2e-2}
Case = tuple[Layout, Tensor, Tensor, Tensor, Tensor]

verdicts: dict[tuple[torch.device, str], bool] = {}


def trusted(device: torch.device) -> bool:
    key = (device, tuning.precision(device))
    if key not in verdicts:
        if tuning.capturing(device):
            _warn("cannot be tried during a graph capture, so call the layer once before it", device)
            return False
        fault = _fault(*key)
        verdicts[key] = fault is None
        if fault:
            _warn(fault, device)
    return verdicts[key]


def cases(device: torch.device) -> Iterator[Case]:
    """Layout, x, weight, bias and output gradient: part-filled tiles with two signals, then a large graph with a hub.

    Their own generator leaves the caller's seed alone.
    """
    rng = np.random.default_rng(0)

    def normal(*shape: int) -> np.ndarray:
        return (rng.normal(size=shape) + 1j * rng.normal(size=shape)).astype(np.complex64)

    for signals, sizes in ((2, (37, 20, 13, 60)), (1, (TILE_ROWS + 6,))):
        graphs = []
        for size in sizes:
            present = rng.random((size, size)) < 1 / size
            present[0] = present[:, 0] = size > TILE_ROWS
            graphs.append(scipy.sparse.csr_array(normal(size, size) * present / 8))
        layout = SparseOperator.from_scipy(scipy.sparse.block_diag(graphs)).to(device).layout
        shapes = [(signals, sum(sizes), 19), (4, 19, 7), (7,), (signals, sum(sizes), 7)]
        x, weight, bias, grad = (torch.from_numpy(normal(*shape)).to(device) for shape in shapes)
        yield layout, x, weight, bias, grad


def _fault(device: torch.device, precision: str) -> str | None:
    try:
        error = np.max([error for case in cases(device) for error in _errors(*case)])
    except Exception as failure:  # whatever the compiler or the driver raises
        return f"failed to launch ({type(failure).__name__}: {failure})"
    return None if error <= TOLERANCE[precision] else f"disagrees with the reference (relative error {error:.1e})"


def _errors(layout: Layout, x: Tensor, weight: Tensor, bias: Tensor, grad: Tensor) -> Iterator[float]:
    y = _reference.forward(x, layout, weight, bias, True)
    saved = (grad, y, x, layout, weight)
    gradients = _reference.backward(*saved, True)
    yield _error(Passes(0).values_gradient(*saved), _reference.values_gradient(*saved))
    for variant in range(VARIANTS):
        # The tuner skips what this card has no room for, but the first configuration must run.
        with suppress(*[OutOfResources] if variant else []):
            yield _error(Passes(variant).forward(x, layout, weight, bias, True), y)
        with suppress(*[OutOfResources] if variant else []):
            yield from map(_error, Passes(variant).backward(*saved, True), gradients)


def _error(found: Tensor | None, wanted: Tensor | None) -> float:
    return 0.0 if found is None or wanted is None else float((found - wanted).abs().max() / wanted.abs().max())


def _warn(fault: str, device: torch.device) -> None:
    warnings.warn(f"cheb_conv's Triton back end {fault}: using the reference on {device}", stacklevel=2)
