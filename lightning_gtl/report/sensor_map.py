"""Maps of a sensor network."""

import numpy as np
import scipy.sparse as sp
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy.sparse.csgraph import connected_components, dijkstra

from lightning_gtl.domains.sensors.series import Series
from lightning_gtl.report.gauge_figures import MOST_DRAWN, layout
from lightning_gtl.report.sensor_result import SensorResult

_PIVOTS, _MOST_EDGES, _MOST_MARKED, _MOST_NODES = 12, 8000, 2000, 20_000


def sensor_maps(result: SensorResult, snapshot: int) -> dict[str, Figure]:
    """By caption, of the first channel. Of a large network they show a sample."""
    series = result.series
    links = abs(series.operator) + abs(series.operator).T
    places, edges = _places(series, links), np.transpose(sp.triu(links, 1).nonzero())
    drawn = np.sort(np.random.default_rng(0).permutation(len(places))[:_MOST_NODES])
    size, read = float(np.clip(5000 / len(drawn), 2, 70)), result.read[snapshot, :, 0]
    maps = {"Estimate": (result.values[snapshot, :, 0], "twilight" if result.shows_angles else "viridis")}
    if np.isfinite(width := result.high[snapshot, :, 0] - result.low[snapshot, :, 0]).any():
        maps["Width of the 95% interval"] = (width, "magma_r")
    figures, (x, y) = {}, places.T
    for caption, (values, colours) in maps.items():
        figure = figures[caption] = Figure(figsize=(5.4, 4.6), layout="constrained")
        axes = figure.add_subplot()
        if len(edges) <= _MOST_EDGES:
            axes.add_collection(LineCollection(list(places[edges]), colors="#c8c8c8", linewidths=0.6, zorder=0))
        dots = axes.scatter(x[drawn], y[drawn], size, values[drawn], cmap=colours, linewidths=0)
        if colours == "twilight":
            dots.set(array=values[drawn] % 360, clim=(0, 360))
        figure.colorbar(dots, shrink=0.85)
        if len(places) <= _MOST_MARKED:
            axes.scatter(
                x[read], y[read], 1.5 * size, facecolors="none", edgecolors="black", linewidths=0.8, label="read"
            )
        if len(suspects := result.suspects[:_MOST_MARKED]):
            axes.scatter(x[suspects], y[suspects], 2 * size + 20, color="#d55e00", marker="x", label="has a finding")
        if axes.get_legend_handles_labels()[0]:
            figure.legend(loc="outside lower left", ncols=2, frameon=False)
        axes.set_aspect("equal", adjustable="datalim")
        axes.set_axis_off()
    return figures


def _places(series: Series, links: sp.csr_array) -> np.ndarray:
    if series.positions is not None:
        return np.pad(series.positions, ((0, 0), (0, 1)))[:, :2]
    if links.shape[0] <= MOST_DRAWN:
        return layout(links)
    owner = connected_components(links, directed=False)[1]
    largest = owner == np.bincount(owner).argmax()
    places = np.zeros((len(owner), 2))
    places[largest] = _pivot_layout(links[largest][:, largest])
    # The other components go in rows below it, at its own density.
    others = np.flatnonzero(~largest)[np.argsort(owner[~largest], kind="stable")]
    across, pitch = int(len(owner) ** 0.5), largest.sum() ** -0.5
    row, column = np.divmod(np.arange(len(others)), across)
    places[others] = pitch * np.c_[column, -2 - row]
    return places


def _pivot_layout(links: sp.csr_array) -> np.ndarray:
    """Of a connected graph, in the unit square: classical scaling of the hops from a few distant nodes."""
    hops = [dijkstra(links, indices=0, unweighted=True)]
    while len(hops) < _PIVOTS:
        hops.append(dijkstra(links, indices=np.min(hops, axis=0).argmax(), unweighted=True))
    squares = np.square(hops).T
    squares = squares - squares.mean(axis=0) - squares.mean(axis=1, keepdims=True) + squares.mean()
    places = squares @ np.linalg.eigh(squares.T @ squares)[1][:, :-3:-1]
    return (places - places.min(axis=0)) / max(np.ptp(places, axis=0).max(), 1e-30)
