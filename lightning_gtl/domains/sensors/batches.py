"""Tasks as graphs that are drawn on first use, and their batches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields

import numpy as np
import torch

from lightning_gtl.data.axes import in_box
from lightning_gtl.data.batch import Batch
from lightning_gtl.data.graph import Graph
from lightning_gtl.data.observation import Observation
from lightning_gtl.data.sampling import Batches, seed_of
from lightning_gtl.domains.sensors.features import SpanFeatures, span_features
from lightning_gtl.domains.sensors.geometry import Geometry
from lightning_gtl.domains.sensors.screened import screened_sensors, stacked
from lightning_gtl.domains.sensors.spans import ScreenedSpan, compact, priors_for, read_span, screened_history
from lightning_gtl.domains.sensors.synthetic.draws import Rng
from lightning_gtl.domains.sensors.tasks import Task

WITHOUT_HISTORY = " without history"


@dataclass
class Prepared:
    """All of a task that needs no weights, in the standard deviations of its readings.

    Each list has a row without the history, and then one with it if there is one.
    """

    task: str
    has_event: bool
    features: list[SpanFeatures]
    truth: np.ndarray  # [S, N]
    reference_errors: list[float]  # the mean squared errors of the fixed estimates' mix, over the whole task
    spans: list[ScreenedSpan]  # none in training
    positions: np.ndarray | None


def _prepared(task: Task, features: list[SpanFeatures], spans: list[ScreenedSpan]) -> Prepared:
    offset, unit = features[-1].offset, features[-1].unit
    spans = [each.rescaled(offset, unit) for each in spans]
    for each in features:
        each.offset, each.unit = (each.offset - offset) / unit, each.unit / unit
    truth = (task.truth - offset) / unit
    errors = [np.nanmean((each.offset + each.unit * each.reference.numpy() - truth) ** 2) + 1e-6 for each in features]
    return Prepared(task.name, task.has_event, features, truth, [*map(float, errors)], spans, task.positions)


def for_training(task: Task, rng: Rng, snapshots: int) -> Prepared:
    """Unscreened, and with only some of its ``snapshots`` kept."""
    geometry = Geometry(task.operator, task.positions)
    histories: list[np.ndarray | None] = [None] if task.history is None else [None, task.history]
    found = _prepared(task, span_features(geometry, priors_for(geometry, task.readings), task.readings, histories), [])
    times = np.resize(rng.permutation(np.flatnonzero(~np.isnan(task.truth).all(1))), snapshots)
    found.features = [compact(each.at(torch.from_numpy(times))) for each in found.features]
    found.truth = found.truth[times]
    return found


def for_evaluation(task: Task) -> Prepared:
    """Whole, as deployment reads it."""
    geometry = Geometry(task.operator, task.positions)
    histories = [None] if task.history is None else [None, screened_history(task.history)[0]]
    spans = [read_span(geometry, task.readings, history)[0].compact() for history in histories]
    return _prepared(task, [each.features for each in spans], spans)


def task_batch(tasks: Sequence[Prepared], names: Sequence[str], times: Sequence[np.ndarray] | None = None) -> Batch:
    """Of each task's chosen ``times``, or of a single task's all."""
    features, truths, row_names = [], [], []
    for index, (task, name) in enumerate(zip(tasks, names, strict=True)):
        own, truth = task.features, task.truth
        if times is not None:
            own, truth = [each.at(torch.from_numpy(times[index])) for each in own], truth[times[index]]
        features += own
        truths += [torch.from_numpy(truth)] * len(own)
        row_names += [name + WITHOUT_HISTORY] * (len(task.features) - 1) + [name]
    screened = screened_sensors(features)
    screened.rows_by_task = [len(each.features) for each in tasks]
    screened.reference_errors = [error for each in tasks for error in each.reference_errors]
    if times is None:
        screened.task, screened.has_event, screened.spans = tasks[0].task, tasks[0].has_event, tasks[0].spans
        if tasks[0].positions is not None:
            screened.positions = torch.from_numpy(in_box(tasks[0].positions)).expand(len(features), -1, -1)
    target = stacked([each[..., None] for each in truths], torch.nan)
    return Batch(
        **{each.name: getattr(screened, each.name) for each in fields(Observation)},
        # The teacher reads the history, and no state.
        state=torch.zeros(0, 1, dtype=torch.complex64),
        state_operator=screened.operator,
        slot=torch.zeros(0, dtype=torch.int64),
        pointers=torch.zeros(1, dtype=torch.int64),
        target=target,
        known=~target.isnan(),
        names=row_names,
        seeds=torch.arange(len(features)),
        counted=len(tasks),
        weight=torch.tensor(1.0),
        screened=screened,
    )


class TaskGraph(Graph):
    """Its size is not known before it is drawn. With ``kept_snapshots`` it is for training."""

    nodes = snapshots = 1

    def __init__(self, name: str, draw: Callable[[Rng], Task], seed: list[int], kept_snapshots: int | None) -> None:
        self.name = self.topology = name
        self._draw, self._seed, self._kept_snapshots = draw, seed, kept_snapshots
        self.cached: Prepared | None = None

    def loaded(self) -> Graph:
        """In its own unit, with the readings as its signal."""
        task = self._draw(np.random.default_rng(self._seed))
        state, signal = np.fmax(task.readings, task.truth)[..., None], task.readings[..., None]
        return Graph(
            task.operator, state, positions=task.positions, history=task.history, signal=signal, name=self.name
        )

    def prepared(self) -> Prepared:
        if self.cached is None:
            task = self._draw(rng := np.random.default_rng(self._seed))
            kept = self._kept_snapshots
            self.cached = for_evaluation(task) if kept is None else for_training(task, rng, kept)
        return self.cached


class TaskBatches(Batches):
    """In evaluation a batch is one whole task, since tasks differ in length."""

    def collated(self, graphs: Sequence[Graph]) -> Batch:
        tasks, names = [each.prepared() for each in graphs], [each.name for each in graphs]  # type: ignore[attr-defined]
        if self.epoch is None:
            return task_batch(tasks, names)
        draws = (np.random.default_rng([*seed_of(each, self.seed), self.epoch + 1]) for each in graphs)
        times = [rng.permutation(len(task.truth))[: self.snapshots] for rng, task in zip(draws, tasks, strict=True)]
        return task_batch(tasks, names, times)
