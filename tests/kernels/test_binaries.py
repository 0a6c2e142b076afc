"""What the Triton compiler makes of every shipped configuration. Needs no GPU."""

import json

import pytest

from tests.kernels.cases import run_python

pytest.importorskip("triton")

# The most shared memory that one block can have, and the card's matrix instruction.
CARDS = {"sm_80": (163 * 1024, "mma"), "sm_90": (227 * 1024, "wgmma"), "gfx942": (64 * 1024, "v_mfma")}


@pytest.fixture(scope="module", params=CARDS)
def card(request):
    return request.param


@pytest.fixture(scope="module")
def binaries(card):
    return [json.loads(line) for line in run_python("-m", "tests.kernels.compile_report", card).splitlines()]


def test_every_configuration_compiles(binaries):
    from lightning_gtl.kernels._triton import rows, tiles

    pairs = [pair for module in (tiles, rows) for group in module.TUNINGS.values() for pair in group]
    shipped = [rows.HUB_CONFIG, *(config for pair in pairs for config in pair)]
    assert sorted(tuple(binary[field] for field in shipped[0]._fields) for binary in binaries) == sorted(shipped)


def test_fits_shared_memory(card, binaries):
    assert [binary for binary in binaries if binary["shared"] > CARDS[card][0]] == []


def test_spills_no_registers(binaries):
    assert [binary for binary in binaries if binary["spilled"]] == []


def test_tf32_runs_on_the_matrix_units_and_float32_is_not_rounded(card, binaries):
    for binary in binaries:
        if binary["precision"] == "tf32":
            assert CARDS[card][1] in binary["matrix"], binary
        elif card != "gfx942":  # whose matrix units take float32 as it is
            assert binary["matrix"] == [], binary
