"""Figures from a certificate report. Risks are drawn as their roots, so that they read as RMSE."""

from typing import Any, cast

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, MaxNLocator

CAPTIONS = (
    "Error and bound",
    "Rates on unseen graphs",
    "Error against the conformal bound",
    "Error against distance",
    "The paper's bound against graph size",
    "Latents",
    "Reconstruction losses",
    "Latent distances",
    "Training set",
)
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
    holds = graphs["risk"] <= graphs["risk_bound"]
    for rows, marker, colour, label in ((holds, "o", _BLUE, "within its bound"), (~holds, "x", _RED, "past its bound")):
        axes.scatter(graphs[column][rows], np.sqrt(graphs["risk"][rows]), 16, colour, marker=marker, label=label)
    axes.set_ylim(bottom=0)


def _risk_by_distance(graphs: pd.DataFrame, distance: str) -> Axes:
    axes = _axes(f"{distance} W_x", "RMSE", whole_x=False)
    ordered = graphs.sort_values("w_x")
    axes.plot(ordered["w_x"], np.sqrt(ordered["risk_bound"]), color=_GREY, label="the paper's bound")
    _scatter_risks(axes, graphs, "w_x")
    return axes


def _terms_by_size(graphs: pd.DataFrame, summary: dict[str, float]) -> Axes:
    axes = _axes("nodes", "RMSE")
    bound = graphs.groupby("nodes")["risk_bound"].mean()
    floor = summary["teacher_risk"]
    layers = {"+ K W_x": bound, "+ K W_c": floor + summary["lipschitz"] * summary["w_c"], "teacher's risk": floor}
    for (label, top), colour in zip(layers.items(), ("#fbe3c0", "#cfe3f3", "#dddddd"), strict=True):
        axes.bar(bound.index, np.sqrt(top), width=1, color=colour, label=label)
    _scatter_risks(axes, graphs, "nodes")
    return axes


def _error_by_bound(graphs: pd.DataFrame) -> Axes:
    axes, error = _axes("conformal bound", "RMSE", whole_x=False), np.sqrt(graphs["risk"])
    for rows, marker, colour, label in (
        (graphs["certified"], "o", _BLUE, "certified"),
        (~graphs["certified"], "x", _RED, "refused"),
    ):
        axes.scatter(graphs["rmse_bound"][rows], error[rows], 16, colour, marker=marker, label=label)
    span = [error.min(), graphs["rmse_bound"].max()]
    axes.plot(span, span, color=_GREY, label="the bound holds below")
    axes.loglog()
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(_PlainLogLabels())
        axis.set_minor_formatter(_PlainLogLabels(minor_thresholds=(1, 0.2)))
    return axes


def _latents(latents: dict[str, list[list[float]]]) -> Axes:
    axes = _axes("first principal axis", "second", whole_x=False)
    for (label, points), colour in zip(latents.items(), (_GREY, _ORANGE, _BLUE), strict=True):
        axes.scatter([x for x, _ in points], [y for _, y in points], 8, colour, alpha=0.6, linewidths=0, label=label)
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
        "within the paper's bound": history["certificate/pass_rate"],
        "within the conformal bound": history["certificate/conformal_pass_rate"],
        "values within their interval": history.get("certificate/interval_coverage"),
        "pool covered": history.get("expansion/coverage"),
    }
    distances = {f"{name} W_{end}": history[f"{name}/w_{end}"] for name in ("sliced", "sinkhorn") for end in "xc"}
    losses = {path: history.get(f"val/{path}") for path in ("student", "teacher")}
    plots = [
        _by_epoch(history, "RMSE", errors, log_y=True),
        _by_epoch(history, "share", rates),
        _error_by_bound(graphs),
        _risk_by_distance(graphs, report["distance"]),
        _terms_by_size(graphs, report["summary"]),
        _latents(report["latents"]),
        _by_epoch(history, "validation loss", losses),
        _by_epoch(history, "distance", distances, log_y=True),
        _by_epoch(history, "graphs", {"trained on": history["expansion/training_graphs"]}),
    ]
    figures = {caption: cast(Figure, axes.figure) for caption, axes in zip(CAPTIONS, plots, strict=True)}
    for figure, axes in zip(figures.values(), plots, strict=True):
        columns = 2 if len(axes.get_legend_handles_labels()[1]) == 4 else 3
        figure.legend(loc="outside upper center", ncols=columns, frameon=False, fontsize="small")
    return figures
