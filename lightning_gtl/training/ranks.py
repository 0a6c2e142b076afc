"""What the processes of a run tell each other."""

from itertools import chain, zip_longest
from typing import Any, TypeVar

import torch.distributed as dist
from lightning.pytorch import Trainer

Value = TypeVar("Value")


def gathered(trainer: Trainer, value: Value) -> list[Value]:
    """Every rank's value, of any size, in rank order. All ranks must call this."""
    if trainer.world_size == 1:
        return [value]
    values: list[Any] = [None] * trainer.world_size
    dist.all_gather_object(values, value)
    return values


def undealt(trainer: Trainer, share: list[Value]) -> list[Value]:
    """The whole list of which each rank has ``whole[rank::ranks]``."""
    return [each for each in chain.from_iterable(zip_longest(*gathered(trainer, share))) if each is not None]


def shows_progress(trainer: Trainer | None) -> bool:
    return trainer is None or (trainer.is_global_zero and trainer.progress_bar_callback is not None)
