"""The compiled loops. Every array is real and C-contiguous; a complex row is stored re, im, re, im.

Each loop goes along a row in vectors. A body's ``zero`` is a vector of zeros that sets how many lanes it handles.
"""

from collections.abc import Callable
from typing import Any

from numpy import ndarray

from lightning_gtl.kernels._cpu.compiling import compiled, inlined
from lightning_gtl.kernels._cpu.simd import (
    address,
    advanced,
    deinterleave,
    interleave,
    load,
    pointer_to,
    prefetch,
    splat,
    store,
    times_i,
    zero_unless_positive,
    zeros,
)
from lightning_gtl.kernels._cpu.thin import product

CACHED_BYTES = 2**22
AHEAD = 12  # how many entries early a neighbour's row is asked for


def along_row(narrowest: int) -> Callable[..., Any]:
    """Turns ``body(zero, at, out, *rest)`` into ``sweep(width, out, rest)``, which covers a row of any width."""

    def decorate(function: Callable[..., None]) -> Any:
        body = inlined(function)

        def sweep(width: int, out: Any, rest: Any) -> None:
            at = 0
            while at + 32 <= width:
                body(zeros(out, 32), at, out, *rest)
                at += 32
            while at + 8 <= width:
                body(zeros(out, 8), at, out, *rest)
                at += 8
            while at < width:
                body(zeros(out, narrowest), at, out, *rest)
                at += narrowest

        sweep.__qualname__ = f"{function.__name__}_sweep"
        return inlined(sweep)

    return decorate


@inlined
def _finish_step(total: Any, at: int, out: Any, scale: float, minus: Any, subtract: bool, keep: bool) -> None:
    total = total * splat(total, scale)
    if subtract:
        total = total - load(total, minus, at)
    if keep:
        total = total + load(total, out, at)
    store(total, out, at)


@along_row(narrowest=1)
def _gather_real(zero: Any, at: int, out: Any, entries: Any, source: Any, width: int, step: Any) -> None:
    count, columns, values, early = entries
    total = zero
    for entry in range(count):
        if early:
            prefetch(zero, source, columns[entry + AHEAD] * width + at)
        total = total + splat(zero, values[entry]) * load(zero, source, columns[entry] * width + at)
    _finish_step(total, at, out, *step)


@along_row(narrowest=2)
def _gather_complex(zero: Any, at: int, out: Any, entries: Any, source: Any, width: int, step: Any) -> None:
    count, columns, values, early = entries
    # Two sums keep shuffles out of the inner loop.
    by_real, by_imaginary = zero, zero
    for entry in range(count):
        if early:
            prefetch(zero, source, columns[entry + AHEAD] * width + at)
        near = load(zero, source, columns[entry] * width + at)
        by_real = by_real + splat(zero, values[2 * entry]) * near
        by_imaginary = by_imaginary + splat(zero, values[2 * entry + 1]) * near
    _finish_step(by_real + times_i(by_imaginary), at, out, *step)


@compiled
def recur(
    starts: ndarray,
    columns: ndarray,
    values: ndarray,
    base: int,
    source: ndarray,
    scale: float,
    minus: ndarray,
    keep: bool,
    out: ndarray,
) -> None:
    """out = scale L source - minus (if not empty) + out (if ``keep``). ``source`` starts at node ``base``."""
    rows, width = out.shape
    parts = values.shape[1]
    uncached = source.size * source.itemsize > CACHED_BYTES
    node_zero = address(source, -base * width)
    for row in range(rows):
        first = starts[row]
        early = uncached and starts[row + 1] + AHEAD <= len(columns)
        entries = (starts[row + 1] - first, address(columns, first), address(values, first * parts), early)
        step = (scale, address(minus, row * width), len(minus) > 0, keep)
        if parts == 1:
            _gather_real(width, address(out, row * width), (entries, node_zero, width, step))
        else:
            _gather_complex(width, address(out, row * width), (entries, node_zero, width, step))


@along_row(narrowest=2)
def _split(zero: Any, at: int, out: Any, source: Any, sign: float, plane: int) -> None:
    re, im = deinterleave(load(zero, source, at))
    im = im * splat(im, sign)
    store(re, out, at >> 1)
    store(im, out, plane + (at >> 1))
    store(re + im, out, 2 * plane + (at >> 1))


@along_row(narrowest=1)
def _copy(zero: Any, at: int, out: Any, source: Any) -> None:
    store(load(zero, source, at), out, at)


@inlined
def _to_planes(source: Any, first: int, rows: int, sign: float, planes: ndarray, group: int) -> None:
    """Rows into planes[:, :, group]: complex ones as (re, im, re + im), with im times ``sign``."""
    count, room, groups, channels = planes.shape
    for row in range(rows):
        out = address(planes, (row * groups + group) * channels)
        if count == 1:
            _copy(channels, out, (advanced(source, (first + row) * channels),))
        else:
            _split(2 * channels, out, (advanced(source, (first + row) * 2 * channels), sign, room * groups * channels))


@inlined
def _finish_output(total: Any, at: int, out: Any, bias: Any, activation: bool) -> None:
    total = total + load(total, bias, at)
    store(zero_unless_positive(total, total) if activation else total, out, at)


@along_row(narrowest=1)
def _merge_real(zero: Any, at: int, out: Any, products: Any, bias: Any, activation: bool) -> None:
    _finish_output(load(zero, products, at), at, out, bias, activation)


@along_row(narrowest=2)
def _merge_complex(zero: Any, at: int, out: Any, products: Any, plane: int, bias: Any, activation: bool) -> None:
    half, _ = deinterleave(zero)
    re, im = load(half, products, at >> 1), load(half, products, plane + (at >> 1))
    both = load(half, products, 2 * plane + (at >> 1))
    _finish_output(interleave(re - im, both - re - im), at, out, bias, activation)


@inlined
def _from_planes(products: ndarray, group: int, bias: Any, relu: bool, out: Any, first: int, rows: int) -> None:
    """The planes products[:, :, group] back into rows, with the bias and the ReLU."""
    count, room, groups, channels = products.shape
    for row in range(rows):
        given = address(products, (row * groups + group) * channels)
        if count == 1:
            _merge_real(channels, advanced(out, (first + row) * channels), (given, bias, relu))
        else:
            target = advanced(out, (first + row) * 2 * channels)
            _merge_complex(2 * channels, target, (given, room * groups * channels, bias, relu))


@compiled
def multiply(
    blas: int,
    thin: bool,
    rows: int,
    sources: ndarray,
    planes: ndarray,
    matrix: ndarray,
    products: ndarray,
    bias: ndarray,
    relu: bool,
    targets: ndarray,
    left: ndarray,
    left_planes: ndarray,
    cross: ndarray,
) -> None:
    """``Products.run``, a strip of rows at a time. ``sources`` and ``targets`` hold the addresses of arrays."""
    count, strip, groups, channels = planes.shape
    depth = groups * channels
    for first in range(0, rows, strip):
        height = min(strip, rows - first)
        for group in range(groups):
            _to_planes(pointer_to(planes, sources[group]), first, height, 1.0, planes, group)
        if len(left):
            _to_planes(address(left, 0), first, height, -1.0, left_planes, 0)
        for plane in range(count):
            given = address(planes[plane], 0)
            if len(left):
                sizes = (cross.shape[1], depth, height)
                product(blas, thin, True, sizes, address(left_planes[plane], 0), given, True, address(cross[plane], 0))
            if len(targets):
                sizes = (height, matrix.shape[2], depth)
                product(blas, thin, False, sizes, given, address(matrix[plane], 0), False, address(products[plane], 0))
        for group in range(len(targets)):
            offsets = address(bias[min(group, 1)], 0)
            _from_planes(products, group, offsets, relu, pointer_to(planes, targets[group]), first, height)


@along_row(narrowest=1)
def _gate(zero: Any, at: int, out: Any, grad: Any, y: Any, activation: bool, total: Any) -> None:
    gated = load(zero, grad, at)
    if activation:
        gated = zero_unless_positive(load(zero, y, at), gated)
        store(gated, out, at)
    store(load(zero, total, at) + gated, total, at)


@compiled
def gate(grad: ndarray, y: ndarray, out: ndarray, total: ndarray) -> None:
    """out = grad where y > 0, and total += its rows. With an empty ``y``, only adds grad's rows to the total."""
    rows, width = grad.shape
    for row in range(rows):
        at = row * width
        _gate(width, address(out, at), (address(grad, at), address(y, at), len(y) > 0, address(total, 0)))
