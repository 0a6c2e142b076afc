"""Writes the tables of docs/benchmark.md from the files in benchmarks/results."""

import csv
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from benchmarks.kernels.markdown import table
from lightning_gtl.io.files import replacing

ROOT = Path(__file__).parents[2]
PAGE, RESULTS = ROOT / "docs/benchmark.md", ROOT / "benchmarks/results"
Row = dict[str, str]
Field = dict[str, Row]  # one workload's rows by contender, ours first
_BASELINES = ("torch CSR", "PyG", "torch CSR, compiled", "PyG-style, compiled", "cached CSR", "dense")
_LABELS = {
    "nodes": "{} nodes",
    "degree": "4,000 nodes, degree {}",
    "graphon": "Graphon, {} nodes",
    "orders": "256 feeders, K = {}",
    "channels": "256 feeders, {} channels",
    "training": "Training step, {}",
    "layer": "{} nodes",
}


def tables() -> dict[str, str]:
    main = _read("kernels.csv")
    others = {"Memory kept": _read("kernels-kept-memory.csv"), "Two threads": _read("kernels-2-threads.csv")}
    by_kind: dict[str, dict[str, Field]] = defaultdict(dict)
    for (sweep, workload), field in main.items():
        kind = {"layer": "layer", "file": "layer", "scaling": "scaling"}.get(sweep, "op")
        by_kind[kind][_label(sweep, workload)] = field
    runs = {f"{run}, {name}": field for run, fields in others.items() for (_, name), field in fields.items()}
    first = _ours(next(iter(main.values())))
    versions = f"torch {first['torch']}, numba {first['numba']} and PyG {first['torch_geometric']}"
    return {
        "setting": f"Measured on one thread of a 2-core virtual machine ({first['device']}), with {versions}.",
        "layer": _table("Signals x graph", by_kind["layer"]),
        "op": _table("Workload", by_kind["op"]),
        "compiled": _table("Workload", {_label(*key): field for key, field in _read("kernels-compiled.csv").items()}),
        "scaling": _table("Nodes", by_kind["scaling"]),
        "runs": _table("Run", runs),
    }


def filled(page: str) -> str:
    """Each table goes between ``<!-- NAME -->`` and ``<!-- end -->``."""
    found = tables()
    return re.sub(
        r"(?s)<!-- (\w+) -->\n.*?<!-- end -->", lambda old: f"<!-- {old[1]} -->\n{found[old[1]]}\n<!-- end -->", page
    )


def _read(name: str) -> dict[tuple[str, str], Field]:
    fields: dict[tuple[str, str], Field] = defaultdict(dict)
    for row in csv.DictReader((RESULTS / name).read_text(encoding="utf-8").splitlines()):
        fields[row["sweep"], row["workload"]][row["contender"]] = row
    return fields


def _label(sweep: str, workload: str) -> str:
    return _LABELS.get(sweep, "{}").format(workload).replace("degree 4 hubs", "4 hubs")


def _ours(field: Field) -> Row:
    return next(iter(field.values()))


def _table(what: str, fields: dict[str, Field]) -> str:
    baselines = [name for name in _BASELINES if any(name in field for field in fields.values())]
    heads = [what, "ms (quartiles)", *baselines, "GEMM", "Peak MB", *["PyG's peak MB"] * ("PyG" in baselines)]
    return table(heads, [[label, *_cells(field, baselines)] for label, field in fields.items()], figures=True)


def _cells(field: Field, baselines: Sequence[str]) -> list[str]:
    ours = _ours(field)
    median, low, high = (float(ours[column]) for column in ("median_ms", "q25_ms", "q75_ms"))
    form = ",.0f" if median >= 100 else ".1f" if median >= 10 else ".2f"
    ratios = [_figure(field.get(name), "times_cheb_conv", "{:.2f}x") for name in baselines]
    peaks = [_figure(row, "peak_mb", "{:,.0f}") for row in [ours, *[field.get("PyG")] * ("PyG" in baselines)]]
    times = f"{median:{form}} ({low:{form}} to {high:{form}})"
    return [times, *ratios, _figure(ours, "product_share", "{:.0%}"), *peaks]


def _figure(row: Row | None, column: str, form: str) -> str:
    return form.format(float(row[column])) if row and row[column] else ""


if __name__ == "__main__":
    text = filled(PAGE.read_text(encoding="utf-8"))
    with replacing(PAGE) as scratch:
        scratch.write_text(text, encoding="utf-8")
