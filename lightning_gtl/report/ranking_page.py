"""The page of ``gtl rank-sensors``."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from lightning_gtl.report.page import render

_ROWS = 100


def render_ranking(name: str, table: pd.DataFrame, chart: Figure, existing: int) -> str:
    curve = Figure(figsize=(7, 5.6), layout="constrained")
    axes = curve.add_subplot(xlabel="new sensors", ylabel="expected RMSE, as a share of that without them")
    axes.plot([1, *table["error_left"]], marker="o" if len(table) <= _ROWS else None, color="#d55e00")
    axes.set_ylim(0, 1.03)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return render(
        "ranking.html",
        {"Where they stand": chart, "What they leave": curve},
        name=name,
        count=len(table),
        existing=existing,
        error_left=table["error_left"].iloc[-1],
        rows=table.head(_ROWS).to_dict("records"),
    )
