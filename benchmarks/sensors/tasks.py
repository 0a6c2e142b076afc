"""The tasks that models are scored on: real networks from a folder, and fresh synthetic ones."""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from lightning_gtl.data.series import read_series
from lightning_gtl.fields.sensors.episodes import Task, synthetic_task
from lightning_gtl.fields.synthetic.family import SiteFamily

PAST_SHARE, LONGEST_HISTORY, SCORED_SNAPSHOTS, READ_SHARES = 0.7, 2000, 288, (0.2, 0.2, 0.5, 0.5)
CONDITIONS = "alone", "history"
# No config trains or calibrates with this seed.
_UNSEEN = 2027


@dataclass
class Network:
    name: str
    past: np.ndarray  # [snapshots, nodes]: all that a model may learn from
    tasks: list[Task]  # the snapshots after it, with each of READ_SHARES
    best_peer: dict[str, float]  # the least RMSE by condition, from the folder's peers.json; NaN without one


def real_networks(folder: Path) -> list[Network]:
    """One for each .npz file that ``SeriesDataModule`` can read."""
    listed = folder / "peers.json"
    peers, found = json.loads(listed.read_text()) if listed.exists() else {}, []
    for path in sorted(folder.glob("*.npz")):
        series, rng = read_series(path, None)[0], np.random.default_rng(zlib.crc32(path.stem.encode()))
        past, later = np.split(series.values[..., 0], [int(PAST_SHARE * len(series.values))])
        later, nodes, tasks = later[:SCORED_SNAPSHOTS], past.shape[1], []
        for share in READ_SHARES:
            is_sensor = rng.permutation(nodes) < share * nodes
            now = later[~np.isnan(later[:, is_sensor]).all(1)]
            parts = past[-LONGEST_HISTORY:], np.where(is_sensor, now, np.nan), np.where(is_sensor, np.nan, now)
            tasks.append(Task(path.stem, series.operator, series.positions, *parts))
        best = {each: min(peers[path.stem][each].values()) if path.stem in peers else np.nan for each in CONDITIONS}
        found.append(Network(path.stem, past, tasks, best))
    return found


def unseen_tasks(count: int, family: SiteFamily | None = None) -> list[Task]:
    """With sound sensors."""
    draws = (np.random.default_rng([_UNSEEN, index]) for index in range(count))
    return [synthetic_task(family or SiteFamily(), rng, (0.1, 0.6)) for rng in draws]


def rmse(values: np.ndarray, task: Task) -> float:
    return float(np.sqrt(np.nanmean((values - task.truth) ** 2)))


def geometric_mean(values: pd.Series | list[float]) -> float:
    return float(np.exp(np.mean(np.log(values))))
