"""The bundled estimator's speed beside its peers, its growth with size, and a year of snapshots. One thread."""

import argparse
import copy
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandapower as pp
import pandapower.networks
import pandas as pd

import lightning_gtl as gtl
from benchmarks.peers import PowerGridModelWLS, pandapower_wls, with_pseudo_measurements
from benchmarks.scenes import Scene, published_networks, show, show_machine
from lightning_gtl.domains.power.diagnosis.search import Diagnosis

METERING, BATCH, ROUNDS, MONTH, YEAR = 0.3, 256, 7, 2976, 35040
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def seconds(work: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def radial_network(buses: int) -> Any:
    """Equal MV feeders of 50 buses on one transformer."""
    net, rest = pp.create_empty_network(), np.arange(2, buses)
    pp.create_buses(net, buses, np.r_[110, np.full(buses - 1, 20)])
    pp.create_ext_grid(net, 0)
    pp.create_transformer_from_parameters(net, 0, 1, 0.15 * buses, 110, 20, 0.3, 12, 0, 0, shift_degree=150)
    parents = np.where((rest - 2) % 50 == 0, 1, rest - 1 - ((rest - 2) % 5 == 4))
    pp.create_lines(net, parents, rest, 0.4, "NA2XS2Y 1x150 RM/25 12/20 kV")
    pp.create_loads(net, rest, 0.12, 0.04)
    return net


def beside_peers(name: str, net: Any) -> dict[str, Any]:
    """Medians of interleaved rounds, in milliseconds a snapshot."""
    rng, estimator = np.random.default_rng(0), gtl.Estimator.load()
    # At MV Oberrhein's own taps, power-grid-model's Newton method diverges on most snapshots.
    net.trafo["tap_pos"] = net.trafo["tap_neutral"]
    scene, prepared = Scene.of_net(net, BATCH, rng), estimator.prepare(net)
    values = scene.readings(METERING, rng)
    complete, std = with_pseudo_measurements(net, values, scene.std(), scene.power)
    runs = {
        "prepare": lambda: seconds(estimator.prepare, net),
        "one": lambda: np.median([seconds(prepared.solve, values[index : index + 1]) for index in range(50)]),
        "batch": lambda: seconds(prepared.solve, values) / BATCH,
        "pandapower": lambda: np.median(pandapower_wls(net, complete[:5], std[:5])[1]),
    }
    magnitudes = {"ours": abs(prepared.solve(values))}
    if find_spec("power_grid_model_io"):
        peer = PowerGridModelWLS(net, complete, std)
        runs["PGM one"] = lambda: np.median([seconds(peer.magnitudes, index) for index in range(50)])
        runs["PGM batch"] = lambda: seconds(peer.magnitudes) / BATCH
        magnitudes["PGM"] = peer.magnitudes()
    times = 1000 * pd.DataFrame([{label: run() for label, run in runs.items()} for _ in range(ROUNDS)]).median()
    ratios = {f"pandapower / {label}": times["pandapower"] / times[label] for label in ("one", "batch")}
    ratios |= {f"PGM / {label}": times.get(f"PGM {label}", np.nan) / times[label] for label in ("one", "batch")}
    errors = {
        f"|V| RMSE, {who}": np.sqrt(np.mean((found - abs(scene.voltage)) ** 2)) for who, found in magnitudes.items()
    }
    return {"grid": name, "buses": len(net.bus), **times, **ratios, **errors}


def at_size(name: str, net: Any) -> dict[str, Any]:
    rng, estimator = np.random.default_rng(0), gtl.Estimator.load()
    scene, prepared = Scene.of_net(net, 16, rng), estimator.prepare(net)
    values = scene.readings(METERING, rng)
    rmse = scene.rmse(prepared.solve(values))
    solve = np.median([seconds(prepared.solve, values) for _ in range(3)]) / len(values)
    row = {"grid": name, "buses": len(net.bus), "prepare s": seconds(estimator.prepare, net), "solve ms": 1000 * solve}
    row |= {
        "us a bus": 1e6 * solve / len(net.bus),
        "estimate of 16, s": seconds(prepared.estimate, scene.table(values)),
    }
    return row | {"RMSE": rmse, "peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6}


def diagnosis_cost(name: str, net: Any, snapshots: int) -> dict[str, Any]:
    """``estimate`` over the same without its diagnosis, on sound readings and on a net whose lines are half as long."""
    rng, estimator, wrong = np.random.default_rng(0), gtl.Estimator.load(), copy.deepcopy(net)
    scene, row = Scene.of_net(net, snapshots, rng), {"grid": name, "buses": len(net.bus), "snapshots": snapshots}
    wrong.line["length_km"] /= 2
    table = scene.table(scene.readings(METERING, rng))
    for label, prepared in (("sound", estimator.prepare(net)), ("faulty", estimator.prepare(wrong))):
        ratios = []
        for _ in range(3):
            with mock.patch(
                "lightning_gtl.domains.power.serving.estimation.diagnose",
                return_value=Diagnosis([], np.zeros(snapshots), np.zeros(snapshots)),
            ):
                without = seconds(prepared.estimate, table)
            ratios.append(((whole := seconds(prepared.estimate, table)) / without, whole))
        row[f"{label}, ratio"], whole = sorted(ratios)[1]
        row[f"{label}, us a bus"] = 1e6 * whole / snapshots / len(net.bus)
    return row


def site_costs(name: str, net: Any) -> dict[str, Any]:
    """``adapt`` on a month, and ``rank_meters`` over ``estimate`` on its first snapshots."""
    rng, prepared = np.random.default_rng(0), gtl.Estimator.load().prepare(net)
    scene = Scene.of_net(net, MONTH, rng)
    values = scene.readings(METERING, rng)
    row = {"grid": name, "buses": len(net.bus)}
    for snapshots in (1, 24, 96):
        table = scene.table(values[:snapshots])
        ratios = [seconds(prepared.rank_meters, table) / seconds(prepared.estimate, table) for _ in range(ROUNDS)]
        row[f"ranking, {snapshots}"] = np.median(ratios)
    return row | {"adapt s": seconds(prepared.adapt, scene.table(values))}


def write_year(folder: Path) -> None:
    rng = np.random.default_rng(0)
    scene = Scene.of_net(radial_network(100), YEAR, rng)
    table = scene.table(scene.readings(METERING, rng)).reset_index()
    table["time"] = pd.date_range("2025-01-01", periods=YEAR, freq="15min")[table["time"]]
    table.to_csv(folder / "readings.csv", index=False, float_format="%.6g")
    pp.to_json(scene.net, str(folder / "grid.json"))


def run_year(folder: Path) -> dict[str, float]:
    command = [sys.executable, "-m", "lightning_gtl", "estimate", "grid.json", "readings.csv", "--out", "out"]
    elapsed = seconds(lambda: subprocess.run(command, cwd=folder, check=True))
    return {"seconds": elapsed, "peak GB": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("peers", "sizes", "findings", "site", "year"))
    only = parser.parse_args().only
    show_machine()
    os.environ.update(ONE_THREAD)
    # A fresh process for each job: it takes the thread limit, and its peak memory is its own.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        if only in (None, "peers"):
            rows = [fresh.submit(beside_peers, *each).result() for each in published_networks().items()]
            show("Milliseconds a snapshot, and the peers' time over ours", rows)
        if only in (None, "sizes"):
            nets = [("radial", radial_network(size)) for size in (300, 3000, 30000)]
            nets.insert(2, ("lv_schutterwald", pandapower.networks.lv_schutterwald()))
            show("Growth with size", [fresh.submit(at_size, *each).result() for each in nets])
        if only in (None, "findings"):
            cases = [(name, net, 192) for name, net in published_networks().items()]
            cases += [("radial", radial_network(size), 48) for size in (300, 3000, 30000)]
            show(
                "estimate, with findings over without", [fresh.submit(diagnosis_cost, *each).result() for each in cases]
            )
        if only in (None, "site"):
            nets = [*published_networks().items(), ("radial", radial_network(200))]
            rows = [fresh.submit(site_costs, *each).result() for each in nets]
            show("Ranking meters over the estimate, by snapshots, and adapting to a month", rows)
        if only in (None, "year"):
            with tempfile.TemporaryDirectory() as folder:
                fresh.submit(write_year, Path(folder)).result()
                show(
                    "gtl estimate on a year of 15-minute snapshots, 100 buses",
                    [fresh.submit(run_year, Path(folder)).result()],
                )


if __name__ == "__main__":
    main()
