"""GAUGE and the dual path: whether the Dirichlet error finds the worst buses, and GAUGE as the teacher."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
import yaml
from scipy.sparse.csgraph import shortest_path
from scipy.stats import spearmanr

import lightning_gtl as gtl
from benchmarks.scenes import Scene, phasors, published_networks, show, show_machine
from benchmarks.study import Rows, Steps, quieten
from lightning_gtl.cli.fit import certificate_callback, configure
from lightning_gtl.cli.gauge.substructures import grid_graph
from lightning_gtl.domains.power.feeders import generate_feeders
from lightning_gtl.domains.power.pandapower_net import read_network
from lightning_gtl.gauge import Gauge
from lightning_gtl.gauge.evaluation import untrained
from lightning_gtl.report.contents import Report

FEEDERS, DRAWS, SNAPSHOTS, METERED, WORST = 40, 8, 16, 0.3, 0.1
TEACHERS = {"Chebyshev": None, "GAUGE": {"class_path": "lightning_gtl.gauge.GaugeTeacher"}}


def networks() -> Iterator[tuple[str, Any]]:
    for feeder in generate_feeders(FEEDERS, 1, gtl.FeederFamily(), 2026):
        yield "feeders", feeder.to_pandapower()
    yield from published_networks().items()


def worst_buses() -> Rows:
    """Each bus's RMSE over random meter places, against what might predict it."""
    estimator, model, rng, rows = gtl.Estimator.load(), Gauge.load(), np.random.default_rng(0), []
    for name, net in networks():
        network, prepared, squares, margins = read_network(net), estimator.prepare(net), [], []
        for _ in range(DRAWS):
            scene = Scene.of_net(net, SNAPSHOTS, rng)
            bus = prepared.estimate(scene.table(scene.readings(METERED, rng))).bus
            squares.append(abs(phasors(bus).reshape(scene.voltage.shape) - scene.voltage) ** 2)
            margins.append((bus["vm_high_pu"] - bus["vm_pu"]).to_numpy().reshape(scene.voltage.shape))
        graph, node, error = grid_graph(network, name), network.buses.node, np.mean(squares, axis=(0, 1))
        predictors = {
            "Dirichlet error": model._graph_errors(graph).numpy()[node],
            "Dirichlet error, untrained": untrained(model)._graph_errors(graph).numpy()[node],
            "hops from the slack": shortest_path(graph.adjacency, indices=np.flatnonzero(network.grid.slack)).min(0)[
                node
            ],
            "the estimator's interval": np.mean(margins, axis=(0, 1)),
        }
        count = max(1, round(WORST * len(error)))
        for predictor, values in predictors.items():
            found = len(np.intersect1d(np.argsort(values)[-count:], np.argsort(error)[-count:])) / count
            rows.append(
                {
                    "grids": name,
                    "predictor": predictor,
                    "rank correlation": spearmanr(values, error)[0],
                    "worst tenth found": found,
                }
            )
    return rows


def taught_by(teacher: str, conditioning: bool, out: Path) -> Rows:
    config = out / f"{teacher}.yaml"
    config.parent.mkdir(parents=True, exist_ok=True)
    architecture = {"teacher": TEACHERS[teacher], "conditioning": conditioning}
    config.write_text(yaml.safe_dump({"model": {"init_args": {"architecture": architecture}}}))
    quiet = ["--trainer.logger=false", "--trainer.enable_progress_bar=false", "--trainer.enable_checkpointing=false"]
    small = ["--data.train=500", "--data.pool=0", "--trainer.max_epochs=4", "--trainer.check_val_every_n_epoch=4"]
    cli = configure(
        ["--config", "quick", "--config", str(config), *quiet, *small, "--trainer.enable_model_summary=false"]
    )
    cli.trainer.fit(cli.model, datamodule=cli.datamodule)
    summary = cast(Report, certificate_callback(cli.trainer).report)["summary"]
    return [
        {
            "teacher": teacher,
            "conditioning": conditioning,
            "student's RMSE": summary["risk"] ** 0.5,
            "teacher's RMSE": summary["teacher_risk"] ** 0.5,
        }
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, metavar="DIR", default=Path("runs/gauge-feeders"))
    steps = Steps(parser.parse_args().out)
    quieten()
    show_machine()
    rows = pd.DataFrame(steps.step("worst buses", worst_buses)).groupby(["grids", "predictor"], sort=False)
    show("Where the estimate is worst", rows.mean().assign(spread=rows["rank correlation"].std()).reset_index())
    runs = [(name, conditioning) for conditioning in (True, False) for name in TEACHERS]
    show("Teachers", [row for run in runs for row in steps.step(f"{run[0]} {run[1]}", taught_by, *run, steps.out)])


if __name__ == "__main__":
    main()
