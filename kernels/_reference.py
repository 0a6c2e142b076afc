"""The layer in plain PyTorch: the definition that the other back ends must match. It runs on any device."""

import torch
from torch import Tensor

from lightning_gtl.kernels._layout import Csr, Layout


def forward(x: Tensor, layout: Layout, weight: Tensor, bias: Tensor | None, activation: bool) -> Tensor:
    y = torch.cat(polynomials(layout.matrix, x, len(weight)), dim=1) @ weight.flatten(0, 1)
    if bias is not None:
        y = y + bias
    return split_relu(y) if activation else y


def backward(
    grad: Tensor, y: Tensor | None, x: Tensor, layout: Layout, weight: Tensor, needs_x: bool
) -> tuple[Tensor | None, Tensor, Tensor]:
    """Gradients of x, weight and bias. ``y`` is the output if it went through the activation, and otherwise None.

    (T_k(L) x)^H g = x^H T_k(L^H) g, so one recurrence on the adjoint serves both x and weight, and the forward
    pass need keep none of its terms.
    """
    grad = gate(grad, y)
    terms = torch.stack(polynomials(layout.adjoint, grad, len(weight)))
    return (terms @ weight.mH).sum(0) if needs_x else None, x.mH @ terms, grad.sum(0)


def polynomials(matrix: Csr, x: Tensor, orders: int) -> list[Tensor]:
    """T_0(L) x to T_{orders-1}(L) x."""
    rows = torch.repeat_interleave(matrix.starts.diff(), output_size=matrix.columns.shape[0])

    def multiply(term: Tensor) -> Tensor:
        messages = matrix.values[:, None] * term.index_select(0, matrix.columns.long())
        return torch.zeros_like(term).index_add(0, rows, messages)

    terms = [x]
    for order in range(1, orders):
        terms.append(multiply(x) if order == 1 else 2 * multiply(terms[-1]) - terms[-2])
    return terms


def split_relu(z: Tensor) -> Tensor:
    return torch.complex(z.real.relu(), z.imag.relu()) if z.is_complex() else z.relu()


def gate(grad: Tensor, y: Tensor | None) -> Tensor:
    """``grad`` carried back through the split ReLU that gave ``y``."""
    if y is None:
        return grad
    if y.is_complex():
        return torch.view_as_complex(gate(torch.view_as_real(grad.resolve_conj().contiguous()), torch.view_as_real(y)))
    return torch.ops.aten.threshold_backward(grad, y, 0)
