"""The best that library calls give: MKL or cuSPARSE on a cached operator and adjoint, with a hand-written backward.

The recurrence runs on the narrower side, and BLAS's alpha and beta do its scaling and sums.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from lightning_gtl.kernels.bench.graphs import Matrix
from lightning_gtl.kernels.bench.plain import Layer, activated, csr_tensor


def cached_csr(matrix: Matrix, device: torch.device) -> Layer:
    operators = [csr_tensor(each, device) for each in (matrix, Matrix(matrix.conj().T))]

    def layer(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        if x.dim() == 2:
            return activated(_Filter.apply(x, weight, bias, *operators))
        y = _Filter.apply(x.transpose(0, 1).flatten(0, 1), weight, bias, *operators)
        return activated(y).view(x.shape[1], len(x), -1).transpose(0, 1)

    return layer


class _Filter(torch.autograd.Function):
    """On rows [N * signals, C]."""

    @staticmethod
    def forward(
        ctx: BackwardCFunction, x: Tensor, weight: Tensor, bias: Tensor, operator: Tensor, adjoint: Tensor
    ) -> Tensor:
        if weight.shape[1] > weight.shape[2]:
            ctx.save_for_backward(weight, adjoint, x)
            return _clenshaw(operator, x, weight).add_(bias)
        terms = _terms(operator, x, len(weight))
        ctx.save_for_backward(weight, adjoint, *terms)
        return _mixed(terms, weight).add_(bias)

    @staticmethod
    def backward(ctx: BackwardCFunction, grad: Tensor) -> tuple[Tensor | None, ...]:
        weight, adjoint, *saved = list(ctx.saved_tensors)
        grad, needs_x, mixing = grad.contiguous(), ctx.needs_input_grad[0], weight.mH
        if weight.shape[1] > weight.shape[2]:
            terms = _terms(adjoint, grad, len(weight))
            grad_x = _mixed(terms, mixing) if needs_x else None
            grad_weight = [saved[0].mH @ term for term in terms]
        else:
            grad_x = _clenshaw(adjoint, grad, mixing) if needs_x else None
            grad_weight = [term.mH @ grad for term in saved]
        return grad_x, torch.stack(grad_weight), grad.sum(0), None, None


def _terms(operator: Tensor, rows: Tensor, orders: int) -> list[Tensor]:
    terms = [rows.contiguous().view(operator.shape[0], -1)]
    for order in range(1, orders):
        terms.append(
            operator @ terms[0] if order == 1 else torch.addmm(terms[-2], operator, terms[-1], beta=-1, alpha=2)
        )
    return [term.view(rows.shape) for term in terms]


def _mixed(terms: Sequence[Tensor], weight: Tensor) -> Tensor:
    total = terms[0] @ weight[0]
    for term, mixing in zip(terms[1:], weight[1:], strict=True):
        total.addmm_(term, mixing)
    return total


def _clenshaw(operator: Tensor, rows: Tensor, weight: Tensor) -> Tensor:
    """The sum of T_k(L) rows weight[k], by b_k = rows weight[k] + 2 L b_{k+1} - b_{k+2}, in two buffers."""
    nodes, following, last = operator.shape[0], None, rows @ weight[-1]
    for order in reversed(range(len(weight) - 1)):
        own = rows @ weight[order] if following is None else following.addmm_(rows, weight[order], beta=-1)
        by_node = own.view(nodes, -1)
        torch.addmm(by_node, operator, last.view(nodes, -1), alpha=2 if order else 1, out=by_node)
        following, last = last, own
    return last
