"""The graphon study: reconstruction and certificates on unseen graphs of three families, beside baselines."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

import lightning_gtl as gtl
from benchmarks.graphon import figures
from benchmarks.graphon.baselines import CONVOLUTIONS, Baseline, without_learning
from benchmarks.study import Rows, Study, certified
from lightning_gtl.data.batch import Batch
from lightning_gtl.domains.field.graphons import FAMILIES, draw_graphon
from lightning_gtl.nn.losses import squared_error

RATE, RATES, NOISE, SNAPSHOTS = 0.3, (0.1, 0.2, 0.3, 0.4), 0.01, 16
ALL_SIZES = (40, 80, 160, 250, 400, 600, 800, 1000)


@dataclass(frozen=True)
class Size:
    train: int
    epochs: int
    width: int
    learning_rate: float
    graphs_per_batch: int
    snapshots_per_graph: int
    calibration: int
    tests: int  # in each family
    scored_snapshots: int
    train_sizes: tuple[int, ...] = ALL_SIZES[:4]
    test_sizes: tuple[int, ...] = ALL_SIZES


SIZES = {
    "smoke": Size(16, 1, 16, 3e-3, 8, 1, 19, 2, 1, (20, 40), (40, 80)),
    "cpu": Size(600, 8, 32, 3e-3, 8, 2, 60, 24, 4),
    "paper": Size(5000, 100, 128, 1e-3, 64, 1, 200, 50, SNAPSHOTS),
}


class Graphon:
    def __init__(self) -> None:
        self.study = Study(__doc__, "graphon")
        self.size = size = SIZES[self.study.size]
        self.tests = [
            draw_graphon(family, int(nodes), SNAPSHOTS, np.random.default_rng([1, number, index, 2]))
            for number, family in enumerate(FAMILIES)
            for index, nodes in enumerate(np.resize(size.test_sizes, size.tests))
        ]
        self.data = gtl.GraphonDataModule(
            train=size.train,
            sizes=size.train_sizes,
            noise=NOISE,
            validation=1,
            calibration=size.calibration,
            graphs_per_batch=size.graphs_per_batch,
            snapshots_per_graph=size.snapshots_per_graph,
            nodes_per_batch=size.graphs_per_batch * max(size.train_sizes),
        )
        seen = {graph.topology for graphs in self.data.splits.values() for graph in graphs}
        self.tests = [graph for graph in self.tests if graph.topology not in seen]
        small = gtl.Architecture(width=size.width, student_layers=1, teacher_channels=size.width // 4)
        self.forms = {
            "paper": replace(small, form="paper", max_nodes=max(size.test_sizes)),
            "anchored": replace(small, diffusion_steps=8),
            "anchored-no-prior": small,
        }

    def scored(self, estimate: Callable[[gtl.Graph, Batch], Mapping[str, Any]]) -> Rows:
        """``estimate`` takes a graph and a batch of it alone, and gives each method's risk."""
        batches = replace(self.data._evaluation_batches([]), snapshots=self.size.scored_snapshots)
        return [
            {"method": method, "name": graph.name, "nodes": graph.nodes, "risk": float(risk)}
            for graph in self.tests
            for method, risk in estimate(graph, replace(batches, graphs=[graph])[0]).items()
        ]

    def classical(self) -> Rows:
        def risks(graph: gtl.Graph, batch: Batch) -> dict[str, float]:
            found = without_learning(graph, batch.readings[0, :, :, 0].double().numpy(), NOISE)
            return {method: np.mean((each - batch.target[0, :, :, 0].numpy()) ** 2) for method, each in found.items()}

        return self.scored(risks)

    def baseline(self, method: str) -> Rows:
        size, spread = (
            self.size,
            float(np.sqrt(np.mean([np.mean(g.state**2) for g in self.data.splits["train"][:200]]))),
        )
        self.meter(RATE)
        module = self.study.train(
            method, partial(Baseline, method, size.width, size.learning_rate, spread), self.data, size.epochs
        )
        with torch.no_grad():
            return self.scored(lambda _, batch: {method: (spread * module(batch)).square().mean()})

    def dual_path(self, method: str, rate: float) -> gtl.DualPathModule:
        self.meter(rate)
        objective = gtl.Objective(consistency=1.0) if method == "paper" else gtl.Objective()
        build = partial(
            gtl.DualPathModule, self.forms[method], objective=objective, learning_rate=self.size.learning_rate
        )
        return self.study.train(f"{method}-{rate}", build, self.data, self.size.epochs)

    def accuracy(self, method: str) -> Rows:
        network = self.dual_path(method, RATE).network

        @torch.no_grad()
        def risk(_: gtl.Graph, batch: Batch) -> dict[str, float]:
            return {method: float(squared_error(network(batch)[1].mean, batch.target, batch))}

        return self.scored(risk)

    def certificate(self, method: str, rate: float) -> Rows:
        return [
            row | {"method": method, "rate": rate}
            for row in certified(self.dual_path(method, rate), self.data, self.tests, 0)
        ]

    def meter(self, rate: float) -> None:
        self.data.meters = gtl.Meters((rate, rate), (NOISE,))
        self.data._bind(gtl.Architecture())


def with_family(rows: Rows) -> pd.DataFrame:
    return pd.DataFrame(rows).assign(family=lambda table: table["name"].str.split("-").str[0])


def main() -> None:
    run = Graphon()
    study, rows, terms = run.study, [], []
    rows += study.step("classical", run.classical)
    for method in reversed(run.forms):
        rows += study.step(f"accuracy-{method}", run.accuracy, method)
    for method in CONVOLUTIONS:
        rows += study.step(f"accuracy-{method}", run.baseline, method)
    graphs = with_family(rows)
    rmse = graphs.assign(rmse=graphs.risk**0.5)
    study.table("accuracy", rmse.groupby(["method", "family", "nodes"], as_index=False)[["rmse", "risk"]].mean())
    by_size = rmse.pivot_table("rmse", "method", "nodes").assign(all=rmse.groupby("method").rmse.mean())
    study.table("accuracy-by-size", by_size.sort_values("all").reset_index(), "Mean RMSE by nodes")
    study.figure("figure-5", figures.accuracy(graphs))

    for rate in RATES:
        for method in ("paper", "anchored"):
            terms += study.step(f"certificate-{method}-{rate}", run.certificate, method, rate)
    graphs = with_family(terms)
    study.table("certificate-graphs", graphs)
    main_rate = graphs[graphs.rate == RATE]
    columns = ["risk", "w_s", "w_x", "alignment", "teacher_access_bound", "teacher_floor", "k", "k_jacobian"]
    columns += ["teacher_access_pass", "deployment_pass", "conformal_pass"]
    table = main_rate.groupby(["method", "family"])[columns].mean()
    for least in (80, 160):
        table[f"pass from {least}"] = (
            main_rate[main_rate.nodes >= least].groupby(["method", "family"]).teacher_access_pass.mean()
        )
    study.table("certificate-table-1", table.reset_index(), "Certificates by family")
    by_rate = graphs.assign(rmse_x=graphs.risk**0.5, rmse_s=graphs.teacher_risk**0.5).groupby(["method", "rate"])
    table = by_rate[["rmse_x", "rmse_s", "k"]].mean().join(graphs.pivot_table("risk", ["method", "rate"], "family"))
    study.table("certificate-table-2", table.reset_index(), "By mask rate, with each family's risk")
    study.figure("figure-6", figures.risk_by_distance(main_rate))
    study.figure("figure-7", figures.terms_and_pass_rates(main_rate))
    study.figure("figure-8", figures.bound_by_size(main_rate))


if __name__ == "__main__":
    main()
