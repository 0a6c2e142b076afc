"""Device functions on dense blocks.

Features are rows of real numbers, a complex one as re, im. A row's length is passed as ``quads``, a count of groups
of four, so that the compiler knows it can use 16-byte loads.
"""

import triton
import triton.language as tl


@triton.jit
def only_if(mask: tl.tensor, condition: tl.tensor) -> tl.tensor:
    """``mask & condition``, which the interpreter gets wrong for a scalar condition."""
    return tl.where(condition, mask, False)


@triton.jit
def load_block(
    array: tl.tensor, stride: tl.tensor, quads: tl.tensor, rows: tl.tensor, inside: tl.tensor, columns: tl.tensor
) -> tl.tensor:
    """array[rows, columns] in single precision, with zeros past a row's end and in the rows that are not ``inside``."""
    mask = inside[:, None] & (columns[None, :] < 4 * quads)
    return tl.load(pointers(array, stride, rows[:, None], columns[None, :]), mask=mask, other=0.0).to(tl.float32)


@triton.jit
def store_block(
    array: tl.tensor,
    stride: tl.tensor,
    quads: tl.tensor,
    rows: tl.tensor,
    inside: tl.tensor,
    columns: tl.tensor,
    block: tl.tensor,
) -> None:
    mask = inside[:, None] & (columns[None, :] < 4 * quads)
    tl.store(pointers(array, stride, rows[:, None], columns[None, :]), block, mask=mask)


@triton.jit
def from_row(array: tl.tensor, stride: tl.tensor, row: tl.tensor) -> tl.tensor:
    """array[row:]. Offsets can pass 2^31; rows counted from here do not."""
    return array + row.to(tl.int64) * (4 * stride)


@triton.jit
def pointers(array: tl.tensor, stride: tl.tensor, rows: tl.tensor, columns: tl.tensor) -> tl.tensor:
    # Unsigned, the 64-bit product of two 32-bit numbers takes fewer instructions.
    return array + columns + rows.to(tl.uint32).to(tl.int64) * (4 * stride).to(tl.uint32).to(tl.int64)


@triton.jit
def times_i(block: tl.tensor) -> tl.tensor:
    re, im = tl.split(tl.reshape(block, (block.shape[0], block.shape[1] // 2, 2)))
    return tl.reshape(tl.join(-im, re), block.shape)


@triton.jit
def load_slabs(
    array: tl.tensor,
    quads: tl.tensor,
    rows: tl.tensor,
    inside: tl.tensor,
    first_column: tl.tensor,
    COLUMNS: tl.constexpr,
) -> tl.tensor:
    """``load_block`` for an operand whose rows a product sums over, which TF32 instructions need transposed.

    A warp that holds whole rows would hit few banks of shared memory as it transposes. In slabs it holds 8 by 16.
    """
    columns = first_column + 16 * tl.arange(0, COLUMNS // 16)[:, None, None] + tl.arange(0, 16)[None, None, :]
    mask = inside[None, :, None] & (columns < 4 * quads)
    slabs = tl.load(pointers(array, quads, rows[None, :, None], columns), mask=mask, other=0.0).to(tl.float32)
    return tl.reshape(tl.permute(slabs, (1, 0, 2)), (rows.shape[0], COLUMNS))


@triton.jit
def expanded(block: tl.tensor, inputs: tl.tensor, is_complex: tl.tensor) -> tl.tensor:
    """Rows of the real matrix that acts as a weight does, from the weight's rows ``inputs >> is_complex``.

    An input's real part meets the weight's row, and its imaginary part i times that row.
    """
    return tl.where((inputs & is_complex)[:, None] != 0, times_i(block), block)
