"""The DataModules of sensor networks: your own series, and the synthetic family."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, cast

import numpy as np
import torch
from lightning.pytorch.utilities import rank_zero_warn
from tqdm.auto import tqdm

from lightning_gtl.data.graph import Graph
from lightning_gtl.data.meters import Meters
from lightning_gtl.data.sampling import Batches
from lightning_gtl.data.transfer import map_tensors
from lightning_gtl.domains.sensors.batches import Prepared, TaskBatches, TaskGraph
from lightning_gtl.domains.sensors.domain import CHANNELS, SensorDomain
from lightning_gtl.domains.sensors.readers.headers import Reading
from lightning_gtl.domains.sensors.screen import screen_record
from lightning_gtl.domains.sensors.series import Series, read_series
from lightning_gtl.domains.sensors.synthetic.draws import Rng
from lightning_gtl.domains.sensors.synthetic.family import SiteFamily
from lightning_gtl.domains.sensors.tasks import SeriesTasks, SyntheticTasks, Task
from lightning_gtl.errors import InputError, printable, require_at_least
from lightning_gtl.nn.architecture import Architecture, Channels
from lightning_gtl.nn.domain import Domain
from lightning_gtl.tables.times import Clock
from lightning_gtl.training.datamodules import GraphDataModule
from lightning_gtl.training.loader import Loader
from lightning_gtl.training.ranks import shows_progress

# In this order, which is part of each task's seed.
_SPLITS = "train", "validation", "calibration", "reference", "test", "pool"


class TaskData(GraphDataModule):
    """A task depends on the seed, its split and its index alone. A rank keeps those that it has met in memory."""

    _default_model = "predictor"
    _coverage_threshold = 0.0  # so each round adds the tasks with the largest W_r
    _kept_snapshots = 16  # of a training task
    _draw: Callable[[str, int, Rng], Task]

    def __init__(self, counts: Mapping[str, int], read_share: tuple[float, float], **settings: Any) -> None:
        require_at_least(1, batch_size=settings["graphs_per_batch"], snapshots=settings["snapshots_per_graph"])
        require_at_least(1, train=counts["train"], validation=counts["validation"])
        require_at_least(0, **counts)
        if len(read_share) != 2 or not 0 < read_share[0] <= read_share[1] < 1:
            raise InputError(f"read_share must be a range between 0 and 1, not {read_share}")
        # A task's signal is its readings.
        super().__init__((), Meters(rate=(1, 1), noise=(0,)), domain=SensorDomain, **settings)
        self._counts = counts

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if "added" in state_dict:  # up to format 3
            state_dict = {"additions": [(epoch, [f"pool-{index}"]) for epoch, index in state_dict["added"]]}
        super().load_state_dict(state_dict)

    def _draw_for(self, generation: int) -> bool:
        return True

    def _bind(self, architecture: Architecture, trained: Channels | None = None) -> Domain:
        self._level = None
        return self._host_for(architecture, CHANNELS)

    def _reference_graphs(self, epoch: int, count: int) -> list[Graph]:
        return self.splits["reference"] or self.splits["calibration"]

    def _training_batches(self, graphs: Sequence[Graph], epoch: int) -> Batches:
        batches = self._evaluation_batches(graphs)
        return replace(
            batches, graphs_per_batch=self.graphs_per_batch, snapshots=self._snapshots_per_graph, epoch=epoch
        )

    def _evaluation_batches(self, graphs: Sequence[Graph]) -> Batches:
        return TaskBatches(graphs, self.meters, 1, 1, self._host._observe, self._seed)

    def _split(self, together: bool) -> dict[str, list[Graph]]:
        def task(split: str, index: int) -> TaskGraph:
            kept = max(self._kept_snapshots, self._snapshots_per_graph) if split in ("train", "pool") else None
            seed = [self._seed, _SPLITS.index(split), index, 1]
            return TaskGraph(f"{split}-{index}", partial(self._draw, split, index), seed, kept)

        return {split: [task(split, index) for index in range(self._counts.get(split, 0))] for split in _SPLITS}

    def _dealt_loader(self, batches: Batches) -> Loader:
        """Workers prepare the tasks that are new to this rank. A step's batch is then too cheap to hand over."""
        batches = self._dealt(batches)
        own = {index for everyone in batches.members for index in self._share(everyone).members}
        tasks = [task for index in sorted(own) if (task := cast(TaskGraph, batches.graphs[index])).cached is None]
        prepared: Iterable[Prepared] = self._loader(len(tasks), partial(_prepared, tasks)) if tasks else []
        shown = tqdm(prepared, desc="Preparing", leave=False, delay=2, disable=not shows_progress(self.trainer))
        with torch.inference_mode(False):
            for task, found in zip(tasks, shown, strict=True):
                # A worker's tensors lie in shared memory, of which each holds a file open.
                task.cached = map_tensors(torch.clone, found) if self._num_workers else found
        return Loader(batches, 0, items=len(batches.graphs))


def _prepared(tasks: Sequence[TaskGraph], index: int) -> Prepared:
    return tasks[index].prepared()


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
        num_workers: Processes that prepare the tasks.

    Examples:
        >>> import lightning_gtl as gtl
        >>> import numpy as np
        >>> ring, values = np.roll(np.eye(12), 1, 1), np.sin(np.arange(600)[:, None] / 9 + np.arange(12) / 2)
        >>> data = gtl.SeriesDataModule((ring, values), held_out_nodes=0.2)
    """

    _kept_snapshots = 48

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
        num_workers: int = 0,
    ) -> None:
        counts = {"train": train, "calibration": calibration, "validation": validation}
        counts |= {"test": validation * (test_share > 0), "reference": calibration}
        batches = {"graphs_per_batch": batch_size, "snapshots_per_graph": snapshots}
        super().__init__(counts, read_share, **batches, seed=seed, num_workers=num_workers)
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
        screened = [_screened(each, missing) for each in read_series(series, graph, reading)]
        reading.refuse_unused_columns()
        self._draw = SeriesTasks(screened, shares, gap, held_out_nodes, read_share, seed)


def _screened(series: Series, missing: Sequence[float]) -> Series:
    """A stuck or wild value is no truth to train or calibrate on."""
    known = np.where(np.isin(series.values, missing), np.nan, series.values)
    channels, findings = zip(*map(screen_record, np.moveaxis(known, 2, 0)), strict=True)
    values = np.stack(channels, axis=2)
    if first := next(chain(*findings), None):
        count, sensor = np.isnan(values).sum() - np.isnan(known).sum(), series.sensors[first.place]
        rank_zero_warn(printable(f"{count} stuck or wild values are left out, as at sensor {sensor}: {first.evidence}"))
    return replace(series, values=values)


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
        num_workers: Processes that prepare the tasks.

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
        num_workers: int = 0,
    ) -> None:
        counts = {"train": train, "calibration": calibration, "validation": validation}
        counts |= {"test": test, "reference": reference, "pool": pool}
        batches = {"graphs_per_batch": batch_size, "snapshots_per_graph": snapshots}
        super().__init__(counts, read_share, **batches, seed=seed, num_workers=num_workers)
        self._draw = SyntheticTasks(family, target_family or family, read_share)
