"""Compares every configuration with the reference on a device, before "auto" relies on it there.

A trial compiles what it tries, so ``cheb_conv``, its half precisions and ``cheb_filter`` are each tried at first use.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from triton.runtime.errors import OutOfResources

from lightning_gtl.kernels import _reference
from lightning_gtl.kernels._layout import HUB_DEGREE, PACK_ROWS, SMALL_NODES, Layout
from lightning_gtl.kernels._operator import SparseOperator
from lightning_gtl.kernels._triton import stepping, tuning
from lightning_gtl.kernels._triton.depthwise import FilterPasses
from lightning_gtl.kernels._triton.passes import VARIANTS, Gradients, Passes

TOLERANCE = {"ieee": 1e-4, "tf32x3": 1e-4, "tf32": 2e-2}
# Each graph's nodes. Part-filled tiles, and a large graph with a hub beside a small one.
SMALL_BATCH, MIXED_BATCH = (37, 20, 13, 60), (SMALL_NODES + 6, 9)

verdicts: dict[tuple[torch.device, str, str], bool] = {}


class Case(NamedTuple):
    """On the CPU, in single precision."""

    op: SparseOperator
    x: Tensor
    weight: Tensor
    bias: Tensor
    grad: Tensor


class TriedPasses(Passes):
    """Reads half precision only once that has passed its own trial, and until then widens it."""

    def forward(self, x: Tensor, layout: Layout, weight: Tensor, bias: Tensor | None, activation: bool) -> Tensor:
        if x.dtype != weight.dtype and not _half_trusted(x):
            x = x.float()
        return super().forward(x, layout, weight, bias, activation)

    def backward(
        self, grad: Tensor, y: Tensor | None, x: Tensor, layout: Layout, weight: Tensor, needs_x: bool
    ) -> Gradients:
        if x.dtype != weight.dtype and not _half_trusted(x):
            grad, x = grad.float(), x.float()
            y = None if y is None else y.float()
        return super().backward(grad, y, x, layout, weight, needs_x)


def conv_trusted(device: torch.device) -> bool:
    return _trusted(device, "cheb_conv's Triton back end", "the reference", _conv_errors)


def filter_trusted(device: torch.device) -> bool:
    return _trusted(device, "cheb_filter's Triton back end", "the reference", _filter_errors)


def _half_trusted(x: Tensor) -> bool:
    errors = partial(_half_errors, dtype=x.dtype)
    return _trusted(x.device, f"cheb_conv's Triton back end in {x.dtype}", "single precision", errors)


def _trusted(device: torch.device, subject: str, fallback: str, errors: Callable[..., Iterator[float]]) -> bool:
    precision = tuning.precision(device)
    key = (device, precision, subject)
    if key in verdicts:
        return verdicts[key]

    def refused(fault: str) -> bool:
        warnings.warn(f"{subject} {fault}: using {fallback} on {device}", stacklevel=2)
        return False

    if tuning.capturing(device):
        return refused("cannot be tried during a graph capture, so call it once before that")
    try:
        with torch.no_grad():
            error = np.max(list(errors(device)))
    except Exception as failure:  # whatever the compiler or the driver raises
        if _lacks_memory(failure):
            return refused("found no free memory for its trial, and will be tried again at the next call")
        verdicts[key] = False
        return refused(f"failed to launch ({type(failure).__name__}: {failure})")
    verdicts[key] = bool(error <= TOLERANCE[precision])
    return verdicts[key] or refused(f"disagrees with the reference (relative error {error:.1e})")


def _lacks_memory(failure: Exception) -> bool:
    """The driver reports it, as when it loads a binary, with a plain RuntimeError."""
    return isinstance(failure, torch.OutOfMemoryError | MemoryError) or "out of memory" in str(failure)


def case(sizes: Sequence[int], signals: int, weight_shape: tuple[int, ...], is_complex: bool) -> Case:
    """Its own generator leaves the caller's seed alone."""
    rng = np.random.default_rng(0)

    def normal(*shape: int) -> np.ndarray:
        real = rng.standard_normal(shape, np.float32)
        return real + 1j * rng.standard_normal(shape, np.float32) if is_complex else real

    graphs = []
    for size in sizes:
        # A chain holds the graph together. Its nodes lean on random others, and a large graph's on a hub.
        nodes = np.arange(1, size)
        spokes = nodes[: 2 * HUB_DEGREE * (size > SMALL_NODES)]
        rows = np.r_[nodes, nodes[::3], spokes, 0 * spokes]
        columns = np.r_[nodes - 1, rng.integers(0, size, len(nodes[::3])), 0 * spokes, spokes]
        scales = np.r_[np.full(len(rows) - 2 * len(spokes), 1 / 4), np.full(2 * len(spokes), 1 / 32)]
        values = normal(len(rows)) * scales.astype(np.float32)
        graphs.append(scipy.sparse.csr_array((values, (rows, columns)), shape=(size, size)))
    op = SparseOperator.from_scipy(scipy.sparse.block_diag(graphs))
    inputs, outputs = weight_shape[1], weight_shape[-1]
    shapes = [(signals, sum(sizes), inputs), weight_shape, (outputs,), (signals, sum(sizes), outputs)]
    return Case(op, *(torch.from_numpy(normal(*shape)) for shape in shapes))


def _conv_errors(device: torch.device) -> Iterator[float]:
    """Complex and real, narrowing and widening."""
    yield from _layer_errors(case(MIXED_BATCH, 1, (4, 19, 7), True), device, torch.complex64)
    yield from _layer_errors(case(SMALL_BATCH, 2, (4, 7, 19), False), device, torch.float32)


def _half_errors(device: torch.device, dtype: torch.dtype) -> Iterator[float]:
    """Each side's recurrence has binaries of its own."""
    for shape in ((4, 19, 7), (4, 7, 19)):
        yield from _layer_errors(case(SMALL_BATCH, 2, shape, False), device, dtype)


def _layer_errors(given: Case, device: torch.device, dtype: torch.dtype) -> Iterator[float]:
    x, grad = given.x.to(dtype), given.grad.to(dtype)
    exact = given.op.layout
    y = _reference.forward(_double(x), exact, _double(given.weight), _double(given.bias), True)
    exactly_saved = (_double(grad), _double(y.to(dtype)), _double(x), exact, _double(given.weight))
    gradients = _reference.backward(*exactly_saved, True)

    layout = given.op.to(device).layout
    x, weight, bias = (each.to(device) for each in (x, given.weight, given.bias))
    saved = (grad.to(device), y.to(dtype).to(device), x, layout, weight)
    if dtype == weight.dtype:
        yield _error(Passes(0).values_gradient(*saved), _reference.values_gradient(*exactly_saved))
    for variant in range(VARIANTS):
        # The tuner skips what this card has no room for, but the first configuration must run.
        with suppress(*[OutOfResources] if variant else []):
            yield _error(Passes(variant).forward(x, layout, weight, bias, True), y)
        with suppress(*[OutOfResources] if variant else []):
            yield from map(_error, Passes(variant).backward(*saved, True), gradients)


def filter_cases() -> Iterator[tuple[Case, int]]:
    """With the variant to run it in: every height of tile, and every configuration of the steps. Half are real."""
    for rows, is_complex in product(PACK_ROWS, (False, True)):
        yield case((rows - 3, 2), 1, (4, 7), is_complex), 0
    for variant in range(len(stepping.CONFIGS)):
        yield case(MIXED_BATCH, 1, (4, 7), variant % 2 == 0), variant


def _filter_errors(device: torch.device) -> Iterator[float]:
    for given, variant in filter_cases():
        x, weight, bias, grad = map(_double, given[1:])
        y = _reference.split_relu(_reference.filter_forward(x, given.op.layout, weight) + bias)
        gated = _reference.gate(grad, y)
        gradients = (*_reference.filter_backward(gated, x, given.op.layout, weight), gated.sum((0, 1)))

        op = given.op.to(device)
        x, weight, bias, grad = (each.to(device) for each in given[1:])
        passes = FilterPasses(op.packing, variant)
        yield _error(passes.forward(x, op.layout, weight, bias, True), y)
        yield from map(_error, passes.backward(grad, y.to(x), x, op.layout, weight, True), gradients)


def _double(tensor: Tensor) -> Tensor:
    """The reference runs so, on the CPU, where neither autocast nor TF32 rounds it."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float64))


def _error(found: Tensor | None, wanted: Tensor | None) -> float:
    """Relative to the largest number, and beyond the one rounding that the result's dtype needs."""
    if found is None or wanted is None:
        return 0.0
    error = (_double(found.cpu()) - wanted).abs() - torch.finfo(found.dtype).eps * wanted.abs()
    return float(error.max() / wanted.abs().max())
