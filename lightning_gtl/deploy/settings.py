"""Keeps a caller's default dtype and autocast out of a deployed model, and changes nothing that other threads see."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_DEVICES = ("cpu", "cuda", "mps")
_OF_FLOATS: tuple[Any, ...] = (
    torch.empty,
    torch.zeros,
    torch.ones,
    torch.eye,
    torch.rand,
    torch.randn,
    torch.linspace,
    torch.logspace,
)
_FROM_DATA: tuple[Any, ...] = (torch.tensor, torch.as_tensor, torch.asarray)
_CASTS = tuple(getattr(Tensor, name) for name in ("double", "half", "bfloat16", "cdouble", "type"))


def _leaves(values: Sequence[object]) -> Iterator[object]:
    for each in values:
        yield from _leaves(each) if isinstance(each, list | tuple) else (each,)


def _states_a_dtype(func: Callable[..., object], argument: object) -> bool:
    if isinstance(argument, Tensor):
        return argument.is_floating_point() or argument.is_complex()
    return isinstance(argument, torch.dtype) or (func in _FROM_DATA and isinstance(argument, np.ndarray | np.inexact))


def _is_integer(argument: object) -> bool:
    return isinstance(argument, Tensor) and argument.dtype != torch.bool


class _SinglePrecision(TorchFunctionMode):
    """Gives float32 wherever torch would take its default dtype, in users' own domains and networks too.

    A mode belongs to its thread, while ``torch.set_default_dtype`` is the whole process's.
    """

    def __torch_function__(
        self, func: Callable[..., object], types: object, args: Sequence[Any] = (), kwargs: dict | None = None
    ) -> object:
        kwargs = kwargs or {}
        if func in _CASTS or any(_states_a_dtype(func, each) for each in _leaves([*args, *kwargs.values()])):
            return func(*args, **kwargs)
        if func in _OF_FLOATS:
            return func(*args, **kwargs | {"dtype": torch.float32})
        found = func(*args, **kwargs)
        if not (isinstance(found, Tensor) and (found.is_floating_point() or found.is_complex())):
            return found
        if found.dtype == (single := torch.complex64 if found.is_complex() else torch.float32):
            return found
        if func in (*_FROM_DATA, torch.arange, torch.full):
            return func(*args, **kwargs | {"dtype": single})
        # Integers were promoted, as by a division. It is done again, since rounding twice is not the same.
        if any(map(_is_integer, args)):
            found = func(*(each.float() if _is_integer(each) else each for each in args), **kwargs)
        return found.to(single)  # type: ignore[attr-defined]


@contextmanager
def torch_defaults() -> Iterator[None]:
    """Within it, this thread computes as if the default dtype were float32 and autocast were off. Also a decorator."""
    with ExitStack() as stack:
        for device in filter(torch.is_autocast_enabled, _DEVICES):
            stack.enter_context(torch.autocast(device, enabled=False))
        if torch.get_default_dtype() != torch.float32:
            stack.enter_context(_SinglePrecision())
        yield
