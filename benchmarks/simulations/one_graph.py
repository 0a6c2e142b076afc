"""The default model on one graph with fixed sensors, beside a Gaussian and kernel ridge at their best in hindsight."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

import lightning_gtl as gtl
from benchmarks.simulations import protocol
from benchmarks.simulations.one_graph_fields import FIELDS
from benchmarks.study import Rows

# The field, its training snapshots, its sensors, and the window.
CASES = (
    ("pipes", 2000, 6, 0),
    ("pipes", 80, 8, 0),
    ("front", 2000, 5, 0),
    ("front", 80, 8, 0),
    ("transport", 500, 16, 0),
    ("helmholtz", 300, 16, 0),
    ("heat", 800, 12, 0),
    ("weather", 600, 12, 0),
    ("weather", 600, 12, 3),
)
_TESTED, _WINDOW, _RELATIVE_NOISE, _STEPS = 320, 16, 0.01, 640
_NUGGETS, _WIDTHS, _RIDGES = (1, 3, 10, 30, 100, 300, 1000), (0.03, 0.1, 0.3, 1), (1e-3, 0.03, 1)


def _peers(graph: gtl.Graph, tested: gtl.Graph, readings: np.ndarray, noise: float) -> dict[str, float]:
    """Dense, in double precision, and on all training snapshots."""
    mean, read = graph.target.mean(axis=0, dtype=float), ~np.isnan(readings[0])
    rows, given = graph.target - mean, (readings - mean)[:, read]
    inputs, rows = rows[:, read], rows.reshape(len(rows), -1)

    def error(estimate: np.ndarray) -> float:
        return protocol.rmse(mean + estimate.reshape(readings.shape), tested, readings)

    among, cross = inputs.T @ inputs / len(rows), inputs.T @ rows / len(rows)
    gains = (np.linalg.solve(among + each * noise**2 * np.eye(len(among)), cross) for each in _NUGGETS)
    gain = min(gains, key=lambda each: error(given @ each))
    anchors = inputs + np.random.default_rng(0).normal(0, noise, inputs.shape)
    own, other = (cdist(each, anchors, "seuclidean", V=anchors.var(axis=0)) ** 2 for each in (anchors, given))
    missed, errors = rows - anchors @ gain, [error(given @ gain)]
    for width, ridge in product(np.multiply(_WIDTHS, own.mean()), _RIDGES):
        weights = np.linalg.solve(np.exp(-own / width) + ridge * np.eye(len(own)), np.exp(-other / width).T)
        errors.append(error(given @ gain + weights.T @ missed))
    return {"gaussian": errors[0], "kernel ridge": min(errors)}


def verdicts(found: list[gtl.Prediction], truths: list[np.ndarray], readings: list[np.ndarray]) -> dict[str, float]:
    """Of the unread values."""
    slacks, covered = [], []
    for own, truth, unread in zip(found, truths, map(np.isnan, readings), strict=True):
        error = np.sqrt(np.square(own.values - truth).sum(axis=-1)[unread.all(axis=-1)].mean())
        slacks.append((own.certificate.bound_unread or np.nan) / error)
        covered.append(((own.low <= truth) & (truth <= own.high))[unread].mean())
    slack = pd.Series(slacks)
    rates = {"certified": slack.notna().mean(), "wrong": (slack < 1).mean(), "coverage": np.mean(covered)}
    return {name: float(value) for name, value in (rates | {"bound/rmse": slack.median()}).items()}


def _measured(field: str, count: int, sensors: int, window: int, path: Path) -> Rows:
    whole = FIELDS[field](count + _TESTED, rng := np.random.default_rng([11, count]))
    graph, tested = (gtl.Graph(whole.operator, each) for each in np.split(whole.target, [count]))
    noise = _RELATIVE_NOISE * float(graph.target.var(axis=0).mean()) ** 0.5
    meters = gtl.Meters(nodes=rng.permutation(graph.nodes)[:sensors].tolist(), noise=(noise,))
    module, data = gtl.DualPathModule(), gtl.GraphDataModule([graph], meters, window=window)
    protocol.fit(module, data, None, 0, callbacks=gtl.CertificateCallback(), max_steps=_STEPS, limit_val_batches=0)
    module.save_model(path)
    predictor, readings = gtl.Predictor.load(path), meters.read(tested.target, graph.unit, rng)
    row = {"field": field, "snapshots": count, "sensors": sensors, "window": window}
    row |= {"ours": protocol.rmse(predictor.predict(graph, readings).values, tested, readings)}
    row |= _peers(graph, tested, readings, noise) | {
        "network's share": module.network.domain.get_buffer("shares").item()
    }
    lost = np.where(np.arange(graph.nodes)[:, None] == meters.nodes_among(graph.nodes)[0], np.nan, readings)
    rows = []
    for name, given, size in (
        ("16 snapshots", readings, _WINDOW),
        ("1", readings, 1),
        ("a sensor lost", lost, _WINDOW),
    ):
        parts = [slice(start, start + size) for start in range(window, _TESTED - size + 1, max(size, 3))]
        earlier = [given[part.start - window : part.start] if window else None for part in parts]
        found = [predictor.predict(graph, given[part], own) for part, own in zip(parts, earlier, strict=True)]
        tried = verdicts(found, [tested.target[part] for part in parts], [given[part] for part in parts])
        rows.append(row | {"verdict on": name} | tried)
    return rows


def main() -> None:
    (options, steps), rows = protocol.started(__doc__, seconds=0), []
    for case in CASES:
        name = "-".join(map(str, ("one-graph", *case)))
        rows += steps.step(name, _measured, *case, options.out / f"{name}.safetensors")
    steps.table("one-graph", rows, "One graph")


if __name__ == "__main__":
    main()
