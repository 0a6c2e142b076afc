"""Products with a thin matrix, done in registers where that beats BLAS."""

from typing import Any

from lightning_gtl.kernels._cpu.blas import gemm
from lightning_gtl.kernels._cpu.compiling import inlined
from lightning_gtl.kernels._cpu.simd import advanced, load, splat, store, zeros


@inlined
def _register_gemm(transpose: bool, sizes: Any, a: Any, b: Any, keep: bool, c: Any) -> None:
    """``gemm`` for a multiple of 16 columns, 6 rows at a time: 12 of AVX2's 16 registers hold the sums.

    It reads its operands where they lie. BLAS first packs them, which costs a thin product a tenth of its time.
    """
    rows, columns, depth = sizes
    down, along = (1, rows) if transpose else (depth, 1)
    zero = zeros(a, 16)
    for column in range(0, columns, 16):
        out = advanced(c, column)
        for r0 in range(0, rows, 6):
            # Past the end the last row stands in, and gets the same result again.
            last = rows - 1
            r1, r2, r3, r4, r5 = (
                min(r0 + 1, last),
                min(r0 + 2, last),
                min(r0 + 3, last),
                min(r0 + 4, last),
                min(r0 + 5, last),
            )
            s0 = s1 = s2 = s3 = s4 = s5 = zero
            for k in range(depth):
                left, right = advanced(a, k * along), load(zero, b, k * columns + column)
                s0 = s0 + splat(zero, left[r0 * down]) * right
                s1 = s1 + splat(zero, left[r1 * down]) * right
                s2 = s2 + splat(zero, left[r2 * down]) * right
                s3 = s3 + splat(zero, left[r3 * down]) * right
                s4 = s4 + splat(zero, left[r4 * down]) * right
                s5 = s5 + splat(zero, left[r5 * down]) * right
            if keep:
                s0, s1 = s0 + load(zero, out, r0 * columns), s1 + load(zero, out, r1 * columns)
                s2, s3 = s2 + load(zero, out, r2 * columns), s3 + load(zero, out, r3 * columns)
                s4, s5 = s4 + load(zero, out, r4 * columns), s5 + load(zero, out, r5 * columns)
            store(s0, out, r0 * columns)
            store(s1, out, r1 * columns)
            store(s2, out, r2 * columns)
            store(s3, out, r3 * columns)
            store(s4, out, r4 * columns)
            store(s5, out, r5 * columns)


@inlined
def product(blas: int, thin: bool, transpose: bool, sizes: Any, a: Any, b: Any, keep: bool, c: Any) -> None:
    if thin and sizes[1] % 16 == 0:
        _register_gemm(transpose, sizes, a, b, keep, c)
    else:
        gemm(blas, transpose, sizes, a, b, keep, c)
