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
def load_row(array: tl.tensor, quads: tl.tensor, row: tl.tensor, columns: tl.tensor) -> tl.tensor:
    """array[row, columns] as a block of one row."""
    return tl.load(from_row(array, quads, row) + columns[None, :], mask=columns[None, :] < 4 * quads, other=0.0)


@triton.jit
def store_sum(array: tl.tensor, quads: tl.tensor, row: tl.tensor, columns: tl.tensor, block: tl.tensor) -> None:
    """Stores the sum of the block's rows as array[row, columns]."""
    tl.store(from_row(array, quads, row) + columns, tl.sum(block, 0), mask=columns < 4 * quads)


@triton.jit
def load_gated(
    array: tl.tensor,
    y: tl.tensor,
    gated: tl.tensor,
    quads: tl.tensor,
    rows: tl.tensor,
    inside: tl.tensor,
    columns: tl.tensor,
) -> tl.tensor:
    """A block of a gradient. If ``gated``, it is carried back through the ReLU that gave ``y``."""
    block = load_block(array, quads, quads, rows, inside, columns)
    output = load_block(y, quads, quads, rows, only_if(inside, gated != 0), columns)
    return tl.where(only_if(output <= 0, gated != 0), 0.0, block)


@triton.jit
def rectified(block: tl.tensor, relu: tl.tensor) -> tl.tensor:
    """Unlike a maximum, this lets NaN through, as torch's ReLU does."""
    return tl.where(only_if(block < 0, relu != 0), 0.0, block)


@triton.jit
def from_row(array: tl.tensor, stride: tl.tensor, row: tl.tensor) -> tl.tensor:
    """array[row:]. Offsets can pass 2^31; rows counted from here do not."""
    return array + tl.cast(row, tl.int64) * (4 * stride)


@triton.jit
def pointers(array: tl.tensor, stride: tl.tensor, rows: tl.tensor, columns: tl.tensor) -> tl.tensor:
    # Unsigned, the 64-bit product of two 32-bit numbers takes fewer instructions.
    return array + columns + rows.to(tl.uint32).to(tl.int64) * (4 * stride).to(tl.uint32).to(tl.int64)


@triton.jit
def _parts(block: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    return tl.split(tl.reshape(block, (block.shape[0], block.shape[1] // 2, 2)))


@triton.jit
def times_i(block: tl.tensor) -> tl.tensor:
    re, im = _parts(block)
    return tl.reshape(tl.join(-im, re), block.shape)


@triton.jit
def add_times(
    total: tl.tensor, block: tl.tensor, factor: tl.tensor, is_complex: tl.tensor, CONJUGATE: tl.constexpr
) -> tl.tensor:
    """``total + block * factor``, number by number, or with the factor's conjugate."""
    if is_complex != 0:
        re, im = _parts(block)
        factor_re, factor_im = _parts(tl.broadcast_to(factor, block.shape))
        total_re, total_im = _parts(total)
        total_re += re * factor_re
        total_im += im * factor_re
        if CONJUGATE:
            total_re += im * factor_im
            total_im -= re * factor_im
        else:
            total_re -= im * factor_im
            total_im += re * factor_im
        total = tl.reshape(tl.join(total_re, total_im), block.shape)
    else:
        total += block * factor
    return total


@triton.jit
def add_product(total: tl.tensor, left: tl.tensor, right: tl.tensor, PRECISION: tl.constexpr) -> tl.tensor:
    """``total + left @ right``. TF32 instructions cut their operands off, which would shrink every product by 7e-4."""
    if PRECISION == "tf32":
        left, right = _nearest_tf32(left), _nearest_tf32(right)
    return tl.dot(left, right, total, input_precision=PRECISION)


@triton.jit
def _nearest_tf32(block: tl.tensor) -> tl.tensor:
    """Rounds away the last 13 bits. The carry would turn a GPU's NaN, whose bits are all set, into zero."""
    bits = (block.to(tl.int32, bitcast=True) + 0x1000) & -0x2000
    return tl.where(block == block, bits.to(tl.float32, bitcast=True), block)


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
