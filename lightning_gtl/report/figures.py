"""Figures from a certificate report. Risks are drawn as their roots, so that they read as RMSE."""

from typing import Any, cast

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, MaxNLocator

_BLUE, _ORANGE, _GREEN, _RED, _GREY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#777777"


class _PlainLogLabels(LogFormatter):
    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}" if super().__call__(x, pos) else ""


def _axes(x_label: str, y_label: str, whole_x: bool = True, log_y: bool = False) -> Axes:
    axes = Figure(figsize=(5.4, 3.5), layout="constrained").add_subplot(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.xaxis.set_major_locator(MaxNLocator(nbins=7, integer=whole_x))
    if log_y:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter(_PlainLogLabels())
        axes.yaxis.set_minor_formatter(_PlainLogLabels(minor_thresholds=(1, 0.4)))
    return axes


def _by_epoch(history: pd.DataFrame, y_label: str, lines: dict[str, Any], log_y: bool = False) -> Axes:
    axes = _axes("epoch", y_label, log_y=log_y)
    for (label, values), colour in zip(lines.items(), (_BLUE, _ORANGE, _GREEN, _RED), strict=False):
        if values is not None:
            known = values.notna()
            axes.plot(history["epoch"][known], values[known], marker="o", markersize=3, color=colour, label=label)
    return axes


def _scatter_risks(axes: Axes, graphs: pd.DataFrame, column: str) -> None:
    holds = graphs["risk"] <= graphs["bound"]
    for rows, marker, colour, label in ((holds, "o", _BLUE, "within its bound"), (~holds, "x", _RED, "past its bound")):
        axes.scatter(graphs[column][rows], np.sqrt(graphs["risk"][rows]), 16, colour, marker=marker, label=label)
    axes.set_ylim(bottom=0)


def _risk_by_distance(graphs: pd.DataFrame, distance: str) -> Axes:
    axes = _axes(f"{distance} W_x", "RMSE", whole_x=False)
    ordered = graphs.sort_values("w_x")
    axes.plot(ordered["w_x"], np.sqrt(ordered["bound"]), color=_GREY, label="bound")
    _scatter_risks(axes, graphs, "w_x")
    return axes


def _terms_by_size(graphs: pd.DataFrame, summary: dict[str, float]) -> Axes:
    axes = _axes("nodes", "RMSE")
    bound = graphs.groupby("nodes")["bound"].mean()
    floor = summary["teacher_risk"]
    layers = {"+ K W_x": bound, "+ K W_c": floor + summary["lipschitz"] * summary["w_c"], "teacher's risk": floor}
    for (label, top), colour in zip(layers.items(), ("#fbe3c0", "#cfe3f3", "#dddddd"), strict=True):
        axes.bar(bound.index, np.sqrt(top), width=1, color=colour, label=label)
    _scatter_risks(axes, graphs, "nodes")
    return axes


def training_figures(report: dict[str, Any]) -> dict[str, Figure]:
    """The figures, by caption."""
    history, graphs = pd.DataFrame(report["history"]), pd.DataFrame(report["graphs"])
    errors = {
        "student, unseen graphs": history["certificate/risk"] ** 0.5,
        "teacher, training graphs": history["certificate/teacher_risk"] ** 0.5,
        "quantile bound": history["certificate/quantile_bound"] ** 0.5,
    }
    rates = {
        "within the bound": history["certificate/pass_rate"],
        "within the tolerance": history["certificate/success_rate"],
        "pool covered": history.get("expansion/coverage"),
    }
    distances = {f"{name} W_{end}": history[f"{name}/w_{end}"] for name in ("sliced", "sinkhorn") for end in "xc"}
    plots = {
        "Error and bound": _by_epoch(history, "RMSE", errors, log_y=True),
        "Rates on unseen graphs": _by_epoch(history, "share of graphs", rates),
        "Each unseen graph against its distance": _risk_by_distance(graphs, report["distance"]),
        "The bound's terms against graph size": _terms_by_size(graphs, report["summary"]),
        "Latent distances": _by_epoch(history, "distance", distances, log_y=True),
        "Training set": _by_epoch(history, "graphs", {"trained on": history["expansion/training_graphs"]}),
    }
    figures = {}
    for caption, axes in plots.items():
        figure = figures[caption] = cast(Figure, axes.figure)
        figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize="small")
    return figures
