"""``gtl estimate``."""

from pathlib import Path
from typing import Any

from lightning_gtl.certificate.verdict import as_json
from lightning_gtl.cli.notices import plain_warnings, say
from lightning_gtl.cli.outputs import check_outputs
from lightning_gtl.domains.power.estimator import Estimator
from lightning_gtl.domains.power.result import VM_MIN, Result, worst
from lightning_gtl.report.grid_page import peaks, render_estimate
from lightning_gtl.report.tables import write_files

_TABLES = ("bus", "line", "trafo", "rejected", "violations", "overloads", "windows", "findings", "meters")
# Users call their own mapping meters.csv.
_FILES = (*(f"{name}.csv".replace("meters", "meter_health") for name in _TABLES), "verdict.json", "estimate.html")
# Flows follow from small differences of voltages, so these keep every digit, as does what the user wrote.
_EXACT = ("vm_pu", "va_degree", "value", "time", "start", "end")
_PEAKS = {
    "lowest": ("Lowest phase", ".3f", " pu"),
    "highest": ("Highest phase", ".3f", " pu"),
    "loading": ("Highest phase's loading", ".0f", "%"),
}


def _say_worst_phases(result: Result, out: Path) -> None:
    for key, row in peaks(result).items():
        if row is not None:
            name, form, unit = _PEAKS[key]
            how = f"read on {row['phase']}" if row["phase"] else " to ".join(format(x, form) for x in row["interval"])
            say(f"{name}: {row['value']:{form}}{unit} ({how}), at {row['element']} {row['index']} at {row['time']}")
    for name in ("violations", "overloads"):
        if count := (getattr(result, name)["phase"] == "").sum():
            print(f"Estimated phases past a limit with a chance of 5% or more: {count}, in {out / name}.csv")


def estimate(
    grid: Path,
    readings: Path | None,
    model: Path | None,
    out: Path,
    rank_meters: bool = True,
    site: Path | None = None,
    states: Path | None = None,
    **options: Any,
) -> None:
    check_outputs([grid, readings, states, options.get("mapping")], out, _FILES)
    with plain_warnings() as warned:
        prepared = Estimator.load(model).prepare(grid, site)
        table = prepared.read(None if readings == grid else readings, **options)
        result = prepared.estimate(table, states=states, **options)
        ranks = rank_meters and prepared.bound.conditioned
        ranking = prepared.rank_meters(table, states=states, **options) if ranks else None
    tables = [getattr(result, name) for name in _TABLES]
    contents = *tables, as_json(result.certificate), render_estimate(result, ranking)
    write_files(out, dict(zip(_FILES, contents, strict=True)), _EXACT)

    solved = result.bus["vm_pu"].notna().to_numpy().reshape(len(table.times), -1)
    times, buses = (f"{solved.any(1 - axis).sum()} of {solved.shape[axis]}" for axis in range(2))
    for note in result.notes:
        if note not in warned:
            say(f"Note: {note}")
    print(f"Estimated {times} snapshots at {buses} buses")
    if len(result.rejected):
        print(f"Set aside {len(result.rejected)} readings: see {out / 'rejected.csv'}")
    if worst(result.bus, VM_MIN) == VM_MIN:
        _say_worst_phases(result, out)
    for name in ("violations", "overloads"):
        if count := (getattr(result, name)["phase"] != "").sum():
            print(f"Readings of single phases at or past a limit: {count}, in {out / name}.csv")
    if len(result.findings):
        print(f"Findings: {len(result.findings)}, with their remedies in {out / 'findings.csv'}")
    if len(result.windows) > 1:
        print(f"Windows: {(result.windows['verdict'] == 'certified').sum()} of {len(result.windows)} certified")
    certificate = result.certificate
    bound = "" if certificate.bound_pu is None else f" to an RMSE of {certificate.bound_pu:.3g} pu"
    say(f"Certificate: {certificate.verdict}{bound}: {certificate.reason}")
    print(f"Open {out / 'estimate.html'} in a browser")
