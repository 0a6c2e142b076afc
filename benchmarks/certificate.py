"""How often the bundled model's certificate is right: on fresh synthetic grids, and under shifts it never saw."""

import copy
import warnings
from collections.abc import Iterator
from typing import Any, cast

import networkx as nx
import numpy as np
import ot
import pandapower.networks
import pandas as pd
import torch
from scipy.stats import spearmanr

import lightning_gtl as gtl
from benchmarks.scenes import Scene, phasors, show, show_machine
from lightning_gtl.certificate.calibration import Calibration, PaperBound
from lightning_gtl.certificate.distances import sinkhorn_wasserstein
from lightning_gtl.certificate.evidence import Outcomes
from lightning_gtl.certificate.risk import RiskModel, recalibrate, w_x_of
from lightning_gtl.certificate.windows import judge_window
from lightning_gtl.domains.power.feeders import generate_feeders
from lightning_gtl.domains.power.operated_meters import OperatedMeters
from lightning_gtl.domains.power.serving.snapshots import ByTwin
from lightning_gtl.domains.power.solver.gross_errors import DEFAULT_STD
from lightning_gtl.domains.power.solver.system import System
from lightning_gtl.domains.power.synthetic.operation import UNDETECTED, operate_grid

GRIDS, CALIBRATED_ON, DRAWS, FEEDERS = 1500, 500, 10, 100
TRANSMISSION = ("case9", "case14", "case30", "case39", "case57", "case118")


def fresh_outcomes(estimator: gtl.Estimator, snapshots: int) -> list[tuple[Any, ...]]:
    """The fields of ``Outcomes``, grid by grid. The seed is not the training run's."""
    rng, rows = np.random.default_rng(0), []
    for simulation in (operate_grid(snapshots, (10, 300), [1000, index], UNDETECTED) for index in range(GRIDS)):
        grid, graph = simulation.grid, simulation.graph()
        values = OperatedMeters(lasting=UNDETECTED).read_graph(graph, np.arange(snapshots), rng)
        system = cast(System, graph.physics)
        values = np.pad(values, [(0, 0), (0, len(system.unit) - values.shape[1]), (0, 0)], constant_values=np.nan)
        found, _ = ByTwin(estimator.model.network, graph).solve(system, values, DEFAULT_STD, with_std=True)
        # A snapshot whose readings are all missing has no estimate.
        if not np.isnan(found.voltage).any():
            error = (found.voltage - simulation.voltage / grid.idle_voltage) * abs(found.voltage) / found.voltage
            errors = (abs(error[..., None].view(float)) / found.std).reshape(-1, 2)
            rows.append(
                (
                    found.latent,
                    2 * np.mean(found.std**2),
                    found.misfit.mean(),
                    graph.nodes,
                    np.mean(abs(error) ** 2),
                    errors,
                )
            )
    return rows


def stacked(rows: list[tuple[Any, ...]]) -> Outcomes:
    latents, predicted, misfit, nodes, risk = (torch.from_numpy(np.array([row[k] for row in rows])) for k in range(5))
    return Outcomes(latents, predicted, misfit, nodes, risk, torch.from_numpy(np.concatenate([row[5] for row in rows])))


def rates(label: str, calibration: Calibration, graphs: Outcomes) -> dict[str, Any]:
    stats, rmse = RiskModel().stats(calibration, graphs), graphs.student_risk.sqrt()
    bound = torch.tensor([calibration.bound(each) for each in stats])
    paper = cast(PaperBound, calibration.paper).on_risk(w_x_of(calibration, graphs.student_latents)).sqrt()
    certified = torch.tensor([judge_window(calibration, each).bound is not None for each in stats])
    shares = {"bound holds": rmse <= bound, "certified": certified, "holds if certified": (rmse <= bound)[certified]}
    row = {name: float(mask.double().mean()) for name, mask in (shares | {"paper's holds": rmse <= paper}).items()}
    row["|V| intervals"] = float(graphs.error_weights @ (graphs.errors[:, 0] <= calibration.interval_scale[0]).double())
    medians = {"bound / RMSE": float((bound / rmse).median()), "paper's / RMSE": float((paper / rmse).median())}
    return {"calibration": label, "grids": len(rmse), **row, **medians}


def on_the_family(estimator: gtl.Estimator, calibration: Calibration) -> None:
    rows, rng = fresh_outcomes(estimator, calibration.snapshots), np.random.default_rng(0)
    everything = stacked(rows)
    table = [rates("as bundled", calibration, everything)]
    for draw in range(DRAWS):
        own, rest = (stacked([rows[k] for k in part]) for part in np.split(rng.permutation(len(rows)), [CALIBRATED_ON]))
        table.append(rates(f"draw {draw}", recalibrate(calibration, own), rest))
    show(f"Fresh synthetic grids, level {calibration.level}", table)

    w_x = w_x_of(calibration, everything.student_latents)
    signals = {"W_x": w_x, "misfit": everything.misfit, "predicted variance": everything.predicted_risk}
    signals["all three"] = torch.tensor(
        [calibration.bound(each) for each in RiskModel().stats(calibration, everything)]
    )
    show(
        "Rank correlation with the true error",
        [{k: spearmanr(v, everything.student_risk)[0] for k, v in signals.items()}],
    )

    latents, reference = everything.student_latents[:50], calibration.reference.double()
    exact = [ot.emd2([], [], ot.dist(each.numpy(), reference.numpy())) ** 0.5 for each in latents]
    ratio = sinkhorn_wasserstein(latents, reference).numpy() / exact
    print(f"\nSinkhorn W_x over POT's exact W2, on {len(ratio)} grids: {ratio.min():.3f} to {ratio.max():.3f}")


def shifted(rng: np.random.Generator) -> Iterator[tuple[str, Scene, Any, np.ndarray]]:
    """Each shift's name, the truth, and the network and readings that the estimator is given."""
    for feeder in generate_feeders(FEEDERS, 32, gtl.FeederFamily(), seed=1000):
        scene = Scene.of_feeder(feeder)
        net, values = scene.net, scene.readings(0.3, rng)
        yield "none (case33bw-derived feeders)", scene, net, values

        # As if a line had been opened and a tie closed.
        wrong, line = copy.deepcopy(net), rng.integers(1, len(net.line))
        tree = nx.DiGraph(zip(net.line.from_bus, net.line.to_bus, strict=True))
        others = set(tree) - nx.descendants(tree, line + 1) - {line + 1, net.line.from_bus[line]}
        wrong.line.loc[line, "from_bus"] = rng.choice(sorted(others))
        yield "a wrong switch state", scene, wrong, values
        for name, factor in (("impedances stated 3x too high", 3), ("impedances stated 3x too low", 1 / 3)):
            wrong = copy.deepcopy(net)
            wrong.line["length_km"] *= factor
            yield name, scene, wrong, values
        metered, relabelled = np.flatnonzero(~np.isnan(values[0, :, 0])), values.copy()
        relabelled[:, metered] = values[:, rng.permutation(metered)]
        yield "relabelled readings", scene, net, relabelled
        yield "flipped signs in a quarter of the snapshots", scene, net, np.r_[values[:8] * [1, 1, -1, -1], values[8:]]
        yield "flipped signs", scene, net, values * [1, 1, -1, -1]
    for name in TRANSMISSION:
        scene = Scene.by_pandapower(getattr(pandapower.networks, name)(), 32, rng)
        for _ in range(5):
            yield "transmission grids", scene, scene.net, scene.readings(0.3, rng)


def under_shifts(estimator: gtl.Estimator) -> None:
    rows = []
    for shift, scene, net, values in shifted(np.random.default_rng(0)):
        row: dict[str, Any] = {"shift": shift, "refused": True, "certified wrongly": False, "RMSE": np.nan}
        try:
            # Most of these readings are faulty on purpose, and each would bring a warning.
            with warnings.catch_warnings(action="ignore"):
                result = estimator.estimate(net, scene.table(values))
        except gtl.InputError:
            pass
        else:
            rmse, bound = scene.rmse(phasors(result.bus)), result.certificate.bound_pu
            row |= {"refused": bound is None, "certified wrongly": bound is not None and rmse > bound, "RMSE": rmse}
        rows.append(row)
    columns = {"cases": ("refused", "size"), "median RMSE": ("RMSE", "median")}
    columns |= {name: (name, "mean") for name in ("refused", "certified wrongly")}
    show("Under shifts, at 30% metering", pd.DataFrame(rows).groupby("shift", sort=False).agg(**columns).reset_index())


def main() -> None:
    show_machine()
    estimator = gtl.Estimator.load()
    if estimator.model.calibration is None:
        raise SystemExit("the bundled model has no calibration")
    on_the_family(estimator, estimator.model.calibration)
    under_shifts(estimator)


if __name__ == "__main__":
    main()
