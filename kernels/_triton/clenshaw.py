"""The forward pass: Clenshaw's b_k = x W_k + 2 L b_{k+1} - b_{k+2}, and y = x W_0 + L b_1 - b_2."""

import torch
import triton.language as tl
from torch import Tensor

from lightning_gtl.kernels._layout import Layout
from lightning_gtl.kernels._triton import launching, sparse
from lightning_gtl.kernels._triton.blocks import expanded, from_row, load_block, load_slabs, only_if, store_block
from lightning_gtl.kernels._triton.launching import Config, blocks_of, kernel
from lightning_gtl.kernels._triton.shape import Shape
from lightning_gtl.kernels._triton.sparse import neighbours, own_rows

CONFIGS = (
    Config(rows=128, columns=32, depth=32),
    Config(rows=128, columns=32, depth=32, gather_stages=1),
    Config(rows=128, columns=64, depth=32, most_registers=255),
    Config(rows=64, columns=64, depth=32, warps=4, most_registers=168),
    Config(rows=128, columns=16, depth=16, most_registers=80),
)


def forward(
    x: Tensor, layout: Layout, weight: Tensor, bias: Tensor | None, relu: bool, shape: Shape, config: Config
) -> Tensor:
    y = launching.allocate(x, (*x.shape[:-1], 4 * shape.out_quads >> shape.is_complex), x.dtype)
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
    count, shares = sparse.shares(layout, signals, nodes, config.rows)
    programs = count * blocks_of(out_width, config.columns)
    dense = (x, weight, orders, in_width, out_width, is_complex, terms, max(slots, 1), *ending)
    operator = sparse.entries(layout.matrix, terms)
    if sparse.in_tiles(layout, signals, nodes):
        launching.launch(clenshaw_kernel, programs, config, *shares, *operator, *dense, orders - 1, last)
        return terms
    for order in reversed(range(last, orders)):
        if order + 1 < orders:
            operator = sparse.entries_and_hubs(layout.matrix, terms, order % slots)
        launching.launch(clenshaw_kernel, programs, config, *shares, *operator, *dense, order, order)
    return terms


@kernel(features=["piece_sums", "x", "weight", "terms", "bias", "y"])
def clenshaw_kernel(
    tiles: tl.tensor,
    tile_count: int,
    span: int,
    nodes: int,
    all_rows: tl.int64,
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
    signal, first, height = own_rows(tl.program_id(0) // across, tiles, tile_count, span, nodes, all_rows)
    operator = (nodes, starts, indices, values, complex_values, piece_starts, piece_sums, piece_count)
    stride, rows = slots * quads, tl.arange(0, ROWS)
    for done in range(first_order - last_order + 1):
        order = first_order - done
        for start in tl.range(first, first + height, ROWS, disable_licm=True):
            origin, inside = signal.to(tl.int64) * nodes, rows < first + height - start
            own_terms = from_row(terms, stride, origin + start)
            total = tl.zeros((ROWS, COLUMNS), tl.float32)
            if order + 1 < orders:
                newer = from_row(terms, stride, origin) + order % slots * 4 * quads
                total = neighbours(operator, newer, stride, quads, signal, start + rows, inside, columns, GATHER_STAGES)
                older = own_terms + (order + 1) % slots * 4 * quads
                total *= tl.where(order == 0, 1.0, 2.0)
                total -= load_block(older, stride, quads, rows, only_if(inside, order + 2 < orders), columns)
            if (order == 0) & (has_bias != 0):
                # As a vector it would take the product's layout, and hold 16 registers throughout.
                total += load_block(bias, 0 * quads, quads, rows, inside, columns)
            own_x, mixing = (
                from_row(x, in_quads, origin + start),
                from_row(weight, quads, order * (in_width >> is_complex)),
            )
            for step in tl.range(0, in_width, DEPTH, num_stages=STAGES):
                inputs = step + tl.arange(0, DEPTH)
                left = load_block(own_x, in_quads, in_quads, rows, inside, inputs)
                right = load_slabs(mixing, quads, inputs >> is_complex, inputs < in_width, first_column, COLUMNS)
                total = tl.dot(left, expanded(right, inputs, is_complex), total, input_precision=PRECISION)
            if order > 0:
                store_block(own_terms + (order - 1) % slots * 4 * quads, stride, quads, rows, inside, columns, total)
            else:
                # Unlike a maximum, this lets NaN through, as torch's ReLU does.
                total = tl.where(only_if(total < 0, relu != 0), 0.0, total)
                store_block(from_row(y, quads, origin + start), quads, quads, rows, inside, columns, total)
        # The next order reads what other threads wrote, and overwrites what they read.
        tl.debug_barrier()
