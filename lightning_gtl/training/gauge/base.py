"""What GAUGE's trainable modules share: their model file, and their entry in a checkpoint."""

import copy
from typing import Any

import torch
from torch import Tensor

from lightning_gtl.errors import InputError
from lightning_gtl.gauge.model import Gauge, described, rebuilt
from lightning_gtl.gauge.sampling import seeded
from lightning_gtl.io.files import PathLike
from lightning_gtl.io.tensor_file import GAUGE, KEY
from lightning_gtl.training import checkpoints
from lightning_gtl.training.base import GuardedModule
from lightning_gtl.training.gauge.steps import Step


class GaugeModule(GuardedModule):
    network: Any
    _pretrained_on: list[str]
    _has_task: bool

    def save_model(self, path: PathLike) -> None:
        """Write the model file for ``Gauge.load``."""
        if self._trainer is None or self.trainer.is_global_zero:
            self._frozen_copy().save(path)

    def forward(self, *_: Any) -> None:
        raise InputError("to embed or predict, call save_model, and open the file with Gauge.load")

    def training_step(self, batch: Step, batch_index: int) -> Tensor:
        with seeded(batch.seed, self.device):
            terms = self._terms(batch)
        self._record(terms, batch, "train")
        return (terms["loss"] * terms["loss"].new_tensor(batch.weights)).sum()

    def validation_step(self, batch: Step, batch_index: int) -> None:
        self._record(self._terms(batch), batch, "val")

    def test_step(self, batch: Step, batch_index: int) -> None:
        self._record(self._terms(batch), batch, "test")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        description, tensors = described(self.network, self._pretrained_on)
        checkpoint[KEY] = {"format": checkpoints.FORMAT, **description, "tensors": dict(tensors)}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        entry = checkpoints.own_entry(checkpoint, GAUGE)
        if (entry["task"] is not None) != self._has_task:
            raise InputError(f"the checkpoint is of {'pre-training' if self._has_task else 'fine-tuning'}")
        self._pretrained_on = sorted({*self._pretrained_on, *entry["pretrained_on"]})
        if not hasattr(self, "network"):
            self.network = rebuilt(entry, entry["tensors"])
        own = described(self.network, [])[0]
        if differing := [f"{key} {entry[key]}" for key in ("architecture", "task") if entry[key] != own[key]]:
            raise InputError(f"the checkpoint has another {differing[0]}: resume with its run's settings and data")

    def _frozen_copy(self) -> Gauge:
        if not hasattr(self, "network"):
            raise InputError("there is no model to save before the first fit")
        return Gauge(copy.deepcopy(self.network), self._pretrained_on)

    def _terms(self, batch: Step) -> dict[str, Tensor]:
        """By name, a value for each sample."""
        found = [self._terms_of(sample) for sample in batch.samples]
        return {name: torch.stack([each[name].float() for each in found]) for name in found[0]}

    def _terms_of(self, sample: Any) -> dict[str, Tensor]:
        raise NotImplementedError

    def _data(self, kind: type) -> Any:
        data = getattr(self.trainer, "datamodule", None)
        if not isinstance(data, kind):
            raise InputError(f"{type(self).__name__} needs datamodule={kind.__name__}(...)")
        return data
