"""A matrix product that reads its operands where they lie, and keeps a tile of the result in registers.

BLAS first packs its operands, which a thin product does not repay. Nor can it fetch other rows while it works.
"""

from lightning_gtl.kernels._cpu.compiling import FEATURES, HAS_AVX512, called
from lightning_gtl.kernels._cpu.loops import Values
from lightning_gtl.kernels._cpu.pointers import Indices, Pointer, advanced
from lightning_gtl.kernels._cpu.simd import Value, Variable, each, emitted, when

SUITS_PROCESSOR = "+avx2" in FEATURES
# A tile's sums fill 24 of AVX-512's 32 registers, or 12 of AVX2's 16.
VECTOR_BYTES, TILE_VECTORS = (64, 4) if HAS_AVX512 else (32, 2)
TILE_ROWS = 6
PANEL_DEPTH = 96  # the most rows of b that a pass over the tiles reads: they stay in the first cache

Operand = tuple[Pointer, int]  # a row-major matrix and the distance between its rows


@emitted
def _any_tile(vectors: Value, sizes: Values, a: Values, b: Values, c: Values, ask: Values) -> None:
    for count in range(1, TILE_VECTORS + 1):
        with when(vectors.equals(count)):
            _tile(count, sizes, a, b, c, ask)


def _tile(vectors: int, *groups: Values) -> None:
    (rows, depth, keep), (a, down, along), (b, b_stride), (c, c_stride), (lines, asked) = groups
    lanes = VECTOR_BYTES // c.item_bytes
    # Past the end the last row stands in, and gets the same result again.
    numbers = [(rows <= n).choose(rows - 1, rows.alike(n)) for n in range(TILE_ROWS)]
    lefts, right, offset = [a + number * down for number in numbers], Variable(b), Variable(rows.alike(0))
    sums = [[Variable(c.zeros(lanes)) for _ in range(vectors)] for _ in numbers]

    def step() -> None:
        factors = [(right.now + vector * lanes).load(lanes) for vector in range(vectors)]
        for left, row in zip(lefts, sums, strict=True):
            number = factors[0].alike(left[offset.now])
            for factor, total in zip(factors, row, strict=True):
                total.now += factor * number
        # Left to itself, LLVM steps all six pointers.
        right.now, offset.now = right.now + b_stride, (offset.now + along).opaque()

    # One line every two steps is about as fast as memory answers one core.
    for index in each(asked):
        lines[index].prefetch()
        step()
        step()
    for _ in each(depth - asked * 2):
        step()
    cells = [
        (total, c + (number * c_stride + vector * lanes))
        for number, row in zip(numbers, sums, strict=True)
        for vector, total in enumerate(row)
    ]
    with when(keep):
        for total, out in cells:
            total.now += out.load(lanes)
    for total, out in cells:
        out.store(total.now)


@called
def register_gemm(
    lanes: int,
    transpose: bool,
    sizes: tuple[int, int, int],
    a: Operand,
    b: Operand,
    keep: bool,
    c: Operand,
    lines: Indices,
    count: int,
) -> None:
    """As ``blas.gemm``, on rows of b and c that are padded to whole vectors. It prefetches ``count`` cache lines."""
    rows, columns, depth = sizes
    down, along = (1, a[1]) if transpose else (a[1], 1)
    vectors = -(-columns // lanes)
    across, panels = -(-vectors // TILE_VECTORS), -(-depth // PANEL_DEPTH)
    quota = -(-count // (across * panels * -(-rows // TILE_ROWS)))
    for group in range(across):
        first = vectors * group // across
        wide = vectors * (group + 1) // across - first
        for panel in range(panels):
            k = depth * panel // panels
            deep = depth * (panel + 1) // panels - k
            right = (advanced(b[0], k * b[1] + first * lanes), b[1])
            for row in range(0, rows, TILE_ROWS):
                asked = min(quota, count, deep >> 1)
                left = (advanced(a[0], row * down + k * along), down, along)
                out = (advanced(c[0], row * c[1] + first * lanes), c[1])
                _any_tile(wide, (rows - row, deep, keep or panel > 0), left, right, out, (lines, asked))
                lines, count = advanced(lines, asked), count - asked
