"""The page of a grid's estimate."""

import numpy as np
import pandas as pd

from lightning_gtl.domains.power.result import Result
from lightning_gtl.domains.power.serving.health import FINDING
from lightning_gtl.report.grid_figures import series_figures, snapshot_figures
from lightning_gtl.report.page import ROWS, render


def _worst(rows: pd.DataFrame, keys: list[str], value: str, limit: str) -> pd.DataFrame:
    """Each element at its worst snapshot, with the number of its snapshots at risk."""
    rows = rows.assign(gap=(rows[value] - rows[limit]).abs()).sort_values(["probability", "gap"], ascending=False)
    return rows.assign(snapshots=rows.groupby(keys, sort=False)[value].transform("size")).drop_duplicates(keys)


def _by_meter(rejected: pd.DataFrame) -> pd.DataFrame:
    """The count of each place, quantity and reason, the largest first."""
    keys = [name for name in rejected if name not in ("time", "value")]
    counts = rejected.groupby(keys, dropna=False, sort=False).size().sort_values(ascending=False, kind="stable")
    return counts.rename("count").reset_index()


def render_estimate(result: Result, meters: pd.DataFrame | None) -> str:
    """The operator's page. ``meters`` is from ``rank_meters``."""
    network = result.grid
    count = len(network.buses.labels)
    magnitude = result.bus["vm_pu"].to_numpy().reshape(-1, count)
    lowest, highest = network.buses.limits.T
    tightest = int(np.nanargmin(np.minimum(magnitude - lowest, highest - magnitude))) // count
    snapshot = result.bus.iloc[tightest * count : (tightest + 1) * count]

    worst = _worst(result.violations, ["bus"], "vm_pu", "limit_pu")
    overloads = _worst(result.overloads, ["element", "index"], "loading_percent", "limit_percent")
    refused = result.windows[result.windows["verdict"] == "refused"]
    health = result.meters.assign(
        named=result.meters["findings"] != "", share=lambda rows: rows.rejected / rows.readings
    )
    loadings = [table["loading_percent"].max() for table in (result.line, result.trafo)]
    return render(
        "estimate.html",
        snapshot_figures(network, snapshot),
        certificate=result.certificate,
        time=snapshot["time"].iloc[0],
        snapshots=int(np.isfinite(magnitude).any(axis=1).sum()),
        buses=count,
        names={
            label: name
            for label, name in zip(network.buses.labels, network.buses.names, strict=True)
            if pd.notna(name) and str(name) not in ("", str(label))
        },
        notes=[note for note in result.notes if not note.startswith(FINDING)],
        extremes=(np.nanmin(magnitude), np.nanmax(magnitude)),
        loading=pd.Series(loadings, dtype=float).dropna().nlargest(1).tolist(),
        has_intervals=bool(snapshot["vm_high_pu"].notna().any()),
        at_risk=len(worst),
        violations=worst.head(ROWS).to_dict("records"),
        overloaded=len(overloads),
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
