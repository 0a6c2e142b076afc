"""``gtl bench``: the kernels beside their baselines."""

import re
import sys
from functools import partial
from pathlib import Path

import torch

from lightning_gtl.cli.graph_weights import read_weights
from lightning_gtl.cli.notices import plain_warnings
from lightning_gtl.cli.outputs import keep_inputs
from lightning_gtl.errors import InputError
from lightning_gtl.io.files import check_folder, replacing
from lightning_gtl.kernels.bench import report
from lightning_gtl.kernels.bench.ceilings import matmul_precision
from lightning_gtl.kernels.bench.contenders import demanded_backend
from lightning_gtl.kernels.bench.correctness import WrongAnswerError
from lightning_gtl.kernels.bench.rows import Row
from lightning_gtl.kernels.bench.running import Bench
from lightning_gtl.kernels.bench.workloads import SWEEP_TITLES, WORKLOADS, Workload, on_graph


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
) -> int:
    if graph is None and (channels or orders or signals):
        raise InputError("--channels, --K and --signals go with a graph file: the built-in workloads have their own")
    if not check:
        _check_outputs(graph, out, profile)
    runner = Bench(_device(device), not no_compiled, rounds, timed=not check)
    backend = demanded_backend(runner.device)
    sweeps = sweeps or ([] if graph else ["targets"] if profile else list(SWEEP_TITLES))
    workloads = [] if graph is None else [_own_workload(graph, orders or 4, channels or [32, 48], signals)]
    workloads += [workload for workload in WORKLOADS if workload.sweep in sweeps]
    torch.set_num_threads(threads)
    try:
        with matmul_precision(precision):
            setting = report.environment(runner.device)
            print(f"backend {backend},", ", ".join(f"{key} {value}" for key, value in setting.items() if value))
            if runner.with_compiled:
                print("The torch.compile baselines may take minutes to build: --no-compiled leaves them out.")
            if profile:
                _write_trace(runner, workloads, profile)
                return 0
            rows = _rows(runner, workloads, "training" in sweeps)
    except WrongAnswerError as error:
        print(f"gtl: error: {error}", file=sys.stderr)
        return 1
    if not check:
        for write, path in ((report.write_csv, out), (report.write_plot, out.with_suffix(".png"))):
            with replacing(path) as scratch:
                write(rows, setting, scratch)
            print(f"wrote {path}")
    return 0


def _check_outputs(graph: Path | None, out: Path, profile: Path | None) -> None:
    if not profile and out.suffix.lower() == ".png":
        raise InputError(f"--out {out} is for the CSV file, and the plot goes beside it: choose another suffix")
    outputs = [profile] if profile else [out] if out.is_dir() else [out, out.with_suffix(".png")]
    for path in outputs:
        if path.is_dir():
            raise InputError(f"cannot write {path}: it is a folder, not a file")
        check_folder(path.parent)
    keep_inputs([graph, *(graph.glob("*.csv") if graph and graph.is_dir() else [])], outputs)


def _device(name: str | None) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda: torch finds no GPU")
    return torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))


def _own_workload(graph: Path, orders: int, channels: list[int], signals: int | None) -> Workload:
    with plain_warnings():
        weights = read_weights(graph)
    # The name goes to a terminal, a spreadsheet and a plot.
    name = re.sub(r"[^\w.-]", "_", graph.absolute().stem)
    print(f"{name}: {weights.shape[0]:,} nodes, {weights.nnz:,} directed edges")
    return on_graph(name, weights, orders, channels[0], channels[1], signals)


def _write_trace(runner: Bench, workloads: list[Workload], path: Path) -> None:
    if not workloads:
        raise InputError("--profile traces single layers: name a sweep other than training")
    profiler = runner.trace(workloads)
    with replacing(path) as scratch:
        profiler.export_chrome_trace(str(scratch))
    print(f"wrote {path}")


def _rows(runner: Bench, workloads: list[Workload], with_training: bool) -> list[Row]:
    rows = []
    for job in [partial(runner.workload, each) for each in workloads] + [partial(runner.training)] * with_training:
        found = job()
        print("\n".join(map(report.line, found)), flush=True)
        rows += found
    return rows
