"""Products with the operator.

A program walks its rows' entries in step, so one hub would hold up the whole block. Outside tiles, a launch before
sums the hubs in pieces, a program to a piece, and the row's owner adds up the pieces.
"""

import triton
import triton.language as tl
from torch import Tensor

from lightning_gtl.kernels._layout import HUB_DEGREE, Csr
from lightning_gtl.kernels._triton import launching
from lightning_gtl.kernels._triton.blocks import from_row, load_block, only_if, times_i
from lightning_gtl.kernels._triton.launching import Argument, Config, blocks_of, kernel

_HUB_DEGREE = tl.constexpr(HUB_DEGREE)
HUB_CONFIG = Config(rows=64, columns=32, warps=4, most_registers=96)


def entries(matrix: Csr, unread: Tensor) -> tuple[Argument, ...]:
    """The arguments with which ``neighbours`` walks every entry, those of hubs too."""
    return matrix.starts, matrix.columns, matrix.values, int(matrix.values.is_complex()), matrix.piece_starts, unread, 0


def entries_and_hubs(matrix: Csr, terms: Tensor, slot: int) -> tuple[Argument, ...]:
    """The same, after summing the hubs' pieces of L terms[:, :, slot], if there are any."""
    walked, count = entries(matrix, terms), matrix.pieces.shape[0]
    if not count:
        return walked
    signals, nodes, slots, width = terms.shape
    sums = launching.allocate(terms, (signals, count, width), terms.dtype)
    programs = signals * count * blocks_of(width, HUB_CONFIG.columns)
    source = (terms, nodes, slots, slot, width // 4)
    launching.launch(hub_kernel, programs, HUB_CONFIG, matrix.pieces, count, *walked[1:4], *source, sums)
    return *walked[:5], sums, count


@triton.jit
def neighbours(
    operator: tl.tuple,
    source: tl.tensor,
    stride: tl.tensor,
    quads: tl.tensor,
    signal: tl.tensor,
    rows: tl.tensor,
    inside: tl.tensor,
    columns: tl.tensor,
    STAGES: tl.constexpr,
) -> tl.tensor:
    """(L source)[rows, columns]. ``source`` and ``rows`` start from the first row of ``signal``."""
    nodes, starts, indices, values, is_complex, piece_starts, piece_sums, piece_count = operator
    node = (rows.to(tl.uint32) % nodes.to(tl.uint32)).to(tl.int32)
    first = tl.load(starts + node, mask=inside, other=0)
    degrees = (tl.load(starts + node + 1, mask=inside, other=0) - first).to(tl.int32)
    degrees = tl.where(only_if(degrees > _HUB_DEGREE, piece_count > 0), 0, degrees)
    matrix, features = (indices, values, is_complex), (source, stride, quads)
    total = tl.zeros((rows.shape[0], columns.shape[0]), tl.float32)
    for rank in tl.range(tl.max(degrees), num_stages=STAGES):
        total = _add_entries(total, matrix, first, rank, degrees, features, rows - node, columns, STAGES)
    if piece_count > 0:
        first_piece = tl.load(piece_starts + node, mask=inside, other=0)
        pieces = tl.load(piece_starts + node + 1, mask=inside, other=0) - first_piece
        own_sums = from_row(piece_sums, quads, signal.to(tl.int64) * piece_count)
        first_sum = rows // nodes * piece_count + first_piece
        for rank in range(tl.max(pieces)):
            total += load_block(own_sums, quads, quads, first_sum + rank, rank < pieces, columns)
    return total


@triton.jit
def _add_entries(
    total: tl.tensor,
    matrix: tl.tuple,
    first: tl.tensor,
    rank: tl.tensor,
    degrees: tl.tensor,
    features: tl.tuple,
    origins: tl.tensor,
    columns: tl.tensor,
    STAGES: tl.constexpr,
) -> tl.tensor:
    """Adds entry ``first + rank``, where rank < degrees, times the row that it points to, counted from its origin."""
    indices, values, is_complex = matrix
    source, stride, quads = features
    if STAGES > 1:
        # A vector would be copied in a layout of its own, at two barriers a step. Pairs arrive in the block's.
        pair = tl.arange(0, 2)[None, :]
        chosen, wanted = first[:, None] + rank + 0 * pair, rank + 0 * pair < degrees[:, None]
        node, _ = tl.split(tl.load(indices + chosen, mask=wanted, other=0))
        re, im = tl.split(tl.load(values + (chosen << is_complex) + (pair & is_complex), mask=wanted, other=0.0))
        present = rank < degrees
    else:
        chosen, present = first + rank, rank < degrees
        node = tl.load(indices + chosen, mask=present, other=0)
        re = tl.load(values + (chosen << is_complex), mask=present, other=0.0)
        im = tl.load(values + (chosen << is_complex) + is_complex, mask=present, other=0.0)
    near = load_block(source, stride, quads, origins + node, present, columns)
    total += re[:, None] * near
    if is_complex != 0:
        total += im[:, None] * times_i(near)
    return total


@kernel(features=["terms", "sums"])
def hub_kernel(
    pieces: tl.tensor,
    count: int,
    indices: tl.tensor,
    values: tl.tensor,
    is_complex: int,
    terms: tl.tensor,
    nodes: int,
    slots: int,
    slot: int,
    quads: int,
    sums: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    GATHER_STAGES: tl.constexpr,
) -> None:
    """One piece of one hub's row of L terms[:, :, slot], ROWS entries at a time."""
    across = tl.cdiv(4 * quads, COLUMNS)
    task = tl.program_id(0) // across
    columns = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)
    first = tl.load(pieces + 2 * (task % count))
    length = (tl.load(pieces + 2 * (task % count) + 1) - first).to(tl.int32)
    source = from_row(terms, slots * quads, (task // count).to(tl.int64) * nodes) + 4 * slot * quads
    matrix, features = (indices, values, is_complex), (source, slots * quads, quads)
    total, lanes = tl.zeros((ROWS, COLUMNS), tl.float32), tl.arange(0, ROWS)
    for done in tl.range(0, length, ROWS, num_stages=GATHER_STAGES):
        total = _add_entries(total, matrix, first + lanes, done, length - lanes, features, 0, columns, GATHER_STAGES)
    tl.store(from_row(sums, quads, task) + columns, tl.sum(total, 0), mask=columns < 4 * quads)
