"""Counts, on the host, what each design launches and the bytes that its kernels ask of global memory.

A roofline counts each input and output once. These counts include the terms, and whatever several programs each read.
Caches serve part of that, so they bound the traffic to the card's memory from above. They are for each kernel's first
configuration that suits the width, in single precision, and leave out the bias and the copies that pad a row.
"""

from typing import NamedTuple

import numpy as np
import torch

from lightning_gtl.kernels._layout import HUB_DEGREE, SMALL_NODES, Csr, Layout
from lightning_gtl.kernels._operator import SparseOperator
from lightning_gtl.kernels._triton import adjoint, clenshaw, gradients, resident, sharing, stepping
from lightning_gtl.kernels._triton.launching import Config, blocks_of
from lightning_gtl.kernels._triton.shape import Shape, shape_of
from lightning_gtl.kernels._triton.tuning import fitting

QUAD_BYTES = 16
H100_PROCESSORS = 132


class Traffic(NamedTuple):
    launches: int = 0  # of Triton's kernels
    torch_launches: int = 0  # sums and copies
    streamed: int = 0  # bytes of signals, terms, weights and partial sums
    gathered: int = 0  # bytes of neighbours' rows
    operator: int = 0  # bytes of its entries and tables

    @property
    def bytes(self) -> int:
        return self.streamed + self.gathered + self.operator


class _Rows(NamedTuple):
    """Of one signal: the rows that take one path."""

    nodes: int
    entries: int
    entry_bytes: int


def total(*parts: Traffic) -> Traffic:
    return Traffic(*map(sum, zip(*parts, strict=True)))


def conv_traffic(
    op: SparseOperator,
    weight_shape: tuple[int, int, int],
    is_complex: bool,
    signals: int = 1,
    activation: bool = True,
    needs_x: bool = True,
    processors: int = H100_PROCESSORS,
) -> tuple[Traffic, Traffic]:
    """Of ``cheb_conv``'s forward pass, and of its backward pass."""
    layout, shape = op.to("cpu").layout, _shape(op, weight_shape, is_complex, signals)
    product = shape.of_product()
    input_terms = _terms(layout, layout.matrix, shape.transposed(), gated=False)
    if shape.recurs_on_input():
        forward = total(input_terms, _clenshaw(layout, layout.matrix, product))
    else:
        forward = _clenshaw(layout, layout.matrix, shape)
    if not shape.recurs_on_input(needs_x):
        return forward, total(_terms(layout, layout.adjoint, shape, activation), _products(shape, needs_x, processors))
    copy = Traffic(torch_launches=1, streamed=2 * _weight_bytes(shape))
    parts = [
        _terms(layout, layout.adjoint, product, activation),
        input_terms,
        _products(product, False, processors),
        copy,
    ]
    if needs_x:
        parts += [copy, _clenshaw(layout, layout.adjoint, shape.transposed())]
    return forward, total(*parts)


def filter_traffic(
    op: SparseOperator, weight_shape: tuple[int, int], is_complex: bool, signals: int = 1, activation: bool = False
) -> tuple[Traffic, Traffic]:
    """Of ``cheb_filter``'s forward pass, and of its backward pass."""
    op, (orders, channels) = op.to("cpu"), weight_shape
    shape = _shape(op, (orders, channels, channels), is_complex, signals)
    paths = [_resident] * (op.packing.rows > 0) + [_steps] * (not op.layout.small_graphs)
    forward = [path(op, op.layout.matrix, shape, backward=False, gated=False) for path in paths]
    backward = [path(op, op.layout.adjoint, shape, backward=True, gated=activation) for path in paths]
    return total(*forward), total(*backward, Traffic(torch_launches=len(paths) - 1))


def working_lanes(op: SparseOperator, block_rows: int, scheduled: bool = True) -> float:
    """The share of ``cheb_conv``'s gathers that fetch an entry, with the rows by degree or as they are numbered.

    A block takes as many steps as its longest row has entries. Hubs that go in pieces are left out.
    """
    layout = op.to("cpu").layout
    degrees, large = np.diff(layout.matrix.starts.numpy()), _in_steps(layout, 1)
    if scheduled:
        listed = layout.matrix.schedule.numpy()
        degrees = degrees[np.maximum(listed, ~listed)]
    degrees = np.where(large & (degrees > HUB_DEGREE), 0, degrees)
    tiles = layout.tiles.numpy()
    places = np.arange(len(degrees))
    offsets = places - np.repeat(tiles[:-1], np.diff(tiles))
    blocks = np.where(large, -1 - places // block_rows, places - offsets % block_rows)
    longest = np.maximum.reduceat(degrees, np.flatnonzero(np.r_[True, np.diff(blocks) != 0]))
    return float(degrees.sum() / max(block_rows * longest.sum(), 1))


def _shape(op: SparseOperator, weight_shape: tuple[int, int, int], is_complex: bool, signals: int) -> Shape:
    dtype = torch.complex64 if is_complex or op.dtype.is_complex else torch.float32
    x = torch.empty(signals, op.shape[0], weight_shape[1], dtype=dtype, device="meta")
    return shape_of(x, x.new_empty(weight_shape))


def _large(layout: Layout) -> np.ndarray:
    heights = np.diff(layout.tiles.numpy())
    return np.repeat(heights > SMALL_NODES, heights)


def _in_steps(layout: Layout, signals: int, orders: int = 2) -> np.ndarray:
    """Which of ``cheb_conv``'s rows take a launch for each order."""
    large = _large(layout)
    return large if sharing.paths(layout, signals, len(large), orders).tiles else np.ones_like(large)


def _rows(matrix: Csr, chosen: np.ndarray) -> _Rows:
    entries = np.diff(matrix.starts.numpy())[chosen].sum()
    return _Rows(int(chosen.sum()), int(entries), 12 if matrix.values.is_complex() else 8)


def _weight_bytes(shape: Shape) -> int:
    return shape.orders * (shape.in_width >> shape.is_complex) * shape.out_quads * QUAD_BYTES


def _sweeps(matrix: Csr, rows: _Rows, shape: Shape, config: Config, in_steps: bool) -> Traffic:
    """A recurrence's launches and sparse products on these rows, where its terms go through global memory."""
    if not rows.nodes:
        return Traffic()
    sweeps, row_bytes = shape.orders - 1, shape.out_quads * QUAD_BYTES
    pieces = matrix.pieces.shape[0] * in_steps
    # Each row's place in the schedule, the bounds of its entries, and where there are hubs those of its pieces.
    tables = rows.nodes * (4 * shape.orders + sweeps * (24 if pieces else 16))
    readers = shape.signals * blocks_of(shape.out_width, config.columns)
    return Traffic(
        launches=shape.orders + sweeps * (pieces > 0) if in_steps else 1,
        streamed=shape.signals * sweeps * 2 * pieces * row_bytes,
        gathered=shape.signals * sweeps * rows.entries * row_bytes,
        operator=readers * (tables + sweeps * rows.entries * rows.entry_bytes),
    )


def _recurrence(layout: Layout, matrix: Csr, shape: Shape, config: Config) -> Traffic:
    """Each order writes its term, and from the third on reads the one before the last."""
    steps = _in_steps(layout, shape.signals, shape.orders)
    passes = shape.orders + max(shape.orders - 2, 0)
    return total(
        _sweeps(matrix, _rows(matrix, ~steps), shape, config, in_steps=False),
        _sweeps(matrix, _rows(matrix, steps), shape, config, in_steps=True),
        Traffic(streamed=passes * shape.signals * shape.nodes * shape.out_quads * QUAD_BYTES),
    )


def _terms(layout: Layout, matrix: Csr, shape: Shape, gated: bool) -> Traffic:
    config = fitting(adjoint.CONFIGS, shape.out_width)[0]
    given = (1 + gated) * shape.signals * shape.nodes * shape.out_quads * QUAD_BYTES
    return total(_recurrence(layout, matrix, shape, config), Traffic(streamed=given))


def _clenshaw(layout: Layout, matrix: Csr, shape: Shape) -> Traffic:
    """Each order reads x once for each block of columns, and its weights once for each block of rows."""
    config = fitting(clenshaw.CONFIGS, shape.out_width)[0]
    steps = _in_steps(layout, shape.signals, shape.orders)
    tiles = layout.tiles.numpy()
    heights = np.diff(tiles)[~steps[tiles[:-1]]]
    blocks = shape.signals * int((-(-heights // config.rows)).sum())
    if len(heights) == 1 and not steps.any():
        span = sharing.lone_tile_rows(shape.nodes)
        blocks = blocks_of(shape.signals * shape.nodes, span) * blocks_of(span, config.rows)
    blocks += blocks_of(shape.signals * int(steps.sum()), config.rows)
    x = shape.signals * shape.nodes * shape.in_quads * QUAD_BYTES
    dense = shape.orders * blocks_of(shape.out_width, config.columns) * x + blocks * _weight_bytes(shape)
    return total(_recurrence(layout, matrix, shape, config), Traffic(streamed=dense))


def _products(shape: Shape, needs_x: bool, processors: int) -> Traffic:
    config = fitting(gradients.CONFIGS, shape.in_width)[0]
    rows, width = shape.signals * shape.nodes, 4 * shape.orders * shape.out_quads
    slots = blocks_of(rows, gradients.rows_per_slot(shape, config, processors))
    x = rows * shape.in_quads * QUAD_BYTES
    terms = blocks_of(shape.in_width, config.columns) * rows * 4 * width
    sums = slots * (shape.in_width + 1) * 4 * width
    streamed = terms + blocks_of(width, config.rows) * x + 2 * sums + _weight_bytes(shape)
    if needs_x:
        streamed += terms + blocks_of(rows, config.rows) * _weight_bytes(shape) + x
    return Traffic(launches=2, streamed=streamed)


def _resident(op: SparseOperator, matrix: Csr, shape: Shape, backward: bool, gated: bool) -> Traffic:
    """The signals pass once. Only the operator's entries are read at each order."""
    config = resident.config_for(op.packing.rows, backward, matrix.values.is_complex())
    rows, heights = _rows(matrix, ~_large(op.layout)), np.diff(op.packing.cuts.numpy())
    filled = int(((heights > 0) & (heights <= SMALL_NODES)).sum())
    streamed = (2 + backward + gated) * rows.nodes + shape.orders * filled
    if backward:
        streamed += 2 * (shape.orders + 1) * len(heights)
    readers = shape.signals * blocks_of(shape.out_width, config.columns)
    return Traffic(
        launches=1,
        torch_launches=int(backward),
        streamed=shape.signals * streamed * shape.out_quads * QUAD_BYTES,
        operator=readers * (16 * rows.nodes + (shape.orders - 1) * rows.entries * rows.entry_bytes),
    )


def _steps(op: SparseOperator, matrix: Csr, shape: Shape, backward: bool, gated: bool) -> Traffic:
    config = fitting(stepping.CONFIGS, shape.out_width)[0]
    rows, orders = _rows(matrix, _large(op.layout)), shape.orders
    # The source, the terms that are written, and those that are read back.
    passes = 1 + gated + (orders - 1) + max(orders - 2, 0)
    for order in range(orders):
        if settled := stepping.due(order, orders, stepping.ORDERS_PER_SUM):
            passes += 1 + (order >= settled) + (settled > 1) + backward
    blocks = blocks_of(shape.signals * shape.nodes, config.rows)
    streamed = passes * shape.signals * rows.nodes + blocks * (orders + backward * 2 * (orders + 1))
    own = Traffic(
        torch_launches=backward * (blocks_of(orders, stepping.ORDERS_PER_FOLD) + 1),
        streamed=streamed * shape.out_quads * QUAD_BYTES,
    )
    return total(_sweeps(matrix, rows, shape, config, in_steps=True), own)
