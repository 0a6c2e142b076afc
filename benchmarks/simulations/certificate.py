"""How each distance follows the error, and how the certificate fares with it, for the models of ``accuracy``."""

import time
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from scipy.stats import mannwhitneyu, spearmanr

import lightning_gtl as gtl
from benchmarks.simulations import protocol
from benchmarks.simulations.accuracy import model_path
from benchmarks.study import Rows
from lightning_gtl.certificate.distances import MEASURES, measure
from lightning_gtl.certificate.evidence import collect_evidence
from lightning_gtl.certificate.risk import RiskModel, calibrate, recalibrate
from lightning_gtl.deploy.model_file import load_model
from lightning_gtl.domains.field.simulators import Family
from lightning_gtl.nn.network import DualPathNetwork

_SHIFTED_GRAPHS, _STRONGER = 20, 1.5


def _changed(graph: gtl.Graph, shift: str) -> gtl.Graph:
    """The same solution, with stronger sources or turned about the first axis's middle."""
    assert graph.positions is not None
    state, positions, descriptors = graph.state, graph.positions.copy(), graph.descriptors.copy()
    if shift == "stronger":
        state = _STRONGER * state
    else:
        positions[:, 0] = descriptors[:, 0] = positions[:, 0].min() + positions[:, 0].max() - positions[:, 0]
    return gtl.Graph(graph.operator, state, descriptors=descriptors, positions=positions, name=f"{shift}-{graph.name}")


def _tested(family: Family) -> dict[str, list[gtl.Graph]]:
    usual = protocol.graphs(family, "test", protocol.TEST_GRAPHS)
    changed = {shift: [_changed(each, shift) for each in usual[:_SHIFTED_GRAPHS]] for shift in ("stronger", "mirrored")}
    return {"usual": usual, "crowded": protocol.graphs(family, "crowded", _SHIFTED_GRAPHS)} | changed


def _distances(family: Family, network: DualPathNetwork) -> Rows:
    """A bound fails here if it does so without any distance, so that each is asked the same question."""
    data = gtl.GraphDataModule(protocol.graphs(family, "train", protocol.TRAINING_GRAPHS), protocol.METERS)
    data._bind(network.architecture, network.channels)
    tested = [graph for graphs in _tested(family).values() for graph in graphs]
    sets = data._sample_of_training(0, 64), data.splits["calibration"], tested
    reference, held_out, unseen = (collect_evidence(network, data._evaluation_batches(each)) for each in sets)
    error, rows = unseen.student_risk.sqrt(), []
    plain = recalibrate(
        replace(calibrate(reference, held_out, "sliced", 0.95), weights={"w_x": 0, "misfit": 0}), held_out
    )
    fails = error > torch.tensor([plain.bound(each) for each in RiskModel().stats(plain, unseen)])
    for name in (*MEASURES, "hidden sensors"):
        start = time.perf_counter()
        sign = (
            measure(name, by_node=True)(unseen.student_latents, plain.reference) if name in MEASURES else unseen.misfit
        )
        milliseconds = 1000 * (time.perf_counter() - start) / len(error)
        auc = mannwhitneyu(sign[fails], sign[~fails]).statistic / max(int(fails.sum() * (~fails).sum()), 1)
        found = {"rank correlation": spearmanr(sign, error).statistic, "AUC": auc, "failing": int(fails.sum())}
        rows.append({"family": family, "sign": name, **found, "ms a graph": milliseconds})
    return rows


def _verdicts(family: Family, predictor: gtl.Predictor) -> Rows:
    rows = []
    for shift, graphs in _tested(family).items():
        slacks, covered = [], []
        for seed, graph in enumerate(graphs):
            found = predictor.predict(graph, readings := protocol.read(graph, seed))
            slacks.append((found.certificate.bound_unread or np.nan) / protocol.rmse(found.values, graph, readings))
            covered.append(((found.low <= graph.target) & (graph.target <= found.high))[np.isnan(readings)].mean())
        slack = pd.Series(slacks)
        rates = {"certified": slack.notna().mean(), "wrongly": (slack < 1).mean(), "bound / error": slack.median()}
        rows.append({"family": family, "graphs": shift, **rates, "coverage": np.mean(covered)})
    return rows


def main() -> None:
    (options, steps), distances, verdicts = protocol.started(__doc__, seconds=0), [], []
    for family in options.families:
        model = load_model(model_path(options.out, family))
        distances += steps.step(f"distances-{family}", _distances, family, model.network)
        verdicts += steps.step(f"verdicts-{family}", _verdicts, family, gtl.Predictor(model))
    steps.table("distances", distances, "Signs of a large error")
    steps.table("verdicts", verdicts, "Verdicts")


if __name__ == "__main__":
    main()
