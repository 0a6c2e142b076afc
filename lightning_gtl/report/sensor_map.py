"""Maps of a sensor network."""

import numpy as np
import scipy.sparse as sp
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy.sparse.csgraph import connected_components, dijkstra

from lightning_gtl.report.gauge_figures import MOST_DRAWN, layout
from lightning_gtl.report.sensor_result import SensorResult

_PIVOTS, _MOST_EDGES, _MOST_MARKED, _MOST_NODES = 12, 8000, 2000, 20_000
_MOST_NUMBERED = 99


class _Chart:
    """Where a graph's nodes are drawn. Of a large one, a sample is."""

    def __init__(self, operator: sp.csr_array, positions: np.ndarray | None) -> None:
        links = abs(operator) + abs(operator).T
        self.places, self._edges = _places(positions, links), np.transpose(sp.triu(links, 1).nonzero())
        self.drawn = np.sort(np.random.default_rng(0).permutation(len(self.places))[:_MOST_NODES])
        self.size = float(np.clip(5000 / len(self.drawn), 2, 70))

    def axes_in(self, figure: Figure) -> Axes:
        axes = figure.add_subplot()
        if len(self._edges) <= _MOST_EDGES:
            lines = list(self.places[self._edges])
            axes.add_collection(LineCollection(lines, colors="#c8c8c8", linewidths=0.6, zorder=0))
        axes.set_aspect("equal", adjustable="datalim")
        axes.set_axis_off()
        return axes


def sensor_maps(result: SensorResult, snapshot: int) -> dict[str, Figure]:
    """By caption, of the first channel."""
    chart, read = _Chart(result.series.operator, result.series.positions), result.read[snapshot, :, 0]
    places, drawn, size = chart.places, chart.drawn, chart.size
    maps = {"Estimate": (result.values[snapshot, :, 0], "twilight" if result.shows_angles else "viridis")}
    if np.isfinite(width := result.high[snapshot, :, 0] - result.low[snapshot, :, 0]).any():
        maps["Width of the 95% interval"] = (width, "magma_r")
    figures, (x, y) = {}, places.T
    for caption, (values, colours) in maps.items():
        figure = figures[caption] = Figure(figsize=(5.4, 4.6), layout="constrained")
        axes = chart.axes_in(figure)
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
    return figures


def ranking_map(
    operator: sp.csr_array, positions: np.ndarray | None, chosen: np.ndarray, allowed: np.ndarray, existing: np.ndarray
) -> Figure:
    """The ``chosen`` nodes, numbered in their order, among the ``allowed`` and the ``existing`` ones."""
    chart, figure = _Chart(operator, positions), Figure(figsize=(7, 5.6), layout="constrained")
    axes, places, is_allowed = chart.axes_in(figure), chart.places, np.isin(chart.drawn, allowed)
    for label, nodes, size, colour, marker in (
        ("not allowed", chart.drawn[~is_allowed], chart.size / 3, "#dddddd", "o"),
        ("allowed", chart.drawn[is_allowed], chart.size / 3, "#56b4e9", "o"),
        ("read already", existing, 45, "black", "s"),
        ("chosen", chosen, 150 if len(chosen) <= _MOST_NUMBERED else 30, "#d55e00", "o"),
    ):
        if len(nodes):
            axes.scatter(places[nodes, 0], places[nodes, 1], size, colour, marker=marker, linewidths=0, label=label)
    for rank, (x, y) in enumerate(places[chosen] if len(chosen) <= _MOST_NUMBERED else (), 1):
        axes.text(x, y, str(rank), color="white", fontsize=7, fontweight="bold", ha="center", va="center")
    figure.legend(loc="outside lower left", ncols=4, frameon=False)
    return figure


def _places(positions: np.ndarray | None, links: sp.csr_array) -> np.ndarray:
    if positions is not None:
        return np.pad(positions, ((0, 0), (0, 1)))[:, :2]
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
