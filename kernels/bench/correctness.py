"""A workload's inputs and its exact answer. No contender is timed until it gives that answer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lightning_gtl.errors import InputError
from lightning_gtl.kernels.bench.graphs import Matrix, scaled_laplacian
from lightning_gtl.kernels.bench.workloads import Workload

_PARTS = ("output", "gradient of x", "gradient of the weight", "gradient of the bias")


class WrongAnswerError(Exception):
    pass


@dataclass(frozen=True)
class Problem:
    workload: Workload
    graph: Matrix  # as the workload builds it
    operator: Matrix  # what the filter is a polynomial of
    x: Tensor
    weight: Tensor
    bias: Tensor
    grad: Tensor  # of the output
    exact: list[Tensor]  # the output, and the gradients of x, weight and bias

    def check(self, name: str, found: Sequence[Tensor]) -> None:
        """The weight's gradient is one tensor [K, Cin, Cout] or, as PyG has it, K of [Cout, Cin]."""
        y, grad_x, *grad_weight, grad_bias = found
        stacked = grad_weight[0] if grad_weight[0].dim() == 3 else torch.stack(grad_weight).mT
        for part, own, exact in zip(_PARTS, (y, grad_x, stacked, grad_bias), self.exact, strict=True):
            require_close(f"{name}'s {part} on {self.workload.sweep} {self.workload.name}", own, exact)


def pose(workload: Workload, device: torch.device) -> Problem:
    graph = workload.build()
    operator = scaled_laplacian(graph) if workload.is_layer else graph
    orders, inputs, outputs = workload.orders, workload.inputs, workload.outputs
    rows = graph.shape[:1] if (workload.signals or 1) == 1 else (workload.signals, graph.shape[0])
    dtype, generator = torch.float32 if workload.is_layer else torch.complex64, torch.Generator().manual_seed(0)
    x, weight, bias, grad = (
        torch.randn(shape, dtype=dtype, generator=generator)
        for shape in ((*rows, inputs), (orders, inputs, outputs), (outputs,), (*rows, outputs))
    )
    weight /= (orders * inputs) ** 0.5
    y = _exact_output(operator, x, weight, bias)
    if workload.is_layer:
        passed = grad
    else:
        pairs, grad_pairs = torch.view_as_real(y), torch.view_as_real(grad)
        # An input to the ReLU that is within rounding of zero may fall on either side, so it gets no gradient.
        grad_pairs *= pairs.abs() > tolerance() * y.abs().max()
        passed = torch.view_as_complex(grad_pairs * (pairs > 0))
        pairs.relu_()
    exact = [tensor.to(device) for tensor in (y, *_exact_gradients(operator, x, weight, passed))]
    if not all(tensor.isfinite().all() for tensor in exact):
        raise InputError(f"{orders} Chebyshev terms overflow float32 on this graph, whose spectrum passes [-1, 1]")
    x, weight, bias = (tensor.to(device).requires_grad_() for tensor in (x, weight, bias))
    return Problem(workload, graph, operator, x, weight, bias, grad.to(device), exact)


def tolerance() -> float:
    """As a share of the largest exact value."""
    return 1e-4 if torch.get_float32_matmul_precision() == "highest" else 1e-2


def require_close(what: str, found: Tensor, exact: Tensor) -> None:
    if found.shape != exact.shape:
        raise WrongAnswerError(f"{what} is wrong: its shape is {list(found.shape)}, not {list(exact.shape)}")
    error = float((found.detach() - exact).abs().max() / exact.abs().max().clamp(min=1e-30))
    if not error <= tolerance():
        raise WrongAnswerError(f"{what} is wrong: relative error {error:.1e}, above {tolerance():.0e}")


# These use SciPy in double precision, and so share no code with any contender.


def _exact_output(operator: Matrix, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    weights = _double(weight)
    terms = _terms(operator, _node_rows(x), len(weight))
    y = next(terms) @ weights[0] + _double(bias)
    for term, mixing in zip(terms, weights[1:], strict=True):
        y += term @ mixing
    return _shaped_like(x, y)


def _exact_gradients(operator: Matrix, x: Tensor, weight: Tensor, grad: Tensor) -> list[Tensor]:
    rows, grad_rows, weights = _node_rows(x).conj(), _node_rows(grad), _double(weight)
    grad_x, grad_weight = np.zeros_like(rows), np.empty_like(weights)
    for order, term in enumerate(_terms(Matrix(operator.conj().T), grad_rows, len(weight))):
        grad_x += term @ weights[order].conj().T
        grad_weight[order] = rows.T @ term
    return [_shaped_like(x, grad_x), *(torch.from_numpy(each).to(x.dtype) for each in (grad_weight, grad_rows.sum(0)))]


def _terms(operator: Matrix, rows: np.ndarray, orders: int) -> Iterator[np.ndarray]:
    """T_0(L) rows, T_1(L) rows and so on."""
    operator, before, term = operator.astype(rows.dtype), rows, rows
    yield rows
    for order in range(1, orders):
        following = ((operator if order == 1 else 2 * operator) @ term.reshape(operator.shape[0], -1)).reshape(
            rows.shape
        )
        if order > 1:
            following -= before
        before, term = term, following
        yield term


def _double(tensor: Tensor) -> np.ndarray:
    return np.ascontiguousarray(tensor.numpy(), np.complex128 if tensor.is_complex() else np.float64)


def _node_rows(x: Tensor) -> np.ndarray:
    """[N * signals, C]: each node's signals lie together."""
    return _double(x.movedim(-2, 0)).reshape(-1, x.shape[-1])


def _shaped_like(x: Tensor, rows: np.ndarray) -> Tensor:
    return torch.from_numpy(rows).to(x.dtype).view(x.shape[-2], *x.shape[:-2], -1).movedim(0, -2)
