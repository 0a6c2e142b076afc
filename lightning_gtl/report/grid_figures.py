"""Figures of a grid's estimate: of one snapshot, and over time."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from lightning_gtl.domains.power.pandapower_net import PandapowerGrid
from lightning_gtl.domains.power.result import LOADING_MAX, VM, VM_MAX, VM_MIN, Result, worst
from lightning_gtl.report.timelines import BLUE, MOST_POINTS, RED, over_time, window_plot

ORANGE = "#b36b00"
_PALE = {BLUE: "#aad9f4", ORANGE: "#f7dba0"}


def _schematic(network: PandapowerGrid) -> np.ndarray:
    """[nodes, 2]: branches from the slack across, and each end of a feeder on a row of its own."""
    tree, row = network.tree, 0
    # A slack's parent is -1, which is the spare last row.
    places = np.full((len(tree.order) + 1, 2), -1.0)
    for previous, node in pairwise([-1, *tree.order]):
        row -= tree.parent[node] != previous
        places[node] = places[tree.parent[node], 0] + 1, row
    return places[:-1]


def node_places(network: PandapowerGrid) -> np.ndarray:
    """[nodes, 2]: the buses' coordinates if every node has some, or else the schematic."""
    places, live = np.full((len(network.grid.slack), 2), np.nan), network.buses.node >= 0
    if network.places is None:
        return _schematic(network)
    places[network.buses.node[live]] = network.places[live]
    # The open end of a line is a node without a bus: draw it at the line's other end.
    tails, heads = network.grid.admittance.nonzero()
    loose = np.isnan(places[tails, 0]) & ~np.isnan(places[heads, 0])
    places[tails[loose]] = places[heads[loose]]
    return places if np.isfinite(places).all() else _schematic(network)


def _links(network: PandapowerGrid) -> np.ndarray:
    """[links, 2] positions of the buses that a live branch or a closed switch joins."""
    buses, links = network.buses, network.grid.admittance.tocoo()
    bus_at = np.full(links.shape[0], -1)
    bus_at[buses.node[buses.node >= 0]] = np.flatnonzero(buses.node >= 0)
    pairs = bus_at[np.c_[links.row, links.col][links.row < links.col]]
    return pairs[(pairs >= 0).all(axis=1)]


def snapshot_figures(network: PandapowerGrid, bus: pd.DataFrame) -> dict[str, Figure]:
    """By caption. ``bus`` is one snapshot of ``result.bus``."""
    buses, links = network.buses, _links(network)
    schematic = np.where(buses.node[:, None] >= 0, _schematic(network)[buses.node], np.nan)
    curves = {"estimate": (VM, BLUE)}
    if worst(bus, VM_MIN) == VM_MIN:
        curves = {"highest phase": (VM_MAX, ORANGE), "lowest phase": (VM_MIN, BLUE)}
    size = float(np.clip(4000 / len(bus), 2, 40))

    profile = Figure(figsize=(11, 3.6), layout="constrained")
    axes = profile.add_subplot(xlabel="branches from the slack", ylabel="voltage (pu)")
    for name, (column, colour) in curves.items():
        magnitude, low, high = (bus[column.format(end)].to_numpy() for end in ("", "_low", "_high"))
        points = np.c_[schematic[:, 0], magnitude]
        axes.add_collection(LineCollection(list(points[links]), colors=colour, linewidths=0.8))
        axes.vlines(points[:, 0], low, high, color=_PALE[colour], linewidth=3, zorder=1, label="95% interval")
        axes.scatter(points[:, 0], magnitude, size / 3, color=colour, zorder=3, label=name)
    shown = axes.get_ylim()
    for index, limit in enumerate(each for each in np.unique(buses.limits) if shown[0] - 0.01 < each < shown[1] + 0.01):
        axes.axhline(limit, color=RED, linestyle="--", linewidth=1, label=None if index else "limit")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    profile.legend(loc="outside upper center", ncols=5, frameon=False)
    figures = {"Voltage profile": profile}

    places = schematic if network.places is None else network.places
    slack = (buses.node >= 0) & network.grid.slack[buses.node]
    # Of the last curve.
    maps = {"Voltage" if len(curves) == 1 else "Voltage of the lowest phase": (magnitude, "viridis", "pu")}
    maps["Uncertainty"] = (high - low) / 2, "magma_r", "half the 95% interval (pu)"
    for caption, (values, colours, unit) in maps.items():
        figure = figures[caption] = Figure(figsize=(5.4, 4.6), layout="constrained")
        axes = figure.add_subplot()
        axes.add_collection(LineCollection(list(places[links]), colors="#999999", linewidths=0.8))
        axes.scatter(
            places[slack, 0],
            places[slack, 1],
            4 * size + 60,
            marker="s",
            facecolors="none",
            edgecolors="black",
            label="slack",
        )
        figure.colorbar(
            axes.scatter(places[:, 0], places[:, 1], size, values, cmap=colours, zorder=3), label=unit, shrink=0.85
        )
        figure.legend(loc="outside lower left", frameon=False)
        axes.set_axis_off()
    return figures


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
    voltages = {
        "highest": (result.bus, worst(result.bus, VM_MAX), np.fmax, RED),
        "lowest": (result.bus, worst(result.bus, VM_MIN), np.fmin, BLUE),
    }
    figures = {
        "Verdicts": window_plot(result.windows, times, "bound_pu", "bound on the RMSE (pu)"),
        "Highest and lowest voltage, with 95% intervals": _extremes(times, "pu", voltages),
    }
    branches = {"lines": (result.line, BLUE), "transformers": (result.trafo, RED)}
    if loadings := {
        name: (table, worst(table, LOADING_MAX), np.fmax, colour)
        for name, (table, colour) in branches.items()
        if np.isfinite(table["loading_percent"]).any()
    }:
        figures["Highest loading, with 95% intervals"] = _extremes(times, "percent", loadings)
    return figures
