"""What the host does around a launch: buffers, block sizes and the launch itself."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from lightning_gtl.kernels._layout import TILE_ROWS, Csr

PROGRAMS_PER_PROCESSOR = 2


class Config(NamedTuple):
    """Block sizes, in real numbers, and the warps that share a block."""

    columns: int  # of the output
    depth: int  # columns of x
    warps: int
    precision: str  # of tl.dot
    rows: int = TILE_ROWS


class Tuning(NamedTuple):
    """One choice for the autotuner: the block sizes of a strategy's two kernels."""

    mixing: Config
    gradient: Config


def kernel(function: Callable[..., None]) -> Any:
    """``triton.jit`` that ignores the values of numbers: a configuration is then one binary, which can be checked."""
    numbers = [name for name, kind in inspect.get_annotations(function).items() if kind is int]
    return triton.jit(function, do_not_specialize=numbers)


def launch(function: Any, grid: tuple[int, ...], config: Config, *arguments: Any) -> None:
    function[grid](*arguments, **options(function, config))


def options(function: Any, config: Config) -> dict[str, Any]:
    sizes = {"ROWS": config.rows, "COLUMNS": config.columns, "DEPTH": config.depth, "PRECISION": config.precision}
    taken = {name: size for name, size in sizes.items() if name in function.arg_names}
    # Left alone, NVIDIA's assembler spills a few registers in order to stay at 128.
    registers = {} if torch.version.hip else {"maxnreg": 255}
    return taken | registers | {"num_warps": config.warps, "enable_fp_fusion": True}


def allocate(like: Tensor, *shape: int) -> Tensor:
    """Every buffer that a kernel writes comes from here."""
    return like.new_empty(shape)


def quads(rows: Tensor) -> int:
    return rows.shape[-1] // 4


def entries(matrix: Csr) -> tuple[Tensor, Tensor, Tensor, int]:
    """Column indices, values as real numbers, and real numbers per value, after the row starts."""
    if matrix.values.is_complex():
        return matrix.starts, matrix.columns, torch.view_as_real(matrix.values), 2
    return matrix.starts, matrix.columns, matrix.values, 1


def gradient_grid(x: Tensor, grad: Tensor, row_blocks: int, config: Config) -> tuple[int, int, int]:
    """(slots, blocks of outputs, blocks of inputs): enough to fill the device.

    A slot sums its share of the rows into its own copy of the weight gradient. With no atomic additions, the result
    is the same on every run.
    """
    across, down = triton.cdiv(grad.shape[1], config.columns), triton.cdiv(x.shape[1], config.depth)
    processors = torch.cuda.get_device_properties(x.device).multi_processor_count if x.is_cuda else 1
    return min(row_blocks, triton.cdiv(PROGRAMS_PER_PROCESSOR * processors, across * down)), across, down
