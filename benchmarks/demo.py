"""Train configs/quick.yaml, then estimate grids it has never seen, beside a flat profile and pandapower's WLS.

Then fill in generated sensor networks with the bundled model.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import pandapower as pp
import pandas as pd
from tqdm.auto import tqdm

import lightning_gtl as gtl
from benchmarks.peers import pandapower_wls, with_pseudo_measurements
from benchmarks.scenes import Scene, masked, published_networks, show
from benchmarks.sensors import demo as sensors
from lightning_gtl.cli.estimate import estimate
from lightning_gtl.cli.fit import fit
from lightning_gtl.domains.power.feeders import generate_feeders
from lightning_gtl.domains.power.pandapower_net import read_network
from lightning_gtl.io.files import replacing

METERING, ACCURACY = 0.3, (0.002, 0.002, 0.0, 0.02)
# Power flows that every method is scored on, and further ones that give WLS its pseudo-measurements.
FEEDER_SNAPSHOTS, NETWORK_SNAPSHOTS, HISTORY = 4, 16, 100


def squared_errors(models: dict[str, gtl.Estimator], scene: Scene, scored: int, rng: np.random.Generator) -> list[dict]:
    """Rows of each method's mean squared error in the first ``scored`` snapshots, with and without angles."""
    net, network, rows = scene.net, read_network(scene.net), []
    prepared = {name: model.prepare(net) for name, model in models.items()}
    meters = np.stack([scene.meters(METERING, rng, substation=False) for _ in range(scored)])
    noisy, std = scene.noisy(rng, ACCURACY)[:scored], scene.std(ACCURACY)[:scored]
    for label, angles in (("with angles", True), ("no angles", False)):
        values = masked(noisy, meters, angles)
        found = {name: each.solve(values) for name, each in prepared.items()}
        found["pandapower WLS"] = pandapower_wls(
            net, *with_pseudo_measurements(net, values, std, scene.power[scored:])
        )[0]
        found["flat profile"] = network.grid.idle_voltage[network.buses.node]
        errors = {name: (abs(voltage - scene.voltage[:scored]) ** 2).mean(1) for name, voltage in found.items()}
        rows += pd.DataFrame(errors).assign(meters=label).to_dict("records")
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to gtl fit.")
    parser.add_argument("--out", type=Path, default=Path("runs/demo"))
    parser.add_argument("--feeders", type=int, default=20)
    parser.add_argument("--sensor-networks", type=int, default=40)
    options, for_fit = parser.parse_known_args()
    folder, rng = options.out, np.random.default_rng(0)

    start = time.perf_counter()
    data = fit(["--config", "quick", "--trainer.default_root_dir", str(folder), *for_fit])
    seconds = time.perf_counter() - start
    models = {"quick model": gtl.Estimator.load(folder / "model.safetensors"), "bundled model": gtl.Estimator.load()}

    seen = {graph.topology for graphs in data.splits.values() for graph in graphs}
    feeders = generate_feeders(options.feeders, FEEDER_SNAPSHOTS + HISTORY, gtl.FeederFamily(), seed=1, exclude=seen)
    rows = [
        row | {"grid": f"{options.feeders} unseen feeders"}
        for feeder in tqdm(feeders, "Unseen feeders", options.feeders, mininterval=1)
        for row in squared_errors(models, Scene.of_feeder(feeder), FEEDER_SNAPSHOTS, rng)
    ]
    print("MV Oberrhein: 179 buses, two substations, transformers that shift by 150 degrees, and open switches")
    scene = Scene.by_pandapower(published_networks()["MV Oberrhein"], NETWORK_SNAPSHOTS + HISTORY, rng)
    rows += [row | {"grid": "MV Oberrhein"} for row in squared_errors(models, scene, NETWORK_SNAPSHOTS, rng)]
    with replacing(folder / "grid.json") as grid, replacing(folder / "readings.csv") as readings:
        pp.to_json(scene.net, str(grid))
        scene.table(scene.readings(METERING, rng)).to_csv(readings)
    estimate(folder / "grid.json", folder / "readings.csv", model=None, out=folder / "estimate")

    history = pd.DataFrame(json.loads((folder / "certificate.json").read_text())["history"])
    columns = {"epoch": "epoch", "val/rmse": "RMSE", "certificate/conformal_pass_rate": "within bound"}
    columns |= {"sliced/w_x": "sliced W_x", "sinkhorn/w_x": "Sinkhorn W_x", "expansion/training_graphs": "feeders"}
    history = history.astype({"expansion/training_graphs": int}).rename(columns=columns)
    show(f"Training took {seconds:.0f} s. Its certificates:", history[list(columns.values())])
    errors = pd.DataFrame(rows)
    table = (errors.dropna().groupby(["grid", "meters"]).mean() ** 0.5).reset_index()
    show(f"Complex-voltage RMSE in pu, with meters at {METERING:.0%} of the buses:", table)
    for method, failures in errors.isna().sum().items():
        if failures:
            print(f"{method} failed on {failures} of {len(errors)} snapshots, which no column counts.")
    sensors.show_errors(options.sensor_networks)
    sensors.write_page(folder / "sensors")
    pages = "report.html", "estimate/estimate.html", "sensors/prediction.html"
    print("\nOpen in a browser:", *(folder / page for page in pages), sep="\n  ")


if __name__ == "__main__":
    main()
