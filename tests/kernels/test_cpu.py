"""How the CPU back end cuts up and shares its work."""

import threading

import pytest
import torch

from lightning_gtl.kernels import SparseOperator, cheb_conv, cheb_filter
from lightning_gtl.kernels._cpu import blas, plan, schedule, threads, values
from tests.kernels.cases import assert_matches_dense, assert_near, dense_layer, random_inputs, random_matrix, run_python

MIXED = (30, 31, 700, 5, 140, *[33] * 12, 90)


@pytest.fixture(params=[1, 3])
def thread_count(request, monkeypatch):
    """With strips so small that a test's graphs span many."""
    for name, value in {"SPAN_BYTES": 1, "FEWEST_BYTES_PER_THREAD": 1}.items():
        monkeypatch.setattr(schedule, name, value)
    monkeypatch.setattr(plan, "STRIP_ROWS", 17)
    plan.plan_for.cache_clear()
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(before)
    plan.plan_for.cache_clear()


@pytest.mark.usefixtures("thread_count", "poisoned_arrays")
@pytest.mark.parametrize("shape", [(1, 3, 3), (3, 5, 5), (5, 5, 5), (5, 3, 21), (5, 21, 3)], ids=str)
def test_many_blocks_match_dense_float64(shape):
    assert_matches_dense(random_matrix(MIXED), *random_inputs(sum(MIXED), *shape), "cpu")


@pytest.mark.usefixtures("thread_count", "poisoned_arrays")
@pytest.mark.parametrize("thin_entries", [0, 2**15], ids=["blas", "registers"])
@pytest.mark.parametrize("shape", [(4, 16, 16), (3, 37, 21), (2, 8, 48), (4, 70, 83)], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_either_product_kernel(thin_entries, shape, dtype, monkeypatch):
    monkeypatch.setattr(plan, "THIN_ENTRIES", thin_entries)
    sizes = (1, 40, 133)
    assert_matches_dense(random_matrix(sizes, dtype.is_complex), *random_inputs(sum(sizes), *shape, dtype), "cpu")


@pytest.mark.usefixtures("thread_count", "poisoned_arrays")
@pytest.mark.parametrize("orders", [1, 2, 3, 4, 6])
@pytest.mark.parametrize("channels", [(4, 4), (3, 5), (5, 3)], ids=str)
@pytest.mark.parametrize(("sizes", "signals"), [((5,), 9), ((150, 3), 2)], ids=["many signals", "many strips"])
@pytest.mark.parametrize("needs_x", [False, True])
def test_every_way_through_the_stages(orders, channels, sizes, signals, needs_x):
    x, weight, bias = random_inputs(signals * sum(sizes), orders, *channels)
    x = x.detach().view(signals, sum(sizes), -1).requires_grad_(needs_x)
    assert_matches_dense(random_matrix(sizes), x, weight, bias, "cpu")


@pytest.mark.usefixtures("poisoned_arrays")
@pytest.mark.parametrize("channels", [(70, 70), (66, 70), (70, 66)], ids=str)
def test_a_graph_whose_rows_are_prefetched(channels):
    x, weight, bias = random_inputs(2200, 4, *channels)
    assert_matches_dense(random_matrix([1100]), x.view(2, 1100, -1), weight, bias, "cpu")


@pytest.mark.usefixtures("poisoned_arrays")
@pytest.mark.parametrize("shape", [(1, 1, 5), (3, 37, 21), (4, 9, 48)], ids=str)
def test_weights_that_lie_transposed(shape):
    x, weight, bias = random_inputs(30, *shape, torch.float32)
    assert_matches_dense(random_matrix([30], False), x, weight.mT.contiguous().mT, bias, "cpu")


@pytest.mark.usefixtures("poisoned_arrays")
@pytest.mark.parametrize("channels", [7, 16, 24, 29, 41])
@pytest.mark.parametrize("kind", ["real", "complex signals", "complex"])
def test_every_width_of_the_depthwise_filters_strips(channels, kind):
    op = SparseOperator.from_scipy(random_matrix([140, 9], kind == "complex"))
    dtype, channels = (torch.float32, 2 * channels) if kind == "real" else (torch.complex64, channels)
    x, weight, _ = random_inputs(149, 5, channels, 1, dtype)
    ours, theirs = (cheb_filter(x, op, weight[..., 0], backend=name) for name in ("cpu", "reference"))
    for pair in zip(*([y, *torch.autograd.grad(y, (x, weight), x)] for y in (ours, theirs)), strict=True):
        assert_near(*pair, 1e-5)


@pytest.mark.usefixtures("poisoned_arrays")
def test_weights_too_large_for_the_cache():
    assert_matches_dense(random_matrix([210]), *random_inputs(210, 3, 500, 500), "cpu")


@pytest.mark.usefixtures("thread_count")
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_threads_share_the_gradient_of_edge_weights(dtype, monkeypatch):
    monkeypatch.setattr(values, "FEWEST_BYTES_PER_THREAD", 1)
    edges = SparseOperator.from_scipy(random_matrix([40])).edge_index
    weights, (x, weight, _) = torch.randn(edges.shape[1], dtype=dtype) / 3, random_inputs(80, 5, 75, 3, dtype)
    x, dense = (
        x.view(2, 40, 75),
        torch.zeros(40, 40, dtype=dtype).index_put(tuple(edges.flip(0)), weights.requires_grad_()),
    )
    found = cheb_conv(x, SparseOperator.from_edge_index(edges, weights, 40), weight, activation=False)
    expected = dense_layer(dense, x.cdouble(), weight.cdouble(), None)
    assert_near(*(torch.autograd.grad(y.abs().square().sum(), weights)[0] for y in (found, expected)), 1e-5)


def test_threads_repeat_bit_for_bit_and_keep_torch_settings(thread_count):
    op, given = SparseOperator.from_scipy(random_matrix(MIXED)), random_inputs(sum(MIXED), 4, 6, 6)
    first, *others = (torch.autograd.grad(cheb_conv(given[0], op, *given[1:]).abs().sum(), given) for _ in range(4))
    assert all(all(map(torch.equal, first, other)) for other in others)
    assert torch.get_num_threads() == thread_count


@pytest.mark.usefixtures("thread_count")
@pytest.mark.parametrize("channels", [(3, 5), (5, 3)], ids=str)
def test_threads_under_inference_mode(channels):
    op, given = SparseOperator.from_scipy(random_matrix(MIXED)), random_inputs(sum(MIXED), 4, *channels)
    expected = cheb_conv(given[0], op, *given[1:])
    with torch.inference_mode():
        assert torch.equal(cheb_conv(given[0].clone(), op, *given[1:]), expected)


@pytest.mark.usefixtures("thread_count")
@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_a_torch_that_exports_neither_openmp_nor_blas(monkeypatch, dtype):
    for module in (threads, blas):
        monkeypatch.setattr(module, "linked_by_torch", lambda _: None)
    monkeypatch.setattr(plan, "THIN_ENTRIES", 0)
    assert_matches_dense(random_matrix(MIXED), *random_inputs(sum(MIXED), 4, 3, 3, dtype), "cpu")


@pytest.mark.skipif(blas.linked_by_torch(threads.TEAM_ENTRY) is None, reason="this torch has no GNU OpenMP entry point")
def test_tasks_overlap_and_their_errors_reach_the_caller():
    meeting = threading.Barrier(2, timeout=30)

    def meet_and_fail():
        meeting.wait()
        raise MemoryError("no room")

    with pytest.raises(MemoryError, match="no room"):
        threads.run_together([meeting.wait, meet_and_fail])


def test_numba_loads_late_and_from_its_cache():
    assert_matches_dense(random_matrix([5]), *random_inputs(5, 2, 2, 2), "cpu")
    script = """
import sys, scipy.sparse, torch
from lightning_gtl.kernels import SparseOperator, cheb_conv
arguments = torch.ones(3, 1) * 1j, SparseOperator.from_scipy(scipy.sparse.eye(3)), torch.ones(2, 1, 1)
cheb_conv(*arguments, backend="reference")
print("numba" in sys.modules, "triton" in sys.modules)
cheb_conv(*arguments)
from lightning_gtl.kernels._cpu.stages import run
print(len(run.stats.cache_hits), len(run.stats.cache_misses))
"""
    assert run_python("-c", script).split() == ["False", "False", "1", "0"]
