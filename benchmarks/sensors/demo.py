"""The bundled model on generated sensor networks that it has never seen, and the page of ``gtl predict``."""

from pathlib import Path

import numpy as np
import pandas as pd

import lightning_gtl as gtl
from benchmarks.scenes import show
from benchmarks.sensors.scoring import MODEL, batch_of, errors_of
from benchmarks.sensors.tasks import CONDITIONS, geometric_mean, unseen_tasks
from lightning_gtl.cli.main import main
from lightning_gtl.deploy.model_file import BUNDLED, load_model
from lightning_gtl.io.files import replacing

STATIONS, PAST, PRESENT = 60, 720, 96


def show_errors(tasks: int) -> None:
    network, rows = load_model(BUNDLED["predictor"]).network, []
    for task in unseen_tasks(tasks):
        alone, with_history = errors_of(network, batch_of(task))
        # Without a history, the estimates that need one repeat kriging.
        alone = {name: error for name, error in alone.items() if name == "kriging" or error != alone["kriging"]}
        for condition, errors in zip(CONDITIONS, (alone, with_history), strict=True):
            rows.append(pd.Series(errors, name=condition).rename({MODEL: "bundled model"}) ** 0.5 + 1e-9)
    table = pd.DataFrame(rows).groupby(level=0).agg(geometric_mean).T.rename_axis("method").reset_index()
    show(
        f"RMSE at the unread nodes of {tasks} generated sensor networks, in their standard deviations:",
        table.fillna(""),
    )


def write_page(folder: Path) -> None:
    """Weather stations with a month's past. Half of them are read now, and one of those sticks."""
    family, rng = gtl.SiteFamily((STATIONS, STATIONS), ("cloud",), ("weather",)), np.random.default_rng(0)
    while (site := family.draw(rng, PAST + PRESENT)).positions is None:
        pass
    names = pd.Index([f"station {index}" for index in range(STATIONS)], name="id")
    values = pd.DataFrame(
        site.values.round(3), pd.date_range("2025-03-01", periods=PAST + PRESENT, freq="h", name="time"), names
    )
    now = values.iloc[PAST:, ::2].copy()
    now.iloc[PRESENT // 2 :, 0] = now.iloc[:, 0].max()
    tables = {"stations": pd.DataFrame(site.positions, names, ["x", "y"]), "readings": now, "history": values[:PAST]}
    paths = [folder / f"{name}.csv" for name in tables]
    for path, table in zip(paths, tables.values(), strict=True):
        with replacing(path) as scratch:
            table.to_csv(scratch)
    print()
    if status := main(["predict", *map(str, paths[:2]), f"--history={paths[2]}", f"--out={folder}"]):
        raise SystemExit(status)
