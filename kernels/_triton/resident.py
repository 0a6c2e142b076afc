"""The depthwise filter on small graphs. A program keeps a tile's terms in registers through all orders.

The backward pass is the same recurrence on the adjoint, with conjugate weights. It also sums each term times conj(x).
"""

import triton
import triton.language as tl
from torch import Tensor

from lightning_gtl.kernels._layout import Csr, Packing
from lightning_gtl.kernels._triton import launching
from lightning_gtl.kernels._triton.blocks import (
    add_times,
    from_row,
    load_block,
    load_gated,
    load_row,
    rectified,
    store_block,
    store_sum,
    times_i,
)
from lightning_gtl.kernels._triton.launching import Config, blocks_of, kernel
from lightning_gtl.kernels._triton.shape import Filtering
from lightning_gtl.kernels._triton.sharing import own_tile

# Of a term, for one program. Four such blocks take half of a processor's registers.
MOST_NUMBERS = 8192
MOST_COLUMNS = 16
NUMBERS_PER_WARP = 512


def config_for(rows: int, backward: bool, complex_values: bool) -> Config:
    # The backward pass on a complex operator needs more than the 128 registers that 16 warps would leave a thread.
    heavy = backward and complex_values
    columns = min(MOST_COLUMNS, (MOST_NUMBERS // 2 if heavy else MOST_NUMBERS) // rows)
    warps = rows * columns // NUMBERS_PER_WARP
    # Given a tight limit, ptxas fills it and then spills a few.
    registers = 255 if heavy else None
    return Config(
        rows, columns, warps=warps, most_registers=registers, backward=backward, complex_values=complex_values
    )


def run(call: Filtering, matrix: Csr, packing: Packing) -> Tensor | None:
    """Fills the small graphs' rows of ``call.out``. Backward, returns their share of the parameters' gradients."""
    config = config_for(packing.rows, call.backward, matrix.values.is_complex())
    shares = call.signals * (packing.cuts.shape[0] - 1)
    size = (call.orders + 1, shares, call.out.shape[-1])
    sums = launching.allocate(call.out, size, call.out.dtype) if call.backward else call.out
    operator = (matrix.starts, matrix.columns, matrix.values)
    programs = shares * blocks_of(4 * call.quads, config.columns)
    places = (packing.cuts, call.signals, call.nodes, shares)
    launching.launch(resident_kernel, programs, config, *places, *operator, *call.arguments(), sums)
    return sums.sum(1) if call.backward else None


@kernel(features=["source", "y", "paired", "weight", "bias", "out", "sums"])
def resident_kernel(
    cuts: tl.tensor,
    signals: int,
    nodes: int,
    shares: int,
    starts: tl.tensor,
    indices: tl.tensor,
    values: tl.tensor,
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
    sums: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    BACKWARD: tl.constexpr,
    COMPLEX_VALUES: tl.constexpr,
) -> None:
    """One tile of one signal, and a block of its columns. The empty tiles, which pad the packing, come last."""
    across = tl.cdiv(4 * quads, COLUMNS)
    share = tl.program_id(0) // across
    columns = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)
    first, height = own_tile(cuts, share // signals)
    sums = from_row(sums, quads, share)
    if height == 0:
        if BACKWARD:
            for order in range(orders + 1):
                own = from_row(sums, quads, tl.cast(order, tl.int64) * shares)
                tl.store(own + columns, 0.0, mask=columns < 4 * quads)
        return

    origin = (share % signals).to(tl.int64) * nodes + first
    rows = tl.arange(0, ROWS)
    inside = rows < height
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    if BACKWARD:
        term = load_gated(
            from_row(source, quads, origin), from_row(y, quads, origin), relu, quads, rows, inside, columns
        )
        pair = load_block(from_row(paired, quads, origin), quads, quads, rows, inside, columns)
        store_sum(sums, quads, tl.cast(orders, tl.int64) * shares, columns, term)
    else:
        term = load_block(from_row(source, quads, origin), quads, quads, rows, inside, columns)
    entries = _entries(starts, indices, values, first, height, ROWS, COLUMNS, COMPLEX_VALUES)
    older = tl.zeros((ROWS, COLUMNS), tl.float32)
    for order in tl.range(orders, disable_licm=True):
        if order > 0:
            # Halving is exact, and lets the older term's registers collect the product.
            newer = _add_neighbours(-0.5 * older, term, entries, COMPLEX_VALUES) * tl.where(order == 1, 1.0, 2.0)
            older = term
            term = newer
        total = add_times(total, term, load_row(weight, quads, order, columns), is_complex, BACKWARD)
        if BACKWARD:
            products = add_times(tl.zeros_like(term), term, pair, is_complex, True)
            store_sum(sums, quads, tl.cast(order, tl.int64) * shares, columns, products)
    if not BACKWARD:
        if has_bias != 0:
            total += load_row(bias, quads, 0, columns)
        total = rectified(total, relu)
    # Counted from the signal, these offsets are not the first load's, which would hold registers through all orders.
    rows += first
    store_block(from_row(out, quads, origin - first), quads, quads, rows, rows < first + height, columns, total)


@triton.jit
def _entries(
    starts: tl.tensor,
    indices: tl.tensor,
    values: tl.tensor,
    first: tl.tensor,
    height: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    COMPLEX_VALUES: tl.constexpr,
) -> tl.tuple:
    """Where a tile's entries lie, for each quad of the block.

    A thread holds whole quads, so vectors over quads are already where they are needed, and pass no barrier.
    """
    rows = tl.arange(0, ROWS * COLUMNS // 4) // (COLUMNS // 4)
    base = tl.load(starts + first)
    begins = (tl.load(starts + first + tl.minimum(rows, height)) - base).to(tl.int32)
    ends = (tl.load(starts + first + tl.minimum(rows + 1, height)) - base).to(tl.int32)
    return indices + base, values + base * (1 + COMPLEX_VALUES), first, begins, ends, tl.max(ends - begins)


@triton.jit
def _add_neighbours(total: tl.tensor, term: tl.tensor, entries: tl.tuple, COMPLEX_VALUES: tl.constexpr) -> tl.tensor:
    """``total + L term``.

    A flat ``tl.gather`` goes through shared memory, where one along an axis would shuffle within warps. Each writes
    the whole term there, so each serves two entries of every row.
    """
    _, _, _, _, _, longest = entries
    QUADS: tl.constexpr = term.numel // 4
    flat = tl.reshape(term, (4 * QUADS,))
    total = tl.reshape(total, (QUADS, 4))
    for rank in tl.range(0, longest, 2, disable_licm=True):
        wanted = tl.join(_sources(entries, rank, term.shape[1]), _sources(entries, rank + 1, term.shape[1]))
        found = tl.gather(flat, tl.reshape(tl.permute(wanted, (2, 0, 1)), (8 * QUADS,)), 0)
        one, other = tl.split(tl.permute(tl.reshape(found, (2, QUADS, 4)), (1, 2, 0)))
        total = _add_weighted(total, one, entries, rank, COMPLEX_VALUES)
        total = _add_weighted(total, other, entries, rank + 1, COMPLEX_VALUES)
    return tl.reshape(total, term.shape)


@triton.jit
def _entry(entries: tl.tuple, rank: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Each row's entry of this rank, or the tile's first if it has none, and whether it has one."""
    _, _, _, begins, ends, _ = entries
    present = begins + rank < ends
    # Were this linear in the rank, the compiler would hold two 64-bit pointers for each row, and spill.
    return tl.where(present, begins + rank, 0), present


@triton.jit
def _sources(entries: tl.tuple, rank: tl.tensor, COLUMNS: tl.constexpr) -> tl.tensor:
    """[quads, 4]: the places in the flat term that each row's entry points to.

    A row that has no such entry reads itself, so that its factor of 0 never meets another graph's NaN.
    """
    indices, _, first, _, _, _ = entries
    entry, present = _entry(entries, rank)
    own = tl.arange(0, entry.shape[0])
    row = tl.load(indices + entry) - first
    quad = tl.where(present, row * (COLUMNS // 4) + own % (COLUMNS // 4), own)
    return 4 * quad[:, None] + tl.arange(0, 4)[None, :]


@triton.jit
def _add_weighted(
    total: tl.tensor, near: tl.tensor, entries: tl.tuple, rank: tl.tensor, COMPLEX_VALUES: tl.constexpr
) -> tl.tensor:
    _, values, _, _, _, _ = entries
    entry, present = _entry(entries, rank)
    own = values + entry * (1 + COMPLEX_VALUES)
    total += tl.load(own, mask=present, other=0.0)[:, None] * near
    if COMPLEX_VALUES:
        total += tl.load(own + 1, mask=present, other=0.0)[:, None] * times_i(near)
    return total
