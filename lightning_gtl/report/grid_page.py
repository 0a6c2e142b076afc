"""The page of a grid's estimate."""

from typing import Any

import numpy as np
import pandas as pd

from lightning_gtl.domains.power.element_names import element_names
from lightning_gtl.domains.power.result import LOADING, LOADING_MAX, VM, VM_MAX, VM_MIN, Result, worst
from lightning_gtl.domains.power.serving.health import FINDING
from lightning_gtl.report.grid_figures import series_figures, snapshot_figures
from lightning_gtl.report.page import ROWS, render


def _at_worst(rows: pd.DataFrame, keys: list[str], value: str, limit: str) -> pd.DataFrame:
    """Each element at its worst snapshot, with the number of its snapshots at risk."""
    rows = rows.assign(gap=(rows[value] - rows[limit]).abs()).sort_values(["probability", "gap"], ascending=False)
    return rows.assign(snapshots=rows.groupby(keys, sort=False)[value].transform("size")).drop_duplicates(keys)


def _by_meter(rejected: pd.DataFrame) -> pd.DataFrame:
    """The count of each place, quantity and reason, the largest first."""
    keys = [name for name in rejected if name not in ("time", "value")]
    counts = rejected.groupby(keys, dropna=False, sort=False).size().sort_values(ascending=False, kind="stable")
    return counts.rename("count").reset_index()


def _peak(result: Result, elements: tuple[str, ...], column: str, sign: int) -> dict[str, Any] | None:
    """The element, index, phase, time and value of the highest estimate or phase's reading; or of the lowest.

    An estimate of the worst phase has an ``interval`` too. A reading comes first if it is as far, within its accuracy.
    """
    found, quantity = [], (LOADING if column == LOADING_MAX else VM).format("")
    for element in elements:
        table = getattr(result, element)
        value, low, high = (worst(table, column).format(end) for end in ("", "_low", "_high"))
        if table[value].notna().any():
            row = table.loc[[(sign * table[value]).idxmax()]].to_dict("records")[0]
            row |= {"element": element, "index": row[element], "phase": "", "value": row[value], "std": 0}
            found.append(row | {"interval": None if value == quantity else (row[low], row[high])})
    if len(result.phases) and len(read := result.phases[result.phases["quantity"] == quantity]):
        found += read.loc[[(sign * read["value"]).idxmax()]].assign(interval=None).to_dict("records")
    return max(found, key=lambda row: sign * row["value"] + row["std"], default=None)


def peaks(result: Result) -> dict[str, dict[str, Any] | None]:
    """The lowest and the highest voltage, and the highest loading."""
    return {
        "lowest": _peak(result, ("bus",), VM_MIN, -1),
        "highest": _peak(result, ("bus",), VM_MAX, 1),
        "loading": _peak(result, ("line", "trafo"), LOADING_MAX, 1),
    }


def render_estimate(result: Result, meters: pd.DataFrame | None) -> str:
    """The operator's page. ``meters`` is from ``rank_meters``."""
    network = result.grid
    count = len(network.buses.labels)
    low, high = (
        result.bus[worst(result.bus, each).format("")].to_numpy().reshape(-1, count) for each in (VM_MIN, VM_MAX)
    )
    lowest, highest = network.buses.limits.T
    tightest = int(np.nanargmin(np.minimum(low - lowest, highest - high))) // count
    snapshot = result.bus.iloc[tightest * count : (tightest + 1) * count]

    violations = _at_worst(result.violations, ["bus", "phase", "limit_pu"], "vm_pu", "limit_pu")
    overloads = _at_worst(result.overloads, ["element", "index", "phase"], "loading_percent", "limit_percent")
    refused = result.windows[result.windows["verdict"] == "refused"]
    health = result.meters.assign(
        named=result.meters["findings"] != "", share=lambda rows: rows.rejected / rows.readings
    )
    return render(
        "estimate.html",
        snapshot_figures(network, snapshot),
        certificate=result.certificate,
        time=snapshot["time"].iloc[0],
        snapshots=int(np.isfinite(low).any(axis=1).sum()),
        buses=count,
        names={element: own[own != ""].to_dict() for element, own in element_names(network).items()},
        notes=[note for note in result.notes if not note.startswith(FINDING)],
        **peaks(result),
        by_phase=worst(result.bus, VM_MIN) == VM_MIN,
        has_intervals=bool(snapshot["vm_high_pu"].notna().any()),
        at_risk=violations["bus"].nunique(),
        violations=violations.head(ROWS).to_dict("records"),
        overloaded=len(overloads.drop_duplicates(["element", "index"])),
        overloads=overloads.head(ROWS).to_dict("records"),
        over_time=series_figures(result),
        result=result,
        refused=refused.head(ROWS).to_dict("records"),
        findings=result.findings.head(ROWS).to_dict("records"),
        health=health.sort_values(["named", "share", "w_r"], ascending=False).head(ROWS).to_dict("records"),
        rejected=[
            {name: cell for name, cell in row.items() if pd.notna(cell)}
            for row in _by_meter(result.rejected).head(ROWS).to_dict("records")
        ],
        meters=[] if meters is None else meters.head(5).to_dict("records"),
    )
