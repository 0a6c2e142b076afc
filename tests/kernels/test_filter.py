"""The depthwise filter against dense double precision."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from torch.autograd import forward_ad
from torch.utils.flop_counter import FlopCounterMode

from lightning_gtl.errors import InputError
from lightning_gtl.kernels import SparseOperator, cheb_filter
from tests.kernels.cases import assert_filter_matches_dense, chained_matrix


def matrix(sizes, complex_values=False):
    """Blocks that are not Hermitian, with empty rows."""
    rng, kind = np.random.default_rng(0), complex if complex_values else float
    blocks = [sp.random_array((size, size), density=min(1, 3 / size), dtype=kind, rng=rng) for size in sizes]
    whole = sp.block_diag(blocks, "csr")
    return whole / abs(whole).sum(1).max()


def dense_filter(x, whole, weight):
    whole = torch.as_tensor(whole).to(x.dtype)
    terms = [torch.eye(len(whole), dtype=x.dtype), whole]
    while len(terms) < len(weight):
        terms.append(2 * whole @ terms[-1] - terms[-2])
    return sum((term @ x) * own for term, own in zip(terms, weight, strict=False))


def drawn(dtype, *shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, dtype=dtype, generator=generator).requires_grad_() for shape in shapes]


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("kind", ["real", "complex signals", "complex"])
@pytest.mark.parametrize(
    ("sizes", "signals", "channels", "orders"),
    [([1], (), 1, 1), ([5, 140, 3], (2, 2), 17, 2), ([131, 7], (3,), 32, 7), ([40], (), 35, 12)],
)
def test_outputs_and_gradients_are_the_dense_ones(backend, kind, sizes, signals, channels, orders, poisoned_arrays):
    whole, shape = matrix(sizes, kind == "complex"), (*signals, sum(sizes), channels)
    double, single = (torch.float64, torch.float32) if kind == "real" else (torch.complex128, torch.complex64)
    x, weight, grad = drawn(double, shape, (orders, channels), shape)
    exact = dense_filter(x, whole.toarray(), weight)
    expected = exact, *torch.autograd.grad(exact, (x, weight), grad)
    for dtype, tolerance in ((double, 1e-12), (single, 1e-5)):
        y = cheb_filter(x.to(dtype), SparseOperator.from_scipy(whole), weight.to(dtype), backend=backend)
        for own, other in zip((y, *torch.autograd.grad(y, (x, weight), grad.to(dtype))), expected, strict=True):
            assert (own - other).abs().max() <= tolerance * other.abs().max()


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64, torch.complex128])
@pytest.mark.parametrize(("has_bias", "activation"), [(True, True), (True, False), (False, True)])
def test_the_bias_and_the_split_relu(backend, dtype, has_bias, activation):
    assert_filter_matches_dense(chained_matrix([9, 20]), backend, (2,), (4, 5), dtype, has_bias, activation)


def test_second_derivatives_pass_through_the_bias_and_the_relu():
    op, given = SparseOperator.from_scipy(matrix([4])), drawn(torch.complex128, (4, 2), (3, 2), (2,))
    assert torch.autograd.gradgradcheck(lambda x, *rest: cheb_filter(x, op, *rest, True), given, fast_mode=True)


def test_flops_are_those_of_the_sums_and_the_recurrences():
    whole, (x, weight) = matrix([9]), drawn(torch.float32, (2, 9, 3), (4, 3))
    sums, recurrence = 2 * 4 * x.numel(), 2 * 3 * whole.nnz * 2 * 3
    with FlopCounterMode(display=False) as counter:
        y = cheb_filter(x, SparseOperator.from_scipy(whole), weight)
        assert counter.get_total_flops() == sums + recurrence
        y.sum().backward()
    assert counter.get_total_flops() == 3 * sums + 2 * recurrence


def test_the_output_may_be_changed_in_place():
    whole, (x, weight) = matrix([9]), drawn(torch.float64, (9, 3), (4, 3))
    outputs = cheb_filter(x, SparseOperator.from_scipy(whole), weight), dense_filter(x, whole.toarray(), weight)
    torch.testing.assert_close(*(torch.autograd.grad(y.relu_().sum(), (x, weight)) for y in outputs))


def test_forward_mode_through_the_backward_pass():
    x, weight, tangent = drawn(torch.float64, (9, 3), (4, 3), (9, 3))
    y = cheb_filter(x, SparseOperator.from_scipy(matrix([9])), weight, activation=True)
    expected = torch.autograd.grad(y, (x, weight), tangent, retain_graph=True)
    with forward_ad.dual_level():
        found = torch.autograd.grad(y, (x, weight), forward_ad.make_dual(torch.ones_like(y), tangent))
        torch.testing.assert_close([forward_ad.unpack_dual(each).tangent for each in found], list(expected))


def test_learned_edge_weights_are_served_by_the_kernels_where_no_gradient_is_taken():
    x, weight, values = drawn(torch.float64, (4, 2), (3, 2), (4,))
    op = SparseOperator.from_edge_index(torch.tensor([[0, 1, 2, 3], [1, 2, 3, 0]]), values)
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        y = cheb_filter(x, op, weight)
    assert list(counter.get_flop_counts()["Global"]) == [torch.ops.lightning_gtl.cheb_filter]
    torch.testing.assert_close(y, cheb_filter(x, op, weight))


def test_two_threads_give_one_threads_results():
    op, found, before = SparseOperator.from_scipy(matrix([300] * 5)), [], torch.get_num_threads()
    x, weight = drawn(torch.complex64, (2, 1500, 40), (5, 40))
    for count in (1, 2):
        torch.set_num_threads(count)
        y = cheb_filter(x, op, weight)
        found.append((y, *torch.autograd.grad(y, (x, weight), y.conj())))
    torch.set_num_threads(before)
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-2)


def test_an_infinity_stays_in_its_channel_and_its_graph():
    x, weight = drawn(torch.float32, (12, 3), (4, 3))
    x = x.detach().index_put((torch.tensor(2), torch.tensor(0)), torch.tensor(torch.inf))
    y = cheb_filter(x, SparseOperator.from_scipy(matrix([6, 6])), weight)
    assert y[:, 1:].isfinite().all()
    assert y[6:].isfinite().all()
    assert not y[2, 0].isfinite()


def test_edge_weights_second_derivatives_and_forward_mode():
    x, weight, values = drawn(torch.complex128, (4, 2), (3, 2), (5,))
    edges = torch.tensor([[0, 1, 2, 3, 0], [1, 2, 3, 0, 2]])
    op = SparseOperator.from_edge_index(edges, values.detach())
    assert torch.autograd.gradcheck(
        lambda own: cheb_filter(x, SparseOperator.from_edge_index(edges, own), weight), values
    )
    assert torch.autograd.gradgradcheck(lambda *given: cheb_filter(given[0], op, given[1]), (x, weight))
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(cheb_filter(forward_ad.make_dual(x, 2 * x), op, weight)).tangent
    torch.testing.assert_close(tangent, 2 * cheb_filter(x, op, weight))


def test_it_is_one_graph_for_the_compiler_and_single_precision_under_autocast():
    op, (x, weight) = SparseOperator.from_scipy(matrix([9])), drawn(torch.float32, (2, 9, 3), (4, 3))
    expected = dense_filter(x, matrix([9]).toarray(), weight)
    y = torch.compile(cheb_filter, fullgraph=True, backend="aot_eager")(x, op, weight)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), weight), torch.autograd.grad(expected.sum(), weight))
    with torch.autocast("cpu"):
        torch.testing.assert_close(cheb_filter(x, op, weight), expected)
        assert cheb_filter(x.bfloat16(), op, weight).dtype == torch.float32
    assert cheb_filter(x[:0], op, weight).shape == (0, 9, 3)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"x": torch.ones(8, 3)}, "operator's N = 9"),
        ({"weight": torch.ones(4, 2)}, "x's C = 3"),
        ({"weight": torch.ones(0, 3)}, "K from 1"),
        ({"weight": torch.ones(4, 3).double()}, "all in double"),
        ({"op": np.eye(9)}, "must be a SparseOperator"),
        ({"bias": torch.ones(4)}, r"bias must be \[C\]"),
        ({"activation": "relu"}, "True or False"),
        (
            {"x": torch.ones(9, 3).double(), "weight": torch.ones(4, 3).double(), "backend": "triton"},
            "not torch.float64",
        ),
    ],
)
def test_bad_arguments_are_named(change, cause, unchecked_shapes):
    given = {"x": torch.ones(9, 3), "op": SparseOperator.from_scipy(matrix([9])), "weight": torch.ones(4, 3)}
    with pytest.raises(InputError, match=cause):
        cheb_filter(**given | change)
