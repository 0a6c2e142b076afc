"""DataModules whose training set can grow during a fit."""

import copy
import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader
from tqdm.auto import tqdm

from lightning_gtl.data.batch import Batch
from lightning_gtl.data.graph import Graph
from lightning_gtl.data.meters import Meters
from lightning_gtl.data.sampling import Batches
from lightning_gtl.data.splits import split_by_topology
from lightning_gtl.errors import InputError, listing
from lightning_gtl.power import grid
from lightning_gtl.power.feeders import METER_NOISE, FeederFamily, generate_feeders
from lightning_gtl.power.meters import ACCURACY, FieldMeters
from lightning_gtl.power.synthetic.family import simulate_grids


def _require_at_least(minimum: int, **values: int) -> None:
    for name, value in values.items():
        if not (isinstance(value, int | np.integer) and value >= minimum):
            raise InputError(f"{name} must be a whole number from {minimum}, not {value!r}")


def _unchanged(batch: Any) -> Batch:
    return batch


class GraphDataModule(LightningDataModule):
    """Your own graphs, split by topology.

    Args:
        graphs: All graphs. Those that no other split takes are trained on.
        meters: The meter model. Default: ``Meters()``.
        validation: Graphs on which the certificate's rates are reported.
        calibration: Graphs that set the certificate's constants, and serve nothing else.
        test: Graphs for ``Trainer.test``.
        pool: Candidates that ``CertificateCallback`` may add to the training set.
        graphs_per_batch: Graphs in a batch, on each process.
        snapshots_per_graph: Snapshots of each graph in a training batch. An epoch visits each graph once.
        evaluation_snapshots: Snapshots of each graph in evaluation, and so the fewest that a verdict needs.
        seed: Seeds the splits, the order and the meters.
        num_workers: DataLoader workers.
    """

    _domain = "graph"
    _accuracy: tuple[float, ...] = ()

    def __init__(
        self,
        graphs: Sequence[Graph],
        meters: Meters | None = None,
        *,
        validation: int = 20,
        calibration: int = 20,
        test: int = 0,
        pool: int = 0,
        graphs_per_batch: int = 8,
        snapshots_per_graph: int = 4,
        evaluation_snapshots: int = 16,
        seed: int = 0,
        num_workers: int = 0,
    ) -> None:
        super().__init__()
        _require_at_least(0, calibration=calibration, test=test, pool=pool, seed=seed, num_workers=num_workers)
        _require_at_least(1, validation=validation, graphs_per_batch=graphs_per_batch)
        _require_at_least(1, snapshots_per_graph=snapshots_per_graph, evaluation_snapshots=evaluation_snapshots)
        self._given = graphs
        self._meters = self._test_meters = meters or Meters()
        self._sizes = {"test": test, "validation": validation, "calibration": calibration, "pool": pool}
        self._graphs_per_batch, self._snapshots_per_graph = graphs_per_batch, snapshots_per_graph
        self._evaluation_snapshots, self._seed, self._num_workers = evaluation_snapshots, seed, num_workers
        # The module sets this, since its form decides the descriptors.
        self._spectral = False
        self._additions: list[tuple[int, list[str]]] = []

    @cached_property
    def splits(self) -> dict[str, list[Graph]]:
        """The graphs of "train" (before any expansion), "validation", "calibration", "test" and "pool"."""
        graphs = [copy.copy(graph) for graph in self._all_graphs()]
        for index, graph in enumerate(graphs):
            graph.name = graph.name or f"graph-{index}"
        self._check(graphs)
        return split_by_topology(graphs, self._sizes, self._seed)

    def setup(self, stage: str) -> None:
        # Otherwise every epoch would repeat the first one's draws, and ignore added graphs.
        if self.trainer is not None:
            self.trainer.reload_dataloaders_every_n_epochs = 1  # type: ignore[attr-defined]

    def train_dataloader(self) -> DataLoader[Batch]:
        return self._loader(self._training_batches(self.trainer.current_epoch if self.trainer else 0))

    def val_dataloader(self) -> DataLoader[Batch]:
        return self._loader(self._evaluation_batches(self.splits["validation"]))

    def test_dataloader(self) -> DataLoader[Batch]:
        if not self.splits["test"]:
            raise InputError("there are no test graphs: set the DataModule's test to 1 or more")
        return self._loader(replace(self._evaluation_batches(self.splits["test"]), meters=self._test_meters))

    def state_dict(self) -> dict[str, Any]:
        return {"additions": [[epoch, names] for epoch, names in self._additions]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        pool = {graph.name for graph in self.splits["pool"]}
        if lost := [name for _, names in state_dict["additions"] for name in names if name not in pool]:
            raise InputError(
                f"the checkpoint trained on {listing(lost, 2)}, which this pool lacks: resume with its data settings"
            )
        self._additions = [(epoch, list(names)) for epoch, names in state_dict["additions"]]

    # The rest serves this package's modules and callback, and is not public.

    def _all_graphs(self) -> Sequence[Graph]:
        return self._given

    def _check(self, graphs: Sequence[Graph]) -> None:
        names = set()
        for graph in graphs:
            if graph.name in names:
                raise InputError(f"two graphs are named {graph.name}")
            names.add(graph.name)
            if graph.snapshots < self._evaluation_snapshots:
                raise InputError(
                    f"{graph.name} has {graph.snapshots} snapshots, "
                    f"fewer than evaluation_snapshots ({self._evaluation_snapshots})"
                )
            for part in ("state", "signal", "target", "descriptors"):
                own, first = (getattr(each, part).shape[-1] for each in (graph, graphs[0]))
                if own != first:
                    raise InputError(f"{graph.name} has {own} {part} channels, but {graphs[0].name} has {first}")

    def _training_graphs(self, epoch: int) -> list[Graph]:
        added = {name for first_epoch, names in self._additions if first_epoch <= epoch for name in names}
        return self.splits["train"] + [graph for graph in self.splits["pool"] if graph.name in added]

    def _sample_of_training(self, epoch: int, count: int) -> list[Graph]:
        # By a hash of the name: the sample holds still between epochs, and added graphs get their fair share.
        return sorted(self._training_graphs(epoch), key=lambda each: hashlib.sha256(each.name.encode()).digest())[
            :count
        ]

    def _candidates(self) -> list[Graph]:
        taken = {name for _, names in self._additions for name in names}
        return [graph for graph in self.splits["pool"] if graph.name not in taken]

    def _add(self, names: list[str], first_epoch: int) -> None:
        self._additions.append((first_epoch, names))

    def _training_batches(self, epoch: int) -> Batches:
        batches = self._evaluation_batches(self._training_graphs(epoch))
        return replace(batches, snapshots=self._snapshots_per_graph, epoch=epoch)

    def _evaluation_batches(self, graphs: Sequence[Graph]) -> Batches:
        size = self._graphs_per_batch
        return Batches(graphs, self._meters, size, self._evaluation_snapshots, self._spectral, self._seed)

    def _loader(self, batches: Batches) -> DataLoader[Batch]:
        return DataLoader(batches, batch_size=None, collate_fn=_unchanged, num_workers=self._num_workers)


class FeederDataModule(GraphDataModule):
    """Simulated feeders derived from case33bw, each of its own topology.

    Args:
        family: The law of the feeders.
        train: Training feeders before any expansion.
        snapshots: Power flows on each feeder.
        metering: Range of the share of metered buses.
        test_metering: That share on the test feeders.
        angles: Share of the feeders whose meters also read the angle.
        noise: Meter noise on vm (pu), angle (radians), P and Q (shares of the bus's rating).
        meter_slack: Whether a meter may stand at the substation.
        validation: Feeders on which the certificate's rates are reported.
        calibration: Feeders that set the certificate's constants, and serve nothing else.
        test: Feeders for ``Trainer.test``.
        pool: Candidates that ``CertificateCallback`` may add to the training set.
        **kwargs: The batch settings and seed of ``GraphDataModule``.
    """

    _domain = grid.DOMAIN

    def __init__(
        self,
        family: FeederFamily = FeederFamily(),  # noqa: B008 (frozen)
        *,
        train: int = 1000,
        snapshots: int = 32,
        metering: tuple[float, float] = (0.1, 0.5),
        test_metering: float = 0.3,
        angles: float = 0.5,
        noise: tuple[float, float, float, float] = METER_NOISE,
        meter_slack: bool = False,
        validation: int = 100,
        calibration: int = 100,
        test: int = 100,
        pool: int = 0,
        **kwargs: Any,
    ) -> None:
        meters = Meters(metering, noise, availability=(1, angles, 1, 1))
        super().__init__((), meters, validation=validation, calibration=calibration, test=test, pool=pool, **kwargs)
        _require_at_least(1, train=train, snapshots=snapshots)
        self._accuracy = (noise[0], noise[1], 0.0, max(noise[2:]))
        self._test_meters = replace(meters, rate=(test_metering, test_metering))
        self._family, self._train, self._snapshots, self._meter_slack = family, train, snapshots, meter_slack

    def _all_graphs(self) -> list[Graph]:
        count = self._train + sum(self._sizes.values())
        feeders = generate_feeders(count, self._snapshots, self._family, self._seed)
        return [
            feeder.grid.graph(feeder.voltage, feeder.grid.power(feeder.voltage), self._meter_slack)
            for feeder in tqdm(
                feeders, "Simulating feeders", count, mininterval=1, disable=not shows_progress(self.trainer)
            )
        ]


class GridDataModule(GraphDataModule):
    """The wide synthetic family of MV and LV grids, with field meters. docs/model-card.md describes it.

    Args:
        train: Training grids before any expansion.
        buses: Range of the bus count, drawn log-uniformly.
        snapshots: Power flows on each grid.
        metering: Range of the share of metered buses, drawn log-uniformly.
        faulty: Share of the grids that have missing and grossly wrong readings.
        validation: Grids on which the certificate's rates are reported.
        calibration: Grids that set the certificate's constants, and serve nothing else.
        **kwargs: The other split sizes, the batch settings and the seed of ``GraphDataModule``.
    """

    _domain, _accuracy = grid.DOMAIN, ACCURACY

    def __init__(
        self,
        *,
        train: int = 1000,
        buses: tuple[int, int] = (10, 300),
        snapshots: int = 32,
        metering: tuple[float, float] = FieldMeters.rate,
        faulty: float = FieldMeters.faulty,
        validation: int = 100,
        calibration: int = 100,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            (), FieldMeters(metering, faulty=faulty), validation=validation, calibration=calibration, **kwargs
        )
        _require_at_least(1, train=train, snapshots=snapshots)
        self._train, self._buses, self._snapshots = train, buses, snapshots

    def _all_graphs(self) -> list[Graph]:
        count = self._train + sum(self._sizes.values())
        simulations = simulate_grids(count, self._snapshots, self._buses, self._seed)
        return [
            each.grid.graph(each.voltage, each.power)
            for each in tqdm(
                simulations, "Simulating grids", count, mininterval=1, disable=not shows_progress(self.trainer)
            )
        ]


def shows_progress(trainer: Any) -> bool:
    return trainer is None or (trainer.is_global_zero and trainer.progress_bar_callback is not None)


def attached_data(trainer: Any) -> GraphDataModule:
    if not isinstance(trainer.datamodule, GraphDataModule):
        raise InputError("pass the Trainer a GraphDataModule or FeederDataModule as its datamodule")
    return trainer.datamodule
