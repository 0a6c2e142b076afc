"""What every back end must compute."""

import math

import numpy as np
import pytest
import scipy.sparse
import torch

from lightning_gtl.kernels import SparseOperator, _pattern, cheb_conv
from lightning_gtl.kernels._autograd import convolve
from lightning_gtl.kernels._op import cheb_conv_backward_op, cheb_conv_op
from tests.kernels.cases import (
    LARGE_GRAPHS,
    SMALL_GRAPHS,
    assert_matches_dense,
    assert_near,
    random_inputs,
    random_matrix,
)

both_sizes = pytest.mark.parametrize("sizes", [SMALL_GRAPHS, LARGE_GRAPHS], ids=["small", "large"])


@both_sizes
@pytest.mark.parametrize(
    "shape", [(1, 3, 2), (1, 1, 1), (2, 5, 5), (3, 21, 6), (4, 14, 33), (4, 8, 8), (7, 2, 3)], ids=str
)
def test_matches_dense_float64(backend, device, sizes, shape):
    assert_matches_dense(random_matrix(sizes), *random_inputs(sum(sizes), *shape, device=device), backend)


@pytest.mark.parametrize("sizes", [(50, 11), (130,)], ids=["small", "large"])
def test_channels_wider_than_any_block(backend, device, sizes):
    assert_matches_dense(random_matrix(sizes), *random_inputs(sum(sizes), 2, 67, 69, device=device), backend)


@both_sizes
@pytest.mark.parametrize("channels", [(3, 5), (5, 3)], ids=str)
def test_without_bias_activation_or_input_gradient(backend, device, sizes, channels):
    x, weight, _ = random_inputs(sum(sizes), 4, *channels, device=device)
    assert_matches_dense(random_matrix(sizes), x.detach(), weight, None, backend, activation=False)


@both_sizes
@pytest.mark.parametrize(
    ("complex_operator", "x_dtype", "weight_dtype", "channels"),
    [
        (False, torch.float32, torch.float32, (5, 43)),
        (False, torch.float32, torch.float32, (43, 41)),
        (False, torch.complex64, torch.complex64, (5, 5)),
        (True, torch.float32, torch.float32, (4, 3)),
        (False, torch.float32, torch.complex64, (3, 4)),
    ],
    ids=["real-widening", "real-narrowing", "real-operator", "real-features", "complex-weight"],
)
def test_real_and_complex_mix(backend, device, sizes, complex_operator, x_dtype, weight_dtype, channels):
    x, _, _ = random_inputs(sum(sizes), 3, *channels, x_dtype, device)
    _, weight, bias = random_inputs(sum(sizes), 3, *channels, weight_dtype, device)
    assert_matches_dense(random_matrix(sizes, complex_operator), x, weight, bias, backend)


@pytest.mark.parametrize(("nodes", "is_complex", "orders"), [(40, True, 3), (515, True, 2), (130, False, 3)])
def test_hubs(backend, device, nodes, is_complex, orders):
    matrix = random_matrix([nodes], is_complex, degree=0.3, hub=True)
    assert_matches_dense(matrix, *random_inputs(nodes, orders, 3, 3, device=device), backend)


@pytest.mark.parametrize("sizes", [(70, 9), (70, 960)], ids=["small", "large"])
def test_a_layout_that_was_made_without_the_host(backend, device, sizes):
    def layer(x, op, weight, bias, activation, backend):
        sides = _pattern.sorted_sides(*op.edge_index, sum(sizes))
        layout = _pattern.uncounted_pattern(sides).filled(op.layout.matrix.values.to(x.dtype))
        return convolve(x, layout, weight, bias, activation, backend)

    matrix = scipy.sparse.block_diag([random_matrix(sizes[:1], hub=True), random_matrix(sizes[1:], degree=0.3)], "csr")
    assert_matches_dense(matrix, *random_inputs(sum(sizes), 3, 2, 2, device=device), backend, layer=layer)


def test_an_operator_with_no_entries(backend, device):
    assert_matches_dense(scipy.sparse.csr_array((70, 70)), *random_inputs(70, 3, 2, 3, device=device), backend)


def test_repeated_and_unsorted_entries_add_up(backend, device):
    matrix = scipy.sparse.csr_array(([0.5, 0.25j, -0.125, 0.75], [2, 0, 2, 1], [0, 3, 3, 4]), shape=(3, 3))
    assert_matches_dense(matrix, *random_inputs(3, 4, 2, 2, device=device), backend)


@both_sizes
@pytest.mark.parametrize(
    ("leading", "shape", "dtype"),
    [((3,), (4, 3, 5), torch.complex64), ((2, 1, 2), (3, 9, 4), torch.float32), ((2,), (4, 4, 4), torch.complex64)],
    ids=str,
)
def test_signals_share_the_operator(backend, device, sizes, leading, shape, dtype):
    x, weight, bias = random_inputs(math.prod(leading) * sum(sizes), *shape, dtype, device)
    by_node = x.unflatten(0, (sum(sizes), *leading))
    assert_matches_dense(random_matrix(sizes, dtype.is_complex), by_node.movedim(0, -2), weight, bias, backend)


def test_no_signals(backend, device):
    x, weight, bias = random_inputs(0, 3, 2, 5, device=device)
    op = SparseOperator.from_scipy(random_matrix([4])).to(device)
    y = cheb_conv(x.view(0, 4, 2), op, weight, bias, backend=backend)
    y.abs().sum().backward()
    assert y.shape == (0, 4, 5)
    assert not weight.grad.any()


@pytest.mark.parametrize("weight_dtype", [torch.float16, torch.float32])
def test_half_precision_is_computed_in_single(backend, device, weight_dtype):
    matrix, (x, weight, bias) = random_matrix([20], is_complex=False), random_inputs(20, 4, 4, 5, torch.float32, device)
    given = x.half(), weight.to(weight_dtype), bias.to(weight_dtype)
    assert (
        cheb_conv(given[0], SparseOperator.from_scipy(matrix).to(device), given[1], backend=backend).dtype == torch.half
    )
    assert_matches_dense(matrix, *given, backend, tolerance=torch.finfo(torch.half).eps)


def test_eager_calls_skip_the_dispatcher(backend, device):
    op, (x, weight, bias) = SparseOperator.from_scipy(random_matrix([9])), random_inputs(9, 3, 2, 2, device=device)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        cheb_conv(x, op.to(device), weight, bias, backend=backend).abs().sum().backward()
    names = {event.name for event in profile.events()}
    assert ("ChebConvFunctionBackward" in names) == (backend != "reference")
    assert not any(name.startswith("lightning_gtl::") for name in names)


def test_no_nodes(backend, device):
    x, weight, bias = random_inputs(0, 3, 2, 5, device=device)
    y = cheb_conv(
        x, SparseOperator.from_scipy(scipy.sparse.csr_array((0, 0))).to(device), weight, bias, backend=backend
    )
    y.abs().sum().backward()
    assert y.shape == (0, 5)
    assert not weight.grad.any()


@both_sizes
def test_strided_conjugated_and_unaligned_inputs(backend, device, sizes):
    nodes, matrix = sum(sizes), random_matrix(sizes)
    x, weight, bias = random_inputs(2 * nodes, 3, 4, 4, device=device)
    assert_matches_dense(matrix, x[::2].conj(), weight.mH, bias[:1].expand(4).conj(), backend)
    assert_matches_dense(matrix, x.flatten()[1 : 1 + 4 * nodes].view(nodes, 4), weight.conj(), bias, backend)


@pytest.mark.parametrize("activation", [False, True])
def test_expanded_and_conjugated_output_gradients(backend, device, activation):
    op = SparseOperator.from_scipy(random_matrix([9])).to(device)
    given = random_inputs(9, 3, 2, 2, device=device)
    y = cheb_conv(given[0], op, *given[1:], activation, backend)
    lazy = torch.tensor(1 + 2j, device=device).expand(9, 2).conj()
    plain = torch.full_like(y, 1 - 2j)
    torch.testing.assert_close(*(torch.autograd.grad(y, given, grad, retain_graph=True) for grad in (lazy, plain)))


@both_sizes
def test_a_nan_shows_in_its_own_graph_only(backend, device, sizes):
    x, weight, bias = random_inputs(sum(sizes), 3, 2, 2, device=device)
    x = x.detach()
    x[0] = np.nan
    y = cheb_conv(x, SparseOperator.from_scipy(random_matrix(sizes)).to(device), weight, bias, backend=backend)
    assert y[0].isnan().all()
    assert y[sizes[0] :].isfinite().all()


def test_autocast_computes_in_single_precision(backend, device):
    op = SparseOperator.from_scipy(random_matrix([20], is_complex=False)).to(device)
    x, weight, bias = random_inputs(20, 3, 4, 5, torch.float32, device)
    expected = cheb_conv(x.bfloat16().float(), op, weight, bias, backend=backend)
    with torch.autocast(device, torch.bfloat16):
        found = cheb_conv(x.bfloat16(), op, weight, bias, backend=backend)
    assert found.dtype == torch.float32
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), [x, weight]) for y in (found, expected)))


@both_sizes
@pytest.mark.usefixtures("deterministic")
def test_deterministic_gradients_repeat_bit_for_bit(backend, device, sizes):
    op = SparseOperator.from_scipy(random_matrix(sizes)).to(device)
    given = random_inputs(sum(sizes), 3, 4, 4, device=device)
    first, second = (
        torch.autograd.grad(cheb_conv(given[0], op, *given[1:], backend=backend).abs().sum(), given) for _ in range(2)
    )
    assert all(map(torch.equal, first, second))


def test_the_output_can_be_changed_in_place(backend, device):
    def layer(*arguments):
        return cheb_conv(*arguments).mul_(2) / 2

    assert_matches_dense(random_matrix([7]), *random_inputs(7, 2, 2, 2, device=device), backend, False, layer=layer)


def test_inference_mode(backend, device):
    matrix = random_matrix([12])
    x, weight, bias = random_inputs(12, 3, 3, 2, device=device)
    expected = cheb_conv(x, SparseOperator.from_scipy(matrix).to(device), weight, bias, backend="reference")
    with torch.inference_mode():
        found = cheb_conv(x.clone(), SparseOperator.from_scipy(matrix).to(device), weight, bias, backend=backend)
    assert_near(found, expected.cpu(), 1e-5)


@pytest.mark.parametrize("nodes", [9, 130])
def test_opcheck(backend, device, nodes):
    if backend == "reference":
        pytest.skip("the reference runs outside the op")
    layout = SparseOperator.from_scipy(random_matrix([nodes]).astype(np.complex64)).to(device).layout
    x, weight, bias = random_inputs(nodes, 2, 2, 3, device=device)
    operator = (backend, layout.small_graphs, *layout.tensors())
    forward = torch.library.opcheck(cheb_conv_op, (x, weight, bias, True, *operator))
    y = cheb_conv_op(x, weight, bias, True, *operator).detach()
    backward = torch.library.opcheck(cheb_conv_backward_op, (y + 1, y, x.detach(), weight.detach(), True, *operator))
    assert {*forward.values(), *backward.values()} == {"SUCCESS"}


@pytest.mark.filterwarnings("ignore:Torchinductor does not support code generation for complex")
def test_compiles_as_one_graph(backend, device):
    torch.compiler.reset()
    # Inductor would spend half a minute building C++ for the reference, and has nothing to build for the op.
    compiled = torch.compile(cheb_conv, fullgraph=True, backend="aot_eager" if backend == "reference" else "inductor")
    for sizes in [(5, 9), (8, 3, 20), (131,)]:
        matrix = random_matrix(sizes).astype(np.complex64)
        assert_matches_dense(matrix, *random_inputs(sum(sizes), 3, 2, 3, device=device), backend, layer=compiled)


@pytest.mark.parametrize("name", ["reference", "cpu"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_double_precision_to_second_derivatives(name, dtype):
    matrix = random_matrix([6, 5], dtype.is_complex)
    for channels in [(3, 21), (21, 3)]:
        assert_matches_dense(matrix, *random_inputs(11, 4, *channels, dtype), name)
    op, given = SparseOperator.from_scipy(matrix), random_inputs(11, 3, 2, 2, dtype)

    def layer(x, weight, bias):
        return cheb_conv(x, op, weight, bias, backend=name)

    assert torch.autograd.gradcheck(layer, given)
    assert torch.autograd.gradgradcheck(layer, given, fast_mode=True)
