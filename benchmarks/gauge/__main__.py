"""GAUGE on public graphs that it has not seen, beside the published form, untrained backbones and simple baselines."""

import argparse
from pathlib import Path

import pandas as pd

from benchmarks.gauge.tasks import PARTS, Bench
from benchmarks.scenes import show, show_machine
from benchmarks.study import quieten


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Run it again to resume it.")
    parser.add_argument("graphs", type=Path, help="the folder of .npz files that docs/gauge-results.md lists")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--out", type=Path, metavar="DIR", default=Path("runs/gauge-study"))
    options = parser.parse_args()
    quieten()
    show_machine()
    bench = Bench(options.graphs, options.out)
    for part in options.only:
        rows = pd.DataFrame(PARTS[part](bench))
        bench.table(part, rows)
        scores = rows.groupby(["method", "case"], sort=False)["score"]
        form = "{:.3f}" if part in ("zinc", "transfer") else "{:.1f}"
        cells = scores.mean().map(form.format) + " ± " + scores.std(ddof=0).map(form.format)
        show(part, cells.unstack(sort=False).reset_index())


if __name__ == "__main__":
    main()
