"""The depthwise filter in Triton. Collected on a GPU, or under the interpreter."""

import math
import warnings

import pytest
import torch
from torch.utils._pytree import tree_leaves

from lightning_gtl.kernels import SparseOperator, _choice, cheb_filter
from lightning_gtl.kernels._triton import launching, stepping, trial
from lightning_gtl.kernels._triton.depthwise import FilterPasses
from lightning_gtl.nn.filters import FilterBlock, Magnetic
from tests.kernels.cases import GPU, TRITON_DEVICE, assert_filter_matches_dense, assert_near, chained_matrix

guarded = pytest.mark.usefixtures("guarded_buffers", "untimed")
on_a_gpu = pytest.mark.skipif(not GPU, reason="needs a GPU")
REAL, COMPLEX = torch.float32, torch.complex64


def filter_on(sizes, orders=3, channels=2, dtype=COMPLEX):
    op = SparseOperator.from_scipy(chained_matrix(sizes).astype("float32")).to(TRITON_DEVICE)
    shapes = [(sum(sizes), channels), (orders, channels), (channels,)]
    return op, *(torch.randn(shape, dtype=dtype, device=TRITON_DEVICE, requires_grad=True) for shape in shapes)


def step(op, x, weight, bias, backend="triton"):
    y = cheb_filter(x, op, weight, bias, True, backend=backend)
    return y.detach(), *torch.autograd.grad(y, (x, weight, bias), y.detach())


@pytest.fixture
def tall_blocks(monkeypatch):
    """The interpreter's time goes by programs, whatever their size."""
    if not GPU:
        monkeypatch.setattr(stepping, "CONFIGS", (launching.Config(rows=1024, columns=8),))


@guarded
@pytest.mark.parametrize(
    ("sizes", "rows", "signals", "shape", "dtype", "complex_values"),
    [
        ((1,), 128, (), (1, 1), REAL, False),
        ((37, 2, 88, 9), 128, (2,), (3, 19), REAL, False),
        ((129, 3), 256, (), (2, 9), COMPLEX, True),
        ((5, 512), 512, (), (7, 3), COMPLEX, False),
        ((1024,), 1024, (), (4, 5), COMPLEX, True),
    ],
)
def test_small_graphs_take_one_launch_each_way(sizes, rows, signals, shape, dtype, complex_values, launches):
    assert_filter_matches_dense(chained_matrix(sizes, complex_values), "triton", signals, shape, dtype)
    assert [(name, config.rows) for name, config in launches] == [("resident_kernel", rows)] * 2


@guarded
def test_a_hub_on_chip_with_no_bias_or_activation():
    assert_filter_matches_dense(chained_matrix([71], hub=True), "triton", (), (2, 2), COMPLEX, False, False)


@guarded
@pytest.mark.usefixtures("tall_blocks")
@pytest.mark.parametrize(
    ("orders", "dtype", "fused"), [(1, REAL, True), (2, COMPLEX, False), (stepping.ORDERS_PER_FOLD + 1, COMPLEX, True)]
)
def test_a_large_graph_takes_a_launch_an_order(orders, dtype, fused, launches):
    assert_filter_matches_dense(chained_matrix([1025], orders == 2), "triton", (), (orders, 3), dtype, fused, fused)
    assert [name for name, _ in launches] == ["step_kernel"] * 2 * orders


@guarded
@pytest.mark.usefixtures("tall_blocks")
def test_small_graphs_stay_on_chip_beside_a_large_one_with_a_hub(launches):
    assert_filter_matches_dense(chained_matrix([7, 1030, 30], hub=True), "triton", (2,), (3, 9), REAL)
    one_pass = ["resident_kernel", "step_kernel", *["hub_kernel", "step_kernel"] * 2]
    assert [name for name, _ in launches] == one_pass * 2


@guarded
@pytest.mark.parametrize("variant", range(len(stepping.CONFIGS)))
def test_every_configuration_of_the_steps(variant, monkeypatch, launches):
    config = stepping.CONFIGS[variant]
    monkeypatch.setattr(stepping, "CONFIGS", (config,))
    assert_filter_matches_dense(chained_matrix([140, 1025], True), "triton", (), (3, 3), COMPLEX)
    assert {used._replace(backward=False) for name, used in launches if name == "step_kernel"} == {config}


@pytest.mark.usefixtures("no_launches")
@pytest.mark.parametrize(
    ("sizes", "forward_rows", "backward_rows"), [((500, 480), 1, 1.01), ((5000,), 3, 3.3)], ids=str
)
def test_memory_does_not_grow_with_the_orders(sizes, forward_rows, backward_rows, monkeypatch):
    """In multiples of x, beyond a few copies of the weight."""
    allocated, allocate = [], launching.allocate
    monkeypatch.setattr(launching, "allocate", lambda *given: allocated.append(allocate(*given)) or allocated[-1])
    for orders in (2, 240):
        op, x, weight, bias = filter_on(sizes, orders, channels=16)
        y = cheb_filter(x, op, weight, bias, backend="triton")
        assert sum(each.nbytes for each in allocated) == forward_rows * x.nbytes
        allocated.clear()
        y.backward(x.detach())
        assert sum(each.nbytes for each in allocated) <= backward_rows * x.nbytes + 3 * weight.nbytes
        allocated.clear()


@guarded
def test_a_nan_stays_in_its_channel_and_its_graph():
    op, x, weight, bias = filter_on([6, 6], channels=3, dtype=REAL)
    x = x.detach()
    x[0, 0] = math.nan
    y = cheb_filter(x, op, weight, bias, True, backend="triton")
    assert y[0, 0].isnan()
    assert y[:, 1:].isfinite().all()
    assert y[6:].isfinite().all()


@guarded
def test_strided_conjugated_and_unaligned_arguments():
    op, x, weight, bias = filter_on([9], channels=5)
    given = op, x.flatten()[1:37].view(9, 4), weight[:, 1:].conj(), bias[1:]
    torch.testing.assert_close(step(*given), step(*given, "reference"))


@guarded
def test_it_compiles_as_one_graph_and_passes_opcheck():
    torch.compiler.reset()
    compiled = torch.compile(cheb_filter, fullgraph=True, backend="aot_eager")
    assert_filter_matches_dense(chained_matrix([5, 9]), "triton", (), (2, 3), COMPLEX, layer=compiled)
    op, x, weight, _ = filter_on([4], orders=1)
    operator = ("triton", True, op.packing.rows, op.packing.cuts, *op.layout.tensors())
    saved = (x.detach(), None, x.detach(), weight.detach(), True)
    checks = ("test_schema", "test_faketensor")
    found = torch.library.opcheck(torch.ops.lightning_gtl.cheb_filter_backward, (*saved, *operator), test_utils=checks)
    assert set(found.values()) == {"SUCCESS"}


@guarded
def test_recorded_launches_serve_another_operator_of_the_same_shapes(monkeypatch):
    """What a CUDA graph does: the launches are fixed, and only the contents of their tensors change."""
    recorded, launch = [], launching.launch
    op, x, weight, bias = filter_on([100, 70, 30])
    other = SparseOperator.from_scipy(chained_matrix([30, 70, 100]).astype("float32")).to(TRITON_DEVICE)
    monkeypatch.setattr(launching, "launch", lambda *given: recorded.append(given))
    with torch.no_grad():
        y = cheb_filter(x, op, weight, bias, backend="triton")
        for own, new in zip(tree_leaves(op), tree_leaves(other), strict=True):
            own.copy_(new)
        for given in recorded:
            launch(*given)
    torch.testing.assert_close(y, cheb_filter(x, other, weight, bias, backend="reference"))


@guarded
def test_the_networks_block_uses_it(launches):
    op, *_ = filter_on([20, 11])
    gauge = torch.polar(torch.ones(31, 1, 3), torch.randn(31, 1, 3)).to(TRITON_DEVICE)
    block, x, found = FilterBlock(6, 4).to(TRITON_DEVICE), torch.randn(31, 2, 6, device=TRITON_DEVICE), []
    for block.backend in ("triton", "reference"):
        y = block(x, Magnetic(op, gauge, gauge.conj()))
        found.append((y, *torch.autograd.grad(y.square().sum(), list(block.parameters()))))
    for one, other in zip(*found, strict=True):
        assert_near(one, other.cpu(), 1e-5)
    assert len(launches) == 2


def proven():
    op, x, *_ = filter_on([3])
    return _choice.proven_filter(x, op.packing)


@guarded
@pytest.mark.usefixtures("tall_blocks")
def test_auto_tries_every_height_once_and_then_trusts_it(launches):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "cheb_filter")
        assert isinstance(proven(), FilterPasses)
    assert {config.rows for name, config in launches if name == "resident_kernel"} == {128, 256, 512, 1024}
    assert {name for name, _ in launches} == {"resident_kernel", "step_kernel", "hub_kernel"}
    launches.clear()
    proven()
    assert not launches


@pytest.mark.usefixtures("guarded_buffers", "no_launches")
def test_auto_refuses_kernels_that_write_nothing():
    with pytest.warns(UserWarning, match="cheb_filter's Triton back end disagrees"):
        assert proven() is _choice.REFERENCE_FILTER
    assert list(trial.verdicts.values()) == [False]


@on_a_gpu
@guarded
@pytest.mark.parametrize(
    "sizes", [(100,) * 300, (480,) * 40, (1000,) * 20, (300, 3000, 40)], ids=lambda sizes: sizes[0]
)
def test_it_repeats_bit_for_bit_on_a_busy_device(sizes):
    """A missing barrier shows only where warps drift apart."""
    given = filter_on(sizes, orders=14, channels=35)
    first, *others = (step(*given) for _ in range(3))
    assert all(all(map(torch.equal, first, other)) for other in others)
    for one, other in zip(first, step(*given, "reference"), strict=True):
        assert_near(one, other.cpu(), 1e-4)


@on_a_gpu
@pytest.mark.parametrize("sizes", [(480, 500), (40, 3000)], ids=["small", "mixed"])
def test_auto_never_waits_and_a_captured_graph_replays_on_new_data(sizes, launches):
    op, *given = filter_on(sizes, orders=14, channels=24)
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step(op, *given, "auto")
    torch.cuda.current_stream().wait_stream(side)
    launches.clear()
    with torch.cuda.graph(graph):
        found = step(op, *given, "auto")
    assert launches
    for tensor in given:
        tensor.detach().copy_(torch.randn_like(tensor))
    graph.replay()
    for one, other in zip(found, step(op, *given, "reference"), strict=True):
        assert_near(one, other.cpu(), 1e-4)
