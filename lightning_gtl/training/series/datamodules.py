"""Your own series, and the synthetic family."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, chain
from typing import Any

import numpy as np
from lightning.pytorch.utilities import rank_zero_warn

from lightning_gtl.domains.sensors.episodes import Task, synthetic_task, task_within
from lightning_gtl.domains.sensors.readers.headers import Reading
from lightning_gtl.domains.sensors.screen import screen_record
from lightning_gtl.domains.sensors.series import Series, read_series
from lightning_gtl.domains.sensors.synthetic.draws import Rng
from lightning_gtl.domains.sensors.synthetic.family import SiteFamily
from lightning_gtl.errors import InputError, printable, require_at_least
from lightning_gtl.tables.times import Clock
from lightning_gtl.training.series.tasks import Split, TaskData

_FEWEST_TO_TRAIN_ON, _FEWEST_NODES = 20, 5


class SeriesDataModule(TaskData):
    """One graph or a few, each with a long series that may have gaps.

    Each series is cut in time: training first, then calibration, validation and test, with a gap between them. A task
    is a span of one block with some sensors read, and its history is all that came before it.

    Values are [snapshots, nodes] in any unit, NaN at a gap. Stuck and wild ones are left out, with a warning.
    Training takes parts of up to 256 nodes.

    Args:
        series: An .npz file or a folder of them, a tuple (graph, values) or (graph, values, positions), a list of
            these, or with ``graph`` a table of readings. docs/reference/sensor-inputs.md has the forms.
        graph: The edge list or the table of coordinates that belongs to a table of readings.
        columns, day_first, timezone, decimal, missing, undirected: How those tables are read, as for ``gtl predict``.
            ``columns`` maps a role to a column's name, or to several.
        calibration_share, validation_share, test_share: Of each series' snapshots.
        gap: Snapshots between two blocks. Default: 1% of the series, and at most 48.
        held_out_nodes: The share of nodes that training never sees. The later blocks are then scored on them alone.
        read_share: The range of the share of nodes that a task reads.
        train, calibration, validation: How many tasks each block gives. The test block gives as many as validation.
        batch_size: Tasks in a step, for each process.
        snapshots: Of each task, in a step.
        seed: Of the tasks and the held-out nodes.

    Examples:
        >>> import lightning_gtl as gtl
        >>> import numpy as np
        >>> ring, values = np.roll(np.eye(12), 1, 1), np.sin(np.arange(600)[:, None] / 9 + np.arange(12) / 2)
        >>> data = gtl.SeriesDataModule((ring, values), held_out_nodes=0.2)
    """

    kept_snapshots = 48

    def __init__(
        self,
        series: Any = None,
        *,
        graph: Any = None,
        columns: dict[str, str | list[str]] | None = None,
        day_first: bool | None = None,
        timezone: str | None = None,
        decimal: str | None = None,
        missing: Sequence[float] = (),
        undirected: bool = False,
        calibration_share: float = 0.15,
        validation_share: float = 0.1,
        test_share: float = 0.0,
        gap: int | None = None,
        held_out_nodes: float = 0.0,
        read_share: tuple[float, float] = (0.15, 0.6),
        train: int = 96,
        calibration: int = 39,
        validation: int = 16,
        batch_size: int = 4,
        snapshots: int = 8,
        seed: int = 0,
    ) -> None:
        counts: dict[Split, int] = {"train": train, "calibration": calibration, "validation": validation}
        counts |= {"test": validation * (test_share > 0), "reference": calibration, "pool": 0}
        super().__init__(counts, read_share, batch_size, snapshots, seed)
        if series is None:
            raise InputError("name a series, as in: gtl fit --config series --data.series FILE")
        shares = calibration_share, validation_share, test_share
        if not (min(shares[:2]) > 0 and test_share >= 0 and sum(shares) < 1 and 0 <= held_out_nodes < 1):
            raise InputError(
                f"the shares of time {shares} and held_out_nodes ({held_out_nodes}) must leave some for training"
            )
        require_at_least(0, gap=gap or 0)
        named = [(role, str(name)) for role, names in (columns or {}).items() for name in np.atleast_1d(names)]
        reading = Reading(named, Clock(day_first, timezone), decimal, missing, undirected)
        self.series = [_screened(each, missing) for each in read_series(series, graph, reading)]
        reading.refuse_unused_columns()
        self.blocks = [_blocks(each, shares, gap) for each in self.series]
        sizes, rng = [len(each.sensors) for each in self.series], np.random.default_rng(seed)
        self.held_out = [rng.permutation(nodes) < held_out_nodes * nodes for nodes in sizes]
        if (fewest := min(int((~each).sum()) for each in self.held_out)) < _FEWEST_NODES:
            raise InputError(f"a series has {fewest} nodes to train on, and it takes {_FEWEST_NODES}")

    def draw(self, split: Split, index: int, rng: Rng) -> Task:
        own, block = index % len(self.series), "train" if split == "reference" else split
        series, times = self.series[own], self.blocks[own][block]
        if (task := task_within(series, rng, self._read_share, times, self.held_out[own], block != "train")) is None:
            raise InputError(
                f"{series.name or 'the series'} has too few readings that vary in its {block} block, snapshots "
                f"{times.start + 1} to {times.stop}: cut off the empty part, or change the shares"
            )
        return task


def _screened(series: Series, missing: Sequence[float]) -> Series:
    """A stuck or wild value is no truth to train or calibrate on."""
    known = np.where(np.isin(series.values, missing), np.nan, series.values)
    channels, findings = zip(*map(screen_record, np.moveaxis(known, 2, 0)), strict=True)
    values = np.stack(channels, axis=2)
    if first := next(chain(*findings), None):
        count, sensor = np.isnan(values).sum() - np.isnan(known).sum(), series.sensors[first.place]
        rank_zero_warn(printable(f"{count} stuck or wild values are left out, as at sensor {sensor}: {first.evidence}"))
    return replace(series, values=values)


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


class SyntheticSeriesDataModule(TaskData):
    """Made-up sensor networks, one for each task. The bundled model is trained on them.

    Args:
        family: Of the training tasks.
        target_family: Of the pool, and of the tasks that are calibrated and scored on. Default: the same.
        train, calibration, validation, test: How many tasks. Half of those for training have a history.
        reference: Tasks that shape the bound. As among the later ones, some have faulty sensors.
        pool: Tasks from which ``CertificateCallback`` may expand the training set.
        read_share: The range of the share of nodes that a task reads.
        batch_size: Tasks in a step, for each process.
        snapshots: Of each task, in a step.
        seed: Of the tasks.

    Examples:
        >>> import lightning_gtl as gtl
        >>> data = gtl.SyntheticSeriesDataModule(gtl.SiteFamily(dynamics=("weather",)), train=200, pool=100)
    """

    def __init__(
        self,
        family: SiteFamily = SiteFamily(),  # noqa: B008 (frozen)
        *,
        target_family: SiteFamily | None = None,
        train: int = 1000,
        calibration: int = 100,
        validation: int = 50,
        test: int = 0,
        reference: int = 100,
        pool: int = 0,
        read_share: tuple[float, float] = (0.08, 0.7),
        batch_size: int = 8,
        snapshots: int = 4,
        seed: int = 0,
    ) -> None:
        counts: dict[Split, int] = {"train": train, "calibration": calibration, "validation": validation}
        super().__init__(
            counts | {"test": test, "reference": reference, "pool": pool}, read_share, batch_size, snapshots, seed
        )
        self._family, self._target_family = family, target_family or family

    def draw(self, split: Split, index: int, rng: Rng) -> Task:
        family, taught = self._family if split == "train" else self._target_family, split in ("train", "pool")
        return synthetic_task(family, rng, self._read_share, with_past=not taught or index % 2 == 0, faults=not taught)
