"""The equivalents of the paper's figures 5 to 8."""

import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

from benchmarks.study import stacked_bound


def accuracy(graphs: pd.DataFrame) -> Figure:
    figure = Figure((15, 4.5), layout="constrained")
    by_size, ranking, by_family = figure.subplots(1, 3)
    order = graphs.groupby("method").risk.mean().sort_values()
    sizes = graphs.pivot_table("risk", "nodes", "method")[order.index] ** 0.5
    sizes.plot(ax=by_size, marker="o", ms=3, loglog=True, ylabel="RMSE", color=colormaps["Paired"](range(len(order))))
    by_size.legend(fontsize="x-small", ncols=2)
    order[::-1].plot.barh(ax=ranking, xlabel="risk", ylabel="")
    ranking.locator_params(axis="x", nbins=5)
    graphs.pivot_table("risk", "method", "family").loc[order.index[::-1]].plot.barh(
        ax=by_family, xlabel="risk", ylabel=""
    )
    return figure


def risk_by_distance(graphs: pd.DataFrame) -> Figure:
    figure = Figure((11, 4), layout="constrained")
    for axes, (method, own) in zip(figure.subplots(1, 2), graphs.groupby("method"), strict=True):
        for family, rows in own.groupby("family"):
            axes.scatter(rows.w_s + rows.w_x, rows.risk, 14, label=family)
        axes.set(title=method, xlabel="W_s + W_x", ylabel="risk", yscale="log")
        axes.legend()
    return figure


def terms_and_pass_rates(graphs: pd.DataFrame) -> Figure:
    figure = Figure((14, 8), layout="constrained")
    for (bars, rates), (method, own) in zip(
        figure.subplots(2, 2, width_ratios=[2, 1]), graphs.groupby("method"), strict=True
    ):
        means = own.groupby(["family", "nodes"]).mean(numeric_only=True)
        terms = pd.DataFrame(
            {"teacher's risk": means.teacher_floor, "K W_s": means.k * means.w_s, "K W_x": means.k * means.w_x}
        )
        terms.plot.bar(ax=bars, stacked=True, title=method, xlabel="", ylabel="risk", fontsize="x-small")
        bars.scatter(range(len(means)), means.risk, 14, "black", zorder=3, label="mean risk")
        bars.legend()
        means.teacher_access_pass.unstack("family").plot(ax=rates, marker="o", ylabel="pass rate", ylim=(-0.05, 1.05))
    return figure


def bound_by_size(graphs: pd.DataFrame) -> Figure:
    figure = Figure((14, 7.5), layout="constrained")
    for axes, (labels, own) in zip(
        figure.subplots(2, 3, sharey="row").flat, graphs.groupby(["method", "family"]), strict=True
    ):
        stacked_bound(axes, own)
        axes.set_title(", ".join(labels))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=7)
    return figure
