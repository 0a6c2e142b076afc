"""Runs everything that needs a GPU in under 8 minutes, and writes one report."""

import argparse
import csv
import json
import signal
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event

import torch

from benchmarks.gpu_check import agreement, parts, report
from benchmarks.gpu_check.parts import Outcome, Part, Verdict
from benchmarks.gpu_check.plan import BENCHMARKS, FIT_NEEDS, PRECISIONS, Plan, cores, fit_name
from lightning_gtl.errors import InputError
from lightning_gtl.io.files import check_folder, replacing

_CPU_RANKS = 2


def main(argv: Sequence[str] | None = None, interrupted: Event | None = None) -> int:
    began, options, interrupted = time.monotonic(), _options(argv), interrupted or Event()
    ranks = torch.cuda.device_count() if options.device == "cuda" else _CPU_RANKS
    with TemporaryDirectory() as scratch:
        plan = Plan(options.device, ranks, Path(scratch))

        def run(part: Part) -> Outcome:
            if options.only and not any(word in part.name for word in options.only):
                return Outcome(part.name, Verdict("skipped", "left out by --only"))
            outcome = parts.run(part, began, plan.scratch, interrupted)
            print(f"{time.monotonic() - began:4.0f} s  {part.name}: {outcome.verdict.state}", flush=True)
            return outcome

        with ThreadPoolExecutor(cores()) as pool:
            outcomes = {outcome.name: outcome for outcome in pool.map(run, plan.side_by_side())}
        outcomes |= {part.name: run(part) for part in plan.timings()}
        outcomes |= _compared_fits(plan, outcomes)
        results = {
            name: list(csv.DictReader(plan.results(name).read_text(encoding="utf-8").splitlines()))
            for name in BENCHMARKS
            if plan.results(name).exists()
        }
        step = json.loads(plan.step_result.read_text()) if plan.step_result.exists() else {}
    found = list(outcomes.values())
    with replacing(options.out) as path:
        path.write_text(report.render(options.device, found, results, step, time.monotonic() - began), encoding="utf-8")
    print("", *(f"{each.verdict.state:8}{each.name}: {each.verdict.reason}" for each in found), sep="\n")
    print(f"{report.summary(found)}. Wrote {options.out}")
    return 0 if report.succeeded(found) else 1


def _compared_fits(plan: Plan, outcomes: dict[str, Outcome]) -> dict[str, Outcome]:
    compared, over = {}, f"{'nccl' if plan.device == 'cuda' else 'gloo'} on {plan.ranks}"
    for data, precision in product(FIT_NEEDS, PRECISIONS):
        outcome = outcomes.get(fit_name(data, precision))
        if outcome and outcome.verdict.state == "passed":
            verdict = agreement.compare(plan.fit_result(data, precision), plan.fit_result(data, None), precision, over)
            compared[outcome.name] = replace(outcome, verdict=verdict)
    return compared


def _options(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/gpu-check.md"), help="default: %(default)s")
    parser.add_argument("--only", nargs="+", metavar="WORD", help="run the parts whose names hold one of these")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="cpu tries the check itself, on gloo")
    options = parser.parse_args(argv)
    plan = Plan(options.device, 0, Path())
    names = [part.name for part in plan.side_by_side() + plan.timings()]
    if unknown := [word for word in options.only or () if not any(word in name for name in names)]:
        parser.error(f"--only {unknown[0]} names no part. They are: {'; '.join(names)}")
    if options.out.is_dir():
        parser.error(f"--out {options.out} is a folder, not a file")
    try:
        check_folder(options.out.parent)
    except InputError as error:
        parser.error(str(error))
    return options


if __name__ == "__main__":
    # The parts have process groups of their own, which a signal to this one would not reach.
    stop = Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: stop.set())
    sys.exit(main(interrupted=stop))
