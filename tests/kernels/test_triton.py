"""What only the Triton back end does. Collected on a GPU, or under the interpreter."""

import warnings

import numpy as np
import pytest
import torch
from torch.profiler import ProfilerActivity, profile
from triton.runtime.errors import OutOfResources

from lightning_gtl.kernels import SparseOperator, _choice, _reference, cheb_conv
from lightning_gtl.kernels._layout import Csr
from lightning_gtl.kernels._triton import adjoint, clenshaw, gradients, launching, passes, trial, tuning
from lightning_gtl.kernels._triton.shape import shape_of
from tests.kernels.cases import (
    GPU,
    TRITON_DEVICE,
    assert_matches_dense,
    assert_near,
    chained_matrix,
    pairs,
    random_inputs,
    random_matrix,
)

guarded = pytest.mark.usefixtures("guarded_buffers")
on_a_gpu = pytest.mark.skipif(not GPU, reason="needs a GPU")
both_strategies = pytest.mark.parametrize("sizes", [(40, 23, 70), (257,)], ids=["tiles", "rows"])
every_variant = pytest.mark.parametrize("variant", range(passes.VARIANTS))
TUNED = {"clenshaw_kernel": clenshaw, "adjoint_kernel": adjoint, "products_kernel": gradients}


# The interpreter computes both alike.
@pytest.fixture(params=["highest", "high"] if GPU else ["highest"])
def tolerance(request):
    torch.set_float32_matmul_precision(request.param)
    yield {"highest": 1e-5, "high": 5e-3}[request.param]
    torch.set_float32_matmul_precision("highest")


@pytest.fixture
def tall_blocks(monkeypatch):
    """The interpreter's time goes by programs, whatever their size."""
    if not GPU:
        for module in TUNED.values():
            monkeypatch.setattr(module, "CONFIGS", (module.CONFIGS[0]._replace(rows=512, depth=64),))


def layer_on(sizes, orders=2, channels=2):
    op = SparseOperator.from_scipy(random_matrix(sizes).astype(np.complex64)).to(TRITON_DEVICE)
    return op, *random_inputs(sum(sizes), orders, channels, channels, device=TRITON_DEVICE)


def step(op, x, weight, bias, grad, backend="triton"):
    y = cheb_conv(x, op, weight, bias, backend=backend)
    return y.detach(), *torch.autograd.grad(y, (x, weight, bias), grad)


def assert_matches_reference(backend, matrix, signals, shape, tolerance=1e-5, dtype=torch.complex64):
    """All of a back end's results, against the reference in double precision, which test_conv.py holds to dense."""
    narrow, wide = (np.complex64, np.complex128) if matrix.dtype.kind == "c" else (np.float32, np.float64)
    layout, exact = (SparseOperator.from_scipy(matrix.astype(kind)).to(TRITON_DEVICE).layout for kind in (narrow, wide))
    x, weight, bias = (t.detach() for t in random_inputs(signals * matrix.shape[0], *shape, dtype, TRITON_DEVICE))
    x = x.unflatten(0, (signals, -1))
    y = backend.forward(x, layout, weight, bias, True)
    grad = torch.randn(y.shape, dtype=dtype, generator=torch.Generator().manual_seed(0)).to(TRITON_DEVICE)
    saved = (grad, y, x, layout, weight)
    found = (y, *backend.backward(*saved, True), backend.values_gradient(*saved))
    grad, y, x, weight, bias = (t.to(torch.promote_types(dtype, torch.float64)) for t in (grad, y, x, weight, bias))
    saved = (grad, y, x, exact, weight)
    expected = (_reference.forward(x, exact, weight, bias, True), *_reference.backward(*saved, True))
    for one, other in zip(found, (*expected, _reference.values_gradient(*saved)), strict=True):
        assert_near(one, other.cpu(), tolerance)
    return found


@guarded
@every_variant
@pytest.mark.parametrize(("sizes", "orders"), [((40, 23, 70), 4), ((257,), 2)], ids=["tiles", "rows"])
def test_every_configuration(sizes, orders, variant, tolerance, launches):
    matrix = random_matrix(sizes, degree=0.5)
    assert_matches_reference(passes.Passes(variant), matrix, 1, (orders, 9, 3), tolerance)
    precision = tuning.precision(torch.device(TRITON_DEVICE))
    for name, module in TUNED.items():
        wanted = tuning.in_precision(module.CONFIGS[variant % len(module.CONFIGS)], precision)
        assert {config for kernel, config in launches if kernel == name} == {wanted}


@on_a_gpu
@guarded
@every_variant
@pytest.mark.parametrize(("sizes", "signals"), [((33, 29, 38) * 50, 3), ((3000,), 2)], ids=["tiles", "rows"])
def test_every_configuration_repeats_bit_for_bit_on_a_busy_device(sizes, signals, variant, tolerance):
    """A missing barrier shows only where warps drift apart."""
    matrix = random_matrix(sizes, degree=4, hub=True)
    first, *others = (
        assert_matches_reference(passes.Passes(variant), matrix, signals, (5, 70, 67), 3 * tolerance) for _ in range(3)
    )
    assert all(all(map(torch.equal, first, other)) for other in others)


@guarded
@pytest.mark.parametrize(
    ("sizes", "signals", "dtype", "launched"),
    [
        ((9,), 16, torch.float32, 1),
        ((70, 60), 2, torch.complex64, 1),
        ((140,), 2, torch.float32, 1),
        ((1030,), 2, torch.complex64, 3),
    ],
    ids=["many-to-a-tile", "several-tiles", "two-blocks-to-a-tile", "blocks-across-signals"],
)
def test_signals_share_the_operator(sizes, signals, dtype, launched, launches, untimed, tall_blocks):
    matrix = chained_matrix(sizes, hub=launched > 1)
    assert_matches_reference(passes.Passes(), matrix, signals, (3, 4, 4), dtype=dtype)
    assert [name for name, _ in launches].count("adjoint_kernel") == 2 * launched


@guarded
@pytest.mark.usefixtures("untimed", "tall_blocks")
@pytest.mark.parametrize("channels", [(4, 3), (3, 9)], ids=["narrowing", "widening"])
def test_a_mixed_batch_is_split(channels, launches):
    matrix = chained_matrix([5, 140, 1025, 30], is_complex=True, hub=True)
    assert_matches_dense(matrix, *random_inputs(1200, 3, *channels, device=TRITON_DEVICE), "triton")
    recurrence = "clenshaw_kernel" if channels[0] > channels[1] else "adjoint_kernel"
    assert [name for name, _ in launches[:6]] == [recurrence] * 2 + ["hub_kernel", recurrence] * 2


@guarded
@pytest.mark.usefixtures("untimed", "tall_blocks")
def test_a_layout_with_no_schedule_is_walked_as_numbered():
    op, (x, weight, bias) = (
        SparseOperator.from_scipy(chained_matrix([3, 1025]).astype(np.float32)),
        random_inputs(1028, 2, 2, 2),
    )
    layout = op.to(TRITON_DEVICE).layout
    plain = layout._replace(matrix=Csr(*layout.matrix[:5]), adjoint=Csr(*layout.adjoint[:5]))
    with torch.no_grad():
        y = passes.Passes().forward(x.to(TRITON_DEVICE), plain, weight.to(TRITON_DEVICE), bias.to(TRITON_DEVICE), True)
    assert_near(y, cheb_conv(x, op, weight, bias, backend="reference"), 1e-5)


@pytest.mark.usefixtures("untimed")
@pytest.mark.parametrize(
    ("channels", "needs_x", "widths"),
    [((16, 4), True, [4, 4]), ((4, 16), True, [4, 4, 4]), ((12, 16), True, [12, 16]), ((12, 16), False, [12, 12])],
)
def test_the_recurrence_runs_on_the_narrower_side(channels, needs_x, widths, monkeypatch, guarded_buffers):
    """``widths`` are those of the buffers that hold terms, in the order of the recurrences."""
    shapes, allocate = [], launching.allocate
    monkeypatch.setattr(launching, "allocate", lambda *given: shapes.append(given[1]) or allocate(*given))
    x, weight, bias = random_inputs(11, 3, *channels, torch.float32, TRITON_DEVICE)
    assert_matches_dense(random_matrix([11], False), x.requires_grad_(needs_x), weight, bias, "triton")
    assert [shape[3] for shape in shapes if len(shape) == 4 and shape[2] > 1] == widths


@guarded
def test_tf32_rounds_its_operands_to_the_nearest(monkeypatch):
    """Cut off, both numbers would be 1. A NaN with all its bits set is the one that a GPU makes."""
    monkeypatch.setattr(tuning, "precision", lambda _: "tf32")
    layout = SparseOperator.from_scipy(chained_matrix([3]).astype(np.float32)).to(TRITON_DEVICE).layout
    x = torch.tensor([[1 + 0.75 * 2**-10], [-1 - 0.25 * 2**-10], [0]], device=TRITON_DEVICE)
    x.view(torch.int32)[2] = 0x7FFFFFFF
    weight, rounded = x[:1, None].clone(), 1 + 2**-10
    y = passes.Passes(0).forward(x, layout, weight, None, False)
    assert y[:2, 0].tolist() == [rounded**2, -rounded]
    assert y[2].isnan()
    x[2] = 0
    grad_x, grad_weight, _ = passes.Passes(0).backward(x, None, x, layout, weight, True)
    assert grad_x[:, 0].tolist() == [rounded**2, -rounded, 0]
    assert grad_weight.item() == rounded**2 + 1


@guarded
def test_more_slots_than_one_step_of_their_sum(monkeypatch):
    monkeypatch.setattr(gradients, "FEWEST_SLOT_ROWS", 1)
    monkeypatch.setattr(gradients, "PROGRAMS_PER_PROCESSOR", 100)
    signals = gradients.FOLD_CONFIG.rows + 2
    assert_matches_reference(passes.Passes(0), random_matrix([gradients.CONFIGS[0].depth - 1]), signals, (2, 2, 2))


@guarded
@pytest.mark.usefixtures("untimed")
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("channels", [(4, 8), (8, 4)], ids=str)
def test_half_precision_is_read_as_it_is_and_rounded_once(dtype, channels, monkeypatch):
    seen, launch = set(), launching.launch

    def record(kernel, programs, config, *arguments):
        seen.update(argument.data_ptr() for argument in arguments if isinstance(argument, torch.Tensor))
        launch(kernel, programs, config, *arguments)

    monkeypatch.setattr(launching, "launch", record)
    op = SparseOperator.from_scipy(random_matrix([30], is_complex=False).astype(np.float32)).to(TRITON_DEVICE)
    x, weight, bias = random_inputs(30, 4, *channels, torch.float32, TRITON_DEVICE)
    x, grad = x.detach().to(dtype).requires_grad_(), torch.randn(30, channels[1], device=TRITON_DEVICE).to(dtype)
    found = step(op, x, weight, bias, grad)
    assert {x.data_ptr(), grad.data_ptr(), found[0].data_ptr(), found[1].data_ptr()} <= seen
    expected = step(op, x.detach().float().requires_grad_(), weight, bias, grad.float(), "reference")
    for one, other, kind in zip(found, expected, (dtype, dtype, torch.float32, torch.float32), strict=True):
        assert one.dtype == kind
        torch.testing.assert_close(one.float(), other, rtol=torch.finfo(kind).eps, atol=1e-5 * float(other.abs().max()))


@pytest.mark.usefixtures("no_launches")
@pytest.mark.parametrize(
    ("sizes", "each"), [((128, 3), 1), ((40, 129, 3), 1), ((1024, 3), 1), ((1025, 3), 1 + 240), ((257,), 240)], ids=str
)
def test_four_launches_for_small_graphs_and_no_work_for_torch(sizes, each, launches):
    op, x, weight, bias = layer_on(sizes, orders=240)
    grad = torch.ones_like(x)
    with profile(activities=[ProfilerActivity.CPU]) as trace:
        step(op, x, weight, bias, grad)
    expected = ["clenshaw_kernel"] * each + ["adjoint_kernel"] * each + ["products_kernel", "fold_kernel"]
    assert [name for name, _ in launches] == expected
    called = {event.name.removeprefix("aten::") for event in trace.events() if event.name.startswith("aten::")}
    assert "new_empty" in called
    assert called <= {"new_empty", "empty", "as_strided", "squeeze", "unsqueeze", "detach", "view", "alias"}


def test_tf32_is_used_where_torch_would_use_it(no_launches, launches):
    op, x, weight, bias = layer_on([5])
    try:
        for setting in ("high", "highest"):
            torch.set_float32_matmul_precision(setting)
            launches.clear()
            step(op, x, weight, bias, x.detach())
            used = {config.precision for _, config in launches if config.depth}
            assert used == {"tf32"} if setting == "high" else used <= {"tf32x3", "ieee"}
    finally:
        torch.set_float32_matmul_precision("highest")


def test_offsets_past_two_to_the_31():
    """Two small graphs in the last rows of arrays of over 2^31 numbers, which are never touched elsewhere."""
    far, matrix = 2**31 // 64 + 5, random_matrix([4, 5], is_complex=False).astype(np.float32)
    near = SparseOperator.from_scipy(matrix).to(TRITON_DEVICE).layout
    x, weight, bias = (tensor.detach() for tensor in random_inputs(9, 2, 64, 64, torch.float32, TRITON_DEVICE))

    def far_away(tensor):
        moved = tensor.new_empty(far + len(tensor), *tensor.shape[1:])
        moved[far:] = tensor
        return moved

    csrs = (
        csr._replace(starts=far_away(csr.starts), columns=csr.columns + far, schedule=far_away(schedule))
        for csr, schedule in ((csr, torch.arange(far, far + 9).to(csr.schedule)) for csr in near[:2])
    )
    layout = type(near)(*csrs, near.tiles.new_tensor([far, far + 4, far + 9]), True)
    try:
        huge = far_away(x)[None]
        y = passes.Passes(0).forward(huge, layout, weight, bias, False)[0, far:].cpu()
        terms = adjoint.terms_of(huge, None, layout, shape_of(huge, weight), adjoint.CONFIGS[0])[0, far:].cpu()
    except RuntimeError as error:
        if "memory" not in str(error):
            raise
        pytest.skip("cannot reserve 35 GB")
    x, weight, bias = (tensor.cpu().double() for tensor in (x, weight, bias))
    assert_near(y, x @ weight[0] + torch.from_numpy(matrix.toarray()).double() @ x @ weight[1] + bias, 1e-5)
    assert_near(terms[:, 0], x, 0)


@on_a_gpu
def test_a_backward_pass_over_more_than_two_to_the_31_numbers():
    op = SparseOperator.from_scipy(random_matrix([128], is_complex=False).astype(np.float32)).to("cuda")
    last, weight, bias = random_inputs(128, 4, 16, 16, torch.float32, "cuda")
    x, grad = (torch.zeros(2**18 + 1, 128, 16, device="cuda") for _ in range(2))
    x[-1], grad[-1] = last.detach(), torch.randn(128, 16, device="cuda")
    found = passes.Passes(0).backward(grad, None, x, op.layout, weight.detach(), True)
    y = cheb_conv(last, op, weight, bias, activation=False, backend="reference")
    for one, other in zip(
        (found[0][-1], *found[1:]), torch.autograd.grad(y, (last, weight, bias), grad[-1]), strict=True
    ):
        assert_near(one, other.cpu(), 1e-5)


@on_a_gpu
@pytest.mark.usefixtures("untried")
@pytest.mark.parametrize("backend", ["auto", "triton"])
@pytest.mark.parametrize(("warm", "captured"), [(8, 8), (8, 20)], ids=["tuned", "new-shape"])
@pytest.mark.parametrize("sizes", [(40, 23, 70), (300,)], ids=["tiles", "hubs"])
def test_a_captured_graph_replays_on_new_data(sizes, warm, captured, backend, launches):
    op = SparseOperator.from_scipy(random_matrix(sizes, hub=True).astype(np.complex64)).to("cuda")
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    early, given = (random_inputs(sum(sizes), 4, width, width, device="cuda") for width in (warm, captured))
    grad = torch.randn_like(given[0])
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step(op, *early, early[0].detach(), backend)
    torch.cuda.current_stream().wait_stream(side)
    launches.clear()
    with torch.cuda.graph(graph):
        found = step(op, *given, grad, backend)
    assert launches
    for _ in range(2):
        for tensor in (*given, grad):
            tensor.detach().copy_(torch.randn_like(tensor))
        graph.replay()
        x, weight, bias = (tensor.detach() for tensor in given)
        y = _reference.forward(x, op.layout, weight, bias, True)
        for one, other in zip(
            found, (y, *_reference.backward(grad, found[0], x, op.layout, weight, True)), strict=True
        ):
            assert_near(pairs(one), pairs(other).cpu(), 2e-5)


@on_a_gpu
@both_strategies
def test_auto_launches_the_kernels_and_never_waits_for_the_device(sizes, launches):
    assert_matches_dense(random_matrix(sizes), *random_inputs(sum(sizes), 4, 64, 64, device="cuda"), "auto")
    op, x, weight, bias = layer_on(sizes, 4, 64)
    launches.clear()
    torch.cuda.set_sync_debug_mode("error")
    try:
        step(op, x, weight, bias, x.detach(), "auto")
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert {name for name, _ in launches} == {*TUNED, "fold_kernel"}


@pytest.fixture
def one_variant(monkeypatch):
    """Under the interpreter a whole trial takes minutes, and test_every_configuration has the others."""
    if not GPU:
        monkeypatch.setattr(trial, "VARIANTS", 1)


def proven():
    return _choice.proven_triton(torch.ones(1, device=TRITON_DEVICE))


@guarded
@pytest.mark.usefixtures("untried", "one_variant", "tall_blocks")
def test_auto_tries_the_back_end_once_and_then_trusts_it(launches):
    state = torch.get_rng_state()
    with warnings.catch_warnings(), torch.autocast(TRITON_DEVICE, torch.bfloat16):
        warnings.filterwarnings("error", "cheb_conv")
        assert isinstance(proven(), passes.Passes)
    assert {name for name, _ in launches} == {*TUNED, "fold_kernel", "hub_kernel", "values_kernel"}
    launches.clear()
    proven()
    assert not launches
    assert torch.equal(torch.get_rng_state(), state)


class Imitation:
    """The reference in the kernels' place, with a fault in one variant's backward pass."""

    forward, values_gradient = staticmethod(_reference.forward), staticmethod(_reference.values_gradient)

    def __init__(self, fault):
        self.fault = fault

    def backward(self, *arguments):
        *others, grad_bias = _reference.backward(*arguments)
        return *others, self.fault(grad_bias)


def no_image(_):
    raise RuntimeError("no kernel image")


def no_room(_):
    raise OutOfResources(2, 1, "shared memory")


@pytest.mark.usefixtures("untried")
@pytest.mark.parametrize(
    ("faulty", "fault", "message"),
    [
        (passes.VARIANTS - 1, lambda grad: 1.001 * grad, "disagrees"),
        (1, lambda grad: np.nan * grad, "disagrees"),
        (1, no_image, "failed to launch"),
        (0, no_room, "failed to launch"),
        (1, no_room, None),
    ],
)
def test_auto_falls_back_with_a_warning(faulty, fault, message, monkeypatch, recwarn):
    monkeypatch.setattr(trial, "Passes", lambda variant: Imitation(fault if variant == faulty else torch.clone))
    assert (proven() is _reference) == bool(message)
    assert [message in str(each.message) for each in recwarn if "cheb_conv" in str(each.message)] == [True] * bool(
        message
    )


@pytest.mark.usefixtures("untried")
def test_a_fault_with_real_signals_alone_is_found(monkeypatch):
    monkeypatch.setattr(trial, "Passes", lambda _: Imitation(lambda grad: grad if grad.is_complex() else -grad))
    with pytest.warns(UserWarning, match="disagrees"):
        assert proven() is _reference


@pytest.mark.usefixtures("untried")
@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("no room"), RuntimeError("Triton Error [CUDA]: out of memory")]
)
def test_a_lack_of_memory_is_no_verdict(error, monkeypatch):
    def short_of_memory(_):
        raise error

    monkeypatch.setattr(trial, "Passes", lambda _: Imitation(short_of_memory))
    with pytest.warns(UserWarning, match="tried again"):
        assert proven() is _reference
    monkeypatch.setattr(trial, "Passes", lambda _: Imitation(torch.clone))
    assert isinstance(proven(), passes.Passes)


@guarded
@pytest.mark.usefixtures("untimed", "one_variant")
@pytest.mark.parametrize("faulty", [False, True])
def test_half_precision_has_its_own_trial_and_is_widened_if_it_fails(faulty, monkeypatch, recwarn):
    if faulty:
        monkeypatch.setattr(trial, "Passes", no_image)
    layout = SparseOperator.from_scipy(chained_matrix([9]).astype(np.float32)).to(TRITON_DEVICE).layout
    x, weight, bias = (each.detach() for each in random_inputs(9, 2, 4, 4, torch.float32, TRITON_DEVICE))
    y = trial.TriedPasses().forward(x.half(), layout, weight, bias, True)
    grad_x, *_ = trial.TriedPasses().backward(y.half(), y.half(), x.half(), layout, weight, True)
    assert y.dtype == grad_x.dtype == (torch.float32 if faulty else torch.half)
    assert_near(y, _reference.forward(x, layout, weight, bias, True).cpu(), 2e-3)
    assert list(trial.verdicts.values()) == [not faulty]
    assert sum("using single precision" in str(each.message) for each in recwarn) == faulty


@pytest.mark.usefixtures("untried")
def test_no_trial_is_held_during_a_capture(monkeypatch, launches):
    monkeypatch.setattr(tuning, "capturing", lambda _: True)
    with pytest.warns(UserWarning, match="once before that"):
        assert proven() is _reference
    assert not launches
    assert not trial.verdicts


@pytest.mark.usefixtures("untried")
def test_the_tuner_keeps_the_fastest_that_fits_and_times_nothing_if_deterministic_or_capturing(monkeypatch):
    configs, timed = tuple(launching.Config(128, columns) for columns in (32, 16, 8, 64)), []
    job = tuning.Job(torch.device(TRITON_DEVICE), "ieee", False, "shape")

    def cost(config):
        timed.append(config.columns)
        return no_room(config) if config.columns == 8 else config.columns

    monkeypatch.setattr(tuning, "can_time", lambda _: True)
    monkeypatch.setattr(tuning, "do_bench", lambda run, **_: run())
    assert tuning.choose(cost, configs, 32, job._replace(deterministic=True)) == configs[0]
    with monkeypatch.context() as capture:
        capture.setattr(tuning, "capturing", lambda _: True)
        assert tuning.choose(cost, configs, 32, job) == configs[0]
    assert tuning.choose(cost, configs, 1, job) == configs[2]
    assert not timed
    assert [tuning.choose(cost, configs, 32, job) for _ in range(2)] == [configs[1]] * 2
    assert timed == [32, 16, 8]
