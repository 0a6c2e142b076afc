"""The gradient of the operator's values: entry (i, j) gets the sum over k of s_k U_k[i] . conj(b_{k+1}[j]).

Clenshaw's step k adds s_k L b_{k+1}, with s_0 = 1 and 2 after it, and U_k is the gradient of that step's result.
"""

import triton.language as tl
from torch import Tensor

from lightning_gtl.kernels._layout import Csr, entry_rows
from lightning_gtl.kernels._triton import launching
from lightning_gtl.kernels._triton.blocks import from_row, load_block, times_i
from lightning_gtl.kernels._triton.launching import Config, blocks_of, kernel

CONFIG = Config(rows=32, columns=32, warps=4, most_registers=80)


def gradient(matrix: Csr, adjoint_terms: Tensor, inner_terms: Tensor) -> Tensor:
    (signals, nodes, orders, width), count = adjoint_terms.shape, matrix.values.shape[0]
    found = launching.allocate(inner_terms, (count,), matrix.values.dtype)
    entries = (entry_rows(matrix), matrix.columns, count, int(found.is_complex()))
    terms = (adjoint_terms, inner_terms, signals, nodes, orders, width // 4)
    launching.launch(values_kernel, blocks_of(count, CONFIG.rows), CONFIG, *entries, *terms, found)
    return found


@kernel(features=["adjoint_terms", "inner_terms", "found"])
def values_kernel(
    rows: tl.tensor,
    indices: tl.tensor,
    count: tl.int64,
    is_complex: int,
    adjoint_terms: tl.tensor,
    inner_terms: tl.tensor,
    signals: int,
    nodes: int,
    orders: int,
    quads: int,
    found: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    """ROWS entries, summed over all signals, orders and channels."""
    chosen = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    present = chosen < count
    row, column = tl.load(rows + chosen, mask=present, other=0), tl.load(indices + chosen, mask=present, other=0)
    shared = (orders - 1) * quads
    across = tl.cdiv(4 * shared, COLUMNS)
    re, im = tl.zeros((ROWS, COLUMNS), tl.float32), tl.zeros((ROWS, COLUMNS), tl.float32)
    for step in tl.range(signals * across, num_stages=STAGES):
        origin = tl.cast(step // across, tl.int64) * nodes
        columns = step % across * COLUMNS + tl.arange(0, COLUMNS)
        left = load_block(
            from_row(adjoint_terms, orders * quads, origin), orders * quads, shared, row, present, columns
        )
        right = load_block(from_row(inner_terms, shared, origin), shared, shared, column, present, columns)
        left *= tl.where(columns < 4 * quads, 1.0, 2.0)[None, :]
        re += left * right
        im += left * times_i(right)
    tl.store(found + (chosen << is_complex), tl.sum(re, 1), mask=present)
    if is_complex != 0:
        tl.store(found + 2 * chosen + 1, tl.sum(im, 1), mask=present)
