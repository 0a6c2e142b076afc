"""``make gpu-check`` without a GPU: its deadlines, verdicts and report, and its fits over gloo."""

import os
import subprocess
import sys
import time
from importlib import metadata
from threading import Event

import pytest
import torch

from benchmarks.gpu_check import agreement, capture, launches, load, parts, plan, wheels
from benchmarks.gpu_check.__main__ import main
from benchmarks.gpu_check.aims import FILTER_SPEED_UPS, aims
from benchmarks.gpu_check.parts import Part
from benchmarks.kernels import tables
from lightning_gtl.kernels import SparseOperator
from lightning_gtl.kernels.bench.workloads import WORKLOADS
from tests.devices import DEVICE, on_gpu, watching


def script(name, code, deadline=60):
    return Part(name, [sys.executable, "-c", code], deadline)


def named(name, tmp_path, device="cuda"):
    whole = plan.Plan(device, 1, tmp_path)
    return next(part for part in whole.side_by_side() + whole.timings() if part.name == name)


@pytest.mark.slow
def test_ddp_over_gloo_matches_one_process_without_the_optional_packages(tmp_path, monkeypatch):
    blocked = ("pandapower", "geomloss", "jsonargparse", "openpyxl", "wandb", "pytest")
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({blocked}))")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    only = ["graphons, one", "graphons, ddp float32", "feeders", "kernel tests"]
    command = [sys.executable, "-m", "benchmarks.gpu_check", "--device=cpu", f"--out={tmp_path}/a.md", "--only", *only]
    done = subprocess.run(command, cwd=parts.ROOT, capture_output=True, text=True)
    report = (tmp_path / "a.md").read_text()
    assert done.returncode == 0, report
    assert "**Passed: 2 parts passed, 0 failed" in report
    assert "| gloo on 2, RMSE" in report
    assert "| fit, feeders, ddp bf16 | skipped | 0 | needs pandapower |" in report
    assert "| kernel tests | skipped | 0 | needs pytest |" in report


def test_without_a_gpu_every_part_is_skipped_and_the_check_does_not_pass(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert main([f"--out={tmp_path}/a.md"]) == 1
    report = (tmp_path / "a.md").read_text()
    assert "Not passed: 0 parts passed, 0 failed, 28 skipped" in report
    assert (report.count("needs a GPU"), report.count("| not measured |")) == (28, 10)


def test_a_failure_is_reported_with_its_output_and_the_rest_still_runs(tmp_path, monkeypatch):
    broken = script("broken", "print('first'); raise SystemExit('a | b')")
    monkeypatch.setattr(plan.Plan, "side_by_side", lambda _: [broken, Part("absent", [], 60, ["this", "that"])])
    monkeypatch.setattr(plan.Plan, "timings", lambda _: [script("fine", "print('all well')"), script("late", "", 0)])
    assert main(["--device=cpu", f"--out={tmp_path}/a.md"]) == 1
    report = (tmp_path / "a.md").read_text()
    for expected in ("1 parts passed, 2 failed, 1 skipped", r"exit code 1: a \| b", "    first", "needs this, that"):
        assert expected in report
    assert "no time was left" in report


def test_a_part_is_stopped_at_its_deadline_with_its_children(tmp_path):
    os.mkfifo(tmp_path / "held")
    reader = os.open(tmp_path / "held", os.O_RDONLY | os.O_NONBLOCK)
    part = Part("slow", ["sh", "-c", f"(echo started; sleep 600) > {tmp_path}/held & wait"], 1)
    assert parts.run(part, time.monotonic(), tmp_path, Event()).verdict == ("failed", "stopped at its deadline, 1 s")
    os.set_blocking(reader, True)
    # The pipe ends only once the child that holds it is gone.
    with os.fdopen(reader) as pipe:
        assert pipe.read() == "started\n"


def test_the_deadlines_end_within_eight_minutes(tmp_path):
    whole = plan.Plan("cuda", 1, tmp_path)
    deadlines = [part.deadline for part in whole.side_by_side() + whole.timings()]
    assert deadlines == sorted(deadlines)
    assert deadlines[-1] <= 8 * 60 - 15


@pytest.mark.parametrize(
    ("output", "code", "state"),
    [
        ("========= RACECHECK SUMMARY: 0 hazards displayed (0 errors, 0 warnings)", 0, "passed"),
        ("========= RACECHECK SUMMARY: 2 hazards displayed (2 errors, 0 warnings)", 1, "failed"),
        ("", 0, "failed"),
        ("========= Error: Device not supported.", 1, "skipped"),
    ],
)
def test_the_sanitizers_verdict(output, code, state, tmp_path, monkeypatch):
    program = tmp_path / "compute-sanitizer"
    program.write_text(f'#!/bin/sh\necho "$2 $PYTORCH_NO_CUDA_MEMORY_CACHING"\necho "{output}"\nexit {code}\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(plan, "find_spec", bool)
    outcome = parts.run(named("racecheck", tmp_path), time.monotonic(), tmp_path, Event())
    assert outcome.verdict.state == state
    assert outcome.output.startswith("racecheck 1\n")


def test_the_sanitizers_program_runs(capsys):
    launches.launch_all(torch.device("cpu"))
    assert capsys.readouterr().out.count("right") == len(launches.WORKLOADS)
    # Several signals on a small graph would go in tiles.
    in_steps = [each for each in launches.WORKLOADS if each.sweep == "rows" and each.is_layer]
    assert [SparseOperator.from_scipy(each.build()).layout.small_graphs for each in in_steps] == [False]


@pytest.mark.parametrize(
    ("contender", "state"),
    [("cheb_conv", "failed"), ("cheb_filter", "failed"), ("ChebConv", "failed"), ("dense", "passed")],
)
def test_only_our_own_kernels_must_replay(contender, state, tmp_path):
    verdict = named("benchmark, TF32", tmp_path).judge(0, f"targets 256 feeders {contender} not run: replay: cheb_conv")
    assert verdict.state == state
    assert f"{contender} not run" in verdict.reason


@pytest.mark.parametrize(
    ("change", "state"),
    [
        ({"figures": {"RMSE": 1.01}}, "passed"),
        ({"figures": {"RMSE": 1.03}}, "failed"),
        ({"figures": {"RMSE": float("nan")}}, "failed"),
        ({"update": torch.zeros(4)}, "failed"),
        ({"over": "gloo on 2"}, "failed"),
        ({"graphs": 64}, "failed"),
    ],
)
def test_a_fit_must_match_the_cpus(change, state, tmp_path):
    result = {"figures": {"RMSE": 1.0}, "update": torch.ones(4), "over": "nccl on 2", "graphs": 72}
    torch.save(result, tmp_path / "cpu.pt")
    torch.save(result | change, tmp_path / "gpu.pt")
    assert agreement.compare(tmp_path / "gpu.pt", tmp_path / "cpu.pt", "float32", "nccl on 2").state == state


def test_aims_take_each_contenders_better_time_and_only_on_an_h100():
    def rows(card):
        common = {"sweep": "targets", "workload": "100,000 nodes", "device": card}
        filtering = {"sweep": "filter", "workload": "100,000 nodes, 20", "device": card}
        ours = {"median_ms": "2", "replay_median_ms": "1", "roofline_share": "0.3", "replay_roofline_share": "0.6"}
        return [
            common | {"contender": "cheb_conv"} | ours,
            common | {"contender": "PyG", "median_ms": "6", "replay_median_ms": ""},
            common | {"contender": "cached cuSPARSE", "median_ms": "4", "replay_median_ms": "2.5"},
            filtering | {"contender": "cheb_filter", "median_ms": "1"},
            filtering | {"contender": "cached cuSPARSE", "median_ms": "3"},
        ], {"device": card, "speed/share_of_peak": 0.29}

    found = [each[1:] for each in aims(*rows("NVIDIA H100 80GB HBM3"))]
    assert found[:3] == [("6.00x", "met"), ("2.50x", "missed"), ("60%", "met")]
    assert found[3:] == [*[("", "not measured")] * 5, ("3.00x", "met"), ("29%", "missed")]
    assert all(state.startswith("not measured") for _, _, state in aims(*rows("NVIDIA A100")))
    assert {f"{graphs}, {orders}" for graphs, orders in FILTER_SPEED_UPS} <= {
        each.name for each in WORKLOADS if each.sweep == "filter"
    }


def test_the_wheels_are_the_dependencies_that_a_machine_lacks_and_theirs():
    found = {pin.partition("==")[0] for pin in wheels.to_carry(["Torch", "lazy_loader"])}
    assert {"msgspec", "beautifulsoup4", "soupsieve", "pyamg", "scikit-fem", "pandapower", "typeshed-client"} <= found
    assert not found & {"torch", "sympy", "lazy-loader", "wandb"}


def test_a_version_there_that_a_carried_wheel_excludes_is_told():
    there = wheels.listed("Package Version\n------- -------\nNumPy   1.0.2\nscipy==99.0\ntqdm\n")
    assert (there["NumPy"], there["scipy"], there["tqdm"]) == ("1.0.2", "99.0", "")
    (found,) = wheels.conflicts(["pandapower==3.5.6"], {name: there[name] for name in ("NumPy", "tqdm")})
    assert found.startswith("pandapower==3.5.6 wants numpy")
    assert found.endswith("the machine has 1.0.2")
    assert not wheels.conflicts(["pandapower==3.5.6"], {"numpy": metadata.version("numpy")})


@pytest.mark.slow
@on_gpu
def test_the_clusters_step_fits_a_capture_never_waits_and_is_large_for_its_operators():
    assert capture.largest_gap(torch.device(DEVICE, 0)) < 1e-4
    with watching() as seen:
        operators = load.operators_a_step(["--trainer.accelerator=gpu"], compiled=False)
    assert [step.total() for step in seen.steps] == [1, 0, 0, 1], seen
    cli = load.cluster.configured(1, ["--trainer.accelerator=cpu", "--data.num_workers=0"])
    parameters, flops = load.parameters_and_flops(cli)
    assert parameters >= 10**7
    assert 1000 < operators <= flops / 1e9


def test_make_builds_no_environment(tmp_path):
    command = ["make", "--dry-run", "--no-print-directory", "-f", parts.ROOT / "Makefile", "gpu-check", "PYTHON=theirs"]
    found = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert found.stdout.split() == ["theirs", "-m", "benchmarks.gpu_check"]


def test_the_page_has_the_committed_figures():
    page = tables.PAGE.read_text()
    assert page.count("<!-- end -->") == len(tables.tables())
    assert tables.filled(page) == page
