"""Operators, inputs and the dense float64 answer that the kernel tests share."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import scipy.sparse
import torch

from lightning_gtl.kernels import SparseOperator, cheb_conv, cheb_filter

ROOT = Path(__file__).parents[2]
INTERPRETING = os.environ.get("TRITON_INTERPRET") == "1"
GPU = torch.cuda.is_available() and not INTERPRETING
TRITON_DEVICE = "cuda" if GPU else "cpu"

SMALL_GRAPHS = (1, 37, 2, 88, 9)
LARGE_GRAPHS = (3, 131, 5)


def random_matrix(sizes, is_complex=True, degree=1.5, hub=False, seed=0):
    """Block-diagonal and not Hermitian, with an empty row in each graph of several nodes."""
    rng = np.random.default_rng(seed)
    blocks = []
    for size in sizes:
        present = rng.random((size, size)) < degree / size
        present[0, -1] = True  # keeps the graph in one piece
        if hub:
            present[0] = present[:, -1] = True
        if size > 2:
            present[size // 2] = False
        values = rng.normal(size=(size, size)) + (1j * rng.normal(size=(size, size)) if is_complex else 0)
        counts = np.maximum(np.maximum(present.sum(1, keepdims=True), present.sum(0)), 1)
        blocks.append(scipy.sparse.csr_array(values * present / (2 * counts) ** 0.5))
    return scipy.sparse.csr_array(scipy.sparse.block_diag(blocks))


def random_inputs(nodes, orders, inputs, outputs, dtype=torch.complex64, device="cpu"):
    generator = torch.Generator().manual_seed(nodes + orders)
    shapes = [(nodes, inputs), (orders, inputs, outputs), (outputs,)]
    return [torch.randn(shape, dtype=dtype, generator=generator).to(device).requires_grad_() for shape in shapes]


def chained_matrix(sizes, is_complex=False, hub=False):
    """As ``random_matrix``, for sizes that must hold exactly: a chain keeps each graph whole. Most rows are short."""
    rng, blocks = np.random.default_rng(0), []
    for size in sizes:
        chain, chords = np.arange(1, size), rng.integers(0, size, (2, size // 16))
        spokes = chain[: 70 * (hub and size == max(sizes))]
        rows, columns = np.r_[chain, chords[0], 0 * spokes, spokes], np.r_[chain - 1, chords[1], spokes, 0 * spokes]
        values = rng.normal(size=len(rows)) + (1j * rng.normal(size=len(rows)) if is_complex else 0)
        values[len(rows) - 2 * len(spokes) :] /= 8
        blocks.append(scipy.sparse.csr_array((values / 3, (rows, columns)), shape=(size, size)))
    return scipy.sparse.csr_array(scipy.sparse.block_diag(blocks))


def pairs(tensor):
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def dense_layer(matrix, x, weight, bias):
    """Before the activation. T_k comes from numpy's own Chebyshev coefficients, not from the recurrence.

    A weight [K, C] is a depthwise filter's.
    """
    if weight.dim() == 2:
        weight = torch.diag_embed(weight)
    operator = (matrix if torch.is_tensor(matrix) else torch.from_numpy(matrix.toarray())).to(x.dtype)
    powers = [x]
    for _ in weight[1:]:
        powers.append(operator @ powers[-1])
    total = 0 if bias is None else bias
    for order, mixing in enumerate(weight):
        coefficients = np.polynomial.chebyshev.cheb2poly([0] * order + [1])
        total = total + sum(float(c) * power for c, power in zip(coefficients, powers, strict=False)) @ mixing
    return total


def assert_near(found, expected, tolerance):
    assert found.shape == expected.shape
    assert (found.detach().cpu() - expected.detach()).abs().max() <= tolerance * expected.abs().max()


def assert_matches_dense(matrix, x, weight, bias, backend, activation=True, tolerance=None, layer=cheb_conv):
    """The output, and the gradient of every input that requires one."""
    y = layer(x, SparseOperator.from_scipy(matrix).to(x.device), weight, bias, activation, backend)
    tolerance = tolerance or (1e-5 if y.real.dtype == torch.float32 else 1e-12)
    given = [x, weight] if bias is None else [x, weight, bias]
    is_complex = matrix.dtype.kind == "c" or any(tensor.is_complex() for tensor in given)
    assert y.is_complex() == is_complex
    wide = [t.detach().cpu().to(torch.complex128 if t.is_complex() else torch.float64).requires_grad_() for t in given]
    alike = [tensor.to(torch.complex128 if is_complex else torch.float64) for tensor in wide]
    before = pairs(dense_layer(matrix, *alike[:2], None if bias is None else alike[2]))
    assert_near(pairs(y), before.relu() if activation else before, tolerance)

    # The back end's own mask: an input to the ReLU that is near zero may fall on either side.
    masked = before * (pairs(y).cpu() > 0) if activation else before
    grad = torch.randn(before.shape, generator=torch.Generator().manual_seed(1))
    wanted = [index for index, tensor in enumerate(given) if tensor.requires_grad]
    found = torch.autograd.grad(pairs(y), [given[index] for index in wanted], grad.to(pairs(y)))
    expected = torch.autograd.grad(masked, [wide[index] for index in wanted], grad.double())
    for one, other in zip(found, expected, strict=True):
        assert_near(one, other, tolerance)


def assert_filter_matches_dense(matrix, backend, signals, shape, dtype, has_bias=True, activation=True, layer=None):
    """``shape`` is the weight's, [K, C]."""
    generator, device = torch.Generator().manual_seed(0), "cpu" if backend == "cpu" else TRITON_DEVICE
    sizes = [(*signals, matrix.shape[0], shape[1]), shape, shape[1:]]
    x, weight, bias = (
        torch.randn(size, dtype=dtype, generator=generator).to(device).requires_grad_() for size in sizes
    )

    def filtered(*arguments):
        return (layer or cheb_filter)(*arguments[:-1], backend=arguments[-1])

    assert_matches_dense(matrix, x, weight, bias if has_bias else None, backend, activation, layer=filtered)


def run_python(*arguments, interpret=False):
    """In a new process: triton reads TRITON_INTERPRET when it is imported."""
    environment = os.environ | {"TRITON_INTERPRET": str(int(interpret))}
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-6000:]
    return done.stdout
