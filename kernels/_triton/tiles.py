"""The strategy for batches of small graphs. A program takes a tile of whole graphs, so no term leaves the chip."""

import triton
import triton.language as tl
from torch import Tensor

from lightning_gtl.kernels._layout import Csr, Layout
from lightning_gtl.kernels._triton import launching
from lightning_gtl.kernels._triton.blocks import (
    add_product,
    finish,
    load_block,
    load_entries,
    only_if,
    store_block,
    times_i,
)
from lightning_gtl.kernels._triton.launching import Config, Tuning, entries, gradient_grid, kernel, quads

TUNINGS = {
    "tf32": (
        Tuning(
            Config(columns=64, depth=32, warps=8, precision="tf32"),
            Config(columns=32, depth=128, warps=8, precision="tf32"),
        ),
        Tuning(
            Config(columns=32, depth=32, warps=4, precision="tf32"),
            Config(columns=32, depth=64, warps=8, precision="tf32"),
        ),
    ),
    "ieee": (
        Tuning(
            Config(columns=64, depth=16, warps=8, precision="ieee"),
            Config(columns=32, depth=64, warps=8, precision="ieee"),
        ),
        Tuning(
            Config(columns=32, depth=16, warps=8, precision="ieee"),
            Config(columns=32, depth=32, warps=8, precision="ieee"),
        ),
    ),
}


def forward(x: Tensor, layout: Layout, weight: Tensor, bias: Tensor | None, relu: bool, tuning: Tuning) -> Tensor:
    """One launch."""
    return _filter(x, layout.matrix, layout.tiles, weight, bias, relu, tuning.mixing)


def backward(
    grad: Tensor, x: Tensor, layout: Layout, weight: Tensor, needs_x: bool, tuning: Tuning
) -> tuple[Tensor | None, Tensor]:
    """One launch for each gradient. That of x is the forward pass of the adjoint, with the weights transposed."""
    count, config = len(layout.tiles) - 1, tuning.gradient
    grid = gradient_grid(x, grad, count, config)
    sums = launching.allocate(x, len(weight), grid[0], *weight.shape[1:])
    operator = (layout.tiles, count, *entries(layout.adjoint))
    launching.launch(weight_gradient_kernel, grid, config, *operator, x, quads(x), grad, quads(grad), sums, len(weight))
    if not needs_x:
        return None, sums.sum(1)
    return _filter(grad, layout.adjoint, layout.tiles, weight.mT.contiguous(), None, False, tuning.mixing), sums.sum(1)


def _filter(
    x: Tensor, matrix: Csr, tiles: Tensor, weight: Tensor, bias: Tensor | None, relu: bool, config: Config
) -> Tensor:
    y = launching.allocate(x, len(x), weight.shape[2])
    grid = ((len(tiles) - 1) * triton.cdiv(y.shape[1], config.columns),)
    ending = (weight if bias is None else bias, int(bias is not None), int(relu))
    launching.launch(
        filter_kernel, grid, config, tiles, *entries(matrix), x, quads(x), weight, len(weight), *ending, y, quads(y)
    )
    return y


@kernel
def filter_kernel(
    tiles: tl.tensor,
    starts: tl.tensor,
    indices: tl.tensor,
    values: tl.tensor,
    parts: int,
    x: tl.tensor,
    in_quads: int,
    weight: tl.tensor,
    orders: int,
    bias: tl.tensor,
    has_bias: int,
    relu: int,
    y: tl.tensor,
    out_quads: int,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Clenshaw's b_k = x W_k + 2 L b_{k+1} - b_{k+2}. Its columns are independent, so programs can split them."""
    across = tl.cdiv(4 * out_quads, COLUMNS)
    columns = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)
    rows, inside, extents = _tile_rows(tiles + tl.program_id(0) // across, starts, ROWS)
    current = tl.zeros((ROWS, COLUMNS), tl.float32)
    previous = tl.zeros((ROWS, COLUMNS), tl.float32)
    order = orders - 1
    while order >= 0:
        total = -previous
        if order < orders - 1:
            total += tl.where(order == 0, 1.0, 2.0) * _multiply(extents, indices, values, parts, current)
        this_weight = weight + tl.cast(order, tl.int64) * in_quads * out_quads * 16
        previous = current
        current = add_product(total, x, in_quads, rows, inside, this_weight, out_quads, columns, DEPTH, PRECISION)
        order -= 1
    store_block(
        y, out_quads, out_quads, rows, inside, columns, finish(current, bias, out_quads, columns, has_bias, relu)
    )


@kernel
def weight_gradient_kernel(
    tiles: tl.tensor,
    count: int,
    starts: tl.tensor,
    indices: tl.tensor,
    values: tl.tensor,
    parts: int,
    x: tl.tensor,
    in_quads: int,
    grad: tl.tensor,
    out_quads: int,
    sums: tl.tensor,
    orders: int,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """sums[k, slot] = x^T T_k(L^H) grad, over the slot's tiles."""
    slot, slots = tl.program_id(0), tl.num_programs(0)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    inputs = tl.program_id(2) * DEPTH + tl.arange(0, DEPTH)
    wanted = inputs < 4 * in_quads
    tile = slot
    while tile < count:
        rows, inside, extents = _tile_rows(tiles + tile, starts, ROWS)
        current = load_block(grad, out_quads, rows, inside, columns)
        previous = tl.zeros((ROWS, COLUMNS), tl.float32)
        order = 0
        while order < orders:
            if order > 0:
                following = tl.where(order == 1, 1.0, 2.0) * _multiply(extents, indices, values, parts, current)
                following -= previous
                previous = current
                current = following
            own = sums + (order * slots + slot).to(tl.int64) * in_quads * out_quads * 16
            total = load_block(own, out_quads, inputs, only_if(wanted, tile != slot), columns)
            # Read again for each order, from the cache: held across the loop, it spills registers.
            transposed = tl.trans(load_block(x, in_quads, rows, inside, inputs))
            total = tl.dot(transposed, current, total, input_precision=PRECISION)
            store_block(own, out_quads, out_quads, inputs, wanted, columns, total)
            order += 1
        # The next tile reads these sums back, and not necessarily in the threads that wrote them.
        tl.debug_barrier()
        tile += slots


@triton.jit
def _tile_rows(tile: tl.tensor, starts: tl.tensor, ROWS: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tuple]:
    """The tile's rows, which of them exist, and where their entries are."""
    base = tl.load(tile)
    rows = base + tl.arange(0, ROWS)
    inside = rows < tl.load(tile + 1)
    first = tl.load(starts + rows, mask=inside, other=0)
    degrees = (tl.load(starts + rows + 1, mask=inside, other=0) - first).to(tl.int32)
    return rows, inside, (base, first, degrees, tl.max(degrees))


@triton.jit
def _multiply(extents: tl.tuple, indices: tl.tensor, values: tl.tensor, parts: tl.tensor, term: tl.tensor) -> tl.tensor:
    """L @ term, gathered on the chip. A dense tile of L would round to TF32, and carry a NaN into other graphs."""
    base, first, degrees, longest = extents
    by_real = tl.zeros(term.shape, tl.float32)
    by_imaginary = tl.zeros(term.shape, tl.float32)
    rank = 0
    while rank < longest:
        present = rank < degrees
        node, re, im = load_entries(indices, values, parts, first + rank, present)
        near = tl.gather(term, tl.broadcast_to(tl.where(present, node - base, 0)[:, None], term.shape), 0)
        near = tl.where(present[:, None], near, 0.0)
        by_real += re[:, None] * near
        by_imaginary += im[:, None] * near
        rank += 1
    if parts == 2:
        by_real += times_i(by_imaginary)
    return by_real
