"""GAUGE's batches. Each depends on the seed, the epoch and its index alone, so any process can build it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from lightning.pytorch import LightningDataModule

from lightning_gtl.errors import InputError, require_at_least
from lightning_gtl.gauge.sampling import ALL
from lightning_gtl.gauge.task_network import Sample
from lightning_gtl.training.loader import Built, Item, Loader, drawn_epoch


@dataclass
class Step:
    samples: list[Sample]
    names: list[str]  # of their graphs
    counted: int  # seeds or graphs; 0 if the step only keeps its rank in step
    weights: list[float]  # each sample's share of its global batch, times the number of ranks
    seed: int  # of the dropout, so that a resumed run draws the same
    items: np.ndarray | None = None  # the nodes or graphs of a fine-tuning step


class SampledData(LightningDataModule):
    """Global batches are planned first and then dealt out, so every rank has equally many."""

    def __init__(self, batch_size: int, fanouts: list[int], seed: int, num_workers: int) -> None:
        super().__init__()
        require_at_least(1, batch_size=batch_size)
        require_at_least(0, seed=seed, num_workers=num_workers)
        if not fanouts or any(each < 1 and each != ALL for each in fanouts):
            raise InputError(f"fanouts needs a number for each hop, from 1, or {ALL} for all neighbours: not {fanouts}")
        self.batch_size, self._fanouts, self._seed, self._num_workers = batch_size, fanouts, seed, num_workers
        self._rank, self._ranks = 0, 1

    def setup(self, stage: str) -> None:
        if self.trainer is not None:
            self.trainer.reload_dataloaders_every_n_epochs = 1  # type: ignore[attr-defined]
            self._rank, self._ranks = self.trainer.global_rank, self.trainer.world_size

    def __getstate__(self) -> dict[str, object]:
        # Workers that are spawned get a copy, and have no use for the trainer.
        return vars(self) | {"trainer": None}

    @property
    def _epoch(self) -> int:
        return drawn_epoch(self.trainer)

    @property
    def _global_batch(self) -> int:
        return self.batch_size * self._ranks

    def _rng(self, *keys: int) -> np.random.Generator:
        # With the count, because NumPy ignores trailing zeros.
        return np.random.default_rng([self._seed, len(keys), *keys])

    def _share(self, chosen: np.ndarray) -> tuple[np.ndarray, float]:
        """This rank's part of a global batch, and its weight. A rank without one repeats another's, at no weight."""
        own = chosen[self._rank :: self._ranks]
        return own if len(own) else chosen[:1], len(own) * self._ranks / len(chosen)

    def _loader(
        self, count: int, build: Callable[[int], Item], epoch: int | None = None, items: int = 0
    ) -> Loader[Item]:
        return Loader(Built(count, build, epoch), self._num_workers, items=items)
