"""The recurrence that keeps its terms. In the backward pass U_0 is the gated gradient, and U_k = T_k(L^H) U_0."""

import torch
import triton.language as tl
from torch import Tensor

from lightning_gtl.kernels._layout import Layout
from lightning_gtl.kernels._triton import launching, sharing, sparse
from lightning_gtl.kernels._triton.blocks import from_row, load_block, load_gated, store_block
from lightning_gtl.kernels._triton.launching import Config, blocks_of, kernel
from lightning_gtl.kernels._triton.shape import Shape
from lightning_gtl.kernels._triton.sharing import own_places, rows_at
from lightning_gtl.kernels._triton.sparse import neighbours

CONFIGS = (
    Config(rows=128, columns=32),
    Config(rows=128, columns=32, gather_stages=5),
    Config(rows=16, columns=64, warps=4, gather_stages=1, most_registers=96),
    Config(rows=128, columns=16, most_registers=64),
)


def terms_of(grad: Tensor, y: Tensor | None, layout: Layout, shape: Shape, config: Config) -> Tensor:
    """[B, N, K, width]: side by side, so that each gradient is one matrix product."""
    signals, nodes, orders, _, width, quads, _ = shape
    terms = launching.allocate(grad, (signals, nodes, orders, 4 * quads), torch.float32)
    matrix, across = layout.adjoint, blocks_of(width, config.columns)
    dense = (grad, grad if y is None else y, int(y is not None), quads, terms, orders)
    operator = sparse.entries(matrix, terms)
    paths = sharing.paths(layout, signals, nodes, orders)
    if paths.tiles:
        count, shares = sharing.by_tiles(layout, matrix, signals, nodes)
        launching.launch(adjoint_kernel, count * across, config, *shares, *operator, *dense, 0, orders - 1)
    if paths.steps:
        count, shares = sharing.by_blocks(layout, matrix, signals, nodes, config.rows, paths.tiles)
        for order in range(orders):
            if order:
                operator = sparse.entries_and_hubs(matrix, terms, order - 1)
            launching.launch(adjoint_kernel, count * across, config, *shares, *operator, *dense, order, order)
    return terms


@kernel(features=["piece_sums", "grad", "y", "terms"])
def adjoint_kernel(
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
    grad: tl.tensor,
    y: tl.tensor,
    gated: int,
    quads: int,
    terms: tl.tensor,
    orders: int,
    first_order: int,
    last_order: int,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    GATHER_STAGES: tl.constexpr,
) -> None:
    """Goes up the orders. With no matrix product it needs few registers, so many gathers are in flight."""
    across = tl.cdiv(4 * quads, COLUMNS)
    columns = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)
    shares = (tiles, tile_count, span, nodes, all_rows, schedule, taken)
    signal, first, height = own_places(shares, tl.program_id(0) // across)
    operator = (nodes, starts, indices, values, complex_values, piece_starts, piece_sums, piece_count)
    origin, stride = signal.to(tl.int64) * nodes, orders * quads
    grad, y, terms = from_row(grad, quads, origin), from_row(y, quads, origin), from_row(terms, stride, origin)
    for order in range(first_order, last_order + 1):
        own = terms + order * 4 * quads
        for start in tl.range(first, first + height, ROWS, disable_licm=True):
            rows, inside = rows_at(shares, start, first + height, ROWS)
            if order == 0:
                total = load_gated(grad, y, gated, quads, rows, inside, columns)
            else:
                total = neighbours(
                    operator, own - 4 * quads, stride, quads, signal, rows, inside, columns, GATHER_STAGES
                )
                if order > 1:
                    total = 2 * total - load_block(own - 8 * quads, stride, quads, rows, inside, columns)
            store_block(own, stride, quads, rows, inside, columns, total)
        # The next order reads what other threads wrote.
        tl.debug_barrier()
