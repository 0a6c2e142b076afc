"""Device functions that both strategies use.

Features are rows of real numbers, a complex one as re, im. A row's length is passed as ``quads``, a count of groups
of four, so that the compiler knows it can use 16-byte loads. Loops are ``while``: the interpreter of triton 3.6
cannot run ``range`` on a run-time value.
"""

import triton
import triton.language as tl


@triton.jit
def only_if(mask: tl.tensor, condition: tl.tensor) -> tl.tensor:
    """``mask & condition``, which the interpreter gets wrong for a scalar condition."""
    return tl.where(condition, mask, False)


@triton.jit
def load_block(array: tl.tensor, quads: tl.tensor, rows: tl.tensor, inside: tl.tensor, columns: tl.tensor) -> tl.tensor:
    """array[rows, columns], with zeros past the end of a row and in the rows that are not ``inside``."""
    return load_strided(array, quads, quads, rows, inside, columns)


@triton.jit
def load_strided(
    array: tl.tensor, stride: tl.tensor, quads: tl.tensor, rows: tl.tensor, inside: tl.tensor, columns: tl.tensor
) -> tl.tensor:
    mask = inside[:, None] & (columns[None, :] < 4 * quads)
    return tl.load(_pointers(array, stride, rows, columns), mask=mask, other=0.0)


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
    tl.store(_pointers(array, stride, rows, columns), block, mask=inside[:, None] & (columns[None, :] < 4 * quads))


@triton.jit
def _pointers(array: tl.tensor, stride: tl.tensor, rows: tl.tensor, columns: tl.tensor) -> tl.tensor:
    # The one place where a row number becomes an offset, which can pass 2^31.
    return array + rows.to(tl.int64)[:, None] * (4 * stride) + columns[None, :]


@triton.jit
def load_entries(
    indices: tl.tensor, values: tl.tensor, parts: tl.tensor, entries: tl.tensor, present: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Column (-1 if absent), real part and imaginary part. The last means nothing unless ``parts`` is 2."""
    node = tl.load(indices + entries, mask=present, other=-1)
    re = tl.load(values + entries * parts, mask=present, other=0.0)
    im = tl.load(values + entries * parts + (parts - 1), mask=present, other=0.0)
    return node, re, im


@triton.jit
def times_i(block: tl.tensor) -> tl.tensor:
    re, im = tl.split(tl.reshape(block, (block.shape[0], block.shape[1] // 2, 2)))
    return tl.reshape(tl.join(-im, re), block.shape)


@triton.jit
def add_product(
    total: tl.tensor,
    x: tl.tensor,
    in_quads: tl.tensor,
    rows: tl.tensor,
    inside: tl.tensor,
    weight: tl.tensor,
    out_quads: tl.tensor,
    columns: tl.tensor,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    """total + x[rows] @ weight[:, columns], DEPTH inputs at a time."""
    first = 0
    while first < 4 * in_quads:
        inputs = first + tl.arange(0, DEPTH)
        left = load_block(x, in_quads, rows, inside, inputs)
        right = load_block(weight, out_quads, inputs, inputs < 4 * in_quads, columns)
        total = tl.dot(left, right, total, input_precision=PRECISION)
        first += DEPTH
    return total


@triton.jit
def finish(
    total: tl.tensor, bias: tl.tensor, quads: tl.tensor, columns: tl.tensor, has_bias: tl.tensor, relu: tl.tensor
) -> tl.tensor:
    total += tl.load(bias + columns, mask=only_if(columns < 4 * quads, has_bias != 0), other=0.0)[None, :]
    # Unlike a maximum, this lets NaN through, as torch's ReLU does.
    return tl.where(only_if(total < 0, relu != 0), 0.0, total)
