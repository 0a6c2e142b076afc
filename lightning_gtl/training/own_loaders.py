"""A user's own DataLoaders: what a module and the certificate need of them, in bounded memory."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np
import torch
from lightning.pytorch import Trainer
from torch.utils.data import DataLoader

from lightning_gtl.certificate.calibration import fewest_graphs
from lightning_gtl.data.graph import Graph
from lightning_gtl.data.splits import split_by_topology, ties
from lightning_gtl.errors import InputError
from lightning_gtl.nn.architecture import Architecture, Channels
from lightning_gtl.nn.domain import Domain
from lightning_gtl.nn.registry import DOMAINS
from lightning_gtl.training.collate import Collate, Collated, conformed, evaluated, with_classes
from lightning_gtl.training.datamodules import ATTACHED, GraphDataModule
from lightning_gtl.training.sources import flattened, indices_of, loaders_of, source_of

NOT_COLLATED = (
    "these modules take a GraphDataModule as the Trainer's datamodule, or DataLoaders of graphs with "
    "collate_fn=gtl.Collate(gtl.Meters())"
)
# Graphs kept in memory: of the training loader, and of each of the certificate's.
_SAMPLED, _MOST_HELD_OUT = 256, 1000


def _peeked(loader: Iterable[object], most: int) -> Iterator[object]:
    """Batches of a fixed sample, or of a stream's start. They bypass the workers and the shuffling."""
    if not isinstance(loader, DataLoader):
        yield from loader
        return
    items: Iterable[object] = loader.dataset  # type: ignore[assignment]
    if (indices := indices_of(loader)) is not None:
        chosen = np.random.default_rng(0).choice(len(indices), min(most, len(indices)), replace=False)
        items = (loader.dataset[indices[place]] for place in sorted(chosen.tolist()))
    for item in items:
        try:
            yield loader.collate_fn(item if loader.batch_sampler is None else [item])  # type: ignore[arg-type]
        except TypeError as error:
            raise InputError(f"{NOT_COLLATED}. This one's collate_fn failed: {str(error)[:100]}") from error


class LoaderData(GraphDataModule):
    """Its "train" split is a sample of the stage's loader. Only ``hold_out`` fills the certificate's splits."""

    def __init__(self, trainer: Trainer) -> None:
        super().__init__(())
        self.trainer = self._owner = trainer
        self._rank, self._ranks = trainer.global_rank, trainer.world_size
        self._collates: list[Collate] = []
        self._listed: Sequence[int] | None = None
        self._streamed: dict[int, int] = {}  # graphs of the latest epoch

    @property
    def _fitting(self) -> bool:
        return self._owner.state.fn == "fit"

    def _bind(self, architecture: Architecture, trained: Channels | None = None) -> Domain:
        if trained is not None and not self._fitting:
            return self._host_for(architecture, trained)
        graphs, collate = self.splits["train"], self._collates[0]
        self._use_domain(collate.domain or (DOMAINS.find(trained.domain) if trained else None))
        classes = collate.classes or (trained.target if trained else max(each.target.shape[-1] for each in graphs))
        graphs[:] = [with_classes(graph, classes) for graph in graphs]
        host = super()._bind(architecture, trained)
        collate.architecture = host.architecture
        for graph in graphs:
            conformed(graph, host)
        return host

    def _hold_out(self, level: float) -> bool:
        if not self._fitting:
            return False
        trainer, splits, fewest = self._owner, self.splits, fewest_graphs(level)
        unseen = self._read(loaders_of(trainer, "validation"), _MOST_HELD_OUT)
        if own := getattr(source_of(trainer), "calibration_dataloader", None):
            held_out = self._read(flattened(own()), _MOST_HELD_OUT)
        elif (topologies := len({graph.topology for graph in unseen})) > fewest:
            size = {"calibration": max(fewest, topologies // 2)}
            firsts = {(graph.topology, graph.group): graph for graph in unseen}
            chosen = ties(split_by_topology([*firsts.values()], size, self._seed)["calibration"])
            held_out = [graph for graph in unseen if graph.topology in chosen]
        else:
            raise InputError(
                f"a certificate at level {level} needs a validation loader with more than {fewest} topologies, and "
                f"there are {topologies}. It sets half aside for calibration: pass one as val_dataloaders, give "
                "your DataModule a calibration_dataloader, or train without CertificateCallback"
            )
        splits |= {"calibration": held_out, "validation": unseen}
        super()._hold_out(level)
        for name, graphs, stage in (("validation", unseen, "val"), ("train", splits["train"], "train")):
            splits[name] = [conformed(each, self._host) for each in graphs if not ties([each]) & self._reserved[stage]]
            if not splits[name]:
                raise InputError(
                    f"no {name} graphs are left: the certificate needs training, validation and calibration graphs, "
                    "each of topologies and groups that the others lack"
                )
        splits["calibration"], collate = [conformed(graph, self._host) for graph in held_out], self._collates[-1]
        self.meters, collate.architecture = collate.meters, self._host.architecture
        self._evaluation_snapshots = evaluated([*chain(*splits.values())], collate.evaluation_snapshots)
        return True

    def _admitted(self, graphs: Sequence[Graph]) -> Sequence[Graph]:
        trainer, kept = self._owner, super()._admitted(graphs)
        if trainer.training:
            self._streamed = {trainer.current_epoch: self._streamed.get(trainer.current_epoch, 0) + len(kept)}
        return kept

    def _training_count(self, epoch: int) -> int:
        return len(self._listed) if self._listed else sum(self._streamed.values()) * self._owner.world_size

    def _split(self, together: bool) -> dict[str, list[Graph]]:
        loaders = loaders_of(self._owner)
        if self._fitting and len(loaders) > 1:
            raise InputError("training takes one DataLoader: join the data sets with ConcatDataset or ChainDataset")
        if not (graphs := self._read(loaders, _SAMPLED)):
            raise InputError(f"there are no graphs: {NOT_COLLATED}")
        collate, self._listed = self._collates[0], indices_of(loaders[0])
        self.meters, self._seed, self._snapshots_per_graph = collate.meters, collate.seed, collate.snapshots_per_graph
        self.graphs_per_batch = getattr(loaders[0], "batch_size", None) or self.graphs_per_batch
        return {"train": graphs, "validation": [], "calibration": [], "test": [], "pool": []}

    def _read(self, loaders: list[Iterable[object]], most: int) -> list[Graph]:
        """Rank 0's, since a stream may give each rank its own."""
        with torch.random.fork_rng(devices=[]):
            graphs = [graph for loader in loaders for graph in islice(self._graphs(loader, most), most)]
        return self._owner.strategy.broadcast(graphs)

    def _graphs(self, loader: Iterable[object], most: int) -> Iterator[Graph]:
        for batch in _peeked(loader, most):
            if not isinstance(batch, Collated):
                raise InputError(NOT_COLLATED)
            if not self._collates or batch.collate is not self._collates[-1]:
                self._collates.append(batch.collate)
            yield from batch.graphs


def attach(trainer: Trainer) -> GraphDataModule:
    """The data of the stage that is starting."""
    source = source_of(trainer)
    data = source if isinstance(source, GraphDataModule) else LoaderData(trainer)
    setattr(trainer, ATTACHED, data)
    return data
