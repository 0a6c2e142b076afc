"""The base of every DataModule that plans global batches and deals them out, so that all ranks take the same steps."""

from collections.abc import Callable

import numpy as np
from lightning.pytorch import LightningDataModule

from lightning_gtl.data.sampling import Share, share_of
from lightning_gtl.errors import require_at_least
from lightning_gtl.training.loader import Built, Item, Loader


class DealtData(LightningDataModule):
    """A batch depends on the seed, the epoch and its index alone, so any process can build it."""

    def __init__(self, seed: int, num_workers: int) -> None:
        super().__init__()
        require_at_least(0, seed=seed, num_workers=num_workers)
        self._seed, self._num_workers = seed, num_workers
        self._rank, self._ranks = 0, 1

    def setup(self, stage: str) -> None:
        if self.trainer is not None:
            # Otherwise every epoch would repeat the first one's draws, and ignore added graphs.
            self.trainer.reload_dataloaders_every_n_epochs = 1  # type: ignore[attr-defined]
            self._rank, self._ranks = self.trainer.global_rank, self.trainer.world_size

    def __getstate__(self) -> dict[str, object]:
        # Workers that are spawned get a copy, and have no use for the trainer.
        return vars(self) | {"trainer": None}

    @property
    def _epoch(self) -> int:
        """Whose batches are due. Overfitting repeats the first one's."""
        trainer = self.trainer
        return 0 if trainer is None or trainer.overfit_batches else trainer.current_epoch  # type: ignore[attr-defined]

    def _share(self, everyone: np.ndarray) -> Share:
        return share_of(everyone, self._rank, self._ranks)

    def _loader(
        self, count: int, build: Callable[[int], Item], epoch: int | None = None, items: int = 0
    ) -> Loader[Item]:
        return Loader(Built(count, build, epoch), self._num_workers, items=items)
