"""The forward and backward passes, from tensors to the addresses that compiled code takes."""

import math

from torch import Tensor

from lightning_gtl.kernels._cpu import arrays
from lightning_gtl.kernels._cpu.plan import Call, Plan, plan_for
from lightning_gtl.kernels._cpu.schedule import run_pass
from lightning_gtl.kernels._layout import Csr, Layout


def forward(x: Tensor, layout: Layout, weight: Tensor, bias: Tensor | None, activation: bool) -> Tensor:
    *signals, nodes, _ = x.shape
    y = arrays.empty((*signals, nodes, weight.shape[2]), x.dtype)
    call = _call((x, None, None, y), weight, bias, activation, nodes, layout.matrix, layout.matrix)
    run_pass(_plan(weight, False, True), call, layout.tiles, math.prod(signals))
    return y


def backward(
    grad: Tensor, y: Tensor | None, x: Tensor, layout: Layout, weight: Tensor, needs_x: bool
) -> tuple[Tensor | None, Tensor, Tensor]:
    *signals, nodes, outputs = grad.shape
    grad_x = arrays.empty(x.shape, x.dtype) if needs_x else None
    sums = arrays.empty(weight.shape, x.dtype), arrays.empty((outputs,), x.dtype)
    call = _call((grad, y, x, grad_x), weight, None, False, nodes, layout.adjoint, layout.matrix)
    run_pass(_plan(weight, True, needs_x), call, layout.tiles, math.prod(signals), sums)
    return grad_x, *sums


def _plan(weight: Tensor, backward: bool, has_out: bool) -> Plan:
    parts = 1 + weight.is_complex()
    return plan_for(weight.shape, parts, weight.element_size() // parts, backward, has_out)


def _call(
    signals: tuple[Tensor | None, ...],
    weight: Tensor,
    bias: Tensor | None,
    relu: bool,
    nodes: int,
    matrix: Csr,
    left: Csr,
) -> Call:
    fields = [0 if tensor is None else tensor.data_ptr() for tensor in (*signals, weight, bias)]
    fields += (not weight.is_contiguous(), relu, nodes, 1 + matrix.values.is_complex())
    for csr in (matrix, left):
        fields += (csr.starts.data_ptr(), csr.columns.data_ptr(), csr.values.data_ptr())
    return Call._make(fields)
