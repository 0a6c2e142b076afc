"""``gtl bench``: the kernels beside their baselines."""

import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from lightning_gtl.cli.bench_meshes import read_meshes
from lightning_gtl.cli.graph_weights import read_weights
from lightning_gtl.cli.notices import plain_warnings
from lightning_gtl.cli.outputs import keep_inputs
from lightning_gtl.errors import InputError
from lightning_gtl.io.files import check_folder, replacing
from lightning_gtl.kernels.bench import report
from lightning_gtl.kernels.bench.ceilings import matmul_precision
from lightning_gtl.kernels.bench.contenders import demanded_backend
from lightning_gtl.kernels.bench.correctness import WrongAnswerError
from lightning_gtl.kernels.bench.graphs import Meshes, small_meshes
from lightning_gtl.kernels.bench.rows import Row
from lightning_gtl.kernels.bench.running import Bench
from lightning_gtl.kernels.bench.workloads import SWEEP_TITLES, WORKLOADS, Workload, on_graph, on_meshes


def bench(
    graph: Path | None,
    device: str | None,
    threads: int,
    precision: str,
    sweeps: list[str] | None,
    rounds: int | None,
    no_compiled: bool,
    out: Path,
    check: bool,
    profile: Path | None,
    channels: list[int] | None,
    orders: int | None,
    signals: int | None,
    meshes: Path | None,
) -> int:
    if graph is None and (channels or orders or signals):
        raise InputError("--channels, --K and --signals go with a graph file: the built-in workloads have their own")
    if not check:
        _check_outputs([graph, meshes], out, profile)
    runner = Bench(_device(device), not no_compiled, rounds, timed=not check)
    backend = demanded_backend(runner.device)
    sweeps = sweeps or ([] if graph else ["targets"] if profile else list(SWEEP_TITLES))
    workloads = [] if graph is None else [_own_workload(graph, orders or 4, channels or [32, 48], signals)]
    with plain_warnings():
        source = small_meshes if meshes is None else read_meshes(meshes)
    moved = {(each.sweep, each.name): each for each in on_meshes(source)}
    workloads += [moved.get((each.sweep, each.name), each) for each in WORKLOADS if each.sweep in sweeps]
    torch.set_num_threads(threads)
    try:
        with matmul_precision(precision):
            setting = report.environment(runner.device) | {"meshes": _name_of(meshes) if meshes else ""}
            print(f"backend {backend},", ", ".join(f"{key} {value}" for key, value in setting.items() if value))
            if runner.with_compiled:
                print("The torch.compile baselines may take minutes to build: --no-compiled leaves them out.")
            if profile:
                _write_trace(runner, workloads, profile)
                return 0
            rows = _rows(runner, workloads, sweeps, source)
    except WrongAnswerError as error:
        print(f"gtl: error: {error}", file=sys.stderr)
        return 1
    if not check:
        for write, path in ((report.write_csv, out), (report.write_plot, out.with_suffix(".png"))):
            with replacing(path) as scratch:
                write(rows, setting, scratch)
            print(f"wrote {path}")
    return 0


def _check_outputs(graphs: list[Path | None], out: Path, profile: Path | None) -> None:
    if not profile and out.suffix.lower() == ".png":
        raise InputError(f"--out {out} is for the CSV file, and the plot goes beside it: choose another suffix")
    outputs = [profile] if profile else [out] if out.is_dir() else [out, out.with_suffix(".png")]
    for path in outputs:
        if path.is_dir():
            raise InputError(f"cannot write {path}: it is a folder, not a file")
        check_folder(path.parent)
    for graph in graphs:
        keep_inputs([graph, *(graph.glob("*.csv") if graph and graph.is_dir() else [])], outputs)


def _device(name: str | None) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda: torch finds no GPU")
    return torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))


def _own_workload(graph: Path, orders: int, channels: list[int], signals: int | None) -> Workload:
    with plain_warnings():
        weights = read_weights(graph)
    name = _name_of(graph)
    print(f"{name}: {weights.shape[0]:,} nodes, {weights.nnz:,} directed edges")
    return on_graph(name, weights, orders, channels[0], channels[1], signals)


def _name_of(path: Path) -> str:
    """It goes to a terminal, a spreadsheet and a plot."""
    return re.sub(r"[^\w.-]", "_", path.absolute().stem)


def _write_trace(runner: Bench, workloads: list[Workload], path: Path) -> None:
    if not workloads:
        raise InputError("--profile traces single layers: name a sweep other than batches, training and network")
    profiler = runner.trace(workloads)
    with replacing(path) as scratch:
        profiler.export_chrome_trace(str(scratch))
    print(f"wrote {path}")


def _network_rows(runner: Bench, meshes: Meshes) -> list[Row]:
    # Late, because it brings Lightning along.
    from lightning_gtl.cli import bench_network

    rows = []
    for orders in bench_network.ORDERS:
        field, batches = bench_network.steps(meshes, orders, runner.device, demanded_backend(runner.device))
        rows += runner.steps("network", f"K = {orders}", field, batches, unchecked=bench_network.UNFILTERED)
    return rows


def _rows(runner: Bench, workloads: list[Workload], sweeps: list[str], meshes: Meshes) -> list[Row]:
    steps: dict[str, Callable[[], list[Row]]] = {
        "batches": partial(runner.new_graphs, meshes),
        "training": runner.training,
        "network": partial(_network_rows, runner, meshes),
    }
    jobs: list[Callable[[], list[Row]]] = [partial(runner.workload, each) for each in workloads]
    jobs += [job for sweep, job in steps.items() if sweep in sweeps]
    rows = []
    for job in jobs:
        found = job()
        print("\n".join(map(report.line, found)), flush=True)
        rows += found
    return rows
