"""``gtl gauge finetune``."""

import copy
import json
from pathlib import Path

import numpy as np
import pandas as pd

from lightning_gtl.cli.gauge.running import configured, run
from lightning_gtl.cli.runs import CONFIG, MODEL, quietly
from lightning_gtl.gauge.evaluation import task_score
from lightning_gtl.gauge.graph import FeatureGraph
from lightning_gtl.gauge.splits import Split
from lightning_gtl.report.tables import write_files
from lightning_gtl.training import checkpoints
from lightning_gtl.training.gauge.adaptation import FinetuneModule
from lightning_gtl.training.gauge.adaptation_data import FinetuneDataModule

_FILES = (MODEL, CONFIG, "predictions.csv", "scores.json")


@quietly()
def finetune(settings: list[str], **flags: object) -> None:
    cli = configured("finetune", FinetuneModule, FinetuneDataModule, settings, flags)
    run(cli, lambda: cli.datamodule.split, _write_outputs, _FILES)


def _write_outputs(module: FinetuneModule, folder: Path, settings: str | None) -> None:
    data = module.trainer.datamodule  # type: ignore[attr-defined]
    keepers = [each for each in module.trainer.checkpoint_callbacks if getattr(each, "monitor", None)]
    if keepers and (best := getattr(keepers[0], "best_model_path", "")):
        module = copy.deepcopy(module)
        module.load_state_dict(checkpoints.read(best, "the best checkpoint")["state_dict"])
    model, graph, split = module.frozen_copy(), data.graph, data.split
    outputs = model._predict_graph(graph).cpu().numpy()
    scores = {
        part: {"labels": len(items), **task_score(outputs, model.classes, graph, items)}
        for part, items in split._asdict().items()
        if len(items)
    }
    contents = model.save, settings or "", _predictions(graph, split, outputs), json.dumps(scores, indent=1) + "\n"
    write_files(folder, dict(zip(_FILES, contents, strict=True)))
    for part, found in scores.items():
        (_, count), (metric, value) = found.items()
        print(f"{part.capitalize()}: {metric} {value:.4g} on {count} labels")
    print(f"Wrote {MODEL}, predictions.csv and scores.json into {folder}")


def _predictions(graph: FeatureGraph, split: Split, outputs: np.ndarray) -> pd.DataFrame:
    table = pd.DataFrame({"node": graph.node_names()} if graph.node_graph is None else {"graph": graph.graph_names()})
    table["split"] = None
    for part, items in split._asdict().items():
        table.loc[items, "split"] = part
    y = np.asarray(graph.y)
    if graph.classes is not None:
        names = np.array([*graph.classes, None], object)
        return table.assign(label=names[y], prediction=names[outputs.argmax(axis=1)], probability=outputs.max(axis=1))
    for target in range(y.shape[1]):
        suffix = f"_{target}" if y.shape[1] > 1 else ""
        table[f"label{suffix}"], table[f"prediction{suffix}"] = y[:, target], outputs[:, target]
    return table
