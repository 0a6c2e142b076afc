"""The bytes that forward plus backward move to and from a core's own cache. They are counted, not measured.

A tile whose terms fit ``CACHED_BYTES`` costs only its inputs, outputs and entries. In a larger one every array of
every order is counted, and a gathered row once for each entry: the most, if no neighbours lie close in memory.
"""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from lightning_gtl.kernels._cpu.depthwise import strip_cuts
from lightning_gtl.kernels._cpu.plan import plan_for
from lightning_gtl.kernels._cpu.stages import CACHED_BYTES
from lightning_gtl.kernels._layout import Layout


def conv_bytes(x: Tensor, layout: Layout, weight: Tensor, activation: bool) -> int:
    orders, inputs, outputs = weight.shape
    size = x.element_size()
    narrow, total = min(inputs, outputs) * size, 0
    # To stay on the narrower side, a widening layer's backward pass recurs twice.
    sweeps = (2 + (inputs < outputs)) * (orders - 1)
    for rows, entries, operator in _tiles(layout):
        total += rows * size * (3 * inputs + (2 + activation) * outputs) + 2 * operator
        if (orders - 1) * rows * narrow > CACHED_BYTES:
            # The terms wait in memory for the products, and so does the gated gradient.
            total += 2 * rows * (sweeps * narrow + activation * outputs * size)
        if orders > 1 and rows * narrow > CACHED_BYTES:
            # A sweep also gathers from memory, and reads an older term and the operator there.
            total += sweeps * ((entries + rows) * narrow + operator) - 2 * operator
    return _signals(x) * total + _weight_bytes(weight, _signals(x) * x.shape[-2])


def _weight_bytes(weight: Tensor, rows: int) -> int:
    """Past the cache, each strip of rows reads the planes in both passes, and reads and writes the gradient's."""
    parts = 1 + weight.is_complex()
    planes = weight.nbytes // parts * (2 * parts - 1)
    strip = plan_for(weight.shape, parts, weight.element_size() // parts, False, True).strip
    return 3 * weight.nbytes + (4 * planes * -(-rows // strip) if planes > CACHED_BYTES else 0)


def filter_bytes(x: Tensor, layout: Layout, weight: Tensor) -> int:
    orders, channels = weight.shape
    real = x.element_size() // (1 + x.is_complex())
    strips, total = real * np.diff(strip_cuts(channels * (1 + x.is_complex()), real)), 0
    for rows, entries, operator in _tiles(layout):
        total += 5 * rows * channels * x.element_size() + 2 * operator
        for width in strips.tolist():
            if rows * width > CACHED_BYTES:
                # Besides its gathers, an order touches 3 arrays forward and 5 backward. Copies in and out touch 5.
                total += (orders - 1) * (2 * (entries * width + operator) + 8 * rows * width) + 5 * rows * width
    return _signals(x) * total + 3 * weight.nbytes


def _signals(x: Tensor) -> int:
    return x.shape[:-2].numel()


def _tiles(layout: Layout) -> Iterator[tuple[int, int, int]]:
    """Each one's rows, its entries, and the bytes of its part of the matrix."""
    cuts, matrix = layout.tiles.numpy(), layout.matrix
    entry = matrix.columns.element_size() + matrix.values.element_size()
    for rows, entries in zip(np.diff(cuts).tolist(), np.diff(matrix.starts.numpy()[cuts]).tolist(), strict=True):
        yield rows, entries, entries * entry + rows * matrix.starts.element_size()
