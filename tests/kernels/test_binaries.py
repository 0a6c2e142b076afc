"""What the Triton compiler makes of the shipped configurations, and what reaches its launcher. Needs no GPU."""

import json
from functools import cache
from itertools import product

import pytest

from tests.kernels.cases import run_python

pytest.importorskip("triton")
pytestmark = pytest.mark.slow

# The most shared memory that one block can have, and the card's matrix instruction.
CARDS = {"sm_80": (163 * 1024, "mma"), "sm_90": (227 * 1024, "wgmma"), "gfx942": (64 * 1024, "v_mfma")}
each_card = pytest.mark.parametrize("card", CARDS)


@cache
def binaries(card):
    scope = "usual" if card == "sm_90" else "first"
    return json.loads(run_python("-m", "tests.kernels.compile_report", card, "--scope", scope, "--json"))


def test_every_configuration_compiles_for_sm_90():
    from lightning_gtl.kernels._layout import PACK_ROWS
    from lightning_gtl.kernels._triton import adjoint, clenshaw, gradients, resident, sparse, stepping, tuning, values

    configs = [*clenshaw.CONFIGS, *adjoint.CONFIGS, *gradients.CONFIGS]
    configs += [sparse.HUB_CONFIG, gradients.FOLD_CONFIG, values.CONFIG]
    configs += [resident.config_for(*kind) for kind in product(PACK_ROWS, (False, True), (False, True))]
    configs += [config._replace(backward=backward) for config in stepping.CONFIGS for backward in (False, True)]
    shipped = {tuning.in_precision(config, precision) for config in configs for precision in ("tf32x3", "tf32")}
    assert {tuple(binary[field] for field in configs[0]._fields) for binary in binaries("sm_90")} == shipped


@each_card
def test_fits_shared_memory(card):
    assert [binary for binary in binaries(card) if binary["shared"] > CARDS[card][0]] == []


@each_card
def test_spills_no_registers(card):
    assert [binary for binary in binaries(card) if binary["spilled"]] == []


@each_card
def test_products_run_on_the_matrix_units(card):
    for binary in binaries(card):
        assert (CARDS[card][1] in binary["matrix"].split()) == bool(binary["depth"]), binary


@pytest.mark.parametrize("card", ["sm_80", "sm_90"])
def test_loops_load_asynchronously(card):
    """Every loop over dense blocks, and every loop over entries unless the configuration asks for direct loads."""
    loops = {"clenshaw": (1, 1), "adjoint": (0, 1), "hub": (0, 1), "products": (2, 0), "fold": (1, 0), "values": (1, 0)}
    loops |= {"resident": (0, 0), "step": (0, 1)}
    for binary in binaries(card):
        dense, gathering = loops[binary["kernel"].removesuffix("_kernel")]
        assert binary["pipelined_loops"] == dense + gathering * (binary["gather_stages"] > 1), binary
        assert binary["async_loads"] >= binary["pipelined_loops"], binary


@pytest.mark.parametrize("card", ["sm_80", "sm_90"])
def test_small_graphs_are_gathered_in_quads_through_one_term_of_shared_memory(card):
    found = [binary for binary in binaries(card) if binary["kernel"] == "resident_kernel"]
    assert {512, 1024} <= {binary["rows"] for binary in found}
    for binary in found:
        numbers = binary["rows"] * binary["columns"]
        assert binary["shared"] == 4 * numbers, binary
        # Two entries a step, for each of a thread's quads.
        assert binary["shared_quad_loads"] >= 2 * numbers // (4 * 32 * binary["warps"]), binary


def test_each_kernels_first_configuration_fills_a_quarter_of_the_warps():
    first = {binary["kernel"]: binary["occupancy"] for binary in reversed(binaries("sm_90"))}
    assert min(first.values()) >= 0.25, first


@pytest.mark.parametrize(
    ("registers", "shared", "warps", "resident"),
    [(255, 0, 8, 8), (129, 0, 8, 8), (128, 0, 8, 16), (168, 0, 4, 12), (32, 114 * 1024, 4, 4), (32, 0, 1, 32)],
)
def test_occupancy_counts_resident_warps(registers, shared, warps, resident):
    from tests.kernels.compile_report import occupancy

    assert occupancy(registers, shared, warps, 228 * 1024) * 64 == resident


def compare_launches():
    import torch

    from benchmarks import stub_card
    from lightning_gtl.kernels._triton import depthwise, passes, trial

    launches = []

    def launcher(*given):
        # Triton's launcher reads a tensor's address alone. Its 7th argument is a new object on every call.
        launches.append([(a.nbytes, a.dtype.to_real()) if torch.is_tensor(a) else a for a in given[:6] + given[7:]])

    stub_card.install("sm_90", launcher)
    op, x, weight, bias, grad = trial.case(trial.SMALL_BATCH, 2, (4, 19, 7), True)
    layout, filters = op.layout, depthwise.FilterPasses(op.packing)
    for _ in range(2):
        passes.Passes(0).forward(x, layout, weight, bias, True)
        passes.Passes(0).backward(grad, grad, x, layout, weight, True)
        filters.forward(grad, layout, weight[:, 0], bias, True)
        filters.backward(grad, grad, grad, layout, weight[:, 0], True)
    assert len(launches) == 12
    assert launches[:6] == launches[6:]


def test_a_kept_binary_is_launched_as_triton_launched_it():
    run_python("-c", "from tests.kernels.test_binaries import compare_launches; compare_launches()")
