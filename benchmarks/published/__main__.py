"""The bundled estimator beside classical ones, on five published grids. It needs pip install '.[peers]'."""

import argparse
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import gmean

import lightning_gtl as gtl
from benchmarks.accuracy import untrained
from benchmarks.published import peers
from benchmarks.published.cases import CONDITIONS, Case, cases, readings
from benchmarks.scenes import phasors, show, show_machine


def compared(case: Case, snapshots: int, rng: np.random.Generator) -> Iterator[dict[str, Any]]:
    """A peer's RMSE leaves out the snapshots that it failed on."""
    prepared, plain = gtl.Estimator.load().prepare(case.net), untrained().prepare(case.net)
    generic = peers.generic_states(case.net, rng)
    scenes = {field: case.scene(snapshots, field, rng) for field in (False, True)}
    for condition, (rate, field) in CONDITIONS.items():
        scene = scenes[field]
        values = readings(scene, rate, field, rng)
        result, true = prepared.estimate(scene.table(values)), abs(scene.voltage).ravel()
        errors = {
            name: np.sqrt(np.nanmean(abs(found - scene.voltage) ** 2))
            for name, found in peers.estimates(generic, values, scene.std()).items()
        }
        error = scene.rmse(phasors(result.bus))
        yield {
            "grid": case.name,
            "condition": condition,
            "ours": error,
            **errors,
            "ours / best peer": error / np.nanmin(list(errors.values())),
            "ours / untrained": error / scene.rmse(plain.solve(values)),
            "covered": np.mean((result.bus["vm_low_pu"] <= true) & (true <= result.bus["vm_high_pu"])),
            "bound / RMSE": (result.certificate.bound_pu or np.nan) / error,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--snapshots", type=int, default=96)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    show_machine()
    rng = np.random.default_rng(options.seed)
    # A third of the cases are faulty on purpose.
    with warnings.catch_warnings(action="ignore"):
        rows = pd.DataFrame(row for case in cases(rng) for row in compared(case, options.snapshots, rng))
    show("RMSE of the complex voltages in pu. Without a bound, the case was refused.", rows)
    means = {"ours / best peer": gmean, "ours / untrained": gmean, "covered": "mean", "bound / RMSE": "median"}
    show("By condition", rows.groupby("condition").agg(means).reset_index())


if __name__ == "__main__":
    main()
