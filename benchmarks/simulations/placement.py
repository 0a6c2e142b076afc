"""``rank_sensors`` beside PySensors' QR placement and random sensors. It needs the extra ``peers``."""

import argparse

import numpy as np
import pandas as pd
from pysensors import SSPOR
from pysensors.basis import SVD

import lightning_gtl as gtl
from benchmarks.scenes import show
from benchmarks.simulations.one_graph_fields import FIELDS

TRAINING, TEST, SENSORS, DRAWS, NOISE = (30, 300), 200, (5, 15), 20, 0.01
RIDGES = (1e-4, 1e-3, 1e-2, 1e-1)


def error(sensors: np.ndarray, seen: np.ndarray, unseen: np.ndarray) -> float:
    """Of conditioning on the covariance of the ``seen`` snapshots, with the best ridge in hindsight."""
    before, truth = seen - seen.mean(axis=0), unseen - seen.mean(axis=0)
    variance, covariance = before.var(axis=0).mean(), before[:, sensors].T @ before / len(before)
    readings = (truth + NOISE * variance**0.5 * np.random.default_rng(0).standard_normal(truth.shape))[:, sensors]
    among = (covariance[:, sensors] + ridge * variance * np.eye(len(sensors)) for ridge in RIDGES)
    return min(np.sqrt(np.mean((readings @ np.linalg.solve(each, covariance) - truth) ** 2)) for each in among)


def compared(graph: gtl.Graph, seen: np.ndarray, unseen: np.ndarray, count: int) -> dict[str, float]:
    predictor, rng = gtl.Predictor.load(), np.random.default_rng(0)
    ranked = predictor.rank_sensors(graph, count, history=seen)
    peer = SSPOR(SVD(count, random_state=0), n_sensors=count).fit(seen - seen.mean(axis=0), quiet=True, seed=0)
    placements = {
        "rank_sensors": ranked["node"].to_numpy(),
        "PySensors": peer.get_selected_sensors(),
        "without snapshots": predictor.rank_sensors(graph, count)["node"].to_numpy(),
    }
    random = np.mean([error(rng.permutation(graph.nodes)[:count], seen, unseen) for _ in range(DRAWS)])
    ratios = {name: error(each, seen, unseen) / random for name, each in placements.items()}
    left = ratios["rank_sensors"] * random / np.sqrt(np.mean((unseen - seen.mean(axis=0)) ** 2))
    return ratios | {"error left over the expected": left / ranked["error_left"].iloc[-1]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=100)
    rng, rows = np.random.default_rng(parser.parse_args().seed), {}
    for name, simulate in FIELDS.items():
        graph = simulate(max(TRAINING) + TEST, rng)
        values = np.asarray(graph.target, dtype=np.float64)[..., 0]
        for snapshots in TRAINING:
            for count in SENSORS:
                rows[name, snapshots, count] = compared(graph, values[-TEST - snapshots : -TEST], values[-TEST:], count)
    logarithms = np.log(pd.DataFrame(rows).T.rename_axis(["field", "snapshots", "sensors"]))
    for level in logarithms.index.names:
        show("The RMSE over that of random sensors:", np.exp(logarithms.groupby(level).mean()).reset_index())
    show("Of all:", [np.exp(logarithms.mean())])


if __name__ == "__main__":
    main()
