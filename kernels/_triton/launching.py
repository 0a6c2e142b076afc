"""What the host does around a launch: buffers, block sizes and the launch itself."""

import inspect
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

Argument = Tensor | int


class Config(NamedTuple):
    """A block's sizes, in real numbers, and what runs it. The kernel says which axes they belong to."""

    rows: int
    columns: int
    depth: int = 0  # of one step of a matrix product
    warps: int = 8
    stages: int = 3  # of the software pipeline over dense blocks
    gather_stages: int = 3  # of that over the operator's entries. With 1 they come through L1, straight to registers
    most_registers: int | None = 128  # for a thread, on NVIDIA cards
    precision: str = "ieee"  # of tl.dot
    backward: bool = False  # for a kernel that serves both passes
    complex_values: bool = False  # for one that is compiled apart for a complex operator


class Kernel:
    """``triton.jit`` that ignores the values of its arguments, so that a configuration and a dtype make one binary.

    That binary can be checked without a GPU, and launched without Triton's inspection of every argument.
    """

    def __init__(self, function: Callable[..., None], features: list[str]) -> None:
        kinds = inspect.get_annotations(function)
        numbers = [name for name, kind in kinds.items() if kind is int or kind is tl.int64]
        arrays = [name for name, kind in kinds.items() if kind is tl.tensor and name not in features]
        self.name = function.__name__
        self.jit = triton.jit(function, do_not_specialize=numbers, do_not_specialize_on_alignment=arrays)
        self._constants = [name for name, kind in kinds.items() if kind is tl.constexpr]
        self._features = itemgetter(*map(list(kinds).index, features))
        self._binaries: dict[tuple[object, ...], tuple[triton.compiler.CompiledKernel, list[object]]] = {}

    def options(self, config: Config) -> dict[str, object]:
        constants = {name: getattr(config, name.lower()) for name in self._constants}
        registers = {} if torch.version.hip else {"maxnreg": config.most_registers}
        return constants | registers | {"num_warps": config.warps, "num_stages": 1, "enable_fp_fusion": True}

    def run(self, programs: int, config: Config, arguments: tuple[Argument, ...]) -> None:
        features = self._features(arguments)
        key = (config, features[0].get_device(), *[tensor.dtype for tensor in features])
        if known := self._binaries.get(key):
            known[0][programs, 1, 1](*arguments, *known[1])
            return
        options = self.options(config)
        binary = self.jit[programs, 1, 1](*map(as_real, arguments), **options)
        # The interpreter makes no binary, and AMD's depend on the sizes of the tensors.
        if binary is not None and not torch.version.hip:
            self._binaries[key] = binary, [options[name] for name in self._constants]


def kernel(features: list[str]) -> Callable[[Callable[..., None]], Kernel]:
    """``features`` names the arguments that start on a 16-byte boundary. No other argument's dtype may vary."""
    return partial(Kernel, features=features)


def launch(function: Kernel, programs: int, config: Config, *arguments: Argument) -> None:
    """Every launch goes through here."""
    function.run(programs, config, arguments)


def allocate(like: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """Every buffer that a kernel writes comes from here. Under graph capture, torch takes it from the graph's pool."""
    return like.new_empty(shape, dtype=dtype)


def as_real(argument: Argument) -> Argument:
    return torch.view_as_real(argument) if isinstance(argument, Tensor) and argument.is_complex() else argument


def blocks_of(size: int, block: int) -> int:
    return -(-size // block)
