"""What the CPU back end's own matrix product earns: whole passes with it, and with BLAS in its place.

A BLAS may take an AVX2 path on a processor that it does not know. Where there is AVX-512, set
``OPENBLAS_CORETYPE=SkylakeX`` for SciPy's to use it.
"""

import argparse
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from lightning_gtl.io.files import replacing
from lightning_gtl.kernels._cpu import blas, passes, plan  # noqa: PLC2701
from lightning_gtl.kernels.bench import measuring, report
from lightning_gtl.kernels.bench.contenders import contenders
from lightning_gtl.kernels.bench.correctness import pose
from lightning_gtl.kernels.bench.rows import Row, time_columns
from lightning_gtl.kernels.bench.workloads import WORKLOADS, Workload

CHOSEN = [("targets", "256 feeders"), ("channels", "14 to 32"), ("layer", "32 x 200"), ("layer", "1 x 100,000")]
OURS = "registers"
_WITHOUT = (plan, "THIN_ENTRIES", 0)
CHANGES: dict[str, list[tuple[Any, str, object]]] = {
    OURS: [],
    "torch's BLAS": [_WITHOUT],
    "SciPy's BLAS": [_WITHOUT, (blas, "linked_by_torch", lambda _: None)],
}
_CPU = torch.device("cpu")


def _with_product(name: str, run: Callable[[], Any]) -> Callable[[], Any]:
    @cache
    def planned(*shape: Any) -> plan.Plan:
        with ExitStack() as patches:
            for change in CHANGES[name]:
                patches.enter_context(patch.object(*change))
            return plan.plan_for.__wrapped__(*shape)

    def changed() -> Any:
        with patch.object(passes, "plan_for", planned):
            return run()

    return changed


def rows_of(workload: Workload) -> list[Row]:
    problem = pose(workload, _CPU)
    ours = contenders(problem, with_compiled=False)[0].prepare()
    runs = {name: _with_product(name, ours) for name in CHANGES}
    for name, run in runs.items():
        problem.check(name, run())
    seconds = measuring.time_in_turns(runs, measuring.eager_clock(_CPU), None)
    names: Row = {"sweep": workload.sweep, "workload": workload.name}
    return [names | {"contender": name} | time_columns(seconds, name, OURS) for name in runs]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("benchmarks/results/kernels-products.csv"), metavar="FILE")
    out = parser.parse_args().out
    torch.set_num_threads(1)
    rows = [row for each in WORKLOADS if (each.sweep, each.name) in CHOSEN for row in rows_of(each)]
    with replacing(out) as scratch:
        report.write_csv(rows, report.environment(_CPU), scratch)
    print(f"wrote {out}")
