"""The ops' formulas for ``FlopCounterMode``. Like torch's own, they count 2 for a multiply-add, real or complex."""

import math
from collections.abc import Callable
from functools import cache

import torch
from torch import Size
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from lightning_gtl.kernels._op import TENSORS

_VALUES = TENSORS.index("values") - len(TENSORS)


def teach_counters() -> None:
    """Registering at import would import triton. A counter that is already running has copied the registry."""
    formulas = _registered()
    for mode in _get_current_dispatch_mode_stack():
        known = getattr(getattr(mode, "counter", None), "flop_registry", {})
        known |= formulas | known


@cache
def _registered() -> dict[object, Callable[..., int]]:
    from torch.utils import flop_counter

    ops = torch.ops.lightning_gtl
    formulas: dict[object, Callable[..., int]] = {
        ops.cheb_conv: _forward,
        ops.cheb_conv_backward: _backward,
        ops.cheb_conv_values_backward: _values,
        ops.cheb_filter: _filter_forward,
        ops.cheb_filter_backward: _filter_backward,
    }
    return {op: flop_counter.register_flop_formula(op)(formula) for op, formula in formulas.items()}


def _product(x: Size, weight: Size) -> int:
    return 2 * math.prod(x[:-1]) * math.prod(weight)


def _recurrence(x: Size, weight: Size, values: Size, channels: int) -> int:
    return 2 * math.prod(x[:-2]) * (weight[0] - 1) * values[0] * channels


def _forward(x: Size, weight: Size, *rest: Size, **_: object) -> int:
    return _product(x, weight) + _recurrence(x, weight, rest[_VALUES], min(weight[1:]))


def _backward(grad: Size, y: Size | None, x: Size, weight: Size, needs_x: bool, *rest: Size, **_: object) -> int:
    return (1 + needs_x) * _product(x, weight) + _recurrence(x, weight, rest[_VALUES], min(weight[1:]))


def _values(grad: Size, y: Size | None, x: Size, weight: Size, *rest: Size, **_: object) -> int:
    """Products for all orders but the first, two recurrences that stop an order early, and one sum an entry."""
    orders, inputs, outputs = weight
    shorter = Size((max(orders - 1, 1), inputs, outputs))
    narrower = min(inputs, outputs)
    sweeps = 2 * _recurrence(x, shorter, rest[_VALUES], narrower) + _recurrence(x, weight, rest[_VALUES], narrower)
    return _product(x, weight) // orders * (orders - 1) + sweeps


def _filter_forward(x: Size, weight: Size, *rest: Size, **_: object) -> int:
    return _product(x, weight) + _recurrence(x, weight, rest[_VALUES], weight[1])


def _filter_backward(grad: Size, y: Size | None, x: Size, weight: Size, *rest: Size, **_: object) -> int:
    return 2 * _product(x, weight) + _recurrence(x, weight, rest[_VALUES], weight[1])
