"""Check cheb_conv and its baselines, then time forward plus backward side by side."""

import argparse
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from benchmarks.kernels import measuring, report
from benchmarks.kernels.contenders import CSR, FUSED, Contender, Layer, contenders
from benchmarks.kernels.correctness import check_against_dense, layer_inputs, require_close
from benchmarks.kernels.measuring import Run
from benchmarks.kernels.report import Row
from benchmarks.kernels.training import training_batch, training_step
from benchmarks.kernels.workloads import WORKLOADS, Workload
from lightning_gtl.io.files import replacing

YARDSTICK = "matrix product"


def main() -> None:
    options = parse_options()
    device = torch.device(options.device)
    torch.set_num_threads(options.threads)
    torch.set_float32_matmul_precision(options.precision)
    setting, field = report.environment(device), contenders(with_compiled=not options.no_compiled)
    print(", ".join(f"{key} {value}" for key, value in setting.items() if value))
    for name, contender in field.items():
        check_against_dense(name, contender, device)
        print(f"{name} agrees with dense float64", flush=True)
    if options.profile:
        write_trace(field, device, options.profile)
        return print(f"wrote {options.profile}")
    bandwidth = measuring.bytes_per_second(device)
    jobs = [partial(time_layer, workload, bandwidth) for workload in WORKLOADS if workload.sweep in options.sweeps]
    rows = []
    for job in jobs + ([partial(time_training)] if "training" in options.sweeps else []):
        found = job(field, device, options.rounds)
        print("\n".join(map(report.line, found)), flush=True)
        rows += found
    report.write_csv(rows, setting, options.out)
    print(f"wrote {options.out}")
    if find_spec("matplotlib"):
        report.write_plot(rows, setting, options.out.with_suffix(".png"))
        print(f"wrote {options.out.with_suffix('.png')}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kernels", description=__doc__)
    add, sweeps = parser.add_argument, list(report.AXIS_TITLES)
    add("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    add("--threads", type=int, default=1, help="CPU threads (default: 1)")
    add("--precision", choices=["highest", "high"], default="highest", help="torch's float32 matmul precision")
    add("--sweeps", nargs="+", choices=sweeps, default=sweeps, help="which to run (default: all)")
    add("--rounds", type=int, default=5, help="turns that each contender gets (default: 5)")
    add("--no-compiled", action="store_true", help="leave out the torch.compile baselines, which take minutes to build")
    add("--out", type=Path, default=Path("runs/kernels.csv"), help="the plot goes beside it (default: %(default)s)")
    add(
        "--profile",
        type=Path,
        nargs="?",
        const=Path("runs/kernels-trace.json"),
        help="write a torch profiler trace of the main workloads instead of timing (default: %(const)s)",
    )
    options = parser.parse_args()
    if min(options.threads, options.rounds) < 1:
        parser.error("--threads and --rounds must be 1 or more")
    if options.out.is_dir():
        parser.error(f"--out {options.out} is a folder, not a file")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU")
    return options


def layer_runs(
    workload: Workload, field: dict[str, Contender], device: torch.device
) -> tuple[dict[str, Run], int, int]:
    """Each contender's forward plus backward, its output checked at this size too; the nodes; the entries."""
    matrix = workload.build()
    given, grad = layer_inputs(matrix.shape[0], workload.orders, workload.inputs, workload.outputs, device)
    with torch.no_grad():
        expected = field[CSR](matrix, device)(*given)

    def run(layer: Layer) -> object:
        return torch.autograd.grad(layer(*given), given, grad)

    runs: dict[str, Run] = {}
    for name in field if workload.with_baselines else [FUSED]:
        layer = field[name](matrix, device)
        require_close(f"{name}'s output on {workload.sweep} {workload.name}", layer(*given), expected)
        runs[name] = partial(run, layer)
    return runs, matrix.shape[0], matrix.nnz


def time_layer(
    workload: Workload, bandwidth: float, field: dict[str, Contender], device: torch.device, rounds: int
) -> list[Row]:
    runs, nodes, entries = layer_runs(workload, field, device)
    product, product_flops = measuring.matrix_product(device)
    seconds = measuring.time_in_turns(runs | {YARDSTICK: product}, device, rounds)
    rate = product_flops / float(np.median(seconds[YARDSTICK]))
    flops = workload.flops(nodes, entries)
    least_seconds = max(flops / rate, workload.least_bytes(nodes, entries) / bandwidth)
    rows = summarise(workload.sweep, workload.name, runs, seconds, device)
    for row in rows:
        median = row["median_ms"] / 1e3
        row |= {
            "nodes": nodes,
            "entries": entries,
            "K": workload.orders,
            "Cin": workload.inputs,
            "Cout": workload.outputs,
        }
        row |= {
            "edges_per_s": entries / median,
            "gflops": flops / median / 1e9,
            "roofline_share": least_seconds / median,
            "product_share": workload.product_flops(nodes) / median / rate,
            "product_gflops": rate / 1e9,
            "copy_gb_per_s": bandwidth / 1e9,
        }
    return rows


def time_training(field: dict[str, Contender], device: torch.device, rounds: int) -> list[Row]:
    matrix = training_batch()
    runs = {name: training_step(contender, matrix, device) for name, contender in field.items()}
    losses = {name: torch.as_tensor(step()) for name, step in runs.items()}
    for name, loss in losses.items():
        require_close(f"{name}'s training loss", loss, losses[CSR])
    return summarise("training", "256 feeders", runs, measuring.time_in_turns(runs, device, 2 * rounds), device)


def summarise(
    sweep: str, workload: str, runs: dict[str, Run], seconds: dict[str, list[float]], device: torch.device
) -> list[Row]:
    return [
        {
            "sweep": sweep,
            "workload": workload,
            "contender": name,
            "median_ms": 1e3 * np.median(seconds[name]),
            "q25_ms": 1e3 * np.quantile(seconds[name], 0.25),
            "q75_ms": 1e3 * np.quantile(seconds[name], 0.75),
            "calls": len(seconds[name]),
            "times_cheb_conv": np.median(seconds[name]) / np.median(seconds[FUSED]),
            "peak_mb": measuring.peak_bytes(run, device) / 1e6,
        }
        for name, run in runs.items()
    ]


def write_trace(field: dict[str, Contender], device: torch.device, path: Path) -> None:
    runs = {
        f"{name}: {workload.name}": run
        for workload in WORKLOADS
        if workload.sweep == "targets"
        for name, run in layer_runs(workload, field, device)[0].items()
    }
    for run in runs.values():
        run()
    with torch.profiler.profile() as profiler:
        for label, run in runs.items():
            with torch.profiler.record_function(label):
                run()
    with replacing(path) as scratch:
        profiler.export_chrome_trace(str(scratch))


if __name__ == "__main__":
    main()
