"""The parts of the study. Each gives rows of case, method and score, one for each split."""

from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import seed_everything

from benchmarks.gauge.gin import gin_score
from benchmarks.study import Rows, Steps
from lightning_gtl.cli.gauge import gauge
from lightning_gtl.gauge import FinetuneDataModule, FinetuneModule, Gauge, evaluation
from lightning_gtl.gauge.graph import FeatureGraph
from lightning_gtl.gauge.losses import Scatter
from lightning_gtl.gauge.probes import area_under_roc, logistic_probe, nearest_prototype
from lightning_gtl.gauge.sources import read_graph
from lightning_gtl.gauge.unification import FeatureMap
from lightning_gtl.training.gauge.trials import EPOCHS, finetuned_score

SPLITS = 10
PRETRAINING = ("cora", "actor", "tolokers", "airports_usa", "cornell")
UNSEEN = ("photo", "facebook", "chameleon_filtered", "texas", "minesweeper", "airports_brazil")
GAUGE, UNTRAINED, PUBLISHED = "GAUGE", "GAUGE, untrained", "published form"
GIN, DESCRIBED_GIN = "GIN", "GIN, with descriptors"
# The stand-in has one split, and a run on it is long.
ZINC_SEEDS, ZINC_EPOCHS = {GIN: 3, DESCRIBED_GIN: 3, GAUGE: 3, UNTRAINED: 3, PUBLISHED: 1}, 10
# An epoch of the GIN costs a fraction of ours, so it gets more of them.
GIN_EPOCHS_PER_EPOCH = 4


class NoBackbone(Gauge):
    """The unified features, as the bundled backbone gets them."""

    def _embed_graph(self, graph: FeatureGraph, own_weight: float | None = None) -> torch.Tensor:
        unification = FeatureMap.fit(graph, self.architecture.width)
        own, diffused = unification.apply(graph)
        return torch.from_numpy(diffused + (unification.own_weight if own_weight is None else own_weight) * own)


class Bench(Steps):
    def __init__(self, graphs: Path, out: Path) -> None:
        super().__init__(out)
        self.graphs = graphs

    def graph(self, name: str) -> FeatureGraph:
        return read_graph(self.graphs / f"{name}.npz")

    @cached_property
    def backbones(self) -> dict[str, Gauge]:
        """The published form is pre-trained here, on the bundled model's graphs and for as many steps."""
        folder = self.out / "published"
        if not (folder / "model.safetensors").exists():
            graphs = [str(self.graphs / f"{name}.npz") for name in PRETRAINING]
            gauge(["pretrain", *graphs, "--config=published-cpu", f"--out={folder}", "--ckpt_path=last"])
        ours, published = Gauge.load(), Gauge.load(folder / "model.safetensors")
        untrained = evaluation.untrained
        return {
            GAUGE: ours,
            UNTRAINED: untrained(ours),
            PUBLISHED: published,
            f"{PUBLISHED}, untrained": untrained(published),
        }

    @cached_property
    def frozen(self) -> dict[str, Gauge]:
        return self.backbones | {"unified features": NoBackbone.load()}

    def scores(self, part: str, case: str, work: Callable[..., Mapping[str, list[float]]], *arguments: Any) -> Rows:
        def rows() -> Rows:
            found = work(*arguments).items()
            return [{"case": case, "method": name, "score": float(each)} for name, own in found for each in own]

        return self.step(f"{part} {case}", rows)

    def finetuned(
        self, method: str, graph: FeatureGraph, seeds: range, epochs: int, data: dict[str, Any]
    ) -> dict[str, list[float]]:
        found = []
        for seed in seeds:
            seed_everything(seed, verbose=False)
            if method in (GIN, DESCRIBED_GIN):
                found.append(gin_score(FinetuneDataModule(graph, seed=seed, **data), GIN_EPOCHS_PER_EPOCH * epochs))
                continue
            self.backbones[method].save(path := self.out / "steps" / f"{method}.safetensors")
            found.append(finetuned_score(FinetuneModule(path), FinetuneDataModule(graph, seed=seed, **data), epochs))
        return {method: found}


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-12)


def _probes(bench: Bench, graph: FeatureGraph, shots: int) -> dict[str, list[float]]:
    splits, y, x = (
        evaluation.few_shot_splits(graph, shots, SPLITS),
        np.asarray(graph.y),
        evaluation.plain_features(graph),
    )
    smoothed = _unit(evaluation.two_hop(graph.adjacency, _unit(x)).numpy())
    embeddings = {name: model._embed_graph(graph).numpy() for name, model in bench.frozen.items()}
    found = evaluation.prototype_accuracy(
        {"two-hop, prototype": evaluation.two_hop(graph.adjacency, x - x.mean(axis=0))}, graph, splits
    )
    for name, z in (embeddings | {"two-hop": _unit(smoothed - smoothed.mean(axis=0))}).items():
        fits = (logistic_probe(z, train, y[train], y.max() + 1) for train, *_ in splits)
        right = ((z @ weights.T + biases).argmax(axis=1) == y for weights, biases in fits)
        found[f"{name}, logistic"] = [100 * each[test].mean() for each, (*_, test) in zip(right, splits, strict=True)]
    return found


def few_shot(bench: Bench) -> Rows:
    rows = []
    for graph in map(bench.graph, ("photo", "facebook")):
        for shots in (1, 5):
            case, data = f"{graph.name} {shots}-shot", {"shots": shots}
            for method in bench.backbones:
                rows += bench.scores(method, case, bench.finetuned, method, graph, range(SPLITS), EPOCHS, data)
            rows += bench.scores("probes", case, _probes, bench, graph, shots)
    return rows


def frozen(bench: Bench) -> Rows:
    graphs = map(bench.graph, UNSEEN)
    return [
        row
        for each in graphs
        for row in bench.scores("frozen", each.name, evaluation.few_shot, bench.frozen, each, 5, SPLITS)
    ]


def links(bench: Bench) -> Rows:
    graphs = map(bench.graph, ("facebook", "pubmed_structure", "photo"))
    return [
        row
        for each in graphs
        for row in bench.scores("links", each.name, evaluation.link_prediction, bench.frozen, each, SPLITS)
    ]


def _transfer(bench: Bench, graph: FeatureGraph) -> dict[str, list[float]]:
    y, found, splits = np.asarray(graph.y), {}, evaluation.few_shot_splits(graph, 5, SPLITS)
    for name, model in bench.backbones.items():
        z, errors = model._embed_graph(graph), model._graph_errors(graph).numpy()
        found[f"effective rank: {name}"], found[f"Dirichlet error: {name}"] = (
            [float(Scatter.of(z).effective_rank())],
            [np.nanmean(errors)],
        )
        tests = [(train, test[~np.isnan(errors[test])]) for train, _, test in splits]
        found[f"its AUC for a wrong class: {name}"] = [
            area_under_roc(errors[test], (nearest_prototype(z, train, y[train]) != y)[test]) for train, test in tests
        ]
    return dict(sorted(found.items()))


def transfer(bench: Bench) -> Rows:
    return [row for name in UNSEEN[:3] for row in bench.scores("transfer", name, _transfer, bench, bench.graph(name))]


def _graph_task(bench: Bench, name: str, splits: dict[str, int], epochs: int, data: dict[str, Any]) -> Rows:
    graph, rows = bench.graph(name), []
    for method, count in splits.items():
        own = data | {"descriptors": False} if method in (GIN, PUBLISHED) else data
        # By seed, so that little is lost if the run stops.
        for seed in range(count):
            arguments = method, graph, range(seed, seed + 1), epochs, own
            rows += bench.scores(f"{method} {seed}", name, bench.finetuned, *arguments)
    return rows


def graphs(bench: Bench) -> Rows:
    splits = dict.fromkeys((GIN, GAUGE, UNTRAINED, PUBLISHED), SPLITS)
    csl = _graph_task(bench, "csl", splits, EPOCHS, {"eigenvectors": 16, "descriptors": False, "batch_size": 16})
    return csl + _graph_task(bench, "mutag", splits | {DESCRIBED_GIN: SPLITS}, EPOCHS, {})


def zinc(bench: Bench) -> Rows:
    return _graph_task(bench, "zinc12k_rebuilt", ZINC_SEEDS, ZINC_EPOCHS, {"batch_size": 64})


PARTS = {part.__name__: part for part in (frozen, links, few_shot, transfer, graphs, zinc)}
