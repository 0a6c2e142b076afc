"""A sensor network's estimates and windows over time."""

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lightning_gtl.report.sensor_result import SensorResult

MOST_POINTS = 600
_PLOTS, _OF_A_KIND = 6, 2
_BLUE, _GREEN, _RED, _ORANGE = "#0072b2", "#009e73", "#d55e00", "#e69f00"


def _over_time(times: pd.Index, width: float, label: str) -> tuple[Axes, np.ndarray]:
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


def _chosen(result: SensorResult) -> dict[int, str]:
    """The sensors to plot, each with the reason."""
    share, width = result.read[..., 0].mean(axis=0), (result.high - result.low)[..., 0].mean(axis=0)
    widest_first = np.argsort(-width, kind="stable")
    kinds = {
        "has a finding": result.suspects,
        "read with gaps": widest_first[((share > 0) & (share < 1))[widest_first]],
        "never read": widest_first[share[widest_first] == 0],
        "always read": widest_first[share[widest_first] == 1],
    }
    chosen: dict[int, str] = {}
    for most in (_OF_A_KIND, _PLOTS):
        for kind, nodes in kinds.items():
            # From the widest interval to the narrowest.
            for node in nodes[np.arange(most) * len(nodes) // most] if len(nodes) else ():
                chosen.setdefault(int(node), kind)
    return dict(list(chosen.items())[:_PLOTS])


@matplotlib.rc_context({"text.parse_math": False})
def sensor_plots(result: SensorResult) -> dict[str, Figure]:
    """By caption, of the first channel. A long series is drawn in bins: the mean, within the intervals' extremes."""
    figures, count = {}, len(result.series.times)
    starts = np.arange(0, count, -(-count // MOST_POINTS))
    for node, kind in _chosen(result).items():
        axes, x = _over_time(result.series.times, 5.4, result.channels[0][:30])
        low, high = np.fmin.reduceat(result.low[:, node, 0], starts), np.fmax.reduceat(result.high[:, node, 0], starts)
        mean = np.add.reduceat(result.values[:, node, 0], starts) / np.diff(starts, append=count)
        axes.fill_between(x[starts], low, high, color=_BLUE, alpha=0.22, linewidth=0, label="95% interval")
        axes.plot(x[starts], mean, color=_BLUE, linewidth=1.2, label="estimate")
        if len(read := np.flatnonzero(~np.isnan(result.readings[:, node, 0]))):
            read = read[:: -(-len(read) // MOST_POINTS)]
            axes.plot(x[read], result.readings[read, node, 0], ".", color="black", markersize=3, label="reading")
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False, fontsize="small")
        figures[f"Sensor {result.series.sensors[node]}: {kind}"] = axes.figure.figure
    return figures


def window_plot(result: SensorResult) -> Figure:
    windows, times = result.windows, result.series.times
    axes, x = _over_time(times, 11, "bound on the RMSE\nof unread values")
    edges = np.r_[x, x[-1] + (x[-1] - x[-2])]
    start, end = edges[times.get_indexer(windows["start"])], edges[times.get_indexer(windows["end"]) + 1]
    bound = windows["bound_unread"].to_numpy(float, na_value=np.nan)
    if (bounded := np.isfinite(bound)).any():
        steps = np.c_[start, end].ravel(), np.repeat(bound, 2)
        axes.plot(*steps, color=_GREEN, linewidth=1.5, label="certified")
    top = 1.1 * bound[bounded].max(initial=0) or 1
    for verdict, colour in (("refused", _RED), ("undecided", _ORANGE)):
        if (own := (windows["verdict"] == verdict).to_numpy()).any():
            heights = np.repeat(own * top, 2)
            axes.fill_between(np.c_[start, end].ravel(), heights, color=colour, alpha=0.35, linewidth=0, label=verdict)
    axes.set_ylim(0, top)
    if not bounded.any():
        axes.set(yticks=[], ylabel="")
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    return axes.figure.figure
