"""The report, in Markdown."""

import platform
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

import torch

from benchmarks.gpu_check.aims import CARD, Row, aims
from benchmarks.gpu_check.parts import Outcome
from benchmarks.kernels.markdown import table
from lightning_gtl import __version__
from lightning_gtl.kernels.bench.report import version

_PACKAGES = ("torch", "triton", "lightning", "numba", "numpy", "scipy", "torch_geometric")
_COLUMNS = {
    "Sweep": "sweep",
    "Workload": "workload",
    "Contender": "contender",
    "Back end": "backend",
    "Eager ms": "median_ms",
    "Over ours": "times_cheb_conv",
    "Replayed ms": "replay_median_ms",
    "Over ours, replayed": "replay_times_cheb_conv",
    "Roofline share": "roofline_share",
    "Roofline share, replayed": "replay_roofline_share",
    "Peak MB": "peak_mb",
    "Fault": "fault",
}
_LAST_LINES = 60


def succeeded(outcomes: Sequence[Outcome]) -> bool:
    """A check that skipped everything has shown nothing."""
    states = {outcome.verdict.state for outcome in outcomes}
    return "passed" in states and "failed" not in states


def summary(outcomes: Sequence[Outcome]) -> str:
    counts = Counter(outcome.verdict.state for outcome in outcomes)
    tally = f"{counts['passed']} parts passed, {counts['failed']} failed, {counts['skipped']} skipped"
    return f"{'Passed' if succeeded(outcomes) else 'Not passed'}: {tally}"


def render(
    device: str, outcomes: Sequence[Outcome], results: Mapping[str, Sequence[Row]], step: Row, seconds: float
) -> str:
    parts = [(each.name, each.verdict.state, f"{each.seconds:.0f}", each.verdict.reason) for each in outcomes]
    sections = [
        "# GPU check",
        f"**{summary(outcomes)}**, in {seconds:.0f} s.",
        table(("Setting", "Value"), list(_setting(device).items())),
        "## Parts",
        table(("Part", "State", "Seconds", "Reason"), parts),
        f"## Aims on an {CARD}: the kernels in float32, and the step in bf16",
        table(("Aim", "Figure", "State"), list(aims(results.get("float32", []) if device == "cuda" else [], step))),
    ]
    for name, rows in results.items():
        cells = [[row.get(column, "") for column in _COLUMNS.values()] for row in rows]
        ceilings = f"{rows[0]['roofline_gflops']} GFLOP/s and {rows[0]['copy_gb_per_s']} GB/s"
        sections += [f"## Benchmark, {name}", f"The first row's roofline: {ceilings}.", table(list(_COLUMNS), cells)]
    for outcome in outcomes:
        if outcome.verdict.state == "failed" and outcome.output.strip():
            lines = outcome.output.splitlines()[-_LAST_LINES:]
            sections += [f"## Output of {outcome.name}", "\n".join(f"    {line}" for line in lines)]
    return "\n\n".join(sections) + "\n"


def _setting(device: str) -> dict[str, str]:
    cards = Counter(map(torch.cuda.get_device_name, range(torch.cuda.device_count() if device == "cuda" else 0)))
    return {
        "Cards": ", ".join(f"{count} x {name}" for name, count in cards.items()) or "none: nothing here ran on a GPU",
        "Date": datetime.now(UTC).date().isoformat(),
        "lightning-gtl": __version__,
        "Python": platform.python_version(),
        "CUDA": torch.version.cuda or "none",
        **{package: version(package) or "missing" for package in _PACKAGES},
    }
