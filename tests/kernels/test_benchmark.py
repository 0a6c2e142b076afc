"""The benchmark runs, and will not time a wrong answer. Nothing here asserts a speed."""

import csv
import json
import sys
from functools import partial

import pytest
import torch

from benchmarks.kernels import __main__ as benchmark
from benchmarks.kernels import contenders, measuring, workloads
from benchmarks.kernels.correctness import check_against_dense
from tests.kernels.cases import run_python


@pytest.fixture
def run_benchmark(monkeypatch):
    tiny = workloads.Workload("targets", "tiny", partial(workloads.feeders, 3), inputs=4, outputs=6)
    monkeypatch.setattr(benchmark, "WORKLOADS", [tiny])

    def run(*options):
        threads = str(torch.get_num_threads())
        monkeypatch.setattr(sys, "argv", ["kernels", "--no-compiled", "--threads", threads, *map(str, options)])
        benchmark.main()

    return run


def test_writes_a_row_for_each_contender(run_benchmark, tmp_path):
    run_benchmark("--sweeps", "targets", "--rounds", 1, "--out", tmp_path / "out.csv")
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [row["contender"] for row in rows] == list(contenders.contenders(with_compiled=False))
    for row in rows:
        assert float(row["q25_ms"]) <= float(row["median_ms"]) <= float(row["q75_ms"])
        assert float(row["edges_per_s"]) == pytest.approx(1e3 * int(row["entries"]) / float(row["median_ms"]), rel=2e-3)


def test_writes_a_trace(run_benchmark, tmp_path):
    run_benchmark("--profile", tmp_path / "trace.json")
    names = {event.get("name") for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]}
    assert {"lightning_gtl::cheb_conv", "lightning_gtl::cheb_conv_backward"} <= names


def test_stops_at_a_wrong_answer():
    with pytest.raises(SystemExit, match="transposed's output is wrong"):
        check_against_dense(
            "transposed", lambda matrix, device: contenders.fused(matrix.T, device), torch.device("cpu")
        )


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_memory_gauge_sees_a_known_allocation():
    assert measuring.peak_bytes(lambda: torch.ones(25_000_000), torch.device("cpu")) == pytest.approx(1e8, rel=0.1)


def test_needs_none_of_the_training_stack():
    loaded = run_python("-c", "import sys, benchmarks.kernels.__main__; print(*sys.modules)").split()
    assert {"pandapower", "pandas", "geomloss", "jsonargparse", "wandb", "lightning"}.isdisjoint(loaded)
