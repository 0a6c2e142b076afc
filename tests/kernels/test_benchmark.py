"""The benchmark runs, and will time neither a wrong answer nor the reference. Nothing here asserts a speed."""

import csv
import json
import runpy
import sys
from functools import partial
from importlib.util import find_spec

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.kernels import products
from lightning_gtl.cli import bench as command
from lightning_gtl.cli import bench_network
from lightning_gtl.cli.bench_meshes import read_meshes
from lightning_gtl.cli.graph_weights import read_weights
from lightning_gtl.cli.main import SWEEPS, main
from lightning_gtl.kernels import _cpu
from lightning_gtl.kernels._cpu import sorting
from lightning_gtl.kernels.bench import (
    batches,
    contenders,
    correctness,
    depthwise,
    graphs,
    measuring,
    plain,
    traffic,
    training,
)
from lightning_gtl.kernels.bench.running import Bench
from lightning_gtl.kernels.bench.workloads import SWEEP_TITLES, WORKLOADS, Workload, on_graph
from tests.kernels.cases import GPU, run_python

CPU = torch.device("cpu")
TINY = Workload("targets", "tiny", partial(graphs.feeders, 3), inputs=4, outputs=6)
# Directed and weighted, with a loop, a node that only receives and one that has no edge.
EDGES, WEIGHTS = np.array([[0, 1, 1, 2, 2, 4], [1, 0, 2, 2, 5, 0]]), np.array([1.0, 2, 3, 4, 5, 6], np.float32)
MATRIX = sp.csr_array((WEIGHTS, (EDGES[1], EDGES[0])), shape=(6, 6))


@pytest.fixture(autouse=True)
def _small(monkeypatch):
    monkeypatch.setattr(command, "WORKLOADS", [TINY])
    monkeypatch.setattr(measuring, "BURST_SECONDS", 0.002)
    monkeypatch.setattr(training, "GRAPHS", 3)


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    usual = ["--device=cpu", "--no-compiled", "--rounds=1", f"--threads={torch.get_num_threads()}"]
    return lambda *options: main(["bench", *usual, *map(str, options)])


def written(path="runs/kernels.csv"):
    with open(path) as file:  # noqa: PTH123
        return list(csv.DictReader(file))


def test_writes_a_row_for_each_contender_and_records_the_back_end(bench, tmp_path):
    assert bench("--sweeps", "targets", "training") == 0
    rows = written()
    assert [row["contender"] for row in rows] == ["cheb_conv", "torch CSR", "PyG", "cached CSR", "dense"] * 2
    assert [row["backend"] for row in rows] == ["cpu", "", "", "", ""] * 2
    for row in rows[:5]:
        median = float(row["median_ms"])
        assert float(row["q25_ms"]) <= median <= float(row["q75_ms"])
        assert float(row["edges_per_s"]) == pytest.approx(1e3 * int(row["entries"]) / median, rel=2e-3)
        assert float(row["times_cheb_conv"]) == pytest.approx(median / float(rows[0]["median_ms"]), rel=2e-3)
    assert (tmp_path / "runs/kernels.png").read_bytes().startswith(b"\x89PNG")


def test_the_module_in_benchmarks_is_the_same_command(tmp_path, monkeypatch):
    flags = ["--device", "cpu", "--threads", str(torch.get_num_threads()), "--precision", "high", "--sweeps", "targets"]
    monkeypatch.setattr(sys, "argv", ["", *flags, "--rounds", "1", "--no-compiled", "--out", str(tmp_path / "a.csv")])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_module("benchmarks.kernels", run_name="__main__")
    assert {row["precision"] for row in written(tmp_path / "a.csv")} == {"high"}
    assert torch.get_float32_matmul_precision() == "highest"


def test_the_flags_name_every_sweep():
    assert (
        {*SWEEPS, "file"}
        == SWEEP_TITLES.keys()
        == {each.sweep for each in WORKLOADS} | {"batches", "training", "network", "file"}
    )


def test_writes_a_trace(bench, tmp_path):
    assert bench("--profile", "trace.json") == 0
    names = {event.get("name") for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]}
    assert {"cheb_conv: tiny", "PyG: tiny"} <= names


@pytest.mark.parametrize(
    "workload",
    [
        Workload("test", "hubs", partial(graphs.hub_graph, 90), 5, 7, 3),
        Workload("test", "one term", partial(graphs.feeders, 4), 1, 3, 3),
        Workload("test", "two terms", partial(graphs.feeders, 4), 2, 5, 3),
        on_graph("awkward", MATRIX, 4, 3, 5, 3),
        on_graph("batch", sp.csr_array(sp.block_diag([graphs.sensors(12), MATRIX, graphs.sensors(10)])), 3, 5, 3, 2),
    ],
    ids=lambda workload: workload.name,
)
def test_every_contender_agrees_with_scipy(workload):
    """PyG's own layer is one of them, so this checks the exact answer too."""
    rows = Bench(torch.device("cuda" if GPU else "cpu"), with_compiled=False, timed=False).workload(workload)
    assert len(rows) == 5
    assert "fault" not in rows[0]
    assert GPU or not any("fault" in row for row in rows)


FILTER = Workload("filter", "tiny", lambda: graphs.magnetic(graphs.power_law_graph(50)), 40, 3, 3, depthwise=True)


def test_the_filters_contenders_agree_with_scipy_and_a_wrong_one_is_caught(monkeypatch):
    rows = Bench(CPU, timed=False).workload(FILTER)
    assert [row["contender"] for row in rows if "fault" not in row] == ["cheb_filter", "torch CSR", "cached CSR"]
    monkeypatch.setattr(depthwise, "cached_csr", lambda matrix, device: depthwise.torch_csr(matrix.conj(), device))
    with pytest.raises(correctness.WrongAnswerError, match="cached CSR's output"):
        Bench(CPU, timed=False).workload(FILTER)


@pytest.fixture
def packed_meshes(tmp_path):
    meshes = [graphs.mesh(nodes, seed=nodes) for nodes in range(30, 44)]
    ends = np.concatenate([sp.triu(mesh).nonzero() for mesh in meshes], axis=1)
    counts = {"nodes": [mesh.shape[0] for mesh in meshes], "edges": [mesh.nnz // 2 for mesh in meshes]}
    np.savez(tmp_path / "own.npz", edge_index=ends.astype(np.int16), **counts)
    return meshes


def test_whole_steps_run_on_a_users_meshes(bench, packed_meshes, monkeypatch):
    monkeypatch.setattr(bench_network, "ORDERS", [3])
    monkeypatch.setattr(command, "WORKLOADS", [each for each in WORKLOADS if each.name == "16 meshes, 20"])
    assert bench("--meshes=own.npz", "--sweeps", "filter", "batches", "network") == 0
    rows = written()
    on_csr = ["cheb_filter", "torch CSR", "cached CSR"]
    assert [row["contender"] for row in rows if row["median_ms"]] == [*on_csr, "ChebConv", "PyG", *on_csr, "no filter"]
    assert (rows[0]["meshes"], int(rows[0]["nodes"])) == ("own", sum(range(30, 44)) + 30 + 31)


def test_each_step_of_the_batches_lays_out_a_graph_and_must_agree(monkeypatch):
    laid_out, find = [], sorting.find_pattern
    monkeypatch.setattr(sorting, "find_pattern", lambda *given: laid_out.append(1) or find(*given))
    field = batches.steps(lambda count: [graphs.mesh(9, seed) for seed in range(count)], CPU)
    Bench(CPU, timed=False).steps("batches", "tiny", field, 2 * batches.BATCHES)
    assert len(laid_out) == 2 * batches.BATCHES
    field["PyG"] = lambda: lambda: [2 * each for each in field["ChebConv"]()()]
    with pytest.raises(correctness.WrongAnswerError, match="beside that of PyG"):
        Bench(CPU, timed=False).steps("batches", "tiny", field, 1)


def test_meshes_are_read_packed_or_as_components(packed_meshes, tmp_path):
    sp.save_npz(tmp_path / "joined.npz", graphs.joined(packed_meshes))
    for name in ("own.npz", "joined.npz"):
        found = read_meshes(tmp_path / name)(15)
        assert all((own != mesh).nnz == 0 for own, mesh in zip(found, packed_meshes + packed_meshes[:1], strict=True))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"nodes": [3, 3], "edges": [3, 3], "edge_index": EDGES}, "each graph's nodes from 0"),
        ({"nodes": [6], "edges": [5], "edge_index": EDGES}, "a count for each graph"),
        ({"edge_index": [np.arange(5000), np.arange(5000) + 1]}, "up to 4,096 nodes"),
    ],
)
def test_names_what_is_wrong_with_the_meshes(arrays, message, bench, capsys):
    np.savez("bad.npz", **arrays)
    assert bench("--meshes=bad.npz") == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("workload", [TINY, FILTER], ids=["op", "filter"])
def test_the_design_moves_the_least_bytes_only_while_a_term_fits_the_cache(workload, monkeypatch):
    problem = correctness.pose(workload, CPU)
    nodes, entries = problem.operator.shape[0], problem.operator.nnz

    def moved(design):
        return 1e6 * traffic.traffic_columns(problem)[f"{design}_moved_mb"]

    assert moved("cpu") == pytest.approx(workload.least_bytes(nodes, entries))
    assert not find_spec("triton") or moved("triton") > workload.least_bytes(nodes, entries)
    monkeypatch.setattr("lightning_gtl.kernels._cpu.traffic.CACHED_BYTES", 0)
    gathered = 2 * (workload.orders - 1) * entries * 8 * min(workload.inputs, workload.outputs)
    assert moved("cpu") > workload.least_bytes(nodes, entries) + gathered


def test_the_products_are_compared_on_right_answers(monkeypatch):
    plans, run_pass = [], _cpu.passes.run_pass
    monkeypatch.setattr(_cpu.passes, "run_pass", lambda plan, *given: plans.append(plan) or run_pass(plan, *given))
    assert [row["contender"] for row in products.rows_of(TINY)] == ["registers", "torch's BLAS", "SciPy's BLAS"]
    assert bool(plans[0].blas) != _cpu.registers.SUITS_PROCESSOR
    assert plans[-1].blas


def test_the_compiled_baseline_for_complex_numbers_agrees_too(monkeypatch):
    monkeypatch.setattr(plain, "_compiled", lambda function: function)
    rows = Bench(CPU, timed=False).workload(TINY)
    assert "PyG-style, compiled" in [row["contender"] for row in rows if "fault" not in row]


@pytest.mark.parametrize(
    ("part", "spoil"),
    [
        ("output", lambda layer, x, weight, bias: layer(x, weight.flip(0), bias)),
        ("output", lambda layer, x, weight, bias: layer(x, weight, bias) * torch.nan),
        ("gradient of x", lambda layer, x, weight, bias: layer(x + 0.01 * (x - x.detach()), weight, bias)),
        ("gradient of the bias", lambda layer, x, weight, bias: layer(x, weight, 2 * bias - bias.detach())),
    ],
)
def test_stops_at_a_wrong_answer(part, spoil, bench, monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(contenders, "dense", lambda *given: partial(spoil, plain.torch_csr(*given)))
    assert bench("--sweeps", "targets") == 1
    assert f"dense's {part} on targets tiny is wrong" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_baseline_that_cannot_run_is_named_and_ours_must_run(bench, monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError("tried 9 GB\nand more")

    monkeypatch.setattr(contenders, "dense", fail)
    assert bench("--sweeps", "targets") == 0
    assert [(row["fault"], row["median_ms"]) for row in written()][-1] == ("OutOfMemoryError: tried 9 GB", "")
    monkeypatch.setattr(contenders, "_fused", fail)
    with pytest.raises(torch.OutOfMemoryError):
        bench("--sweeps", "targets")


@pytest.mark.parametrize("workload", [TINY, on_graph("awkward", MATRIX, 4, 3, 5, 3)], ids=["op", "layer"])
def test_the_recorded_back_end_is_the_one_that_runs(workload, monkeypatch):
    calls, forward = [], _cpu.forward
    monkeypatch.setattr(_cpu, "forward", lambda *given: calls.append(1) or forward(*given))
    Bench(CPU, with_compiled=False, timed=False).workload(workload)
    assert len(calls) == 1
    monkeypatch.setattr(contenders, "demanded_backend", lambda _: "reference")
    Bench(CPU, with_compiled=False, timed=False).workload(workload)
    assert len(calls) == 1


@pytest.mark.parametrize(("interpret", "message"), [(True, "TRITON_INTERPRET is set"), (False, "needs triton")])
def test_a_gpu_without_compiled_kernels_is_refused(interpret, message, bench, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    if interpret:
        pytest.importorskip("triton")
        monkeypatch.setenv("TRITON_INTERPRET", "1")
    else:
        monkeypatch.setitem(sys.modules, "triton", None)
    assert bench("--device=cuda") == 2
    assert message in capsys.readouterr().err


def test_the_credited_flops_are_those_that_torch_counts():
    workload = on_graph("full", sp.csr_array(np.ones((9, 9), np.float32)), 4, 3, 5, 2)
    run = contenders.contenders(correctness.pose(workload, CPU), with_compiled=False)[-1].prepare()
    run()
    with FlopCounterMode(display=False, custom_mapping={torch.ops.aten.addmm_: in_place_product}) as counter:
        run()
    assert workload.flops(9, 81) == counter.get_total_flops()


def in_place_product(_, left, right, **__):
    return 2 * left.numel() * right[1]


def save(form, path):
    if form == "edges.npz":
        np.savez(path, edge_index=EDGES, edge_weight=WEIGHTS, values=np.zeros((3, 6)))
    elif form.endswith(".npz"):
        sp.save_npz(path, MATRIX.asformat(form[:3]))
    else:
        data = pytest.importorskip("torch_geometric.data")
        arrays = {"edge_weight": torch.from_numpy(WEIGHTS), "edge_attr": torch.ones(6, 2), "x": torch.ones(6, 1)}
        torch.save(data.Data(edge_index=torch.from_numpy(EDGES), **arrays), path)


@pytest.mark.parametrize("form", ["edges.npz", "csr.npz", "csc.npz", "coo.npz", "data.pt"])
def test_reads_direction_and_weights(form, tmp_path):
    save(form, tmp_path / form)
    np.testing.assert_array_equal(read_weights(tmp_path / form).toarray(), MATRIX.toarray())


def test_reads_an_edge_list_as_undirected_and_a_laplacian_by_magnitude(tmp_path):
    (tmp_path / "edges.txt").write_text("a b\nb c\n")
    assert read_weights(tmp_path / "edges.txt").toarray().tolist() == [[0, 1, 0], [1, 0, 1], [0, 1, 0]]
    sp.save_npz(tmp_path / "y.npz", sp.csr_array([[1, -2], [3j, 0]]))
    with pytest.warns(UserWarning, match="magnitudes"):
        assert read_weights(tmp_path / "y.npz").toarray().tolist() == [[1, 2], [3, 0]]


def test_runs_the_layer_on_a_users_graph_without_pyg(bench, tmp_path, monkeypatch):
    save("edges.npz", tmp_path / "=my $graph$.npz")
    monkeypatch.setattr(contenders, "find_spec", lambda _: None)
    assert bench("=my $graph$.npz", "--K=3") == 0
    rows = written()
    assert [row["contender"] for row in rows] == ["ChebConv", "torch CSR", "PyG-style", "cached CSR", "dense"]
    expected = {"workload": "32 x _my__graph_", "nodes": "6", "signals": "32", "K": "3", "Cin": "32", "Cout": "48"}
    assert expected.items() <= rows[0].items()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.ones(3)}, "needs an operator, an edge_index"),
        ({"edge_index": EDGES.T}, "shape [2, edges]"),
        ({"edge_index": EDGES, "edge_weight": WEIGHTS * np.nan}, "NaN"),
        ({"edge_index": EDGES * 10**11}, "number them from 0"),
        ({"edge_index": np.array([[1], [1]])}, "no edge between two nodes"),
        ({"operator": np.ones((2, 3))}, "must be square"),
    ],
)
def test_names_what_is_wrong_with_a_graph(arrays, message, bench, capsys):
    np.savez("bad.npz", **arrays)
    assert bench("bad.npz") == 2
    error = capsys.readouterr().err
    assert message in error
    assert "bad.npz" in error


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["absent.npz"], "does not exist"),
        (["--signals=2"], "go with a graph file"),
        (["edges.csv", "--signals=1000000000"], "fewer signals"),
        (["ring.npz", "--K=200", "--signals=1"], "overflow float32"),
        (["--out=."], "is a folder"),
        (["--out=a.png"], "another suffix"),
        (["--out=edges.csv/a.csv"], "is a file"),
        (["edges.csv", "--out=edges.csv"], "would overwrite the input"),
        (["--profile", "--sweeps", "training"], "single layers"),
    ],
)
def test_refuses_bad_flags(options, message, bench, capsys, tmp_path):
    (tmp_path / "edges.csv").write_text("0,1\n")
    np.savez("ring.npz", edge_index=[[0, 1, 2], [1, 2, 0]])
    assert bench(*options) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("option", ["--rounds=0", "--threads=-1", "--K=1.5"])
def test_refuses_bad_counts(option, bench, capsys):
    with pytest.raises(SystemExit, match="2"):
        bench(option)
    assert "whole number from 1" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_memory_gauge_sees_a_known_allocation():
    assert measuring.peak_bytes(lambda: torch.ones(25_000_000), CPU) == pytest.approx(1e8, rel=0.1)


def test_needs_none_of_the_training_stack():
    loaded = run_python("-c", "import sys, lightning_gtl.cli.bench; print(*sys.modules)").split()
    assert {"pandapower", "pandas", "geomloss", "jsonargparse", "wandb", "lightning", "torch_geometric"}.isdisjoint(
        loaded
    )
