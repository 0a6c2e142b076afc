"""Finds the DataLoaders that a Trainer was given, and what their samplers do."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import cast

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.utilities import CombinedLoader
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, RandomSampler, SequentialSampler

from lightning_gtl.training.lightning_private import DataSource, Stage, data_source


def source_of(trainer: Trainer, stage: Stage | None = None) -> object:
    """The DataModule, module or loaders that feed a stage; by default the one that is starting."""
    return _source(trainer, stage).instance


def loaders_of(trainer: Trainer, stage: Stage | None = None) -> list[Iterable[object]]:
    source = _source(trainer, stage)
    return flattened(source.dataloader()) if source.is_defined() else []


def _source(trainer: Trainer, stage: Stage | None) -> DataSource:
    return data_source(trainer, stage or cast(Stage, getattr(trainer.state.fn, "value", "fit")))


def flattened(loaders: object) -> list[Iterable[object]]:
    if isinstance(loaders, CombinedLoader):
        return loaders.flattened
    return [] if loaders is None else CombinedLoader(loaders).flattened


def indices_of(loader: object) -> Sequence[int] | None:
    """All that a DataLoader can draw, on any rank. None for a stream."""
    if not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset):
        return None
    sampler = getattr(loader.batch_sampler or loader, "sampler", None)
    if type(sampler) in (SequentialSampler, RandomSampler, DistributedSampler):
        return range(len(loader.dataset))  # type: ignore[arg-type]
    # It may keep to a part of a data set that it shares with another loader.
    with torch.random.fork_rng(devices=[]):
        return sorted({*(chain.from_iterable(loader.batch_sampler) if loader.batch_sampler else loader.sampler)})


class Padding:
    """DDP's sampler repeats a few items to even out the ranks, at most one on each. They must not count twice."""

    def __init__(self) -> None:
        self._seen = Counter[int]()

    def unrepeated(self, trainer: Trainer, loader: int, items: int) -> int:
        """How many of the next batch's ``items`` count."""
        if trainer.training or trainer.world_size == 1:
            return items
        stage = "test" if trainer.testing else "predict" if trainer.predicting else "val"
        sampler = getattr(flattened(getattr(trainer, f"{stage}_dataloaders"))[loader], "sampler", None)
        self._seen[loader] += items
        if not isinstance(sampler, DistributedSampler) or self._seen[loader] != len(sampler):
            return items
        return items - (sampler.rank + (len(sampler) - 1) * sampler.num_replicas >= len(sampler.dataset))  # type: ignore[arg-type]
