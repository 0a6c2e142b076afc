"""The results as a CSV file, a plot and lines on the terminal."""

import csv
import platform
import re
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from lightning_gtl.io.files import replacing

Row = dict[str, Any]
AXIS_TITLES = {
    "targets": "Main workloads",
    "nodes": "Nodes in one sparse graph",
    "scaling": "Nodes in one sparse graph, cheb_conv alone",
    "degree": "Mean degree, 4,000 nodes",
    "graphon": "Graphon batch: graphs x nodes",
    "orders": "K, 256 feeders",
    "channels": "Channels, 256 feeders",
    "training": "Whole training step",
}


def environment(device: torch.device) -> Row:
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else _processor(),
        "threads": torch.get_num_threads(),
        "precision": torch.get_float32_matmul_precision(),
        **{package: _version(package) for package in ("torch", "triton", "numba", "numpy", "torch_geometric")},
        "date": datetime.now(UTC).date().isoformat(),
    }


def line(row: Row) -> str:
    text = (
        f"{row['sweep']:9}{row['workload']:18}{row['contender']:21}{row['median_ms']:9.2f} ms"
        f" ({row['q25_ms']:.2f} to {row['q75_ms']:.2f})".ljust(88)
        + f"{row['times_cheb_conv']:6.2f}x{row['peak_mb']:8.1f} MB"
    )
    if "gflops" in row:
        text += (
            f"{row['gflops']:8.1f} GFLOP/s{row['roofline_share']:5.0%} of roofline{row['product_share']:5.0%} of GEMM"
        )
    return text


def write_csv(rows: list[Row], setting: Row, path: Path) -> None:
    columns = list(dict.fromkeys(column for row in [*rows, setting] for column in row))
    with replacing(path) as scratch, scratch.open("w", newline="") as file:
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        writer.writeheader()
        for row in rows:
            rounded = {column: f"{value:.4g}" for column, value in row.items() if isinstance(value, float)}
            writer.writerow(row | rounded | setting)


def write_plot(rows: list[Row], setting: Row, path: Path) -> None:
    """One panel a sweep. The bars span the quartiles."""
    from matplotlib.figure import Figure

    sweeps, names = (list(dict.fromkeys(row[column] for row in rows)) for column in ("sweep", "contender"))
    across = min(len(sweeps), 4)
    down = -(-len(sweeps) // across)
    figure = Figure(figsize=(max(4 * across, 9), 3.3 * down + 0.8), layout="constrained")
    handles: dict[str, Any] = {}
    for position, sweep in enumerate(sweeps, start=1):
        axes = figure.add_subplot(down, across, position, yscale="log", xlabel=AXIS_TITLES[sweep], ylabel="ms")
        workloads = list(dict.fromkeys(row["workload"] for row in rows if row["sweep"] == sweep))
        for row in (row for row in rows if row["sweep"] == sweep):
            index, median = names.index(row["contender"]), row["median_ms"]
            place = workloads.index(row["workload"]) + 0.1 * (index - (len(names) - 1) / 2)
            spread = [[median - row["q25_ms"]], [row["q75_ms"] - median]]
            handles[row["contender"]] = axes.errorbar(place, median, spread, fmt="osD^v"[index], color=f"C{index}")
        axes.set_xticks(range(len(workloads)), workloads, fontsize=8)
        axes.set_xlim(-0.5, len(workloads) - 0.5)
        axes.grid(axis="y", which="both", alpha=0.25)
    figure.legend(list(handles.values()), list(handles), loc="outside lower center", ncols=len(handles))
    figure.suptitle(
        f"Forward plus backward. {setting['device']}, threads: {setting['threads']}, torch {setting['torch']}"
    )
    with replacing(path) as scratch:
        figure.savefig(scratch, format="png", dpi=90)


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.+)", info.read_text()) if info.exists() else []
    return names[0] if names else platform.processor() or platform.machine()


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return ""
