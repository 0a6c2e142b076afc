"""Triton's tests run in this process on a GPU or under TRITON_INTERPRET=1. Otherwise test_interpreter.py runs them."""

import math
from dataclasses import replace
from importlib.util import find_spec

import pytest
import torch

from tests.kernels.cases import GPU, INTERPRETING, TRITON_DEVICE

TRITON_RUNS_HERE = (GPU or INTERPRETING) and find_spec("triton") is not None
GUARD, GUARD_LENGTH = 12288.0, 16384

collect_ignore = [] if TRITON_RUNS_HERE else ["test_triton.py", "test_triton_filter.py", "test_triton_traffic.py"]

if TRITON_RUNS_HERE and INTERPRETING:
    from triton.runtime.interpreter import interpreter_builder

    # Outside debug mode these checks report nothing, and they take a quarter of the time.
    interpreter_builder.options = replace(interpreter_builder.options, sanitize_overflow=False)


@pytest.fixture(params=["reference", "cpu", *(["triton"] if TRITON_RUNS_HERE else [])])
def backend(request):
    if request.param == "triton":
        request.getfixturevalue("guarded_buffers")
    if request.param == "cpu":
        request.getfixturevalue("poisoned_arrays")
    return request.param


@pytest.fixture
def device(backend):
    return "cpu" if backend == "cpu" else TRITON_DEVICE


@pytest.fixture
def guarded_buffers(monkeypatch):
    """Every buffer that Triton writes starts as NaN, between bands that must come through unchanged."""
    from lightning_gtl.kernels._triton import launching

    wholes = []

    def allocate(like, shape, dtype):
        whole = like.new_full((math.prod(shape) + 2 * GUARD_LENGTH,), GUARD, dtype=dtype)
        wholes.append(whole)
        # Through DLPack the middle becomes a tensor with no storage offset, as the op's outputs must be.
        return torch.from_dlpack(whole[GUARD_LENGTH:-GUARD_LENGTH].fill_(math.nan).view(shape))

    monkeypatch.setattr(launching, "allocate", allocate)
    yield
    for whole in wholes:
        assert (whole[:GUARD_LENGTH] == GUARD).all()
        assert (whole[-GUARD_LENGTH:] == GUARD).all()


@pytest.fixture
def launches(monkeypatch):
    """The kernel's name and the configuration of each of Triton's launches."""
    from lightning_gtl.kernels._triton import launching

    made, launch = [], launching.launch

    def record(kernel, programs, config, *arguments):
        made.append((kernel.name, config))
        launch(kernel, programs, config, *arguments)

    monkeypatch.setattr(launching, "launch", record)
    return made


@pytest.fixture
def untried(monkeypatch):
    from lightning_gtl.kernels._triton import trial, tuning

    monkeypatch.setattr(trial, "verdicts", {})
    monkeypatch.setattr(tuning, "chosen", {})


@pytest.fixture
def untimed(monkeypatch, untried):
    """The tuner's launches would be counted too."""
    monkeypatch.setattr("lightning_gtl.kernels._triton.tuning.can_time", lambda _: False)


@pytest.fixture
def no_launches(monkeypatch, untimed):
    """For tests of the host's side alone."""
    monkeypatch.setattr("lightning_gtl.kernels._triton.launching.launch", lambda *_: None)


@pytest.fixture
def poisoned_arrays(monkeypatch):
    """The same for the CPU back end's outputs and scratch space."""
    from lightning_gtl.kernels._cpu import arrays

    wholes, empty, band = [], arrays.empty, 256

    def allocate(shape, dtype):
        whole = empty((math.prod(shape) * dtype.itemsize + 2 * band,), torch.uint8).fill_(0x5A)
        wholes.append(whole)
        # Bytes of 0xFF are NaN in any precision.
        return torch.from_numpy(whole[band:-band].fill_(0xFF).view(dtype).numpy().reshape(shape))

    monkeypatch.setattr(arrays, "empty", allocate)
    monkeypatch.setattr(arrays, "KEPT_BYTES", 0)
    yield
    for whole in wholes:
        assert (whole[:band] == 0x5A).all()
        assert (whole[-band:] == 0x5A).all()


@pytest.fixture
def deterministic():
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(before)
