"""Tasks to train and calibrate on: a span of a series, some of its sensors, and what came before."""

from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra

from lightning_gtl.domains.sensors.history_baselines import FEWEST_SNAPSHOTS
from lightning_gtl.domains.sensors.series import Series
from lightning_gtl.domains.sensors.spans import FEWEST_SENSORS
from lightning_gtl.domains.sensors.synthetic.draws import Rng, log_uniform, remembering
from lightning_gtl.domains.sensors.synthetic.family import SiteFamily
from lightning_gtl.errors import InputError

_MOST_NODES, _LONGEST_SPAN, _LONGEST_HISTORY = 256, 288, 1500
_FAULTY, _TRIES = 0.12, 50
_FEWEST_TO_TRAIN_ON, _FEWEST_NODES = 20, 5


@dataclass
class Task:
    """Arrays are [snapshots, nodes], with NaN for what is not known."""

    name: str
    operator: sp.csr_array
    positions: np.ndarray | None
    history: np.ndarray | None
    readings: np.ndarray
    truth: np.ndarray  # NaN where read, too
    has_event: bool = False

    @property
    def is_usable(self) -> bool:
        read = ~np.isnan(self.readings)
        varies = read.any(0).sum() >= FEWEST_SENSORS and np.nanstd(self.readings) > 0
        has_past = self.history is None or (~np.isnan(self.history)).any(1).sum() >= FEWEST_SNAPSHOTS
        return bool(varies and has_past and (~np.isnan(self.truth)).any())


def _length(rng: Rng) -> int:
    return round(log_uniform(rng, *((1, 1.4), (1.5, 24), (24, _LONGEST_SPAN))[rng.choice(3, p=[0.1, 0.15, 0.75])]))


def _mask(rng: Rng, steps: int, nodes: int, shares: tuple[float, float]) -> np.ndarray:
    """Mostly fixed sensors; or sensors that come and go, so that gaps in a record are filled too."""
    share, kind = log_uniform(rng, *shares), rng.random()
    if kind < 0.86 or steps == 1 or nodes > 100:
        return np.tile(rng.permutation(nodes) < min(nodes - 1, max(FEWEST_SENSORS + 1, share * nodes)), (steps, 1))
    awake = remembering(rng.standard_normal((steps, nodes)), rng.choice([0.1, log_uniform(rng, 1, 30)]))
    return awake < np.quantile(awake, rng.choice([share, rng.uniform(0.6, 0.95)]))


def _task(
    name: str,
    operator: sp.csr_array,
    positions: np.ndarray | None,
    history: np.ndarray | None,
    now: np.ndarray,
    read: np.ndarray,
) -> Task:
    return Task(name, operator, positions, history, np.where(read, now, np.nan), np.where(read, np.nan, now))


def synthetic_task(
    family: SiteFamily, rng: Rng, shares: tuple[float, float], with_past: bool = True, faults: bool = False
) -> Task:
    while True:
        steps, past = _length(rng), round(log_uniform(rng, *((16, 150), (150, 1200))[int(rng.random() < 0.7)]))
        pause = round(log_uniform(rng, 5, 300)) * (rng.random() < 0.25)
        site = family.draw(rng, (past + pause if with_past else 16) + steps, steps)
        history, now = site.values[:past] if with_past else None, site.values[-steps:]
        if history is not None and rng.random() < 0.08:
            history[:, rng.random(now.shape[1]) < rng.uniform(0.05, 0.5)] = np.nan
        task = _task(site.kind, site.operator, site.positions, history, now, _mask(rng, steps, now.shape[1], shares))
        task.has_event = site.has_event
        if task.is_usable:
            return spoiled(task, rng) if faults and rng.random() < _FAULTY else task


def spoiled(task: Task, rng: Rng) -> Task:
    """With some sensors stuck, biased, noisy or in another unit, from some time on."""
    readings, sensors = task.readings.copy(), np.flatnonzero(~np.isnan(task.readings).all(0))
    chosen = rng.choice(sensors, max(1, round(rng.uniform(0, 0.15) * len(sensors))), replace=False)
    start, kind = rng.choice([0, int(rng.integers(len(readings)))]), rng.choice(["stuck", "biased", "noisy", "scaled"])
    part, size = readings[start:, chosen], np.nanstd(readings) * log_uniform(rng, 0.5, 10)
    readings[start:, chosen] = {
        "stuck": 0 * part + np.nanmean(readings) + size * rng.standard_normal(len(chosen)),
        "biased": part + size * rng.choice([-1, 1], len(chosen)),
        "noisy": part + size * rng.standard_normal(part.shape),
        "scaled": part * log_uniform(rng, 0.1, 10),
    }[kind]
    return replace(task, name=f"{task.name}, {kind}", readings=readings)


def task_within(
    series: Series, rng: Rng, shares: tuple[float, float], times: range, hidden: np.ndarray, reveal: bool
) -> Task | None:
    """A span among ``times``, whose history is all that came before it.

    The ``hidden`` nodes are never read and have no past. If they are ``revealed``, they alone are scored.
    """
    for _ in range(_TRIES):
        earliest = min(max(times.start, 2 * FEWEST_SNAPSHOTS, times.stop // 4), times.stop - 1)
        steps = min(_length(rng), times.stop - earliest)
        start, nodes = int(rng.integers(earliest, times.stop - steps + 1)), _part_of(series.operator, rng)
        values = series.values[
            max(0, start - _LONGEST_HISTORY) : start + steps, nodes, rng.integers(series.values.shape[2])
        ]
        positions = None if series.positions is None else series.positions[nodes]
        shown, name = np.where(hidden[nodes], np.nan, values), f"{series.name} {start} to {start + steps - 1}".strip()
        task = _task(
            name,
            series.operator[nodes][:, nodes],
            positions,
            shown[:-steps],
            shown[-steps:],
            _mask(rng, steps, len(nodes), shares),
        )
        if reveal and hidden.any():
            task.truth = np.where(hidden[nodes], values[-steps:], np.nan)
        if task.is_usable:
            return task
    return None


def _part_of(operator: sp.csr_array, rng: Rng) -> np.ndarray:
    nodes = operator.shape[0]
    if nodes <= _MOST_NODES:
        return np.arange(nodes)
    hops = dijkstra(abs(operator), directed=False, indices=int(rng.integers(nodes)), unweighted=True)
    return np.sort(np.argsort(hops, kind="stable")[:_MOST_NODES])


@dataclass(frozen=True)
class SyntheticTasks:
    family: SiteFamily
    target_family: SiteFamily
    read_share: tuple[float, float]

    def __call__(self, split: str, index: int, rng: Rng) -> Task:
        family = self.family if split == "train" else self.target_family
        is_held_out = split not in ("train", "pool")
        return synthetic_task(family, rng, self.read_share, is_held_out or index % 2 == 0, faults=is_held_out)


class SeriesTasks:
    """Each series is cut in time into blocks for training, calibration, validation and perhaps a test."""

    def __init__(
        self,
        series: list[Series],
        shares: tuple[float, float, float],
        gap: int | None,
        held_out_nodes: float,
        read_share: tuple[float, float],
        seed: int,
    ) -> None:
        self.series, self.read_share = series, read_share
        self.blocks = [_blocks(each, shares, gap) for each in series]
        rng = np.random.default_rng(seed)
        self.held_out = [rng.permutation(len(each.sensors)) < held_out_nodes * len(each.sensors) for each in series]
        if (fewest := min(int((~each).sum()) for each in self.held_out)) < _FEWEST_NODES:
            raise InputError(f"a series has {fewest} nodes to train on, and it takes {_FEWEST_NODES}")

    def __call__(self, split: str, index: int, rng: Rng) -> Task:
        own = index % len(self.series)
        block = "train" if split == "reference" else split
        series, times = self.series[own], self.blocks[own][block]
        if (task := task_within(series, rng, self.read_share, times, self.held_out[own], block != "train")) is None:
            raise InputError(
                f"{series.name or 'the series'} has too few readings that vary in its {block} block, snapshots "
                f"{times.start + 1} to {times.stop}: cut off the empty part, or change the shares"
            )
        return task


def _blocks(series: Series, shares: tuple[float, float, float], gap: int | None) -> dict[str, range]:
    count = len(series.values)
    gap = min(48, max(1, count // 100)) if gap is None else gap
    later = [max(1, round(share * count)) for share in shares if share]
    if (training := count - sum(later) - gap * len(later)) < _FEWEST_TO_TRAIN_ON:
        raise InputError(
            f"{series.name or 'the series'} is too short: of its {count} snapshots, {max(training, 0)} are left "
            f"to train on, and it takes {_FEWEST_TO_TRAIN_ON}. The bundled model needs no training"
        )
    sizes = [training, *later]
    starts = accumulate((size + gap for size in sizes), initial=0)
    names = "train", "calibration", "validation", "test"
    return {name: range(start, start + size) for name, start, size in zip(names, starts, sizes, strict=False)}
