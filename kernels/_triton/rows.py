"""The strategy for any graph. Each order is one launch, in which a program gathers, recurs and mixes its own rows.

A program walks its rows' entries in step, so one hub would hold up the whole block. Where there are hubs, a launch
before sums them in pieces, a program to a piece, and the row's owner adds up the pieces.
"""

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
    load_strided,
    only_if,
    store_block,
    times_i,
)
from lightning_gtl.kernels._triton.launching import Config, Tuning, entries, gradient_grid, kernel, quads

TUNINGS = {
    "tf32": (
        Tuning(
            Config(columns=128, depth=32, warps=8, precision="tf32"),
            Config(columns=64, depth=128, warps=8, precision="tf32", rows=32),
        ),
        Tuning(
            Config(columns=32, depth=32, warps=4, precision="tf32"),
            Config(columns=32, depth=64, warps=4, precision="tf32", rows=32),
        ),
    ),
    "ieee": (
        Tuning(
            Config(columns=128, depth=16, warps=8, precision="ieee"),
            Config(columns=64, depth=128, warps=8, precision="ieee", rows=16),
        ),
        Tuning(
            Config(columns=32, depth=16, warps=4, precision="ieee"),
            Config(columns=32, depth=32, warps=4, precision="ieee", rows=16),
        ),
    ),
}
HUB_CONFIG = Config(columns=64, depth=0, warps=4, precision="ieee", rows=32)


def forward(x: Tensor, layout: Layout, weight: Tensor, bias: Tensor | None, relu: bool, tuning: Tuning) -> Tensor:
    """Clenshaw's b_k = x W_k + 2 L b_{k+1} - b_{k+2} in two buffers: b_k takes the place of b_{k+2}."""
    orders, _, width = weight.shape
    buffers = [launching.allocate(x, len(x), width) for _ in range(min(orders, 2))]
    for order in reversed(range(orders)):
        source = buffers[(order + 1) % 2] if order + 1 < orders else None
        ending = (None, False) if order else (bias, relu)
        step = (source, 2.0 if order else 1.0, order + 2 < orders)
        _step(layout.matrix, *step, x, weight[order], *ending, buffers[order % 2], tuning.mixing)
    return buffers[0]


def backward(
    grad: Tensor, x: Tensor, layout: Layout, weight: Tensor, needs_x: bool, tuning: Tuning
) -> tuple[Tensor | None, Tensor]:
    """A launch for each T_k(L^H) grad and its weight gradient, and then one product of them all for x's."""
    (orders, _, width), config = weight.shape, tuning.gradient
    terms = launching.allocate(x, len(x), orders, width)
    grid = gradient_grid(x, grad, triton.cdiv(len(x), config.rows), config)
    sums = launching.allocate(x, orders, grid[0], *weight.shape[1:])
    for order in range(orders):
        operator = _operator(layout.adjoint, terms[:, order - 1] if order else None, x)
        features = (x, quads(x), grad, quads(grad))
        launching.launch(
            weight_gradient_kernel, grid, config, *operator, len(x), *features, terms, order, orders, sums[order]
        )
    if not needs_x:
        return None, sums.sum(1)
    grad_x = launching.allocate(x, *x.shape)
    _step(
        layout.adjoint, None, 0.0, False, terms.flatten(1), weight.mT.contiguous(), None, False, grad_x, tuning.mixing
    )
    return grad_x, sums.sum(1)


def _step(
    matrix: Csr,
    source: Tensor | None,
    scale: float,
    subtract: bool,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    relu: bool,
    out: Tensor,
    config: Config,
) -> None:
    grid = (triton.cdiv(len(x), config.rows) * triton.cdiv(out.shape[1], config.columns),)
    recurrence = (x if source is None else source, 0.0 if source is None else scale, int(subtract))
    ending = (weight if bias is None else bias, int(bias is not None), int(relu))
    operator = _operator(matrix, source, x)
    launching.launch(
        step_kernel, grid, config, *operator, len(x), *recurrence, x, quads(x), weight, *ending, out, quads(out)
    )


def _operator(matrix: Csr, source: Tensor | None, unread: Tensor) -> tuple[Tensor | int, ...]:
    """The arguments that a gather from ``source`` needs. Launches the hubs' sums, if there are any to make."""
    if source is None or not len(matrix.pieces):
        return *entries(matrix), matrix.piece_starts, unread
    piece_sums = launching.allocate(source, len(matrix.pieces), source.shape[1])
    grid = (len(piece_sums), triton.cdiv(source.shape[1], HUB_CONFIG.columns))
    features = (source, source.stride(0) // 4, quads(source))
    launching.launch(hub_kernel, grid, HUB_CONFIG, matrix.pieces, *entries(matrix)[1:], *features, piece_sums)
    return *entries(matrix), matrix.piece_starts, piece_sums


@kernel
def step_kernel(
    starts: tl.tensor,
    indices: tl.tensor,
    values: tl.tensor,
    parts: int,
    piece_starts: tl.tensor,
    piece_sums: tl.tensor,
    nodes: int,
    source: tl.tensor,
    scale: float,
    subtract: int,
    x: tl.tensor,
    in_quads: int,
    weight: tl.tensor,
    bias: tl.tensor,
    has_bias: int,
    relu: int,
    out: tl.tensor,
    out_quads: int,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """out = x W + scale L source - out (if ``subtract``), then the bias and the ReLU."""
    across = tl.cdiv(4 * out_quads, COLUMNS)
    columns = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)
    rows = tl.program_id(0) // across * ROWS + tl.arange(0, ROWS)
    inside = rows < nodes
    operator = (starts, indices, values, parts, piece_starts, piece_sums)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    if scale != 0:
        total = scale * _gather(operator, source, out_quads, out_quads, rows, inside, columns)
    if subtract != 0:
        total -= load_block(out, out_quads, rows, inside, columns)
    total = add_product(total, x, in_quads, rows, inside, weight, out_quads, columns, DEPTH, PRECISION)
    store_block(
        out, out_quads, out_quads, rows, inside, columns, finish(total, bias, out_quads, columns, has_bias, relu)
    )


@kernel
def weight_gradient_kernel(
    starts: tl.tensor,
    indices: tl.tensor,
    values: tl.tensor,
    parts: int,
    piece_starts: tl.tensor,
    piece_sums: tl.tensor,
    nodes: int,
    x: tl.tensor,
    in_quads: int,
    grad: tl.tensor,
    out_quads: int,
    terms: tl.tensor,
    order: int,
    orders: int,
    sums: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """terms[:, order] = T_order(L^H) grad, and sums[slot] = x^T times that, over the slot's rows."""
    slot = tl.program_id(0)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    inputs = tl.program_id(2) * DEPTH + tl.arange(0, DEPTH)
    operator = (starts, indices, values, parts, piece_starts, piece_sums)
    stride, width = orders * out_quads, 4 * out_quads
    total = tl.zeros((DEPTH, COLUMNS), tl.float32)
    block = slot
    while block < tl.cdiv(nodes, ROWS):
        rows = block * ROWS + tl.arange(0, ROWS)
        inside = rows < nodes
        if order == 0:
            term = load_block(grad, out_quads, rows, inside, columns)
        else:
            term = _gather(operator, terms + (order - 1) * width, stride, out_quads, rows, inside, columns)
            if order > 1:
                term = 2 * term - load_strided(terms + (order - 2) * width, stride, out_quads, rows, inside, columns)
        store_block(
            terms + order * width, stride, out_quads, rows, only_if(inside, tl.program_id(2) == 0), columns, term
        )
        total = tl.dot(tl.trans(load_block(x, in_quads, rows, inside, inputs)), term, total, input_precision=PRECISION)
        block += tl.num_programs(0)
    own = sums + slot.to(tl.int64) * in_quads * out_quads * 16
    store_block(own, out_quads, out_quads, inputs, inputs < 4 * in_quads, columns, total)


@kernel
def hub_kernel(
    pieces: tl.tensor,
    indices: tl.tensor,
    values: tl.tensor,
    parts: int,
    source: tl.tensor,
    stride: int,
    quads: int,
    piece_sums: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """One piece of one hub's row of L source, ROWS entries at a time."""
    piece = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    first, last = tl.load(pieces + 2 * piece), tl.load(pieces + 2 * piece + 1)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    while first < last:
        chosen = first + tl.arange(0, ROWS)
        total += _messages(indices, values, parts, chosen, chosen < last, source, stride, quads, columns)
        first += ROWS
    tl.store(piece_sums + piece * quads * 4 + columns, tl.sum(total, 0), mask=columns < 4 * quads)


@triton.jit
def _gather(
    operator: tl.tuple,
    source: tl.tensor,
    stride: tl.tensor,
    quads: tl.tensor,
    rows: tl.tensor,
    inside: tl.tensor,
    columns: tl.tensor,
) -> tl.tensor:
    """(L source)[rows, columns]"""
    starts, indices, values, parts, piece_starts, piece_sums = operator
    first_piece = tl.load(piece_starts + rows, mask=inside, other=0)
    pieces = tl.load(piece_starts + rows + 1, mask=inside, other=0) - first_piece
    plain = inside & (pieces == 0)
    first = tl.load(starts + rows, mask=plain, other=0)
    degrees = (tl.load(starts + rows + 1, mask=plain, other=0) - first).to(tl.int32)
    total = tl.zeros((rows.shape[0], columns.shape[0]), tl.float32)
    rank, longest = 0, tl.max(degrees)
    while rank < longest:
        total += _messages(indices, values, parts, first + rank, rank < degrees, source, stride, quads, columns)
        rank += 1
    rank, longest = 0, tl.max(pieces)
    while rank < longest:
        total += load_block(piece_sums, quads, first_piece + rank, rank < pieces, columns)
        rank += 1
    return total


@triton.jit
def _messages(
    indices: tl.tensor,
    values: tl.tensor,
    parts: tl.tensor,
    chosen: tl.tensor,
    present: tl.tensor,
    source: tl.tensor,
    stride: tl.tensor,
    quads: tl.tensor,
    columns: tl.tensor,
) -> tl.tensor:
    """Each chosen entry times the row of ``source`` that it points to."""
    node, re, im = load_entries(indices, values, parts, chosen, present)
    # The same mask as ``present``, which, if used here too, crashes the compiler of triton 3.6.
    near = load_strided(source, stride, quads, node, node >= 0, columns)
    messages = re[:, None] * near
    if parts == 2:
        messages += im[:, None] * times_i(near)
    return messages
