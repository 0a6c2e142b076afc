"""Frozen embeddings over seeded splits, beside the simple baselines and the same backbone untrained."""

import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from scipy.sparse.linalg import svds
from torch import Tensor

from lightning_gtl.errors import InputError, listing
from lightning_gtl.gauge.backbone import Backbone
from lightning_gtl.gauge.fewshot.labels import check_task
from lightning_gtl.gauge.graph import Classes, FeatureGraph, dense
from lightning_gtl.gauge.model import Gauge
from lightning_gtl.gauge.probes import area_under_roc, cosines, nearest_prototype
from lightning_gtl.gauge.sampling import seeded
from lightning_gtl.gauge.splits import Split, split_edges, split_labels
from lightning_gtl.gauge.unification import normalised_adjacency
from lightning_gtl.io.silence import silenced

GAUGE, UNTRAINED, CLASSIFY = "GAUGE", "untrained backbone", "classify"
TWO_HOP, RAW, ADAMIC_ADAR = "two-hop features", "features", "Adamic-Adar"
HELD_OUT_EDGES = 0.1
# Past this many entries, the baselines' features are reduced by truncated SVD.
_MOST_DENSE, _REDUCED = 5e7, 128

Scores = dict[str, list[float]]


def untrained(model: Gauge) -> Gauge:
    with seeded(0, torch.device("cpu")):
        return Gauge(Backbone(model.architecture).to(model._device).eval().requires_grad_(False), [])


def plain_features(graph: FeatureGraph) -> np.ndarray:
    """What the baselines read."""
    x = graph.x.astype(np.float32)
    if x.shape[0] * x.shape[1] <= _MOST_DENSE or min(x.shape) <= 2 * _REDUCED:
        return dense(x)
    left, values, _ = svds(x, _REDUCED, v0=np.ones(min(x.shape), np.float32))
    return left * values


def two_hop(adjacency: sp.csr_array, x: np.ndarray) -> Tensor:
    step = normalised_adjacency(adjacency).astype(np.float32)
    return torch.from_numpy(step @ (step @ x))


def few_shot_splits(graph: FeatureGraph, shots: int, splits: int) -> list[Split]:
    found = [split_labels(graph, shots, None, 0)]
    if not len(found[0].test):
        raise InputError(f"{shots} shots take every label of {graph.name}, and leave none to test on")
    with silenced():  # the first has warned of small classes
        return found + [split_labels(graph, shots, None, seed) for seed in range(1, splits)]


def prototype_accuracy(embeddings: Mapping[str, Tensor], graph: FeatureGraph, splits: list[Split]) -> Scores:
    y = np.asarray(graph.y)
    return {
        name: [100 * np.mean(nearest_prototype(z.cpu(), train, y[train])[test] == y[test]) for train, _, test in splits]
        for name, z in embeddings.items()
    }


def few_shot(models: Mapping[str, Gauge], graph: FeatureGraph, shots: int, splits: int) -> Scores:
    """Accuracy of the nearest prototype, in percent."""
    chosen, x = few_shot_splits(graph, shots, splits), plain_features(graph)
    embeddings = {name: model._embed_graph(graph) for name, model in models.items()}
    return prototype_accuracy(
        embeddings | {TWO_HOP: two_hop(graph.adjacency, x - x.mean(axis=0)), RAW: torch.tensor(x)}, graph, chosen
    )


def classified(model: Gauge, graph: FeatureGraph, splits: list[Split]) -> Scores:
    """Accuracy of ``Gauge.classify``, in percent. Nothing if it does not take the task."""
    y = np.asarray(graph.y)
    shown = [np.where(np.isin(np.arange(graph.nodes), split.train), y, -1) for split in splits]
    try:
        check_task(shown[0], graph.nodes)
    except InputError as error:
        warnings.warn(f"{CLASSIFY} is left out: {error}", stacklevel=2)
        return {}
    views = model._views(graph)
    right = (model._chances(views, labels).argmax(1).cpu().numpy() == y for labels in shown)
    return {CLASSIFY: [100 * each[split.test].mean() for each, split in zip(right, splits, strict=True)]}


def link_prediction(models: Mapping[str, Gauge], graph: FeatureGraph, splits: int) -> Scores:
    """AUC in percent. No method sees a held-out edge."""
    x, found = plain_features(graph), dict[str, list[float]]()
    if not np.ptp(x, axis=0).any():
        x = np.random.default_rng(0).standard_normal((graph.nodes, _REDUCED), np.float32)
    for seed in range(splits):
        seen, pairs, linked = split_edges(graph, HELD_OUT_EDGES, seed)
        scores = {name: cosines(model._embed_graph(seen, own_weight=0), pairs) for name, model in models.items()}
        scores[TWO_HOP] = cosines(two_hop(seen.adjacency, x - x.mean(axis=0)), pairs)
        shared = seen.adjacency[pairs[0]] * seen.adjacency[pairs[1]]
        scores[ADAMIC_ADAR] = shared @ (1 / np.log(np.diff(seen.adjacency.indptr).clip(min=2)))
        for name, values in scores.items():
            found.setdefault(name, []).append(100 * area_under_roc(values, linked))
    return found


def task_score(
    outputs: np.ndarray, classes: Classes | None, graph: FeatureGraph, items: np.ndarray
) -> dict[str, float]:
    """The accuracy in percent, or the mean absolute error, of a fine-tuned model's ``outputs`` on the ``items``."""
    if len(outputs) != graph.items:
        raise InputError(f"the model is for labels of {'graphs' if graph.node_graph is None else 'nodes'}")
    if classes is None:
        if graph.numbers is None or graph.numbers.shape != outputs.shape:
            raise InputError(f"the model predicts {outputs.shape[1]} numbers, and those are not {graph.name}'s labels")
        return {"mae": float(np.abs(outputs - graph.numbers)[items].mean())}
    if graph.classes is None or not {*map(str, classes)} & {*map(str, graph.classes)}:
        raise InputError(f"the model predicts the classes {listing(classes)}, and those are not {graph.name}'s labels")
    predicted, true = np.array(classes, str)[outputs.argmax(axis=1)], np.array(graph.classes, str)[np.asarray(graph.y)]
    return {"accuracy": 100 * float(np.mean(predicted[items] == true[items]))}


def summary(scores: Scores, metric: str) -> pd.DataFrame:
    rows = [(name, metric, np.mean(each), np.std(each), len(each)) for name, each in scores.items()]
    return pd.DataFrame(rows, columns=["method", "metric", "mean", "std", "splits"])
