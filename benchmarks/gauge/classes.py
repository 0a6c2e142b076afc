"""``Gauge.classify`` on graphs that it was not pre-trained on: python -m benchmarks.gauge.classes GRAPHS"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.special import log_softmax, softmax
from scipy.stats import rankdata

from benchmarks.gauge.single_views import propagated, view_guesses, with_best
from benchmarks.scenes import show, show_machine
from benchmarks.study import Rows, Steps, quieten
from lightning_gtl.gauge import Gauge, evaluation
from lightning_gtl.gauge.fewshot.head import Head
from lightning_gtl.gauge.graph import FeatureGraph
from lightning_gtl.gauge.probes import logistic_probe, nearest_prototype
from lightning_gtl.gauge.sampling import seeded
from lightning_gtl.gauge.sources import read_graph

OPEN = (
    *("airports_europe", "chameleon_filtered", "computers", "facebook"),
    *("minesweeper", "photo", "pubmed_structure", "texas"),
)
# Do not choose a design by these.
HELD_BACK = ("airports_brazil", "citeseer", "lastfm_asia_structure", "squirrel_filtered", "wisconsin")
SPLITS, _BINS = 10, 10
_BASELINES = ("embedding", "two-hop", "features")


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True).clip(min=1e-12)


def weighted_by_loss(views: list[np.ndarray], train: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    """The views' prototypes, averaged by the shots' leave-one-out loss, at three sharpnesses."""
    wanted, chances, losses = np.eye(labels.max() + 1, dtype=np.float32)[labels], [], []
    telling = wanted @ wanted.sum(axis=0) > 1
    for z in views:
        sums = wanted.T @ z[train]
        scores = z @ _unit(sums).T
        held = np.where(wanted, (z[train] * _unit(sums[labels] - z[train])).sum(axis=1, keepdims=True), scores[train])
        chances.append(softmax(5 * scores, axis=1))
        losses.append(-(log_softmax(5 * held, axis=1) * wanted)[telling].sum() / max(telling.sum(), 1))
    weights = {each: softmax(-each * np.array(losses)) for each in (1, 4, 16)}
    return {f"leave-one-out {each}": np.tensordot(own, chances, 1).argmax(axis=1) for each, own in weights.items()}


def calibration_error(chances: np.ndarray, y: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, over bins of confidence."""
    confidence, right = chances.max(axis=1), chances.argmax(axis=1) == y
    return float(np.abs(np.bincount((confidence * _BINS).astype(int), confidence - right)).sum() / len(y))


def scores(model: Gauge, graph: FeatureGraph) -> Rows:
    y, x, blank = np.asarray(graph.y), evaluation.plain_features(graph), evaluation.untrained(model)
    with seeded(0, torch.device("cpu")):
        blank.weigher = Head(**(model.weigher or Head()).settings)
    views, blank_views = model._views(graph), blank._views(graph)
    plain = [model._embed_graph(graph), evaluation.two_hop(graph.adjacency, x - x.mean(axis=0)), torch.tensor(x)]
    turn = np.pi * rankdata(graph.adjacency.sum(axis=1)) / graph.nodes
    units = [_unit(z - z.mean(axis=0)) for z in (*map(np.asarray, plain), np.c_[np.cos(turn), np.sin(turn)])]
    splits = {
        str(shots): [(train, test) for train, _, test in evaluation.few_shot_splits(graph, shots, SPLITS)]
        for shots in (1, 5)
    }
    # Not the seed 0, whose permutation begins with Minesweeper's mines.
    half = np.union1d(np.random.default_rng([0, 3]).permutation(graph.nodes)[::2], splits["1"][0][0])
    splits["half"] = [(half, np.setdiff1d(np.arange(graph.nodes), half))]
    found = defaultdict(list)
    for shots, (train, test) in ((shots, split) for shots, own in splits.items() for split in own):
        labels = np.where(np.isin(np.arange(graph.nodes), train), y, -1)
        chances = model._chances(views, labels).numpy()
        guesses = {"GAUGE": chances.argmax(axis=1), "untrained": blank._chances(blank_views, labels).argmax(1).numpy()}
        if shots == "5":
            guesses["untrained backbone"] = model._chances(blank_views, labels).argmax(1).numpy()
        guesses |= weighted_by_loss(units, train, y[train])
        guesses |= view_guesses(views, labels) | propagated(graph.adjacency, labels)
        for name, z, unit in zip(_BASELINES, plain, units, strict=False):
            guesses[name] = nearest_prototype(z, train, y[train])
            if shots != "1":
                weights, biases = logistic_probe(unit, train, y[train], y.max() + 1)
                guesses[f"{name}, logistic"] = (unit @ weights.T.astype(np.float32) + biases).argmax(axis=1)
        for name, guess in guesses.items():
            found[shots, name].append(100 * np.mean(guess[test] == y[test]))
        found[shots, "confidence"].append(100 * chances[test].max(axis=1).mean())
        found[shots, "calibration error"].append(100 * calibration_error(chances[test], y[test]))
    rows = [{"shots": shots, "method": name, "score": np.mean(own)} for (shots, name), own in found.items()]
    rows += [{"shots": shots, "method": "GAUGE's deviation", "score": np.std(found[shots, "GAUGE"])} for shots in "15"]
    return [row | {"graph": graph.name} for row in rows]


def summary(rows: pd.DataFrame) -> pd.DataFrame:
    """Graphs down and methods across. The best baseline is chosen for each graph, in hindsight."""
    table = with_best(rows.pivot_table("score", "graph", "method", sort=False))
    table["best"] = table[list(_BASELINES)].max(axis=1)
    table["best logistic"] = table.filter(like=", logistic").max(axis=1)
    sealed = table.index.isin(HELD_BACK)
    means = {"mean, open": table[~sealed].mean(), "mean, held back": table[sealed].mean(), "mean": table.mean()}
    return pd.concat([table[~sealed], table[sealed], pd.DataFrame(means).T]).dropna(axis=1, how="all").round(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Run it again to resume it.")
    parser.add_argument("graphs", type=Path, help="the folder of .npz files that docs/results/gauge.md lists")
    parser.add_argument("--model", type=Path, metavar="FILE", help="default: the bundled model")
    parser.add_argument("--out", type=Path, metavar="DIR", default=Path("runs/gauge-classes"))
    parser.add_argument("--only", nargs="+", metavar="NAME", default=[*OPEN, *HELD_BACK], help="some of the graphs")
    options = parser.parse_args()
    quieten()
    show_machine()
    steps, model, rows = Steps(options.out), Gauge.load(options.model), []
    for name in options.only:
        rows += steps.step(name, scores, model, read_graph(options.graphs / f"{name}.npz"))
    for shots, own in pd.DataFrame(rows).groupby("shots"):
        steps.table(str(shots), table := summary(own).reset_index(names="graph"))
        show(f"Labels a class: {shots}", table)


if __name__ == "__main__":
    main()
