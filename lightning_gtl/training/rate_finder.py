"""Makes Lightning's rate finder usable where the loss differs more between batches than a short search lowers it.

Lightning suggests the rate at which the loss falls fastest per unit of rate, so noise near 1e-8 outweighs any true
fall. Here the search trains as usual, but its curve is the loss on one fixed batch, and the rule takes no derivative.
"""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import LearningRateFinder
from lightning.pytorch.utilities import rank_zero_warn
from lightning.pytorch.utilities.seed import isolate_rng
from lightning.pytorch.utilities.signature_utils import is_param_in_hook_signature
from scipy.ndimage import median_filter

from lightning_gtl.training.averaging import callbacks_of
from lightning_gtl.training.lightning_private import RateCurve, RateRecorder, rate_search_with
from lightning_gtl.training.ranks import summed

# The lowest loss lies on the edge of divergence, so the suggestion stops short of it.
_SHARE_OF_FALL = 0.75
# As a share of the first loss. Less may be rounding.
_LEAST_FALL = 1e-3
_SMOOTHED_STEPS = 5


class FixedBatchRecorder(RateRecorder):
    """After each step, records the loss on the search's first batch."""

    _batch: object = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # The search reads no validation. Lightning restores the limit.
        trainer.limit_val_batches = 0

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: object, batch: object, batch_idx: int
    ) -> None:
        if self._batch is None:
            self._batch = batch
        if len(self.losses) == len(self.lrs):  # gradients are still accumulating
            return
        loss = self._loss(trainer, pl_module)
        super().on_train_batch_end(trainer, pl_module, torch.tensor(loss), batch, batch_idx)
        # Lightning's running mean lags by decades of the rate.
        self.losses[-1] = loss

    def _loss(self, trainer: Trainer, module: LightningModule) -> float:
        takes_index = is_param_in_hook_signature(module.training_step, "batch_idx", min_args=2)
        with isolate_rng(), trainer.precision_plugin.train_step_context():
            torch.manual_seed(0)
            found: Any = module.training_step(self._batch, 0) if takes_index else module.training_step(self._batch)
        loss = found["loss"] if isinstance(found, Mapping) else found
        return summed(trainer, np.nan if loss is None else loss.detach())[0] / trainer.world_size


class FallingCurve(RateCurve):
    def suggestion(self, skip_begin: int = 0, skip_end: int = 0) -> float | None:
        """The first rate by which the loss has made three quarters of its fall; None if it never fell."""
        losses = np.array(self.results["loss"])
        losses = np.where(np.isfinite(losses), losses, np.inf)[skip_begin : len(losses) - skip_end]
        losses = median_filter(losses, _SMOOTHED_STEPS, mode="nearest")
        if not np.isfinite(losses[:1]).any() or losses[0] - losses.min() <= _LEAST_FALL * abs(losses[0]):
            rank_zero_warn("the loss fell at none of the rates that were tried, so the learning rate stays as it is")
            self.mark(None)
            return None
        enough = losses[0] - _SHARE_OF_FALL * (losses[0] - losses.min())
        index = skip_begin + int(np.argmax(losses <= enough))
        self.mark(index)
        return self.results["lr"][index]


def _search(finder: LearningRateFinder, trainer: Trainer, pl_module: LightningModule) -> None:
    # A short run's epochs would end the search among its smallest rates.
    epochs, trainer.fit_loop.max_epochs = trainer.max_epochs, -1
    try:
        with rate_search_with(FallingCurve, FixedBatchRecorder):
            type(finder).lr_find(finder, trainer, pl_module)
    finally:
        trainer.fit_loop.max_epochs = epochs


def adapt_finders(trainer: Trainer) -> None:
    """``Tuner.lr_find`` works through such a callback too."""
    for finder in callbacks_of(trainer, LearningRateFinder):
        finder.lr_find = functools.partial(_search, finder)  # type: ignore[method-assign]
