"""The layer in plain PyTorch: the definition that the other back ends must match. It runs on any device."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from lightning_gtl.kernels._layout import Csr, Layout, entry_rows

Multiplier = Callable[[Tensor], Tensor]


def forward(x: Tensor, layout: Layout, weight: Tensor, bias: Tensor | None, activation: bool) -> Tensor:
    y = filtered(x, _multiplier(layout.matrix), weight, bias)
    return split_relu(y) if activation else y


def filtered(x: Tensor, multiply: Multiplier, weight: Tensor, bias: Tensor | None) -> Tensor:
    y = torch.cat(polynomials(multiply, x, len(weight)), dim=-1) @ weight.flatten(0, 1)
    return y if bias is None else y + bias


def backward(
    grad: Tensor, y: Tensor | None, x: Tensor, layout: Layout, weight: Tensor, needs_x: bool
) -> tuple[Tensor | None, Tensor, Tensor]:
    """Gradients of x, weight and bias. ``y`` is the output if it went through the activation, and otherwise None.

    (T_k(L) x)^H g = x^H T_k(L^H) g, so one recurrence on the adjoint serves both x and weight, and the forward
    pass need keep none of its terms.
    """
    grad = gate(grad, y)
    terms = torch.stack(polynomials(_multiplier(layout.adjoint), grad, len(weight))).flatten(1, -2)
    grad_x = (terms @ weight.mH).sum(0).view(x.shape) if needs_x else None
    return grad_x, x.flatten(0, -2).mH @ terms, terms[0].sum(0)


def values_gradient(grad: Tensor, y: Tensor | None, x: Tensor, layout: Layout, weight: Tensor) -> Tensor:
    """Gradient of the matrix's values. That of T_k(L) x is b_k = g W_k^H + 2 L^H b_{k+1} - b_{k+2}, for k >= 1."""
    grad, matrix = gate(grad, y), layout.matrix
    rows, adjoint = entry_rows(matrix), _multiplier(layout.adjoint)
    terms = polynomials(_multiplier(matrix), x, len(weight) - 1)
    total, later = x.new_zeros(len(rows)), list[Tensor]()
    for order in range(len(weight) - 1, 0, -1):
        b = grad @ weight[order].mH
        if later:
            b = b + 2 * adjoint(later[0]) - sum(later[1:])
        later = [b, *later[:1]]
        pairs = b.index_select(-2, rows) * terms[order - 1].index_select(-2, matrix.columns.long()).conj()
        total = total + min(order, 2) * pairs.movedim(-2, 0).flatten(1).sum(1)
    return total if matrix.values.is_complex() else total.real


def filter_forward(x: Tensor, layout: Layout, weight: Tensor) -> Tensor:
    """The depthwise filter, with ``weight`` [K, C]."""
    y = x.new_zeros(x.shape)
    for term, own in zip(_terms(_multiplier(layout.matrix), x, len(weight)), weight.unbind(), strict=True):
        y = y + term * own
    return y


def filter_backward(grad: Tensor, x: Tensor, layout: Layout, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Gradients of x and weight, from one recurrence on the adjoint."""
    grad_x, grad_weight = x.new_zeros(x.shape), []
    for term, own in zip(_terms(_multiplier(layout.adjoint), grad, len(weight)), weight.unbind(), strict=True):
        grad_x = grad_x + term * own.conj()
        grad_weight.append((x.conj() * term).flatten(0, -2).sum(0))
    return grad_x, torch.stack(grad_weight)


def polynomials(multiply: Multiplier, x: Tensor, orders: int) -> list[Tensor]:
    """T_0(L) x to T_{orders-1}(L) x."""
    return list(_terms(multiply, x, orders))


def _terms(multiply: Multiplier, x: Tensor, orders: int) -> Iterator[Tensor]:
    older = newer = x
    yield x
    for order in range(1, orders):
        older, newer = newer, multiply(x) if order == 1 else 2 * multiply(newer) - older
        yield newer


def message_passing(sources: Tensor, targets: Tensor, values: Tensor) -> Multiplier:
    def multiply(term: Tensor) -> Tensor:
        nodes = term.dim() - 2
        return torch.zeros_like(term).index_add(nodes, targets, values[:, None] * term.index_select(nodes, sources))

    return multiply


def _multiplier(matrix: Csr) -> Multiplier:
    return message_passing(matrix.columns.long(), entry_rows(matrix), matrix.values)


def split_relu(z: Tensor) -> Tensor:
    return torch.complex(z.real.relu(), z.imag.relu()) if z.is_complex() else z.relu()


def gate(grad: Tensor, y: Tensor | None) -> Tensor:
    """``grad`` carried back through the split ReLU that gave ``y``."""
    if y is None:
        return grad
    if y.is_complex():
        return torch.view_as_complex(gate(torch.view_as_real(grad.resolve_conj().contiguous()), torch.view_as_real(y)))
    return torch.ops.aten.threshold_backward(grad, y, 0)
