"""Writes the tables of docs/results/kernels.md from the files in benchmarks/results."""

import csv
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from benchmarks.kernels.markdown import table
from lightning_gtl.io.files import replacing

ROOT = Path(__file__).parents[2]
PAGE, RESULTS = ROOT / "docs/results/kernels.md", ROOT / "benchmarks/results"
Row = dict[str, str]
Field = dict[str, Row]  # one workload's rows by contender, ours first
_EAGER, _COMPILED = ("torch CSR", "PyG", "cached CSR", "dense"), ("torch CSR, compiled", "PyG-style, compiled")
_LABELS = {"nodes": "{} nodes", "graphon": "Graphon, {} nodes", "training": "Training step, {}", "layer": "{} nodes"}


def tables() -> dict[str, str]:
    main = _read("kernels.csv")

    def of(fields: dict[tuple[str, str], Field], *sweeps: str, prefix: str = "") -> dict[str, Field]:
        return {prefix + _label(*key): field for key, field in fields.items() if key[0] in sweeps}

    op = of(main, "targets", "graphon", "training")
    op |= of(_read("kernels-kept-memory.csv"), "targets", prefix="Memory kept, ")
    op |= of(_read("kernels-2-threads.csv"), "targets", prefix="Two threads, ")
    first = _ours(next(iter(main.values())))
    versions = f"torch {first['torch']}, numba {first['numba']} and PyG {first['torch_geometric']}"
    return {
        "setting": f"Measured on one thread of a 2-core virtual machine ({first['device']}), with {versions}.",
        "layer": _table("Signals x graph", of(main, "layer", "file"), _EAGER),
        "op": _table("Workload", op, _EAGER),
        "compiled": _table("Workload", of(_read("kernels-compiled.csv"), "nodes"), _COMPILED),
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
    return _LABELS.get(sweep, "{}").format(workload)


def _ours(field: Field) -> Row:
    return next(iter(field.values()))


def _table(what: str, fields: dict[str, Field], baselines: Sequence[str]) -> str:
    heads = [what, "ms", *baselines, *["MB", "PyG's MB"] * ("PyG" in baselines)]
    return table(heads, [[label, *_cells(field, baselines)] for label, field in fields.items()], figures=True)


def _cells(field: Field, baselines: Sequence[str]) -> list[str]:
    median = float(_ours(field)["median_ms"])
    form = ",.0f" if median >= 100 else ".1f" if median >= 10 else ".2f"
    ratios = [_figure(field.get(name), "times_cheb_conv", "{:.2f}x") for name in baselines]
    peaks = [_figure(row, "peak_mb", "{:,.0f}") for row in (_ours(field), field.get("PyG")) if "PyG" in baselines]
    return [f"{median:{form}}", *ratios, *peaks]


def _figure(row: Row | None, column: str, form: str) -> str:
    return form.format(float(row[column])) if row and row[column] else ""


if __name__ == "__main__":
    text = filled(PAGE.read_text(encoding="utf-8"))
    with replacing(PAGE) as scratch:
        scratch.write_text(text, encoding="utf-8")
