"""The W&B side of a run: its native charts and tables, alerts and artifact, and a workspace that arranges them."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from lightning_gtl.report.contents import Report, error_label, errors_by_method, ranked, worst_channel
from lightning_gtl.report.figures import mapped_cases, maps
from lightning_gtl.report.layout import ANSWER, BOUND, LINES, PAPER, SECTIONS, TRAINING
from lightning_gtl.report.metrics import EXPANSION_TABLE, GRAPH_TABLE, MAPS, TYPICAL_MAPS, VERDICT_TABLE

if TYPE_CHECKING:
    import wandb
    from wandb_workspaces.workspaces import Workspace


class _Chart(NamedTuple):
    """One of W&B's presets. Titles and columns are the same in every run, so that runs can be overlaid."""

    section: str
    preset: str
    fields: dict[str, str]
    strings: dict[str, str]


def _series(section: str, title: str, x: str) -> _Chart:
    fields = {"step": x, "lineKey": "series", "lineVal": "value"}
    return _Chart(section, "wandb/lineseries/v0", fields, {"title": title, "xname": x})


CHARTS = {
    "answer/all_methods": _Chart(
        ANSWER, "wandb/bar/v0", {"label": "method", "value": "error"}, {"title": "Error on unseen graphs"}
    ),
    "answer/each_graph": _series(ANSWER, "Each graph, beside the best baseline", "rank by error"),
    "answer/worst_graph": _series(ANSWER, "Truth, estimate and error on the worst graph", "rank by truth"),
    "bound/each_graph": _series(BOUND, "Each graph's RMSE and bound", "rank by bound"),
    "paper/error_against_distance": _series(PAPER, "RMSE and the paper's bound", "W_x"),
    "paper/latents": _Chart(PAPER, "wandb/scatter/v0", {"x": "first axis", "y": "second axis"}, {"title": "Latents"}),
}


def _chart_tables(report: Report) -> dict[str, pd.DataFrame]:
    def series(key: str, rows: pd.DataFrame, labels: dict[str, str], kept: list[str]) -> None:
        x = CHARTS[key].fields["step"]
        rows = rows if x in rows else rows.assign(**{x: range(len(rows))})
        lines = [label for column, label in labels.items() if column in rows]
        tables[key] = rows.rename(columns=labels).melt([x, *kept], lines, "series", "value")

    answer, graphs = report["answer"], pd.DataFrame(report["graphs"])
    graphs = graphs.assign(RMSE=graphs["risk"] ** 0.5, paper=graphs["risk_bound"] ** 0.5, W_x=graphs["w_x"])
    methods = pd.DataFrame(errors_by_method(answer).items(), columns=["method", "error"])
    tables = {"answer/all_methods": methods.assign(measure=error_label(answer))}
    labels = {"unread_error": "this model", "baseline_error": "the best baseline", "untrained_error": "before training"}
    series("answer/each_graph", graphs.sort_values("unread_error"), labels, ["name", "nodes"])
    if (case := report["worst"]) is not None:
        rows, labels = pd.DataFrame(ranked(case)), {name: name for name in ("truth", "estimate", "error")}
        rows["channel"] = worst_channel(report, case)
        series("answer/worst_graph", rows, labels, ["name", "snapshot", "channel", "place", "read"])
    labels = {"RMSE": "RMSE", "rmse_bound": "bound"}
    series("bound/each_graph", graphs.sort_values("rmse_bound"), labels, ["name", "nodes", "certified"])
    if report["teacher"]:
        labels = {"RMSE": "RMSE", "paper": "the paper's bound"}
        series("paper/error_against_distance", graphs.sort_values("W_x"), labels, ["name", "nodes"])
        points = [(name, *point) for name, own in report["latents"].items() for point in own]
        tables["paper/latents"] = pd.DataFrame(points, columns=["set", "first axis", "second axis"])
    return tables


def media(report: Report) -> dict[str, object]:
    """For ``run.log``."""
    import wandb

    answer, columns = report["answer"], ["epoch", "expansion/training_graphs", "expansion/coverage", "expansion/added"]
    rounds = pd.DataFrame(report["history"]).reindex(columns=columns).dropna(subset="expansion/coverage")
    found: dict[str, object] = {
        VERDICT_TABLE: wandb.Table(["verdict", "detail"], [[answer["headline"], answer["detail"]]]),
        GRAPH_TABLE: wandb.Table(dataframe=pd.DataFrame(report["graphs"])),
        EXPANSION_TABLE: wandb.Table(dataframe=rounds),
    }
    for key, rows in _chart_tables(report).items():
        _, preset, fields, strings = CHARTS[key]
        found[key] = wandb.plot_table(preset, wandb.Table(dataframe=rows), fields, strings)
    cases = mapped_cases(report)
    for key, figure in maps(report).items():
        found[key] = wandb.Image(figure, caption=f"{cases[key]['name']}, snapshot {cases[key]['snapshot']}")
    return found


def fallen_pass_rate(report: Report) -> str | None:
    """A message if a pass rate has just dropped further below the level than chance explains."""
    level = report["level"]
    history = [entry for entry in report["history"] if "certificate/pass_rate" in entry]
    # A validation that only expanded has nothing new to tell.
    if not history or history[-1] is not report["history"][-1]:
        return None
    # Both the calibration graphs and the validation graphs are samples.
    variance = level * (1 - level) * (1 / len(report["graphs"]["name"]) + 1 / report["calibration_graphs"])
    floor = level - 2.5 * variance**0.5
    for name in ("certificate/conformal_pass_rate", "certificate/pass_rate"):
        if history[-1][name] < floor and (len(history) == 1 or history[-2][name] >= floor):
            return f"{name} fell to {history[-1][name]:.0%} in epoch {history[-1]['epoch']}; the level is {level:.0%}."
    return None


def model_artifact(name: str, model: Path, report: Report) -> "wandb.Artifact":
    import wandb

    artifact = wandb.Artifact(name, type="model", metadata=report["summary"] | {"answer": report["answer"]})
    artifact.add_file(str(model), model.name)
    with artifact.new_file("certificate.json") as file:
        json.dump(report, file)
    return artifact


def wandb_workspace(entity: str, project: str) -> "Workspace":
    """A ``wandb_workspaces`` workspace. Its ``save()`` puts it into the project.

    It needs the extra ``wandb``. Only ``save()`` calls the server.

    Examples:
        >>> import lightning_gtl as gtl
        >>> [section.name for section in gtl.wandb_workspace("my-team", "lightning-gtl").sections]
        [...]
    """
    import wandb_workspaces.reports.v2 as panels
    import wandb_workspaces.workspaces as views

    sections: dict[str, list] = {name: [] for name in SECTIONS}
    sections[ANSWER].append(panels.WeavePanelSummaryTable(table_name=VERDICT_TABLE))
    sections[ANSWER].append(panels.MediaBrowser(media_keys=[TYPICAL_MAPS, MAPS], num_columns=1))
    for key, (section, preset, fields, strings) in CHARTS.items():
        query = {"summaryTable": {"tableKey": f"{key}_table"}}
        chart = panels.CustomChart(query=query, chart_name=preset, chart_fields=fields, chart_strings=strings)
        sections[section].append(chart)
    for title, lines in LINES.items():
        x = "trainer/global_step" if lines.by_step else "epoch"
        sections[lines.section].append(panels.LinePlot(title=title, x=x, y=[*lines.labels], log_y=lines.log))
    for section, key in ((BOUND, GRAPH_TABLE), (TRAINING, EXPANSION_TABLE)):
        sections[section].append(panels.WeavePanelSummaryTable(table_name=key))
    members = [views.Section(name=name, panels=own, is_open=name != PAPER) for name, own in sections.items()]
    return views.Workspace(entity=entity, project=project, name="lightning-gtl", sections=members)
