"""The W&B side of a run: its figures, tables, alerts and artifact, and a workspace that arranges them."""

import json
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from lightning_gtl.report.figures import CAPTIONS
from lightning_gtl.report.metrics import EXPANSION_TABLE, GRAPH_TABLE, figure_key

_SECTIONS = {
    "Does it transfer?": {
        "Within the bound": ["certificate/conformal_pass_rate", "certificate/pass_rate"],
        "Certified, and intervals that cover": ["certificate/certified_rate", "certificate/interval_coverage"],
        "RMSE": ["val/rmse", "train/rmse"],
    },
    "Both paths": {
        "Reconstruction": ["train/student", "train/teacher", "val/student", "val/teacher"],
        "Consistency": ["train/consistency", "val/consistency"],
        "Latent distances": ["certificate/w_c", "certificate/w_s", "certificate/w_x"],
    },
    "Expansion and speed": {
        "Pool covered": ["expansion/coverage"],
        "Training graphs": ["expansion/training_graphs", "expansion/added"],
        "Throughput": ["train/samples_per_second"],
    },
}


def media(report: dict[str, Any], figures: dict[str, Figure]) -> dict[str, Any]:
    """For ``run.log``."""
    import wandb

    history = pd.DataFrame(report["history"])
    columns = ["epoch", "expansion/training_graphs", "expansion/coverage", "expansion/added"]
    return {figure_key(caption): wandb.Image(figure, caption=caption) for caption, figure in figures.items()} | {
        GRAPH_TABLE: wandb.Table(dataframe=pd.DataFrame(report["graphs"])),
        EXPANSION_TABLE: wandb.Table(dataframe=history.reindex(columns=columns).dropna()),
    }


def fallen_pass_rate(report: dict[str, Any]) -> str | None:
    """A message if a pass rate has just dropped further below the level than chance explains."""
    level, history = report["level"], report["history"]
    # Both the calibration graphs and the validation graphs are samples.
    variance = level * (1 - level) * (1 / len(report["graphs"]["name"]) + 1 / report["calibration_graphs"])
    floor = level - 2.5 * variance**0.5
    for name in ("certificate/conformal_pass_rate", "certificate/pass_rate"):
        if history[-1][name] < floor and (len(history) == 1 or history[-2][name] >= floor):
            return f"{name} fell to {history[-1][name]:.0%} in epoch {history[-1]['epoch']}; the level is {level:.0%}."
    return None


def model_artifact(name: str, model: Path, report: dict[str, Any]) -> Any:
    import wandb

    artifact = wandb.Artifact(name, type="model", metadata=report["summary"])
    artifact.add_file(str(model), model.name)
    with artifact.new_file("certificate.json") as file:
        json.dump(report, file)
    return artifact


def wandb_workspace(entity: str, project: str) -> Any:
    """A ``wandb_workspaces`` workspace. Its ``save()`` puts it into the project."""
    import wandb_workspaces.reports.v2 as panels
    import wandb_workspaces.workspaces as views

    sections: dict[str, list[Any]] = {
        name: [panels.LinePlot(title=title, x="epoch", y=[*keys]) for title, keys in plots.items()]
        for name, plots in _SECTIONS.items()
    }
    sections["Figures"] = [panels.MediaBrowser(media_keys=[figure_key(caption)], num_columns=1) for caption in CAPTIONS]
    sections["Tables"] = [panels.WeavePanelSummaryTable(table_name=key) for key in (GRAPH_TABLE, EXPANSION_TABLE)]
    return views.Workspace(
        entity=entity,
        project=project,
        name="lightning-gtl",
        sections=[views.Section(name=name, panels=members, is_open=True) for name, members in sections.items()],
    )
