"""GAUGE on public graphs that it has not seen, beside the published form, untrained backbones and simple baselines."""

import argparse
from pathlib import Path

import pandas as pd

from benchmarks.gauge.tasks import PARTS, Bench
from benchmarks.scenes import show, show_machine
from benchmarks.study import quieten


def spreads(rows: pd.DataFrame, decimals: int) -> pd.DataFrame:
    """Methods down and cases across."""
    cells = rows.pivot_table(
        "score", "method", "case", lambda own: f"{own.mean():.{decimals}f} ± {own.std(ddof=0):.{decimals}f}"
    )
    return cells.loc[rows["method"].unique(), rows["case"].unique()].reset_index()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Run it again to resume it.")
    parser.add_argument("graphs", type=Path, help="the folder of .npz files that docs/results/gauge.md lists")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--out", type=Path, metavar="DIR", default=Path("runs/gauge-study"))
    options = parser.parse_args()
    quieten()
    show_machine()
    bench = Bench(options.graphs, options.out)
    for part in options.only:
        rows = pd.DataFrame(PARTS[part](bench))
        bench.table(part, rows)
        show(part, spreads(rows, 3 if part in ("zinc", "transfer") else 1))


if __name__ == "__main__":
    main()
