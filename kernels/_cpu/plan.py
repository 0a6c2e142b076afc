"""What compiled code is told about a pass. All of it is whole numbers, which are cheap to hand over.

Both passes filter ``given`` into ``out``: x into y, or on the adjoint, y's gradient into x's. The backward pass also
sums left^H given, where ``left`` is x. The recurrence runs on whichever side has fewer channels.
"""

from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from lightning_gtl.kernels._cpu import blas, registers
from lightning_gtl.kernels._cpu.arrays import CACHE_LINE

# Few enough that a strip's planes, the weights and the next strip's rows stay in a core's own cache.
STRIP_ROWS = 60
# The largest weight that the register kernel takes from BLAS.
THIN_ENTRIES = 2**15 if registers.SUITS_PROCESSOR else 0
QUEUE_LINES = 2**13


class Plan(NamedTuple):
    """What follows from the layer's shape. Distances are in real numbers."""

    orders: int
    parts: int  # real numbers in a number
    size: int  # of a real number, in bytes
    lanes: int  # real numbers in a vector
    given: int  # channels
    made: int  # channels of out, and of left
    clenshaw: int  # whether the products come before the recurrence
    sources: int  # how many arrays are multiplied, side by side
    targets: int  # how many their product is cut into
    lefts: int  # how many are transposed and multiplied with the sources
    borrows: int  # whether T_1 lies in out's memory
    stored: int  # how many other terms are stored for a whole span
    slots: int  # how many arrays those and Clenshaw's sums take
    stages: int
    strip: int  # rows
    blas: int  # the address of gemm, or 0 for the register kernel
    source_stride: int
    target_stride: int
    left_stride: int
    queue_lines: int
    # Where each array starts in a thread's scratch space.
    weights: int  # [planes, sources * given, target_stride]
    cross: int  # [planes, lefts * made, source_stride]
    source_planes: int  # [planes, strip, source_stride]
    target_planes: int  # [planes, strip, target_stride]
    left_planes: int  # [planes, strip, left_stride]
    last_term: int  # [strip, the fewer channels]
    offsets: int  # [2, made]: the bias, and zeros
    totals: int  # [2, given]: the bias's gradient, and a strip's share of it
    queue: int  # addresses to prefetch
    end: int


class Call(NamedTuple):
    """Addresses, with 0 for what is absent, and the operator's sizes."""

    given: int
    y: int  # whose signs gate ``given``
    left: int
    out: int
    weight: int
    bias: int
    transposed: int  # whether each order's weight, a real one, lies in memory as [Cout, Cin]
    relu: int
    nodes: int
    value_parts: int
    starts: int  # this and the next two: the matrix that acts on ``given``
    columns: int
    values: int
    left_starts: int  # and the one that acts on ``left``
    left_columns: int
    left_values: int


@lru_cache(maxsize=256)
def plan_for(shape: tuple[int, ...], parts: int, size: int, backward: bool, has_out: bool) -> Plan:
    orders, given, made = (shape[0], shape[2], shape[1]) if backward else shape
    clenshaw, planes, line = made < given and orders > 1, 2 * parts - 1, CACHE_LINE // size
    sources, targets = (1, orders * has_out) if clenshaw else (orders, int(has_out))
    lefts = backward * (orders if clenshaw else 1)
    # Once T_2 is complete, a strip reads only its own rows of T_1.
    borrows = orders > 3 and has_out and (made == given or lefts > 1)
    stored = max(max(sources, lefts) - 2 - borrows, 0)
    slots = targets - 1 + (stored > 0) if targets > 1 else stored
    thin = orders * given * made <= THIN_ENTRIES
    strip = STRIP_ROWS * (1 if thin else 2)  # BLAS packs the weights again for each strip

    def stride(numbers: int) -> int:
        """Whole cache lines, and not so round a number of them that rows contend for the same sets."""
        lines = -(-numbers // line)
        return line * (lines + (lines > 0 and lines % 8 == 0))

    source, target, left = stride(sources * given), stride(targets * made), stride(lefts * made)
    lengths = [planes * sources * given * target, planes * lefts * made * source]
    lengths += [planes * strip * each for each in (source, target, left)]
    lengths += [strip * parts * min(given, made), 2 * parts * made, 2 * parts * given, QUEUE_LINES * 8 // size]
    numbers = (orders, parts, size, registers.VECTOR_BYTES // size, given, made, clenshaw, sources, targets, lefts)
    stages, gemm = max(orders - 1, 1) + max(targets, 1), 0 if thin else blas.gemm_address(size)
    starts = accumulate((-(-length // line) * line for length in lengths), initial=0)
    fields = (*numbers, borrows, stored, slots, stages, strip, gemm, source, target, left, QUEUE_LINES, *starts)
    return Plan(*map(int, fields))
