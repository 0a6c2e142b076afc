"""A grid's estimate over time."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from lightning_gtl.domains.power.result import Result
from lightning_gtl.report.timelines import BLUE, MOST_POINTS, RED, over_time, window_plot


def _extremes(times: pd.Index, label: str, curves: Mapping[str, tuple[pd.DataFrame, str, np.ufunc, str]]) -> Figure:
    """Each curve is a table, its column with a gap for "low" or "high", the extreme to take, and a colour."""
    (axes, x), starts = over_time(times, 5.4, label), np.arange(0, len(times), -(-len(times) // MOST_POINTS))
    for name, (table, column, extreme, colour) in curves.items():
        columns = (table[column.format(end)].to_numpy().reshape(len(times), -1) for end in ("", "_low", "_high"))
        value, low, high = (extreme.reduceat(extreme.reduce(each, axis=1), starts) for each in columns)
        axes.fill_between(x[starts], low, high, color=colour, alpha=0.22, linewidth=0)
        axes.plot(x[starts], value, color=colour, linewidth=1.2, label=name)
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False, fontsize="small")
    return axes.figure.figure


def series_figures(result: Result) -> dict[str, Figure]:
    """By caption; none for a single snapshot."""
    times = pd.Index(result.bus["time"].iloc[:: len(result.grid.buses.labels)])
    if len(times) < 2:
        return {}
    voltages = {"highest": (result.bus, "vm{}_pu", np.fmax, RED), "lowest": (result.bus, "vm{}_pu", np.fmin, BLUE)}
    figures = {
        "Verdicts": window_plot(result.windows, times, "bound_pu", "bound on the RMSE (pu)"),
        "Highest and lowest voltage, with 95% intervals": _extremes(times, "pu", voltages),
    }
    branches = {"lines": (result.line, BLUE), "transformers": (result.trafo, RED)}
    if loadings := {
        name: (table, "loading{}_percent", np.fmax, colour)
        for name, (table, colour) in branches.items()
        if np.isfinite(table["loading_percent"]).any()
    }:
        figures["Highest loading, with 95% intervals"] = _extremes(times, "percent", loadings)
    return figures
