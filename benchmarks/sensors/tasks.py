"""The tasks that models are scored on: real networks from a folder, and fresh synthetic ones."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from lightning_gtl.domains.sensors.series import read_series
from lightning_gtl.domains.sensors.synthetic.family import SiteFamily
from lightning_gtl.domains.sensors.tasks import Task, synthetic_task

PAST_SHARE, LONGEST_HISTORY, SCORED_SNAPSHOTS, READ_SHARES = 0.7, 2000, 288, (0.2, 0.2, 0.5, 0.5)
CONDITIONS = "alone", "history"
SIGNALS = "real networks: NAME.npz, or NAME/graph.csv with NAME/readings.csv. docs/results/sensors.md lists sources"
# No config trains or calibrates with this seed.
_UNSEEN = 2027


@dataclass
class Network:
    name: str
    past: np.ndarray  # [snapshots, nodes]: all that a model may learn from
    tasks: list[Task]  # the snapshots after it, with each of READ_SHARES


def real_networks(folder: Path) -> list[Network]:
    """One for each .npz file, and for each folder with two tables, that ``SeriesDataModule`` can read."""
    sources = {path.stem: (path, None) for path in folder.glob("*.npz")} | {
        path.parent.name: (path, path.with_name("graph.csv")) for path in folder.glob("*/readings.csv")
    }
    if not sources:
        raise SystemExit(f"{folder} holds no network. It takes {SIGNALS}")
    found = []
    for name in sorted(sources):
        series, rng = read_series(*sources[name])[0], np.random.default_rng(zlib.crc32(name.encode()))
        past, later = np.split(series.values[..., 0], [int(PAST_SHARE * len(series.values))])
        later, nodes, tasks = later[:SCORED_SNAPSHOTS], past.shape[1], []
        for share in READ_SHARES:
            is_sensor = rng.permutation(nodes) < share * nodes
            now = later[~np.isnan(later[:, is_sensor]).all(1)]
            parts = past[-LONGEST_HISTORY:], np.where(is_sensor, now, np.nan), np.where(is_sensor, np.nan, now)
            tasks.append(Task(name, series.operator, series.positions, *parts))
        found.append(Network(name, past, tasks))
    return found


def unseen_tasks(count: int, family: SiteFamily | None = None, seed: int = _UNSEEN) -> list[Task]:
    """With sound sensors."""
    draws = (np.random.default_rng([seed, index]) for index in range(count))
    return [synthetic_task(family or SiteFamily(), rng, (0.1, 0.6)) for rng in draws]


def rmse(values: np.ndarray, task: Task) -> float:
    return float(np.sqrt(np.nanmean((values - task.truth) ** 2)))


def geometric_mean(values: pd.Series | list[float]) -> float:
    return float(np.exp(np.mean(np.log(values))))
