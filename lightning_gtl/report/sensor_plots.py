"""A sensor network's estimates over time."""

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from lightning_gtl.report.sensor_result import SensorResult
from lightning_gtl.report.timelines import BLUE, MOST_POINTS, over_time

_PLOTS, _OF_A_KIND = 6, 2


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
        axes, x = over_time(result.series.times, 5.4, result.channels[0][:30])
        own = np.stack([each[:, node, 0] for each in (result.values, result.low, result.high, result.readings)])
        if result.shows_angles:
            own += np.unwrap(own[0], period=360) - own[0]
        values, low, high, readings = own
        low, high = np.fmin.reduceat(low, starts), np.fmax.reduceat(high, starts)
        mean = np.add.reduceat(values, starts) / np.diff(starts, append=count)
        axes.fill_between(x[starts], low, high, color=BLUE, alpha=0.22, linewidth=0, label="95% interval")
        axes.plot(x[starts], mean, color=BLUE, linewidth=1.2, label="estimate")
        if len(read := np.flatnonzero(~np.isnan(readings))):
            read = read[:: -(-len(read) // MOST_POINTS)]
            axes.plot(x[read], readings[read], ".", color="black", markersize=3, label="reading")
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False, fontsize="small")
        figures[f"Sensor {result.series.sensors[node]}: {kind}"] = axes.figure.figure
    return figures
