"""The forward pass: Clenshaw's b_k = x W_k + 2 L b_{k+1} - b_{k+2}, and y = x W_0 + L b_1 - b_2."""

import torch
import triton.language as tl
from torch import Tensor

from lightning_gtl.kernels._layout import Layout
from lightning_gtl.kernels._triton import launching, sharing, sparse
from lightning_gtl.kernels._triton.blocks import (
    add_product,
    expanded,
    from_row,
    load_block,
    load_slabs,
    only_if,
    rectified,
    store_block,
)
from lightning_gtl.kernels._triton.launching import Config, blocks_of, kernel
from lightning_gtl.kernels._triton.shape import Shape
from lightning_gtl.kernels._triton.sharing import own_places, rows_at
from lightning_gtl.kernels._triton.sparse import neighbours

CONFIGS = (
    Config(rows=128, columns=32, depth=32),
    Config(rows=128, columns=32, depth=32, gather_stages=1),
    Config(rows=128, columns=64, depth=32, most_registers=255),
    Config(rows=64, columns=32, depth=32, warps=4),
    Config(rows=128, columns=16, depth=16, most_registers=80),
)


def forward(
    x: Tensor,
    layout: Layout,
    weight: Tensor,
    bias: Tensor | None,
    relu: bool,
    like: Tensor,
    shape: Shape,
    config: Config,
) -> Tensor:
    """The output has the dtype and the leading dimensions of ``like``."""
    y = launching.allocate(x, (*like.shape[:-1], 4 * shape.out_quads >> shape.is_complex), like.dtype)
    ending = (weight if bias is None else bias, int(bias is not None), int(relu), y)
    # b_k takes the place of b_{k+2}.
    _recur(x, layout, weight, ending, min(shape.orders - 1, 2), 0, shape, config)
    return y


def inner_terms(x: Tensor, layout: Layout, weight: Tensor, shape: Shape, config: Config) -> Tensor:
    """b_1 to b_{K-1}, as [B, N, K - 1, width]."""
    return _recur(x, layout, weight, (weight, 0, 0, x), shape.orders - 1, 1, shape, config)


def _recur(
    x: Tensor,
    layout: Layout,
    weight: Tensor,
    ending: tuple[Tensor, int, int, Tensor],
    slots: int,
    last: int,
    shape: Shape,
    config: Config,
) -> Tensor:
    signals, nodes, orders, in_width, out_width, out_quads, is_complex = shape
    terms = launching.allocate(x, (signals, nodes, slots, 4 * out_quads), torch.float32)
    matrix, across = layout.matrix, blocks_of(out_width, config.columns)
    dense = (x, weight, orders, in_width, out_width, is_complex, terms, max(slots, 1), *ending)
    operator = sparse.entries(matrix, terms)
    paths = sharing.paths(layout, signals, nodes, orders)
    if paths.tiles:
        count, shares = sharing.by_tiles(layout, matrix, signals, nodes)
        launching.launch(clenshaw_kernel, count * across, config, *shares, *operator, *dense, orders - 1, last)
    if paths.steps:
        count, shares = sharing.by_blocks(layout, matrix, signals, nodes, config.rows, paths.tiles)
        for order in reversed(range(last, orders)):
            if order + 1 < orders:
                operator = sparse.entries_and_hubs(matrix, terms, order % slots)
            launching.launch(clenshaw_kernel, count * across, config, *shares, *operator, *dense, order, order)
    return terms


@kernel(features=["piece_sums", "x", "weight", "terms", "bias", "y"])
def clenshaw_kernel(
    tiles: tl.tensor,
    tile_count: int,
    span: int,
    nodes: int,
    all_rows: tl.int64,
    schedule: tl.tensor,
    taken: int,
    starts: tl.tensor,
    indices: tl.tensor,
    values: tl.tensor,
    complex_values: int,
    piece_starts: tl.tensor,
    piece_sums: tl.tensor,
    piece_count: int,
    x: tl.tensor,
    weight: tl.tensor,
    orders: int,
    in_width: int,
    out_width: int,
    is_complex: int,
    terms: tl.tensor,
    slots: int,
    bias: tl.tensor,
    has_bias: int,
    relu: int,
    y: tl.tensor,
    first_order: int,
    last_order: int,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    STAGES: tl.constexpr,
    GATHER_STAGES: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Goes down the orders, with b_k in slot (k - 1) % slots. Columns are independent, so programs split them."""
    in_quads, quads, across = tl.cdiv(in_width, 4), tl.cdiv(out_width, 4), tl.cdiv(out_width, COLUMNS)
    first_column = tl.program_id(0) % across * COLUMNS
    columns = first_column + tl.arange(0, COLUMNS)
    shares = (tiles, tile_count, span, nodes, all_rows, schedule, taken)
    signal, first, height = own_places(shares, tl.program_id(0) // across)
    operator = (nodes, starts, indices, values, complex_values, piece_starts, piece_sums, piece_count)
    origin, stride = signal.to(tl.int64) * nodes, slots * quads
    x, y, terms = from_row(x, in_quads, origin), from_row(y, quads, origin), from_row(terms, stride, origin)
    for done in range(first_order - last_order + 1):
        order = first_order - done
        for start in tl.range(first, first + height, ROWS, disable_licm=True):
            rows, inside = rows_at(shares, start, first + height, ROWS)
            total = tl.zeros((ROWS, COLUMNS), tl.float32)
            if order + 1 < orders:
                newer = terms + order % slots * 4 * quads
                total = neighbours(operator, newer, stride, quads, signal, rows, inside, columns, GATHER_STAGES)
                older = terms + (order + 1) % slots * 4 * quads
                total *= tl.where(order == 0, 1.0, 2.0)
                total -= load_block(older, stride, quads, rows, only_if(inside, order + 2 < orders), columns)
            if (order == 0) & (has_bias != 0):
                # As a vector it would take the product's layout, and hold 16 registers throughout.
                total += load_block(bias, 0 * quads, quads, rows, inside, columns)
            mixing = from_row(weight, quads, order * (in_width >> is_complex))
            for step in tl.range(0, in_width, DEPTH, num_stages=STAGES):
                inputs = step + tl.arange(0, DEPTH)
                left = load_block(x, in_quads, in_quads, rows, inside, inputs)
                right = load_slabs(mixing, quads, inputs >> is_complex, inputs < in_width, first_column, COLUMNS)
                total = add_product(total, left, expanded(right, inputs, is_complex), PRECISION)
            if order > 0:
                store_block(terms + (order - 1) % slots * 4 * quads, stride, quads, rows, inside, columns, total)
            else:
                store_block(y, quads, quads, rows, inside, columns, rectified(total, relu))
        # The next order reads what other threads wrote, and overwrites what they read.
        tl.debug_barrier()
