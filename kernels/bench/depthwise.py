"""The baselines of ``cheb_filter``, on a cached CSR tensor. Each gives ``layer(x, weight)`` for complex x [N, C]."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from lightning_gtl.kernels.bench.graphs import Matrix
from lightning_gtl.kernels.bench.plain import csr_tensor

Filter = Callable[[Tensor, Tensor], Tensor]


def torch_csr(matrix: Matrix, device: torch.device) -> Filter:
    """The loop as people write it, under autograd."""
    operator = csr_tensor(matrix, device)

    def layer(x: Tensor, weight: Tensor) -> Tensor:
        terms = zip(_terms(operator, x, len(weight)), weight.unbind(), strict=True)
        first, *others = (term * own for term, own in terms)
        return sum(others, first)

    return layer


def cached_csr(matrix: Matrix, device: torch.device) -> Filter:
    """With a cached adjoint and a hand-written backward pass, it keeps no term."""
    operators = [csr_tensor(each, device) for each in (matrix, Matrix(matrix.conj().T))]
    return lambda x, weight: _Filter.apply(x, weight, *operators)


class _Filter(torch.autograd.Function):
    @staticmethod
    def forward(ctx: BackwardCFunction, x: Tensor, weight: Tensor, operator: Tensor, adjoint: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight, adjoint)
        y = torch.zeros_like(x)
        for term, own in zip(_terms(operator, x, len(weight)), weight, strict=True):
            y.addcmul_(term, own)
        return y

    @staticmethod
    def backward(ctx: BackwardCFunction, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, adjoint = list(ctx.saved_tensors)
        grad_x, conjugate, grad_weight = torch.zeros_like(x), x.conj_physical(), []
        for term, own in zip(_terms(adjoint, grad.contiguous(), len(weight)), weight.conj_physical(), strict=True):
            grad_x.addcmul_(term, own)
            grad_weight.append((conjugate * term).sum(0))
        return grad_x, torch.stack(grad_weight), None, None


def _terms(operator: Tensor, x: Tensor, orders: int) -> Iterator[Tensor]:
    """A real operator takes the real and imaginary parts as further channels."""
    older = newer = x if operator.is_complex() else torch.view_as_real(x).flatten(1)
    yield x
    for order in range(1, orders):
        term = operator @ newer if order == 1 else torch.addmm(older, operator, newer, beta=-1, alpha=2)
        older, newer = newer, term
        yield term if operator.is_complex() else torch.view_as_complex(term.unflatten(1, (-1, 2)))
