"""Fine-tunes the bundled model on each real network's past, beside IGNNK trained on it for as much CPU time."""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import lightning_gtl as gtl
from benchmarks.sensors.accuracy import scores
from benchmarks.sensors.ignnk import Ignnk
from benchmarks.sensors.tasks import CONDITIONS, SIGNALS, Network, geometric_mean, real_networks, rmse
from benchmarks.study import Rows, Steps, quieten
from lightning_gtl.cli.fit import configure, run
from lightning_gtl.io.files import replacing


def compared(network: Network, folder: Path, for_fit: list[str]) -> Rows:
    task, start = network.tasks[0], time.process_time()
    arrays = {"operator": task.operator.toarray(), "values": network.past, "positions": task.positions}
    with replacing(folder / "past.npz") as scratch, scratch.open("wb") as file:
        np.savez(file, **{name: each for name, each in arrays.items() if each is not None})
    places = f"--data.series={folder / 'past.npz'}", f"--trainer.default_root_dir={folder}"
    run(configure(["--config", "series", *places, "--trainer.enable_progress_bar=false", *for_fit]))
    seconds, rows = time.process_time() - start, Rows()
    for name, path in (("bundled", None), ("fine-tuned", folder / "model.safetensors")):
        rows += [
            {"model": name, "condition": each} | scores(gtl.Predictor.load(path), network, each) for each in CONDITIONS
        ]
    torch.manual_seed(0)
    (peer := Ignnk(task.operator, network.past)).train_for(network.past, seconds)
    errors = [rmse(peer.fill(each.readings), each) for each in network.tasks]
    rows.append({"model": "IGNNK", "condition": "history", "rmse": geometric_mean(errors)})
    return [row | {"network": network.name, "CPU s": seconds} for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to gtl fit. Run it again to resume.")
    parser.add_argument("signals", type=Path, metavar="DIR", help=SIGNALS)
    parser.add_argument("--out", type=Path, default=Path("runs/sensor-finetuning"))
    options, for_fit = parser.parse_known_args()
    quieten()
    steps, rows = Steps(options.out), []
    for network in real_networks(options.signals):
        rows += steps.step(network.name, compared, network, options.out / network.name, for_fit)
    steps.table("runs", table := pd.DataFrame(rows))
    table["ratio"] = table["rmse"] / table.groupby(["network", "condition"])["rmse"].transform("first")
    table["model"] += ", " + table["condition"]
    ratios = table.pivot_table("ratio", "network", "model")
    ratios.loc["geometric mean"] = ratios.agg(geometric_mean)
    ratios["CPU s"] = table.groupby("network")["CPU s"].first()
    steps.table("errors", ratios.reset_index(), "RMSE at the unread nodes, over the bundled model's:")
    rates = table.groupby("model")[["coverage", "certified", "held"]].mean().dropna().reset_index()
    steps.table(
        "certificates", rates, "Shares of values in their interval, of tasks certified, and of tasks within a bound:"
    )


if __name__ == "__main__":
    main()
