"""How the CPU back end cuts up and shares its work."""

import threading

import pytest
import torch

from lightning_gtl.kernels import SparseOperator, cheb_conv
from lightning_gtl.kernels._cpu import blas, products, schedule, threads
from tests.kernels.cases import assert_matches_dense, random_inputs, random_matrix, run_python

MIXED = (30, 31, 700, 5, 140, *[33] * 12, 90)


@pytest.fixture(params=[1, 3])
def thread_count(request, monkeypatch):
    """With blocks so small that a test's graphs span many."""
    for name, value in {"BLOCK_BYTES": 1, "FEWEST_BLOCK_ROWS": 7, "FEWEST_BYTES_PER_THREAD": 1}.items():
        monkeypatch.setattr(schedule, name, value)
    monkeypatch.setattr(products, "STRIP_ROWS", 17)
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(before)


@pytest.mark.usefixtures("thread_count", "poisoned_arrays")
@pytest.mark.parametrize("shape", [(1, 3, 3), (3, 5, 5), (5, 5, 5), (5, 3, 21), (5, 21, 3)], ids=str)
def test_many_blocks_match_dense_float64(shape):
    assert_matches_dense(random_matrix(MIXED), *random_inputs(sum(MIXED), *shape), "cpu")


@pytest.mark.usefixtures("thread_count", "poisoned_arrays")
@pytest.mark.parametrize("thin_entries", [0, 2**15], ids=["blas", "registers"])
@pytest.mark.parametrize("shape", [(4, 16, 16), (3, 32, 16), (2, 8, 48)], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_either_product_kernel(thin_entries, shape, dtype, monkeypatch):
    monkeypatch.setattr(products, "THIN_ENTRIES", thin_entries)
    sizes = (1, 40, 133)
    assert_matches_dense(random_matrix(sizes, dtype.is_complex), *random_inputs(sum(sizes), *shape, dtype), "cpu")


@pytest.mark.usefixtures("poisoned_arrays")
def test_a_graph_too_large_for_the_cache():
    assert_matches_dense(random_matrix([1100]), *random_inputs(1100, 3, 500, 500), "cpu")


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
    assert_matches_dense(random_matrix(MIXED), *random_inputs(sum(MIXED), 4, 3, 3, dtype), "cpu")


@pytest.mark.skipif(threads._team_launcher() is None, reason="this torch has no GNU OpenMP entry point")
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
from lightning_gtl.kernels._cpu.loops import recur
print(len(recur.stats.cache_hits), len(recur.stats.cache_misses))
"""
    assert run_python("-c", script).split() == ["False", "False", "1", "0"]
