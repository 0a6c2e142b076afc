"""The gradients, from the terms U = [U_0 ... U_{K-1}]: U W^H for x, x^H U for the weights, and U_0's sum for the bias.

The sums over rows are cut into slots, each with its own copy of the result. With no atomic additions, the result is
the same on every run.
"""

from functools import cache

import torch
import triton.language as tl
from torch import Tensor

from lightning_gtl.kernels._triton import launching
from lightning_gtl.kernels._triton.blocks import (
    add_product,
    expanded,
    from_row,
    load_block,
    load_slabs,
    only_if,
    pointers,
    store_block,
    times_i,
)
from lightning_gtl.kernels._triton.launching import Config, blocks_of, kernel
from lightning_gtl.kernels._triton.shape import Shape

CONFIGS = (
    Config(rows=128, columns=64, depth=16, stages=4),
    Config(rows=128, columns=128, depth=32, most_registers=255),
    Config(rows=128, columns=32, depth=32),
    Config(rows=128, columns=16, depth=16, stages=4, most_registers=80),
)
FOLD_CONFIG = Config(rows=16, columns=128, most_registers=80)
PROGRAMS_PER_PROCESSOR = 2
FEWEST_SLOT_ROWS = 256


def of_terms(
    terms: Tensor, x: Tensor, weight: Tensor, needs_x: bool, shape: Shape, config: Config
) -> tuple[Tensor | None, Tensor, Tensor]:
    signals, nodes, orders, in_width, out_width, out_quads, is_complex = shape
    rows, width, across = signals * nodes, orders * 4 * out_quads, blocks_of(in_width, config.columns)
    blocks = across * blocks_of(width, config.rows)
    slot_rows = rows_per_slot(shape, config, _processors(x.device))
    slots = blocks_of(rows, slot_rows)
    sums = launching.allocate(x, (slots, in_width + 1, width), torch.float32)
    grad_x = launching.allocate(x, x.shape, x.dtype) if needs_x else x
    programs = slots * blocks + (across * blocks_of(rows, config.rows) if needs_x else 0)
    sizes = (orders, in_width, out_width, is_complex)
    launching.launch(products_kernel, programs, config, terms, x, rows, weight, *sizes, sums, slots, slot_rows, grad_x)

    grad_weight = launching.allocate(x, (orders, in_width >> is_complex, out_width >> is_complex), weight.dtype)
    grad_bias = launching.allocate(x, (out_width >> is_complex,), weight.dtype)
    programs = blocks_of(((in_width >> is_complex) + 1) * width, FOLD_CONFIG.columns)
    launching.launch(fold_kernel, programs, FOLD_CONFIG, sums, slots, *sizes, grad_weight, grad_bias)
    return grad_x if needs_x else None, grad_weight, grad_bias


def rows_per_slot(shape: Shape, config: Config, processors: int) -> int:
    """Few enough that the slots' programs fill the card."""
    blocks = blocks_of(shape.in_width, config.columns) * blocks_of(shape.orders * 4 * shape.out_quads, config.rows)
    wanted = blocks_of(PROGRAMS_PER_PROCESSOR * processors, blocks)
    rows = max(blocks_of(shape.signals * shape.nodes, wanted), FEWEST_SLOT_ROWS)
    return blocks_of(rows, config.depth) * config.depth


@cache
def _processors(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 4


@kernel(features=["terms", "x", "weight", "sums", "grad_x"])
def products_kernel(
    terms: tl.tensor,
    x: tl.tensor,
    all_rows: tl.int64,
    weight: tl.tensor,
    orders: int,
    in_width: int,
    out_width: int,
    is_complex: int,
    sums: tl.tensor,
    slots: int,
    slot_rows: int,
    grad_x: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    STAGES: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Both products in one launch. The slots' long programs come first, and x's short ones fill in behind them."""
    in_quads, out_quads, across = tl.cdiv(in_width, 4), tl.cdiv(out_width, 4), tl.cdiv(in_width, COLUMNS)
    quads = orders * out_quads
    task, down = tl.program_id(0) // across, tl.cdiv(4 * quads, ROWS)
    first_input = tl.program_id(0) % across * COLUMNS
    inputs = first_input + tl.arange(0, COLUMNS)
    if task < slots * down:
        first, columns = (task // down).to(tl.int64) * slot_rows, task % down * ROWS + tl.arange(0, ROWS)
        height = tl.minimum(all_rows - first, slot_rows).to(tl.int32)
        total, column_sums = tl.zeros((ROWS, COLUMNS), tl.float32), tl.zeros((8, ROWS), tl.float32)
        for step in tl.range(0, height, DEPTH, num_stages=STAGES):
            rows = step + tl.arange(0, DEPTH)
            left = load_block(from_row(terms, quads, first), quads, quads, rows, rows < height, columns)
            right = load_slabs(from_row(x, in_quads, first), in_quads, rows, rows < height, first_input, COLUMNS)
            total = add_product(total, tl.trans(left), right, PRECISION)
            # Rows 8 apart are in one thread, so the warps need not meet until the end.
            column_sums += tl.sum(tl.reshape(left, (DEPTH // 8, 8, ROWS)), 0)
        own = from_row(sums, quads, task // down * (in_width + 1))
        store_block(own, quads, quads, inputs, inputs < in_width, columns, tl.trans(total))
        wanted = only_if(columns < 4 * quads, first_input == 0)
        tl.store(from_row(own, quads, in_width) + columns, tl.sum(column_sums, 0), mask=wanted)
    else:
        first = (task - slots * down).to(tl.int64) * ROWS
        own_rows = tl.arange(0, ROWS)
        inside = own_rows < tl.minimum(all_rows - first, ROWS).to(tl.int32)
        total = tl.zeros((ROWS, COLUMNS), tl.float32)
        for step in tl.range(0, 4 * quads, DEPTH, num_stages=STAGES):
            depths = step + tl.arange(0, DEPTH)
            left = load_block(from_row(terms, quads, first), quads, quads, own_rows, inside, depths)
            # As if the weights of all orders lay side by side, like the terms.
            channels = depths[None, :] // (4 * out_quads) * (in_width >> is_complex) + (inputs[:, None] >> is_complex)
            outputs = depths[None, :] % (4 * out_quads)
            present = (inputs[:, None] < in_width) & (depths[None, :] < 4 * quads)
            right = tl.load(pointers(weight, out_quads, channels, outputs), mask=present, other=0.0)
            total = add_product(total, left, tl.trans(expanded(right, inputs, is_complex)), PRECISION)
        store_block(from_row(grad_x, in_quads, first), in_quads, in_quads, own_rows, inside, inputs, total)


@kernel(features=["sums", "grad_weight", "grad_bias"])
def fold_kernel(
    sums: tl.tensor,
    slots: int,
    orders: int,
    in_width: int,
    out_width: int,
    is_complex: int,
    grad_weight: tl.tensor,
    grad_bias: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    """Adds up the slots, a row to a channel and then the bias. A complex channel's is Re(x)^T U - i Im(x)^T U."""
    quads, channels = tl.cdiv(out_width, 4), in_width >> is_complex
    length = 4 * orders * quads
    places = tl.program_id(0).to(tl.int64) * COLUMNS + tl.arange(0, COLUMNS)
    channel, columns = places // length, (places % length).to(tl.int32)
    first = sums + (channel << is_complex) * length + columns
    paired = only_if(channel < channels, is_complex != 0)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for step in tl.range(0, slots, ROWS, num_stages=STAGES):
        slot = step + tl.arange(0, ROWS)[:, None]
        own = first[None, :] + slot.to(tl.int64) * (in_width + 1) * length
        total += tl.load(own, mask=(slot < slots) & (channel <= channels)[None, :], other=0.0)
        total -= times_i(tl.load(own + length, mask=(slot < slots) & paired[None, :], other=0.0))
    result, order, outputs = tl.sum(total, 0), columns // (4 * quads), columns % (4 * quads)
    offsets = (order * channels + channel) * out_width + outputs
    tl.store(grad_weight + offsets, result, mask=(channel < channels) & (outputs < out_width))
    tl.store(grad_bias + columns, result, mask=(channel == channels) & (columns < out_width))
