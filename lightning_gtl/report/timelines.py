"""Figures over a series' times, which grids and sensor networks share."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

MOST_POINTS = 600
BLUE, _GREEN, RED, _ORANGE = "#0072b2", "#009e73", "#d55e00", "#e69f00"


def over_time(times: pd.Index, width: float, label: str) -> tuple[Axes, np.ndarray]:
    """With each snapshot's place on the axis."""
    axes = Figure(figsize=(width, 2.6), layout="constrained").add_subplot(ylabel=label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    if isinstance(times, pd.DatetimeIndex):
        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        return axes, times.tz_localize(None).to_numpy()
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=times.dtype.kind != "f", min_n_ticks=1))
    numeric = times.dtype.kind in "iuf"
    axes.set_xlabel("time" if numeric else "snapshot")
    return axes, times.to_numpy() if numeric else np.arange(len(times))


def window_plot(windows: pd.DataFrame, times: pd.Index, column: str, label: str) -> Figure:
    """Each window's verdict, and its bound from the ``column``."""
    axes, x = over_time(times, 11, label)
    edges = np.r_[x, x[-1] + (x[-1] - x[-2])]
    start, end = edges[times.get_indexer(windows["start"])], edges[times.get_indexer(windows["end"]) + 1]
    bound = windows[column].to_numpy(float, na_value=np.nan)
    if (bounded := np.isfinite(bound)).any():
        steps = np.c_[start, end].ravel(), np.repeat(bound, 2)
        axes.plot(*steps, color=_GREEN, linewidth=1.5, label="certified")
    top = 1.1 * bound[bounded].max(initial=0) or 1
    for verdict, colour in (("refused", RED), ("undecided", _ORANGE)):
        if (own := (windows["verdict"] == verdict).to_numpy()).any():
            heights = np.repeat(own * top, 2)
            axes.fill_between(np.c_[start, end].ravel(), heights, color=colour, alpha=0.35, linewidth=0, label=verdict)
    axes.set_ylim(0, top)
    if not bounded.any():
        axes.set(yticks=[], ylabel="")
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    return axes.figure.figure
