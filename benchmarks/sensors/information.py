"""Whether more information ever hurts: positions on a smooth field, a dense graph, or a history of another regime."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

import lightning_gtl as gtl
from benchmarks.scenes import show
from benchmarks.sensors.peers import distance_kernels, kriged
from benchmarks.sensors.tasks import geometric_mean, rmse, unseen_tasks
from lightning_gtl.domains.sensors.tasks import Task

Rng = np.random.Generator


def waves(rng: Rng, noise: float) -> Task:
    """30 to 300 stations on a field of unit variance that has no roughness at all."""
    nodes = round(30 * 10 ** rng.random())
    positions = rng.random((nodes, 2))
    times = np.arange(rng.choice([1, 24, 48]))[:, None]
    reach = rng.uniform(1.5, 5)
    phases = (positions @ rng.normal(0, reach, 2) + times / rng.uniform(3, 30) + rng.uniform(0, 7) for _ in range(12))
    field = sum(map(np.sin, phases)) / 6**0.5 + noise * rng.standard_normal((len(times), nodes))
    distances = cdist(positions, positions)
    graph = distances <= np.sort(distances, axis=1)[:, 6:7]
    read = rng.permutation(nodes) < rng.uniform(0.3, 0.6) * nodes
    return Task(
        "",
        gtl.Graph(graph | graph.T).operator,
        positions,
        None,
        np.where(read, field, np.nan),
        np.where(read, np.nan, field),
    )


def against_kriging(predictor: gtl.Predictor, rng: Rng, noise: float, gaussian: bool) -> float:
    task = waves(rng, noise)
    positions = np.asarray(task.positions)
    kernels, distances = [*distance_kernels(positions)], cdist(positions, positions)
    if gaussian:
        kernels += [np.exp(-((distances / length) ** 2)) for length in np.geomspace(0.1, 2, 8)]
    found = predictor.predict(task.operator, task.readings, positions=positions)
    return rmse(found.values, task) / rmse(kriged(kernels, task.readings), task)


def against_weighted_mean(predictor: gtl.Predictor, rng: Rng) -> float:
    """Every pair has an edge, with a Gaussian similarity, and there are no positions."""
    task = waves(rng, rng.choice([0.05, 0.3]))
    distances = cdist(*2 * [np.asarray(task.positions)])
    similarity = np.exp(-((distances / (distances.std() * rng.uniform(0.5, 1.5))) ** 2)) + 1e-12
    mean = np.nan_to_num(task.readings) @ similarity / (~np.isnan(task.readings) @ similarity)
    return rmse(predictor.predict(similarity, task.readings).values, task) / rmse(mean, task)


def histories(task: Task, rng: Rng) -> Iterator[tuple[str, np.ndarray]]:
    history = np.asarray(task.history)
    mean = np.nan_to_num(np.ma.masked_invalid(history).mean(0).filled(np.nan), nan=np.nanmean(history))
    yield "its own", history
    yield "a far wilder one", mean + 8 * (history - mean) + 4 * np.nanstd(history) * rng.standard_normal(history.shape)
    yield "a far calmer one", mean + (history - mean) / 8
    yield "one of other stations", history[:, rng.permutation(history.shape[1])]


def against_no_history(predictor: gtl.Predictor, task: Task, rng: Rng) -> dict[str, float]:
    def error(history: np.ndarray | None) -> float:
        return rmse(predictor.predict(task.operator, task.readings, history, task.positions).values, task) + 1e-9

    alone = error(None)
    return {f"History: {name}, against none": error(history) / alone for name, history in histories(task, rng)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=24, help="for each row")
    parser.add_argument("--seed", type=int, default=4000)
    options = parser.parse_args()
    predictor = gtl.Predictor.load()
    trials: dict[str, Callable[[gtl.Predictor, Rng], float]] = {
        f"Smooth, noise {noise}, against {name}": partial(against_kriging, noise=noise, gaussian=gaussian)
        for noise in (0.01, 0.1)
        for name, gaussian in (("Matérn kriging", False), ("kriging with Gaussian kernels too", True))
    }
    trials["Dense similarities, against their weighted mean"] = against_weighted_mean
    rows = []
    for index, task in enumerate(unseen_tasks(options.sites, seed=options.seed)):
        draw = partial(np.random.default_rng, [options.seed, index])
        rows.append(
            {name: each(predictor, draw()) for name, each in trials.items()}
            | against_no_history(predictor, task, draw())
        )
    table = [
        {"case": name, "geometric mean": geometric_mean(ratios), "worst": ratios.max()}
        for name, ratios in pd.DataFrame(rows).items()
    ]
    show("The bundled model's RMSE at the unread nodes, over the rival's:", table)


if __name__ == "__main__":
    main()
