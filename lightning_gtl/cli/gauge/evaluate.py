"""``gtl gauge evaluate``."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lightning_gtl.cli.notices import plain_warnings, say
from lightning_gtl.cli.outputs import check_outputs
from lightning_gtl.errors import require_at_least
from lightning_gtl.gauge import evaluation
from lightning_gtl.gauge.evaluation import GAUGE, UNTRAINED, Scores, summary
from lightning_gtl.gauge.graph import FeatureGraph, with_numbers
from lightning_gtl.gauge.model import Gauge
from lightning_gtl.gauge.sources import read_graph
from lightning_gtl.gauge.splits import labelled
from lightning_gtl.io.silence import silenced
from lightning_gtl.report.tables import write_files

_SHOTS, _SCORES = 5, "scores.csv"


def evaluate(
    graph: Path, model: Path | None, task: str | None, shots: int | None, splits: int, out: Path | None, **tables: Any
) -> None:
    require_at_least(1, splits=splits)
    if out is not None:
        check_outputs([graph, tables["features"], model], out, [_SCORES])
    with plain_warnings():
        gauge, data = Gauge.load(model), read_graph(graph, **tables)
        if data.name in gauge.pretrained_on:
            say(f"Note: the model was pre-trained on a graph named {data.name}, so this one may not be unseen")
        title, table = _scored(gauge, data, task, shots, splits)
    say(title, *table.to_string(index=False, float_format="{:.4g}".format).split("\n"))
    if out is not None:
        write_files(out, {_SCORES: table})


def _scored(
    model: Gauge, graph: FeatureGraph, task: str | None, shots: int | None, splits: int
) -> tuple[str, pd.DataFrame]:
    models = {GAUGE: model, UNTRAINED: evaluation.untrained(model)}
    if task == "links" or (task is None and graph.y is None and shots is None):
        title = f"Zero-shot links of {graph.name}, with {evaluation.HELD_OUT_EDGES:.0%} of the edges held out"
        return title, summary(evaluation.link_prediction(models, graph, splits), "auc")
    if model.tuned is not None and model.classes is None:
        graph = with_numbers(graph)
    known = labelled(graph)
    if model.tuned is not None and shots is None:
        stored = known[:0] if graph.split is None else known[graph.split[known] == 2]
        which = "stored test labels" if len(stored) else "labels, including any that it was fine-tuned on"
        items = stored if len(stored) else known
        outputs = model._predict_graph(graph).numpy()
        ((metric, value),) = evaluation.task_score(outputs, model.classes, graph, items).items()
        return f"The fine-tuned model on {len(items)} {which}", summary({GAUGE: [value]}, metric)
    if graph.node_graph is None:
        shots = _SHOTS if shots is None else shots
        title = f"{shots}-shot classes of {graph.name}, by the nearest prototype of frozen embeddings, and by classify"
        scores = evaluation.few_shot(models, graph, shots, splits)
        with silenced():  # it has warned of small classes
            chosen = evaluation.few_shot_splits(graph, shots, splits)
        return title, summary(scores | evaluation.classified(model, graph, chosen), "accuracy")
    metric = "mae" if graph.classes is None else "accuracy"
    return f"Fine-tuned on each split of {graph.name}", summary(_finetuned(models, graph, shots, splits), metric)


def _finetuned(models: dict[str, Gauge], graph: FeatureGraph, shots: int | None, splits: int) -> Scores:
    # Late, so that the other tasks do without Lightning.
    from lightning.pytorch import seed_everything
    from tqdm import trange

    from lightning_gtl.cli.runs import quietly
    from lightning_gtl.gauge import FinetuneDataModule, FinetuneModule
    from lightning_gtl.training.gauge.trials import finetuned_score

    found: Scores = {name: [] for name in (*models, "constant guess")}
    with tempfile.TemporaryDirectory() as folder, quietly():
        for seed in trange(splits, desc="Splits", disable=None):
            data = FinetuneDataModule(graph, shots=shots, seed=seed)
            data.test_dataloader()  # refuses a split without test labels, before the training
            for name, model in models.items():
                seed_everything(seed, verbose=False)
                model.save(path := Path(folder) / "model")
                found[name].append(finetuned_score(FinetuneModule(path), data))
            seen = data.labels[data.split.train]
            guess = np.median(seen, axis=0) if graph.classes is None else np.bincount(seen)
            outputs = np.broadcast_to(guess, (graph.items, len(guess)))
            found["constant guess"] += evaluation.task_score(outputs, graph.classes, graph, data.split.test).values()
    return found
