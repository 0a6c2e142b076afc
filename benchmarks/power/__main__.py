"""The power study: state estimation on unseen feeders beside classical estimators, certificates, and ablations."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import lightning_gtl as gtl
from benchmarks.power.ablations import ablate, forget
from benchmarks.power.classical import Classical
from benchmarks.power.protocol import RATES, SIZES, expanded, feeders
from benchmarks.scenes import Scene, masked
from benchmarks.study import Rows, Study, certified, stacked_bound
from lightning_gtl.domains.power.feeders import generate_feeders

FORMS, ACCURACY = ("paper", "anchored"), (0.002, 0.002, 0.0, 0.02)
GROUPS = pd.IntervalIndex.from_tuples([(14, 19), (20, 24), (25, 29), (30, 38)], closed="both")
_TIMED_FEEDERS = 10


class Power:
    def __init__(self) -> None:
        self.study = Study(__doc__, "power")
        self.size = SIZES[self.study.size]
        self.data = cache(partial(feeders, self.size, self.size.pool))

    def train(self, form: str) -> Rows:
        """Writes the model file, and returns the certificate's terms before and after expansion."""
        data, epochs, rows = feeders(self.size, self.size.pool), self.size.epochs[form], []
        data.splits = dict(self.data().splits)
        trained = expanded(self.study, form, form, data, epochs, self.size.added)
        trained.save_model(self.study.out / f"{form}.safetensors")
        (callback,) = (each for each in trained.trainer.callbacks if isinstance(each, gtl.CertificateCallback))
        first = callback.report["history"][0]  # type: ignore[index]
        before = {
            "teacher_floor_before": first["certificate/teacher_risk"],
            "pool_covered": first["expansion/coverage"],
        }
        before["k_jacobian_before"] = first["certificate/jacobian_lipschitz"]
        data.meters = data.test_meters
        rows += certified(trained, data, data.splits["test"], 2 * epochs)
        return [row | before | {"method": form} for row in rows]

    def cases(self) -> Iterator[tuple[float, dict[str, Any], Classical, np.ndarray, np.ndarray, np.ndarray]]:
        """For each unseen feeder and rate: the methods, the readings, their standard deviations, and the truth."""
        size, rng = self.size, np.random.default_rng(0)
        models = {form: gtl.Estimator.load(self.study.out / f"{form}.safetensors") for form in FORMS}
        seen, count = (
            {graph.topology for graphs in self.data().splits.values() for graph in graphs},
            size.scored_snapshots,
        )
        for feeder in generate_feeders(size.tests, count + size.history, gtl.FeederFamily(), seed=1, exclude=seen):
            whole = Scene.of_feeder(feeder)
            scene, history = (
                replace(whole, voltage=whole.voltage[part], power=whole.power[part])
                for part in (slice(count), slice(count, None))
            )
            classical = Classical(feeder, history)
            methods: dict[str, Any] = {name: getattr(classical, name) for name in ("wls", "distflow", "linear")}
            methods |= {form: partial(_solve, model.prepare(scene.net)) for form, model in models.items()}
            for rate in RATES:
                meters = np.stack([scene.meters(rate, rng, substation=False) for _ in range(count)])
                values = masked(scene.noisy(rng, ACCURACY), meters, angles=True)
                yield rate, methods, classical, values, scene.std(ACCURACY), scene.voltage

    def accuracy(self) -> Rows:
        return [
            {"method": name, "rate": rate, "risk": risk}
            for rate, methods, _, values, std, truth in self.cases()
            for name, method in methods.items()
            for risk in np.mean(abs(method(values, std) - truth) ** 2, axis=1)
        ]

    def times(self) -> Rows:
        """One snapshot a call, after a first call. For WLS, only pandapower's ``estimate`` counts."""
        rows = []
        for rate, methods, classical, values, std, _ in islice(self.cases(), _TIMED_FEEDERS * len(RATES)):
            for name, method in methods.items():
                method(values[:1], std[:1])
                start = time.perf_counter()
                method(values[-1:], std[-1:])
                seconds = classical.wls_seconds[0] if name == "wls" else time.perf_counter() - start
                rows.append({"method": name, "rate": rate, "ms": 1000 * seconds})
        return rows


def _solve(prepared: gtl.PreparedGrid, values: np.ndarray, std: np.ndarray) -> np.ndarray:
    return prepared.solve(values)


def figure_9(graphs: pd.DataFrame) -> Figure:
    figure = Figure((11, 7.5), layout="constrained")
    for (bound, fidelity), (method, own) in zip(figure.subplots(2, 2), graphs.groupby("method"), strict=True):
        stacked_bound(bound, own)
        bound.set_title(method)
        fidelity.hist(
            own.teacher_risk, np.geomspace(own.teacher_risk.min(), own.teacher_risk.max(), 20), color="#cfe3f3"
        )
        for column, colour, label in (
            ("teacher_floor_before", "#d55e00", "before"),
            ("teacher_floor", "#0072b2", "after"),
        ):
            fidelity.axvline(own[column].iloc[0], color=colour, label=f"reference mean {label} expansion")
        fidelity.set(xscale="log", xlabel="teacher's risk", ylabel="test feeders")
        fidelity.legend()
    figure.legend(*bound.get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure


def with_spread(rows: Rows) -> pd.DataFrame:
    table = pd.DataFrame(rows).drop(columns="seed").groupby(["model", "variant"], sort=False).agg(["mean", "std"])
    return table.set_axis([name if kind == "mean" else f"{name} std" for name, kind in table], axis=1).reset_index()


def main() -> None:
    run = Power()
    study = run.study
    graphs = pd.DataFrame([row for form in FORMS for row in study.step(f"certificate-{form}", run.train, form)])
    study.table("certificate-graphs", graphs)
    passes = ["teacher_access_pass", "deployment_pass", "conformal_pass"]
    graphs = graphs.assign(rmse=graphs.risk**0.5, buses=pd.cut(graphs.nodes, GROUPS).astype(str))
    groups = pd.concat([graphs, graphs.assign(buses="all")]).groupby(["method", "buses"])
    study.table(
        "certificate-table-4",
        groups[["rmse", *passes]].mean().assign(n=groups.size()).reset_index(),
        "By bus count, at 30%",
    )
    constants = ["pool_covered", "teacher_floor_before", "teacher_floor", "w_c", "k", "k_jacobian_before", "k_jacobian"]
    study.table("certificate-constants", graphs.groupby("method", as_index=False)[constants].first(), "Constants")
    study.figure("figure-9", figure_9(graphs))

    risks = pd.DataFrame(study.step("accuracy", run.accuracy)).groupby(["method", "rate"]).risk
    table = pd.DataFrame({"rmse": risks.mean() ** 0.5, "failed": risks.size() - risks.count()})
    table["ms"] = pd.DataFrame(study.step("times", run.times)).groupby(["method", "rate"]).ms.median()
    study.table("accuracy", table.reset_index(), "Complex-voltage RMSE in pu, and milliseconds a snapshot")

    seeds = range(run.size.seeds)
    for name, work, forms in (
        ("ablations", ablate, ("anchored", "direct", "paper")),
        ("forgetting", forget, ("direct", "paper")),
    ):
        rows = [
            row
            for form in forms
            for seed in seeds
            for row in study.step(f"{name}-{form}-{seed}", work, study, form, seed)
        ]
        study.table(name, with_spread(rows), f"{name.capitalize()}: RMSE over {len(seeds)} seeds")


if __name__ == "__main__":
    main()
