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
_EAGER = ("torch CSR", "PyG", "cached CSR", "dense")
_ON_CSR = ("torch CSR", "cached CSR")
_LABELS = {"layer": "{} nodes", "orders": "K = {}", "degree": "4,000 nodes, {}"}
_SHAPES = [("orders", "20, meshes"), ("orders", "240, meshes"), ("degree", "power law")]
Fields = dict[tuple[str, str], Field]


def tables() -> dict[str, str]:
    main, own_meshes = _read("kernels.csv"), _read("kernels-meshes.csv")
    op = _of(main, "targets") | _of(main, *_SHAPES)
    op |= _of(_read("kernels-2-threads.csv"), "targets", prefix="Two threads, ")
    first = _ours(next(iter(main.values())))
    versions = f"torch {first['torch']}, numba {first['numba']} and PyG {first['torch_geometric']}"

    def on_both_meshes(sweep: str) -> dict[str, Field]:
        return _of(main, sweep) | _of(own_meshes, sweep, prefix="Wakes, ")

    return {
        "setting": f"Measured on one thread of a 2-core virtual machine ({first['device']}), with {versions}.",
        "layer": _table("Signals x graph", _of(main, "layer", "file"), _EAGER),
        "batches": _table("Batch", on_both_meshes("batches"), ["PyG"]),
        "filter": _table("Graphs, K", _of(main, "filter"), _ON_CSR),
        "network": _table("Filters", on_both_meshes("network"), [*_ON_CSR, "no filter"]),
        "op": _table("Workload", op, _EAGER),
    }


def filled(page: str) -> str:
    """Each table goes between ``<!-- NAME -->`` and ``<!-- end -->``."""
    found = tables()
    return re.sub(
        r"(?s)<!-- (\w+) -->\n.*?<!-- end -->", lambda old: f"<!-- {old[1]} -->\n{found[old[1]]}\n<!-- end -->", page
    )


def _read(name: str) -> Fields:
    """A file that has not been measured has no rows."""
    fields: Fields = defaultdict(dict)
    path = RESULTS / name
    for row in csv.DictReader(path.read_text(encoding="utf-8").splitlines() if path.exists() else []):
        fields[row["sweep"], row["workload"]][row["contender"]] = row
    return fields


def _of(fields: Fields, *chosen: str | tuple[str, str], prefix: str = "") -> dict[str, Field]:
    """By label, the workloads that are chosen themselves or by their sweep."""
    return {prefix + _label(*key): field for key, field in fields.items() if key in chosen or key[0] in chosen}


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
    return form.format(float(row[column])) if row and row.get(column) else ""


if __name__ == "__main__":
    text = filled(PAGE.read_text(encoding="utf-8"))
    with replacing(PAGE) as scratch:
        scratch.write_text(text, encoding="utf-8")
