"""Train configs/quick.yaml, then estimate grids it has never seen, beside a flat profile and pandapower's WLS."""

import argparse
import copy
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandapower as pp
import pandapower.networks
import pandas as pd
from tqdm.auto import tqdm

import lightning_gtl as gtl
from benchmarks.wls import bus_ratings, pandapower_wls
from lightning_gtl.cli.fit import fit
from lightning_gtl.deploy.result import Result
from lightning_gtl.files import replacing
from lightning_gtl.power.feeders import generate_feeders
from lightning_gtl.power.grid import METER_NOISE, QUANTITIES

METERING = 0.3
# Power flows that give WLS its pseudo-measurements, and those that every method is scored on.
HISTORY, FEEDER_SNAPSHOTS, NETWORK_SNAPSHOTS = 200, 4, 32


def read_meters(net: Any, voltage: np.ndarray, power: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Noisy readings [snapshots, buses, QUANTITIES] at 30% of the buses, never the slack."""
    truth = np.stack([np.abs(voltage), np.angle(voltage), power.real, power.imag], axis=-1)
    truth[:, net.bus.index.isin(net.ext_grid.bus)] = np.nan
    rating = bus_ratings(net)
    unit = np.stack([np.ones_like(rating)] * 2 + [rating] * 2, axis=1)
    values = gtl.Meters((METERING, METERING), METER_NOISE).read(truth, unit, rng)
    values[..., 1] = np.rad2deg(values[..., 1])
    return values


def squared_errors(
    prepared: Any, net: Any, values: np.ndarray, truth: np.ndarray, history: np.ndarray, flat: np.ndarray
) -> list[dict[str, Any]]:
    """Rows of each method's mean squared error, per snapshot, with and without the angles."""
    rows = []
    for meters, readings in (("with angles", values), ("no angles", values * [1, np.nan, 1, 1])):
        estimates = {
            "lightning-gtl": prepared.solve(readings),
            "pandapower WLS": pandapower_wls(net, readings, history),
            "flat profile": flat,
        }
        errors = pd.DataFrame({name: (np.abs(voltage - truth) ** 2).mean(1) for name, voltage in estimates.items()})
        rows += errors.assign(meters=meters).to_dict("records")
    return rows


def score_feeders(estimator: gtl.Estimator, count: int, seen: set[str], rng: np.random.Generator) -> pd.DataFrame:
    rows = []
    feeders = generate_feeders(count, FEEDER_SNAPSHOTS + HISTORY, gtl.FeederFamily(), seed=1, exclude=seen)
    for feeder in tqdm(feeders, desc="Unseen feeders"):
        net, truth = feeder.to_pandapower(), feeder.voltage[:FEEDER_SNAPSHOTS]
        values = read_meters(net, truth, feeder.demand[:FEEDER_SNAPSHOTS], rng)
        history = feeder.demand[FEEDER_SNAPSHOTS:]
        rows += squared_errors(estimator.prepare(net), net, values, truth, history, feeder.grid.idle_voltage)
    return pd.DataFrame(rows).assign(grid=f"{count} unseen feeders")


def simulate(rated: Any, snapshots: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Voltages and powers [snapshots, buses] by pandapower's own power flow."""
    net, states = copy.deepcopy(rated), []
    for _ in tqdm(range(snapshots), desc="Power flows"):
        net.load["scaling"] = rng.uniform(0.2, 0.9) * rng.lognormal(-0.06, 0.35, len(net.load))
        net.sgen["scaling"] = max(0.0, rng.uniform(-0.7, 1))
        net.ext_grid["vm_pu"] = rated.ext_grid.vm_pu + rng.uniform(-0.02, 0.02)
        pp.runpp(net, numba=False)
        bus = net.res_bus
        states.append([bus.vm_pu * np.exp(1j * np.deg2rad(bus.va_degree)), bus.p_mw + 1j * bus.q_mvar])
    voltage, power = np.array(states).swapaxes(0, 1)
    return voltage, power


def score_network(estimator: gtl.Estimator, folder: Path, rng: np.random.Generator) -> tuple[pd.DataFrame, Result]:
    """MV Oberrhein: 179 buses, two substations, transformers that shift by 150 degrees, and open switches."""
    net = pandapower.networks.mv_oberrhein()
    net.load["scaling"] = net.sgen["scaling"] = 1.0
    voltage, power = simulate(net, NETWORK_SNAPSHOTS + HISTORY, rng)
    truth = voltage[:NETWORK_SNAPSHOTS]
    values = read_meters(net, truth, power[:NETWORK_SNAPSHOTS], rng)
    unloaded = copy.deepcopy(net)
    unloaded.load["scaling"] = unloaded.sgen["scaling"] = 0.0
    pp.runpp(unloaded, numba=False)
    flat = (unloaded.res_bus.vm_pu * np.exp(1j * np.deg2rad(unloaded.res_bus.va_degree))).to_numpy()
    prepared = estimator.prepare(net)
    rows = squared_errors(prepared, net, values, truth, power[NETWORK_SNAPSHOTS:], flat)

    index = pd.MultiIndex.from_product([range(len(values)), net.bus.index], names=["time", "bus"])
    readings = pd.DataFrame(values.reshape(-1, 4), index, QUANTITIES).dropna(how="all").drop(columns="va_degree")
    with replacing(folder / "readings.csv") as table, replacing(folder / "grid.json") as grid:
        readings.to_csv(table)
        pp.to_json(net, str(grid))
    return pd.DataFrame(rows).assign(grid="MV Oberrhein"), prepared.estimate(readings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to gtl fit.")
    parser.add_argument("--out", type=Path, default=Path("runs/demo"))
    parser.add_argument("--feeders", type=int, default=100)
    options, for_fit = parser.parse_known_args()

    start = time.perf_counter()
    data = fit(["--config", "quick", "--trainer.default_root_dir", str(options.out), *for_fit])
    seconds = time.perf_counter() - start
    history = pd.DataFrame(json.loads((options.out / "certificate.json").read_text())["history"])
    seen = {graph.topology for graphs in data.splits.values() for graph in graphs}

    estimator, rng = gtl.Estimator.load(options.out / "model.safetensors"), np.random.default_rng(0)
    feeders = score_feeders(estimator, options.feeders, seen, rng)
    network, result = score_network(estimator, options.out, rng)
    errors = pd.concat([feeders, network])

    print(f"\nTraining took {seconds:.0f} s. Its certificates:")
    columns = ["epoch", "val/rmse", "certificate/pass_rate", "sliced/w_x", "sinkhorn/w_x", "expansion/training_graphs"]
    print(history[columns].to_string(index=False, float_format="{:.4g}".format))
    print(f"\nComplex-voltage RMSE in pu, with meters at {METERING:.0%} of the buses:")
    print((errors.dropna().groupby(["grid", "meters"]).mean() ** 0.5).to_string(float_format="{:.5f}".format))
    for method, failures in errors.isna().sum().items():
        if failures:
            print(f"{method} failed on {failures} of {len(errors)} snapshots, which no column counts.")
    print(f"\nCertificate on MV Oberrhein, no angles: {result.certificate.verdict}: {result.certificate.reason}")
    print(f"Open {options.out / 'report.html'} in a browser.")


if __name__ == "__main__":
    main()
