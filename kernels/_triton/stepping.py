"""The depthwise filter on large graphs: a launch for each order, and two terms in memory whatever K is.

A step has its own term, and its rows of the two before, at hand. So only every third one reads and writes the sum,
and in the backward pass reads x.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lightning_gtl.kernels._layout import Csr, Layout
from lightning_gtl.kernels._triton import launching, sharing, sparse
from lightning_gtl.kernels._triton.blocks import (
    add_times,
    from_row,
    load_block,
    load_gated,
    load_row,
    only_if,
    rectified,
    store_block,
    store_sum,
)
from lightning_gtl.kernels._triton.launching import Config, blocks_of, kernel
from lightning_gtl.kernels._triton.shape import Filtering
from lightning_gtl.kernels._triton.sharing import own_places, rows_at
from lightning_gtl.kernels._triton.sparse import neighbours

CONFIGS = (
    Config(rows=128, columns=32),
    Config(rows=32, columns=64, gather_stages=1, most_registers=96),
    Config(rows=128, columns=16),
)
ORDERS_PER_SUM = 3
# The blocks' shares of the weight's gradient are added up this often, so that they too do not grow with K.
ORDERS_PER_FOLD = 4 * ORDERS_PER_SUM


def due(order: int, orders: int, period: int) -> int:
    """How many orders, up to this one, are settled now if that is done every ``period`` orders and at the end."""
    waiting = order % period + 1
    return waiting if waiting == period or order + 1 == orders else 0


def run(call: Filtering, layout: Layout, matrix: Csr, only_large: bool, config: Config) -> Tensor | None:
    """Fills the large graphs' rows of ``call.out``. Backward, returns their share of the parameters' gradients."""
    out, orders, config = call.out, call.orders, config._replace(backward=call.backward)
    terms = launching.allocate(out, (call.signals, call.nodes, 2, 4 * call.quads), torch.float32)
    count, shares = sharing.by_blocks(layout, matrix, call.signals, call.nodes, config.rows, only_large)
    programs = count * blocks_of(4 * call.quads, config.columns)
    sums = folded = out
    if call.backward:
        sums = launching.allocate(out, (ORDERS_PER_FOLD + 1, count, out.shape[-1]), out.dtype)
        folded = launching.allocate(out, (orders + 1, out.shape[-1]), out.dtype)
    dense = (*call.arguments(), terms, sums, count)
    for order in range(orders):
        operator = sparse.entries_and_hubs(matrix, terms, (order - 1) % 2) if order else sparse.entries(matrix, terms)
        step = (order, due(order, orders, ORDERS_PER_SUM))
        launching.launch(step_kernel, programs, config, *shares, *operator, *dense, *step)
        if call.backward and (ready := due(order, orders, ORDERS_PER_FOLD)):
            torch.sum(sums[:ready], 1, out=folded[order + 1 - ready : order + 1])
    if not call.backward:
        return None
    torch.sum(sums[-1], 0, out=folded[-1])
    return folded


_ORDERS_PER_FOLD = tl.constexpr(ORDERS_PER_FOLD)


@kernel(features=["piece_sums", "source", "y", "paired", "weight", "bias", "out", "terms", "sums"])
def step_kernel(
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
    source: tl.tensor,
    y: tl.tensor,
    paired: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    has_bias: int,
    relu: int,
    orders: int,
    quads: int,
    is_complex: int,
    terms: tl.tensor,
    sums: tl.tensor,
    count: int,
    order: int,
    settled: int,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    GATHER_STAGES: tl.constexpr,
    BACKWARD: tl.constexpr,
) -> None:
    """One order for one block. Its term replaces the older one, and the last ``settled`` terms join the sum."""
    across = tl.cdiv(4 * quads, COLUMNS)
    share = tl.program_id(0) // across
    columns = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)
    shares = (tiles, tile_count, span, nodes, all_rows, schedule, taken)
    signal, first, height = own_places(shares, share)
    rows, inside = rows_at(shares, first, first + height, ROWS)
    origin, stride = signal.to(tl.int64) * nodes, 2 * quads
    own = from_row(terms, stride, origin) + order % 2 * 4 * quads
    other = from_row(terms, stride, origin) + (order + 1) % 2 * 4 * quads
    sums = from_row(sums, quads, share)

    older = tl.zeros((ROWS, COLUMNS), tl.float32)
    if order == 0:
        source, y = from_row(source, quads, origin), from_row(y, quads, origin)
        if BACKWARD:
            term = load_gated(source, y, relu, quads, rows, inside, columns)
            store_sum(sums, quads, tl.cast(count, tl.int64) * _ORDERS_PER_FOLD, columns, term)
        else:
            term = load_block(source, quads, quads, rows, inside, columns)
    else:
        operator = (nodes, starts, indices, values, complex_values, piece_starts, piece_sums, piece_count)
        term = neighbours(operator, other, stride, quads, signal, rows, inside, columns, GATHER_STAGES)
        older = load_block(own, stride, quads, rows, only_if(inside, order > 1), columns)
        term = term * tl.where(order == 1, 1.0, 2.0) - older
    store_block(own, stride, quads, rows, only_if(inside, order + 1 < orders), columns, term)
    if settled == 0:
        return

    out = from_row(out, quads, origin)
    total = load_block(out, quads, quads, rows, only_if(inside, order >= settled), columns)
    pair = term
    if BACKWARD:
        pair = load_block(from_row(paired, quads, origin), quads, quads, rows, inside, columns)
    given = (weight, pair, sums, count, quads, columns, is_complex)
    if settled > 2:
        total = _settle(total, older, order - 2, given, BACKWARD)
    if settled > 1:
        total = _settle(total, load_block(other, stride, quads, rows, inside, columns), order - 1, given, BACKWARD)
    total = _settle(total, term, order, given, BACKWARD)
    if not BACKWARD:  # noqa: SIM102
        if order + 1 == orders:
            if has_bias != 0:
                total += load_row(bias, quads, 0, columns)
            total = rectified(total, relu)
    store_block(out, quads, quads, rows, inside, columns, total)


@triton.jit
def _settle(total: tl.tensor, term: tl.tensor, order: tl.tensor, given: tl.tuple, BACKWARD: tl.constexpr) -> tl.tensor:
    """Adds a term to the sum and, in the backward pass, stores the block's share of its weight's gradient."""
    weight, pair, sums, count, quads, columns, is_complex = given
    if BACKWARD:
        products = add_times(tl.zeros_like(term), term, pair, is_complex, True)
        store_sum(sums, quads, tl.cast(count, tl.int64) * (order % _ORDERS_PER_FOLD), columns, products)
    return add_times(total, term, load_row(weight, quads, order, columns), is_complex, BACKWARD)
