"""What the processes of a run tell each other."""

from itertools import chain, zip_longest
from typing import TypeVar

import torch
import torch.distributed as dist
from lightning.pytorch import Trainer
from torch import Tensor

Value = TypeVar("Value")


def gathered(trainer: Trainer, value: Value) -> list[Value]:
    """Every rank's value, of any size, in rank order. All ranks must call this."""
    if trainer.world_size == 1:
        return [value]
    values = [value] * trainer.world_size
    dist.all_gather_object(values, value)
    return values


def summed(trainer: Trainer, *values: Tensor | float) -> list[float]:
    """Each number or vector's entry, summed over the ranks in one collective and one wait. All ranks must call this."""
    device = trainer.strategy.root_device
    # Filled in on the device: a copy to it would be a wait.
    parts = [each if isinstance(each, Tensor) else torch.full((1,), each, device=device) for each in values]
    return trainer.strategy.reduce(torch.cat([each.float().flatten() for each in parts]), reduce_op="sum").tolist()


def undealt(trainer: Trainer, share: list[Value]) -> list[Value]:
    """The whole list of which each rank has ``whole[rank::ranks]``."""
    return [each for each in chain.from_iterable(zip_longest(*gathered(trainer, share))) if each is not None]


def shows_progress(trainer: Trainer | None) -> bool:
    return trainer is None or (trainer.is_global_zero and trainer.progress_bar_callback is not None)
