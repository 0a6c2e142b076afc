"""Figures from a certificate report. Risks are drawn as their roots, so that they read as RMSE."""

import textwrap
from collections.abc import Callable
from typing import NamedTuple, cast

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, MaxNLocator, PercentFormatter

from lightning_gtl.certificate.answer import plural
from lightning_gtl.certificate.scores import Case
from lightning_gtl.report.contents import Report, distance_label, error_label, errors_by_method, ranked, worst_channel
from lightning_gtl.report.curves import Curves
from lightning_gtl.report.layout import ANSWER, BOUND, ERRORS, LINES, PAPER, SECTIONS, Lines
from lightning_gtl.report.maps import case_maps
from lightning_gtl.report.metrics import MAPS, TYPICAL_MAPS

_BLUE, _ORANGE, _GREEN, _RED, _GREY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#777777"
_LINE_STYLES = {
    "certificate/level": (_GREY, "--"),
    "answer/baseline_error": (_ORANGE, "--"),
    "answer/untrained_error": (_GREY, ":"),
    "answer/training_error": (_GREEN, "-"),
}
# A domain's words may hold dollar signs.
_plain_text = matplotlib.rc_context({"text.parse_math": False})


class _PlainLogLabels(LogFormatter):
    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}" if super().__call__(x, pos) else ""


def _axes(x_label: str, y_label: str, whole_x: bool = False, log_y: bool = False) -> Axes:
    # A layout engine would double the time.
    (figure := Figure(figsize=(5.4, 3.5))).subplots_adjust(left=0.21, right=0.97, bottom=0.17, top=0.87)
    axes = figure.add_subplot(xlabel=textwrap.fill(x_label, 56), ylabel=textwrap.fill(y_label, 32))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.set_axisbelow(True)
    axes.xaxis.set_major_locator(MaxNLocator(nbins=5, integer=whole_x, min_n_ticks=1))
    if log_y:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter(_PlainLogLabels())
        axes.yaxis.set_minor_formatter(_PlainLogLabels(minor_thresholds=(1, 0.4)))
    return axes


def _finished(axes: Axes) -> Figure:
    figure, count = cast(Figure, axes.figure), len(axes.get_legend_handles_labels()[1])
    if count > 1:
        figure.legend(loc="upper center", ncols=2 if count == 4 else 3, frameon=False, fontsize="small")
    return figure


def _lines(rows: pd.DataFrame, lines: Lines, y_label: str) -> Axes:
    x = "step" if lines.by_step else "epoch"
    axes = _axes(x, y_label, whole_x=True, log_y=lines.log)
    for (name, label), own in zip(lines.labels.items(), (_BLUE, _ORANGE, _GREEN, _RED), strict=False):
        if name in rows:
            known, (colour, style) = rows[[x, name]].dropna(), _LINE_STYLES.get(name, (own, "-"))
            if style == "-":
                axes.plot(known[x], known[name], marker="o" if len(known) < 40 else "", ms=4, color=colour, label=label)
            else:
                axes.axhline(known[name].iloc[-1], linestyle=style, color=colour, label=label)
    if "certificate/level" in lines.labels:
        axes.set_ylim(0, 1.04)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    elif not lines.log and rows.filter(lines.labels).min(axis=None) >= 0:
        axes.set_ylim(0, 1.08 * max(rows.filter(lines.labels).max(axis=None), 1e-30))
    return axes


def _methods(report: Report) -> Axes:
    errors, axes = errors_by_method(report["answer"]), _axes(error_label(report["answer"]), "")
    colours = [_ORANGE if name in report["answer"]["baselines"] else _GREY for name in errors]
    names = [textwrap.fill(name, 20 if len(errors) < 7 else 32) for name in errors]
    axes.bar_label(axes.barh(names, [*errors.values()], 0.6, color=[_BLUE, *colours[1:]]), fmt="%.3g", padding=3)
    if len(errors) >= 7:
        axes.tick_params(axis="y", labelsize="small")
    axes.figure.subplots_adjust(left=0.31 if len(errors) < 7 else 0.39, top=0.98)
    axes.margins(x=0.2)
    axes.invert_yaxis()
    axes.grid(False, axis="y")
    return axes


def _below_the_diagonal(axes: Axes, x: pd.Series, y: pd.Series, below: str, above: str) -> Axes:
    for rows, marker, colour, label in ((y <= x, "o", _BLUE, below), (y > x, "x", _RED, above)):
        axes.scatter(x[rows], y[rows], 16, colour, marker=marker, label=f"{label} ({rows.sum()})")
    top = 1.05 * max(x.max(), y.max(), 1e-30)
    axes.plot([0, top], [0, top], color=_GREY, linewidth=1)
    axes.set(xlim=(0, top), ylim=(0, top))
    return axes


def _against_baseline(report: Report) -> Axes | None:
    graphs, answer = pd.DataFrame(report["graphs"]), report["answer"]
    if not answer["baselines"]:
        return None
    axes = _axes(f"{answer['measure']} of {next(iter(answer['baselines']))}", "of this model")
    errors = graphs["baseline_error"], graphs["unread_error"]
    return _below_the_diagonal(axes, *errors, "the model is no worse", "the baseline is better")


def _worst(report: Report) -> Axes | None:
    if (case := report["worst"]) is None:
        return None
    points = "snapshot" if case["snapshot"] is None else report["node_noun"]
    axes, rows = _axes("", "", whole_x=True), pd.DataFrame(ranked(case))
    axes.set_ylabel(textwrap.fill(worst_channel(report, case), 20))
    grid = cast(Figure, axes.figure).add_gridspec(2, 1, height_ratios=(2, 1))
    axes.set_subplotspec(grid[0])
    axes.tick_params(labelbottom=False)
    below = axes.figure.add_subplot(grid[1], sharex=axes, xlabel=f"{plural(points)}, in the order of the truth")
    below.set_ylabel("wrong" if case["channel"] is None else "error")
    below.spines[["top", "right"]].set_visible(False)
    axes.plot(rows["truth"], color="black", linewidth=1, label="truth")
    for read, colour, label in ((False, _BLUE, "estimate"), (True, _ORANGE, "estimate where read")):
        if len(part := rows[rows["read"] == read]):
            axes.scatter(part.index, part["estimate"], 12, colour, label=label)
            below.vlines(part.index, 0, part["error"], colour)
    below.axhline(0, color=_GREY, linewidth=1)
    for each in (axes, below) if case["channel"] is None else ():
        each.yaxis.set_major_locator(MaxNLocator(integer=True))
    return axes


def _error_by_bound(report: Report) -> Axes:
    graphs, axes = pd.DataFrame(report["graphs"]), _axes(f"bound, in {report['units']}", "RMSE")
    return _below_the_diagonal(axes, graphs["rmse_bound"], graphs["risk"] ** 0.5, "within its bound", "past its bound")


def _scatter_risks(axes: Axes, graphs: pd.DataFrame, column: str) -> Axes:
    holds = graphs["risk"] <= graphs["risk_bound"]
    for rows, marker, colour, label in ((holds, "o", _BLUE, "within its bound"), (~holds, "x", _RED, "past its bound")):
        axes.scatter(graphs[column][rows], np.sqrt(graphs["risk"][rows]), 16, colour, marker=marker, label=label)
    axes.set_ylim(bottom=0)
    return axes


def _risk_by_distance(report: Report) -> Axes:
    axes, graphs = _axes(f"{distance_label(report)} W_x", "RMSE"), pd.DataFrame(report["graphs"]).sort_values("w_x")
    axes.plot(graphs["w_x"], np.sqrt(graphs["risk_bound"]), color=_GREY, label="the paper's bound")
    return _scatter_risks(axes, graphs, "w_x")


def _terms_by_size(report: Report) -> Axes:
    axes, graphs = _axes(plural(report["node_noun"]), "RMSE", whole_x=True), pd.DataFrame(report["graphs"])
    bound, summary = graphs.groupby("nodes")["risk_bound"].mean(), report["summary"]
    floor = summary["teacher_risk"]
    layers = {"+ K W_x": bound, "+ K W_c": floor + summary["lipschitz"] * summary["w_c"], "teacher's risk": floor}
    for (label, top), colour in zip(layers.items(), ("#fbe3c0", "#cfe3f3", "#dddddd"), strict=True):
        axes.bar(bound.index, np.sqrt(top), width=1, color=colour, label=label)
    return _scatter_risks(axes, graphs, "nodes")


def _latents(report: Report) -> Axes:
    axes = _axes("first principal axis", "second")
    for (label, points), colour in zip(report["latents"].items(), (_GREY, _ORANGE, _BLUE), strict=True):
        axes.scatter([x for x, _ in points], [y for _, y in points], 8, colour, alpha=0.6, linewidths=0, label=label)
    return axes


class _Picture(NamedTuple):
    section: str
    key: str  # in TensorBoard, which sorts by it
    caption: str
    draw: Callable[[Report], Axes | None]


PICTURES = (
    _Picture(ANSWER, "answer/all_methods", "Error on unseen {nouns}", _methods),
    _Picture(ANSWER, "answer/each_graph", "Each {noun} against the best baseline", _against_baseline),
    _Picture(ANSWER, "answer/worst_graph", "Truth, estimate and error on the worst {noun}", _worst),
    _Picture(BOUND, "bound/each_graph", "Each {noun} against its bound", _error_by_bound),
    _Picture(PAPER, "paper/error_against_distance", "Error against distance", _risk_by_distance),
    _Picture(PAPER, "paper/error_against_size", "The paper's bound against size", _terms_by_size),
    _Picture(PAPER, "paper/latents", "Latents", _latents),
)


def mapped_cases(report: Report) -> dict[str, Case]:
    """None has maps without positions, or for a target of the whole graph."""
    cases = {TYPICAL_MAPS: report.get("typical"), MAPS: report["worst"]}
    return {key: case for key, case in cases.items() if case and "maps" in case}


@_plain_text
def maps(report: Report) -> dict[str, Figure]:
    """By key; empty if the run has none."""
    return {key: case_maps(report, case) for key, case in mapped_cases(report).items()}


@_plain_text
def pictures(report: Report) -> dict[str, Figure]:
    """By key: the figures that are no line through a metric, and that this run has."""
    drawn = {each.key: each.draw(report) for each in PICTURES if report["teacher"] or each.section != PAPER}
    return maps(report) | {key: _finished(axes) for key, axes in drawn.items() if axes is not None}


@_plain_text
def training_figures(report: Report, curves: Curves) -> dict[str, dict[str, Figure]]:
    """By section and caption."""
    sections: dict[str, dict[str, Figure]] = {name: {} for name in SECTIONS}
    drawn, words = pictures(report), {"noun": report["noun"], "nouns": plural(report["noun"])}
    for key, caption in ((TYPICAL_MAPS, "Maps of a typical unseen {noun}"), (MAPS, "Maps of the worst {noun}")):
        if key in drawn:
            sections[ANSWER][caption.format(**words)] = drawn[key]
    for each in PICTURES:
        if each.key in drawn:
            sections[each.section][each.caption.format(**words)] = drawn[each.key]
    # The first step pays for compiling.
    tables = [pd.DataFrame(rows) for rows in (report["history"], curves.steps, curves.speed[1:] or curves.speed)]
    for caption, lines in LINES.items():
        for rows in tables:
            if (
                lines.on_page
                and rows.columns.isin(lines.labels).any()
                and (report["teacher"] or lines.section != PAPER)
            ):
                y_label = error_label(report["answer"]) if caption == ERRORS else ""
                sections[lines.section][caption] = _finished(_lines(rows, lines, y_label))
    return sections
