"""No contender is timed until it gives the right answer."""

import numpy as np
import torch
from torch import Tensor

from benchmarks.kernels.contenders import Contender
from benchmarks.kernels.workloads import Matrix, feeders, hub_graph


def layer_inputs(
    nodes: int, orders: int, inputs: int, outputs: int, device: torch.device
) -> tuple[list[Tensor], Tensor]:
    """[x, weight, bias], which require gradients, and a gradient for the output."""
    generator = torch.Generator().manual_seed(0)
    shapes = [(nodes, inputs), (orders, inputs, outputs), (outputs,), (nodes, outputs)]
    x, weight, bias, grad = (
        torch.randn(shape, dtype=torch.complex64, generator=generator).to(device) for shape in shapes
    )
    return [tensor.requires_grad_() for tensor in (x, weight / (orders * inputs) ** 0.5, bias)], grad


def check_against_dense(name: str, contender: Contender, device: torch.device) -> None:
    """Output and gradients against dense float64, on a batch of small graphs and on a graph with hubs."""
    for matrix in (feeders(5), hub_graph(700)):
        given, grad = layer_inputs(matrix.shape[0], 4, 24, 24, device)
        y = contender(matrix, device)(*given)
        exact = [tensor.detach().cpu().to(torch.complex128).requires_grad_() for tensor in given]
        before = torch.view_as_real(_dense_layer(matrix, *exact))
        require_close(f"{name}'s output", y, torch.view_as_complex(before.relu()))
        # The contender's own mask: an input to the ReLU that is near zero may fall on either side.
        masked = torch.view_as_complex(before * (torch.view_as_real(y.detach().cpu()) > 0))
        expected = torch.autograd.grad(masked, exact, grad.cpu().to(torch.complex128))
        for part, found, wanted in zip(
            ("x", "weight", "bias"), torch.autograd.grad(y, given, grad), expected, strict=True
        ):
            require_close(f"{name}'s gradient of {part}", found, wanted)


def require_close(what: str, found: Tensor, expected: Tensor) -> None:
    tolerance = 1e-4 if torch.get_float32_matmul_precision() == "highest" else 2e-2
    found, expected = found.detach(), expected.detach().to(found.device)
    error = float((found - expected).abs().max() / expected.abs().max())
    if not error <= tolerance:
        raise SystemExit(f"{what} is wrong: relative error {error:.1e}, above {tolerance:.0e}")


def _dense_layer(matrix: Matrix, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    operator = matrix.toarray().astype(np.complex128)
    polynomials = [np.eye(len(operator), dtype=np.complex128), operator]
    while len(polynomials) < len(weight):
        polynomials.append(2 * operator @ polynomials[-1] - polynomials[-2])
    return (torch.from_numpy(np.stack(polynomials[: len(weight)])) @ x @ weight).sum(0) + bias
