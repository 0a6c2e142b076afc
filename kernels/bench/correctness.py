"""A workload's inputs and its exact answer. No contender is timed until it gives that answer."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lightning_gtl.errors import InputError
from lightning_gtl.kernels.bench.exact import ExactLayer, exact_filter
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
    bias: Tensor | None  # None in a depthwise workload
    grad: Tensor  # of the output
    exact: list[Tensor]  # the output, and the gradients of x, weight and bias

    @property
    def leaves(self) -> list[Tensor]:
        return [self.x, self.weight] if self.bias is None else [self.x, self.weight, self.bias]

    def check(self, name: str, found: Sequence[Tensor]) -> None:
        """A layer's weight has one gradient [K, Cin, Cout] or, as PyG has it, K of [Cout, Cin]."""
        if self.bias is not None and found[2].dim() == 2:
            found = [*found[:2], torch.stack(list(found[2:-1])).mT, found[-1]]
        for part, own, exact in zip(_PARTS[: len(self.exact)], found, self.exact, strict=True):
            require_close(f"{name}'s {part} on {self.workload.sweep} {self.workload.name}", own, exact)


def pose(workload: Workload, device: torch.device) -> Problem:
    graph = workload.build()
    if workload.depthwise:
        return _posed_filter(workload, graph, device)
    operator = scaled_laplacian(graph) if workload.is_layer else graph
    layer = ExactLayer(operator, workload.signals or 1, workload.orders, workload.inputs, workload.outputs)
    y, grad = layer.output(), layer.random_gradient()
    passed = grad
    if not workload.is_layer:
        pairs, grad_pairs = y.view(np.float32), grad.view(np.float32)
        # An input to the ReLU that is within rounding of zero may fall on either side, so it gets no gradient.
        grad_pairs *= np.abs(pairs) > tolerance() * np.abs(pairs).max()
        passed = (grad_pairs * (pairs > 0)).view(grad.dtype)
        pairs.clip(min=0, out=pairs)
    exact = [torch.from_numpy(array).to(device) for array in (y, *layer.gradients(passed))]
    if not all(_largest(tensor).isfinite() for tensor in exact):
        raise InputError(f"{workload.orders} terms overflow float32 on this graph, whose spectrum leaves [-1, 1]")
    # Copies, because torch aligns its own memory better than NumPy does.
    x, weight, bias = (torch.tensor(array, device=device, requires_grad=True) for array in layer.inputs())
    return Problem(workload, graph, operator, x, weight, bias, torch.tensor(grad, device=device), exact)


def _posed_filter(workload: Workload, operator: Matrix, device: torch.device) -> Problem:
    given, exact = exact_filter(operator, workload.orders, workload.inputs)
    x, weight, grad = (torch.tensor(array, device=device) for array in given)
    answers = [torch.from_numpy(array).to(device) for array in exact]
    return Problem(workload, operator, operator, x.requires_grad_(), weight.requires_grad_(), None, grad, answers)


def tolerance() -> float:
    """As a share of the largest exact value."""
    return 1e-4 if torch.get_float32_matmul_precision() == "highest" else 1e-2


def require_close(what: str, found: Tensor, exact: Tensor) -> None:
    if found.shape != exact.shape:
        raise WrongAnswerError(f"{what} is wrong: its shape is {list(found.shape)}, not {list(exact.shape)}")
    error = float(_largest(found.detach() - exact) / _largest(exact).clamp(min=1e-30))
    if not error <= tolerance():
        raise WrongAnswerError(f"{what} is wrong: relative error {error:.1e}, above {tolerance():.0e}")


def _largest(tensor: Tensor) -> Tensor:
    """Of the real and imaginary parts' magnitudes. NaN if any is."""
    return (torch.view_as_real(tensor) if tensor.is_complex() else tensor).abs().max()
