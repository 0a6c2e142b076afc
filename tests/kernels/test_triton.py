"""What only the Triton back end does. Collected on a GPU, or under the interpreter."""

import warnings

import numpy as np
import pytest
import torch

from lightning_gtl.kernels import SparseOperator, _choice, _reference, cheb_conv
from lightning_gtl.kernels._triton import launching, passes, rows, tiles, tuning
from tests.kernels.cases import GPU, TRITON_DEVICE, assert_matches_dense, assert_near, random_inputs, random_matrix

pytestmark = pytest.mark.usefixtures("guarded_buffers")
both_strategies = pytest.mark.parametrize(
    ("sizes", "kernels"), [((40, 23, 50), tiles), ((75,), rows)], ids=["tiles", "rows"]
)


@pytest.fixture
def launches(monkeypatch):
    made, launch = [], launching.launch

    def record(function, grid, config, *arguments):
        made.append((function, config))
        launch(function, grid, config, *arguments)

    monkeypatch.setattr(launching, "launch", record)
    return made


@pytest.fixture(params=["highest", "high"])
def precision(request):
    torch.set_float32_matmul_precision(request.param)
    yield {"highest": "ieee", "high": "tf32"}[request.param]
    torch.set_float32_matmul_precision("highest")


@pytest.fixture
def untried():
    _choice._passes_trial.cache_clear()
    yield
    _choice._passes_trial.cache_clear()


def layer_on(sizes, orders=2):
    op = SparseOperator.from_scipy(random_matrix(sizes).astype(np.complex64)).to(TRITON_DEVICE)
    return op, *random_inputs(sum(sizes), orders, 2, 2, device=TRITON_DEVICE)


@both_strategies
@pytest.mark.parametrize("choice", [0, 1])
def test_every_configuration_in_torchs_precision(sizes, kernels, choice, precision, launches, monkeypatch):
    monkeypatch.setattr(tuning, "choose", lambda run, candidates, *_: candidates[choice])
    given = random_inputs(sum(sizes), 3, 19, 17, device=TRITON_DEVICE)
    assert_matches_dense(
        random_matrix(sizes), *given, "triton", tolerance=5e-3 if GPU and precision == "tf32" else None
    )
    assert {config for _, config in launches} == set(kernels.TUNINGS[precision][choice])
    assert {config.precision for _, config in launches} == {precision}


@pytest.mark.usefixtures("deterministic")
@pytest.mark.parametrize(
    ("sizes", "forward", "backward"),
    [
        ((64, 3), [tiles.filter_kernel], [tiles.weight_gradient_kernel, tiles.filter_kernel]),
        ((65, 3), [rows.step_kernel] * 4, [rows.weight_gradient_kernel] * 4 + [rows.step_kernel]),
    ],
)
def test_launches_once_for_small_graphs_and_once_an_order_for_large(sizes, forward, backward, launches):
    op, x, weight, bias = layer_on(sizes, orders=4)
    cheb_conv(x, op, weight, bias, backend="triton").abs().sum().backward()
    assert [function for function, _ in launches] == forward + backward


@pytest.mark.parametrize("nodes", [9, 70], ids=["tiles", "rows"])
def test_offsets_past_two_to_the_31(nodes):
    """A small graph in the last rows of an array of over 2^31 numbers, which is never touched elsewhere."""
    width, config = 64, launching.Config(columns=32, depth=32, warps=4, precision="ieee")
    far = 2**31 // width + 5
    try:
        huge = torch.empty(far + nodes, width, device=TRITON_DEVICE)
    except RuntimeError:
        pytest.skip("cannot reserve 9 GB")
    matrix = random_matrix([nodes], is_complex=False, hub=True).astype(np.float32)
    x, weight, _ = (tensor.detach() for tensor in random_inputs(nodes, 2, width, 4, torch.float32, TRITON_DEVICE))
    huge[far:] = x
    csr = SparseOperator.from_scipy(matrix).to(TRITON_DEVICE)._layout.matrix
    csr = csr._replace(columns=csr.columns + far)
    neighbours = torch.from_numpy(matrix.toarray()).double() @ x.cpu().double()
    if nodes > 64:
        found = torch.empty_like(x)
        rows._step(csr, huge, 1.0, False, x, x.new_zeros(width, width), None, False, found, config)
        assert_near(found, neighbours, 1e-5)
    else:
        starts = csr.starts.new_empty(far + nodes + 1)
        starts[far:] = csr.starts
        ends, found = csr.columns.new_tensor([far, far + nodes]), huge.new_empty(far + nodes, 4)
        operator = (ends, starts, csr.columns, csr.values, 1)
        launching.launch(
            tiles.filter_kernel, (1,), config, *operator, huge, width // 4, weight, 2, weight, 0, 0, found, 1
        )
        assert_near(found[far:], torch.cat([x.cpu(), neighbours], dim=1) @ weight.cpu().double().flatten(0, 1), 1e-5)


@both_strategies
@pytest.mark.usefixtures("untried")
def test_auto_tries_a_strategy_once_and_then_trusts_it(sizes, kernels, launches):
    op, x, _, _ = layer_on(sizes)
    state = torch.get_rng_state()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "cheb_conv")
        assert _choice.proven_triton(x, op._layout) is passes.strategy_for(op._layout)
    assert {config for _, config in launches} >= {config for pair in kernels.TUNINGS["ieee"] for config in pair}
    launches.clear()
    _choice.proven_triton(x, op._layout)
    assert not launches
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.skipif(not GPU, reason="needs a GPU")
@both_strategies
def test_auto_launches_the_strategy_on_a_gpu(sizes, kernels, launches):
    op, x, _, _ = layer_on(sizes)
    _choice.proven_triton(x, op._layout)
    launches.clear()
    assert_matches_dense(random_matrix(sizes), *random_inputs(sum(sizes), 4, 64, 64, device="cuda"), "auto")
    assert kernels.weight_gradient_kernel in {function for function, _ in launches}


def fail_to_launch(*_):
    raise RuntimeError("no kernel image")


@both_strategies
@pytest.mark.usefixtures("untried")
@pytest.mark.parametrize(("launch", "message"), [(fail_to_launch, "failed to launch"), (lambda *_: None, "disagrees")])
def test_auto_falls_back_with_a_warning(sizes, kernels, launch, message, monkeypatch):
    monkeypatch.setattr(launching, "launch", launch)
    op, x, _, _ = layer_on(sizes)
    with pytest.warns(UserWarning, match=message):
        assert _choice.proven_triton(x, op._layout) is _reference


@pytest.mark.usefixtures("untried")
def test_auto_notices_a_slightly_wrong_gradient(monkeypatch):
    gate = passes.gate
    monkeypatch.setattr(passes, "gate", lambda grad, y: 1.001 * gate(grad, y))
    op, x, _, _ = layer_on([5])
    with pytest.warns(UserWarning, match="disagrees"):
        assert _choice.proven_triton(x, op._layout) is _reference


def test_the_tuner_keeps_the_fastest_unless_deterministic(monkeypatch, request):
    candidates, device, timed = rows.TUNINGS["ieee"], torch.device(TRITON_DEVICE), []

    def cost(candidate):
        timed.append(candidate)
        return -candidates.index(candidate)

    monkeypatch.setattr(tuning, "_fastest", {})
    monkeypatch.setattr(tuning, "can_time", lambda _: True)
    monkeypatch.setattr(tuning, "do_bench", lambda run, **_: run())
    assert [tuning.choose(cost, candidates, device, "shape") for _ in range(2)] == [candidates[-1]] * 2
    assert timed == list(candidates)
    request.getfixturevalue("deterministic")
    assert tuning.choose(cost, candidates, device, "shape") == candidates[0]
