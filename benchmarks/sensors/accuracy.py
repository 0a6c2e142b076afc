"""The bundled model on real sensor networks, beside each one's best classical method, chosen in hindsight."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import lightning_gtl as gtl
from benchmarks.scenes import show
from benchmarks.sensors.peers import estimates
from benchmarks.sensors.tasks import CONDITIONS, LONGEST_HISTORY, SIGNALS, Network, geometric_mean, real_networks, rmse


def best_peers(network: Network) -> dict[str, tuple[str, float]]:
    """By condition, the method with the least RMSE over the network's tasks, and that RMSE."""
    found = [estimates(task, network.past[-LONGEST_HISTORY:]) for task in network.tasks]
    best, errors = {}, {}
    for condition, by_task in zip(CONDITIONS, zip(*found, strict=True), strict=True):
        for name in by_task[0]:
            errors[name] = geometric_mean(
                [rmse(own[name], task) for own, task in zip(by_task, network.tasks, strict=True)]
            )
        best[condition] = min(errors.items(), key=lambda pair: pair[1])
    return best


def scores(predictor: gtl.Predictor, network: Network, condition: str) -> dict[str, float]:
    rows = []
    for task in network.tasks:
        history = task.history if condition == "history" else None
        found = predictor.predict(task.operator, task.readings, history, task.positions)
        error, inside = rmse(found.values, task), (found.low <= task.truth) & (task.truth <= found.high)
        bound = found.certificate.bound_unread
        rows.append((error, inside.sum() / (~np.isnan(task.truth)).sum(), bound is not None, error <= (bound or 0)))
    errors, *rates = zip(*rows, strict=True)
    means = {name: sum(each) / len(rows) for name, each in zip(("coverage", "certified", "held"), rates, strict=True)}
    return {"rmse": geometric_mean(list(errors)), **means}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("signals", type=Path, metavar="DIR", help=SIGNALS)
    parser.add_argument("--model", type=Path, metavar="FILE", help="default: the bundled one")
    options, rows = parser.parse_args(), list[dict[str, Any]]()
    predictor = gtl.Predictor.load(options.model)
    for network in real_networks(options.signals):
        for condition, (peer, error) in best_peers(network).items():
            found = scores(predictor, network, condition)
            row = {"network": network.name, "condition": condition, "best peer": peer, "its RMSE": error}
            rows.append(row | found | {"ratio": found["rmse"] / error})
    show("RMSE at the unread nodes, and its ratio to the best peer's", table := pd.DataFrame(rows))
    means = {"ratio": geometric_mean} | dict.fromkeys(("coverage", "certified", "held"), "mean")
    show("Means", table.groupby("condition").agg(means).reset_index())


if __name__ == "__main__":
    main()
