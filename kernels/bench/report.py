"""The results as a CSV file, a plot and lines on the terminal."""

import csv
import platform
import re
import textwrap
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

import torch

from lightning_gtl.kernels.bench.rows import Row
from lightning_gtl.kernels.bench.workloads import SWEEP_TITLES

_PACKAGES = ("torch", "triton", "numba", "numpy", "torch_geometric")
_MARKERS = "osD^vPX*<>hp"


def environment(device: torch.device) -> Row:
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else _processor(),
        "threads": torch.get_num_threads(),
        "precision": torch.get_float32_matmul_precision(),
        **{package: version(package) for package in _PACKAGES},
        "date": datetime.now(UTC).date().isoformat(),
    }


def version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return ""


def line(row: Row) -> str:
    text = f"{row['sweep']:9}{row['workload']:18} {row['contender']:20}"
    if "median_ms" in row:
        times = f"{row['median_ms']:10.3f} ms ({row['q25_ms']:.3f} to {row['q75_ms']:.3f})"
        text += f"{times:37}{row['times_cheb_conv']:6.2f}x{row['peak_mb']:8.1f} MB"
    elif "fault" not in row:
        text += " agrees"
    if "gflops" in row:
        text += (
            f"{row['gflops']:8.1f} GFLOP/s{row['roofline_share']:5.0%} of roofline{row['product_share']:5.0%} of GEMM"
        )
    if moved := row.get(f"{row.get('backend')}_moved_mb"):
        text += f", moves {moved:,.1f} MB where {row['least_mb']:,.1f} is the least"
    if "replay_median_ms" in row:
        text += f", replayed {row['replay_median_ms']:.3f} ms{row['replay_roofline_share']:5.0%} of roofline"
    return text + (f" not run: {row['fault']}" if "fault" in row else "")


def write_csv(rows: list[Row], setting: Row, path: Path) -> None:
    columns = list(dict.fromkeys(column for row in [*rows, setting] for column in row))
    # The figures keep their places.
    columns.sort(key=lambda column: column in ("backend", "fault"))
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        writer.writeheader()
        for row in rows:
            rounded = {column: f"{value:.4g}" for column, value in row.items() if isinstance(value, float)}
            writer.writerow(row | rounded | setting)


def write_plot(rows: list[Row], setting: Row, path: Path) -> None:
    """One panel a sweep. The bars span the quartiles."""
    from matplotlib.artist import Artist
    from matplotlib.figure import Figure

    rows = [row for row in rows if "median_ms" in row]
    sweeps, names = (list(dict.fromkeys(str(row[column]) for row in rows)) for column in ("sweep", "contender"))
    across = min(len(sweeps), 3)
    down = -(-len(sweeps) // across)
    figure = Figure(figsize=(max(4.5 * across, 9), 3.3 * down + 0.8), layout="constrained")
    handles: dict[str, Artist] = {}
    for position, sweep in enumerate(sweeps, start=1):
        axes = figure.add_subplot(down, across, position, yscale="log", xlabel=SWEEP_TITLES[sweep], ylabel="ms")
        workloads = list(dict.fromkeys(str(row["workload"]) for row in rows if row["sweep"] == sweep))
        for row in (row for row in rows if row["sweep"] == sweep):
            index = names.index(str(row["contender"]))
            low, median, high = (float(row[column]) for column in ("q25_ms", "median_ms", "q75_ms"))
            place = workloads.index(str(row["workload"])) + 0.06 * (index - (len(names) - 1) / 2)
            spread = [[median - low], [high - median]]
            bar = axes.errorbar(place, median, spread, fmt=_MARKERS[index], color=f"C{index % 10}")
            handles[names[index]] = bar.lines[0]
        axes.set_xticks(
            range(len(workloads)),
            [textwrap.fill(name, 8 if len(workloads) > 4 else 20) for name in workloads],
            fontsize=7,
        )
        axes.set_xlim(-0.5, len(workloads) - 0.5)
        axes.grid(axis="y", which="both", alpha=0.25)
    figure.legend(list(handles.values()), list(handles), loc="outside lower center", ncols=4)
    figure.suptitle(
        f"Forward plus backward. {setting['device']}, threads: {setting['threads']}, torch {setting['torch']}"
    )
    figure.savefig(path, format="png", dpi=90)


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.+)", info.read_text()) if info.exists() else []
    return names[0] if names else platform.processor() or platform.machine()
