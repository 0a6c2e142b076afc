"""Tasks to train and calibrate on: a span of a series, some of its sensors, and what came before."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import dijkstra
from torch import Tensor

from lightning_gtl.data.transfer import map_tensors
from lightning_gtl.domains.sensors.features import SpanFeatures, span_features
from lightning_gtl.domains.sensors.geometry import Geometry
from lightning_gtl.domains.sensors.history_baselines import FEWEST_SNAPSHOTS
from lightning_gtl.domains.sensors.series import Series
from lightning_gtl.domains.sensors.spans import FEWEST_SENSORS, Span, priors_for, read_span, screened_history
from lightning_gtl.domains.sensors.synthetic.draws import Rng, log_uniform, remembering
from lightning_gtl.domains.sensors.synthetic.family import SiteFamily

_MOST_NODES, _LONGEST_SPAN, _LONGEST_HISTORY = 256, 288, 1500
_FAULTY, _TRIES = 0.12, 50


@dataclass
class Task:
    """Arrays are [snapshots, nodes], with NaN for what is not known."""

    name: str
    operator: sp.csr_array
    positions: np.ndarray | None
    history: np.ndarray | None
    readings: np.ndarray
    truth: np.ndarray  # NaN where read, too

    @property
    def is_usable(self) -> bool:
        read = ~np.isnan(self.readings)
        varies = read.any(0).sum() >= FEWEST_SENSORS and np.nanstd(self.readings) > 0
        has_past = self.history is None or (~np.isnan(self.history)).any(1).sum() >= FEWEST_SNAPSHOTS
        return bool(varies and has_past and (~np.isnan(self.truth)).any())


@dataclass
class Lesson:
    """Some snapshots of a task, for training."""

    name: str
    scenes: list[SpanFeatures]  # without the history, and then with it if there is one
    truth: Tensor  # [S, N], standardised as the scenes are
    sizes: list[float]  # the mean squared errors of their references, over the whole task

    def at(self, times: Tensor) -> "Lesson":
        return replace(self, scenes=[each.at(times) for each in self.scenes], truth=self.truth[times])


@dataclass
class Trial:
    """A whole task as deployment reads it, for calibration and scores."""

    name: str
    spans: list[Span]  # without the history, and with it
    truth: np.ndarray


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
        site = family.draw(rng, (past + pause if with_past else 16) + steps)
        history, now = site.values[:past] if with_past else None, site.values[-steps:]
        if history is not None and rng.random() < 0.08:
            history[:, rng.random(now.shape[1]) < rng.uniform(0.05, 0.5)] = np.nan
        task = _task(site.kind, site.operator, site.positions, history, now, _mask(rng, steps, now.shape[1], shares))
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


def _kept(scene: SpanFeatures) -> SpanFeatures:
    """With the largest tensors at half their size, and out of inference mode."""
    scene = replace(
        scene, estimates=scene.estimates.clamp(-1e4, 1e4).half(), snapshot_clues=scene.snapshot_clues.half()
    )
    with torch.inference_mode(False):
        return map_tensors(torch.clone, scene)


def lesson(task: Task, rng: Rng, snapshots: int) -> Lesson:
    geometry = Geometry(task.operator, task.positions)
    histories: list[np.ndarray | None] = [None] if task.history is None else [None, task.history]
    whole = span_features(geometry, priors_for(geometry, task.readings), task.readings, histories)
    truth = torch.from_numpy((task.truth - whole[0].offset) / whole[0].unit).float()
    scored = rng.permutation(np.flatnonzero(~np.isnan(task.truth).all(1)))
    times = torch.from_numpy(np.resize(scored, snapshots))
    return Lesson(
        task.name, [_kept(each.at(times)) for each in whole], truth[times], [_size(each, truth) for each in whole]
    )


def trial(task: Task) -> Trial:
    geometry = Geometry(task.operator, task.positions)
    past = None if task.history is None else screened_history(task.history)[0]
    spans = [read_span(geometry, task.readings, history)[0] for history in (None, past)]
    return Trial(task.name, [replace(each, scene=_kept(each.scene)) for each in spans], task.truth)


def lessons_of(trial: Trial, snapshots: int) -> list[Lesson]:
    """One for each span, of evenly spaced snapshots."""
    scored, found = np.flatnonzero(~np.isnan(trial.truth).all(1)), []
    times = torch.from_numpy(scored[np.linspace(0, len(scored) - 1, snapshots).astype(int)])
    for scene in (each.scene for each in trial.spans):
        truth = torch.from_numpy((trial.truth - scene.offset) / scene.unit).float()
        found.append(Lesson(trial.name, [scene], truth, [_size(scene, truth)]).at(times))
    return found


def _size(scene: SpanFeatures, truth: Tensor) -> float:
    return float((scene.reference - truth).square().nanmean()) + 1e-6
