"""LightningModules for the teacher alone, the student alone, and both together."""

import math
import time
from collections.abc import Mapping
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.utilities import rank_zero_warn
from torch import Tensor

from lightning_gtl.certificate.calibration import Calibration
from lightning_gtl.data.batch import Batch
from lightning_gtl.deploy.model_file import build_network, save_model
from lightning_gtl.errors import InputError
from lightning_gtl.files import PathLike
from lightning_gtl.nn.architecture import Architecture, Channels
from lightning_gtl.nn.losses import Objective, loss_terms, squared_error
from lightning_gtl.nn.network import DualPathNetwork
from lightning_gtl.training import checkpoints, loggers
from lightning_gtl.training.datamodules import GraphDataModule, attached_data

_WARM_UP = 0.05
_FINAL_RATE = 0.01
_SCALING_BATCHES = 200


def check_strategy(trainer: Trainer) -> None:
    launcher = trainer.strategy.launcher
    if launcher is not None and hasattr(launcher, "_start_method"):
        raise InputError("a spawn, fork or notebook strategy would leave the model in its child processes: use 'ddp'")


class PathModule(LightningModule):
    """What the three modules share. The network is built at setup, when the data's channels are known."""

    _has_student = True
    network: DualPathNetwork

    def __init__(
        self,
        objective: Objective = Objective(),  # noqa: B008 (frozen)
        learning_rate: float = 2e-3,
        weight_decay: float = 0.01,
        backend: Literal["auto", "reference", "cpu", "triton"] = "auto",
    ) -> None:
        """
        Args:
            objective: Weights of the loss terms.
            learning_rate: AdamW's peak rate, with a warm-up and a cosine decay over the run.
            weight_decay: AdamW's weight decay.
            backend: The back end of ``cheb_conv``.
        """
        super().__init__()
        if not (learning_rate > 0 and weight_decay >= 0):
            raise InputError(
                f"learning_rate ({learning_rate}) must be above 0, weight_decay ({weight_decay}) not below"
            )
        # Checkpoints load weights-only, so they keep dataclasses as dicts and hand them back that way.
        self._objective = Objective(**objective) if isinstance(objective, Mapping) else objective
        self._learning_rate, self._weight_decay, self._backend = learning_rate, weight_decay, backend
        self._calibrated: tuple[bytes, Calibration | None] = (b"", None)
        self._trained_on: set[str] = set()
        self._samples, self._started, self._stopped = 0, time.perf_counter(), time.perf_counter()

    @property
    def _calibration(self) -> Calibration | None:
        """None once the weights are no longer those that were calibrated."""
        weights, calibration = self._calibrated
        return calibration if calibration and weights == checkpoints.fingerprint(self.state_dict()) else None

    @_calibration.setter
    def _calibration(self, calibration: Calibration) -> None:
        self._calibrated = checkpoints.fingerprint(self.state_dict()), calibration

    def save_model(self, path: PathLike) -> None:
        """Write the model file for ``Estimator.load``, with the calibration if it is of these weights."""
        if not self._has_student:
            raise InputError("a teacher cannot be deployed: distil its checkpoint with StudentModule first")
        if not hasattr(self, "network"):
            raise InputError("there is no model to save before the first fit")
        if self._trainer is None or self.trainer.is_global_zero:
            save_model(path, self.network, self._calibration)

    def setup(self, stage: str) -> None:
        check_strategy(self.trainer)
        loggers.guard(self.trainer)
        data = attached_data(self.trainer)
        if not hasattr(self, "network"):
            self._create_network(data)
        self._bind(data, self.network.architecture)
        found = Channels.of(data._training_batches(0)[0], data._domain, data._accuracy)
        if found != self.network.channels:
            raise InputError(f"the network was trained on {self.network.channels}, but the data has {found}")

    def on_fit_start(self) -> None:
        # By now a checkpoint has been read, whose run may have split the data another way.
        splits = attached_data(self.trainer).splits
        for name in ("calibration", "validation", "test"):
            unseen = [graph for graph in splits[name] if graph.topology not in self._trained_on]
            if dropped := len(splits[name]) - len(unseen):
                if not unseen:
                    raise InputError(f"the weights were trained on every {name} graph: use their run's data settings")
                rank_zero_warn(f"{dropped} {name} graphs are left out, because the weights were trained on them")
                splits[name] = unseen

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        self._samples += batch.target.shape[:2].numel()
        return self._step(batch, "train")

    def on_train_epoch_start(self) -> None:
        self._trained_on |= {
            graph.topology for graph in attached_data(self.trainer)._training_graphs(self.current_epoch)
        }
        self._samples, self._started = 0, time.perf_counter()

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_index: int) -> None:
        self._stopped = time.perf_counter()

    def on_train_epoch_end(self) -> None:
        if self._samples:
            rate = self._samples / (self._stopped - self._started)
            self.log("train/samples_per_second", rate, sync_dist=True, reduce_fx="sum")

    def validation_step(self, batch: Batch, batch_index: int) -> None:
        self._step(batch, "val")

    def test_step(self, batch: Batch, batch_index: int) -> None:
        self._step(batch, "test")

    def configure_optimizers(self) -> torch.optim.Optimizer:
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return torch.optim.AdamW(parameters, self._learning_rate, weight_decay=self._weight_decay, foreach=True)

    def on_train_batch_start(self, batch: Batch, batch_index: int) -> None:
        # By epochs, not by a step count fixed at the start, which goes stale when the training set grows.
        trainer, shares = self.trainer, []
        if trainer.max_epochs is not None and trainer.max_epochs > 0:
            shares.append(
                (trainer.current_epoch + (batch_index + 0.5) / trainer.num_training_batches) / trainer.max_epochs
            )
        if trainer.max_steps > 0:
            shares.append((trainer.global_step + 0.5) / trainer.max_steps)
        if shares:
            done = max(shares)
            decay = _FINAL_RATE + (1 - _FINAL_RATE) * (1 + math.cos(math.pi * done)) / 2
            for group in trainer.optimizers[0].param_groups:
                group["lr"] = self._learning_rate * min(done / _WARM_UP, decay)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoints.describe(checkpoint, self.network, self._calibration, self._trained_on)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        architecture, channels, calibration = checkpoints.description(checkpoint)
        self._calibrated = checkpoints.fingerprint(checkpoint["state_dict"]), calibration
        self._trained_on = checkpoints.trained_on(checkpoint)
        if checkpoints.has_student(checkpoint) != self._has_student:
            holds = "has no student" if self._has_student else "has a student"
            raise InputError(f"the checkpoint {holds}, so it is not a {type(self).__name__}'s")
        if not hasattr(self, "network"):
            self._build(architecture, channels)
        elif (architecture, channels) != (self.network.architecture, self.network.channels):
            raise InputError(f"the checkpoint has another architecture or other data: {architecture}, {channels}")

    def _remember(self, **own: Any) -> None:
        shared = {"learning_rate": self._learning_rate, "weight_decay": self._weight_decay, "backend": self._backend}
        self.save_hyperparameters({**own, "objective": asdict(self._objective), **shared})

    def _create_network(self, data: GraphDataModule) -> None:
        raise NotImplementedError

    def _build(self, architecture: Architecture, channels: Channels) -> None:
        self.network = build_network(architecture, channels, teacher=True, student=self._has_student)
        if self.network.teacher is not None:
            self.network.teacher.backend = self._backend

    @staticmethod
    def _bind(data: GraphDataModule, architecture: Architecture) -> None:
        largest = max((graph for graphs in data.splits.values() for graph in graphs), key=lambda graph: graph.nodes)
        architecture.check_size(largest.nodes, largest.name)
        data._spectral = architecture.spectral

    def _step(self, batch: Batch, stage: str) -> Tensor:
        terms, predictions = loss_terms(self.network, self._objective, batch)
        loss = self._objective.total(terms)
        metrics = {f"{stage}/{name}": value for name, value in terms.items()}
        deployed = predictions["student" if self._has_student else "teacher"].mean.detach()
        rmse = squared_error(deployed, batch.target, batch).sqrt().mean()
        options: dict[str, Any] = {
            "on_step": False,
            "on_epoch": True,
            "batch_size": len(batch.names),
            "sync_dist": True,
        }
        self.log_dict(metrics | {f"{stage}/loss": loss}, **options)
        self.log(f"{stage}/rmse", rmse, prog_bar=True, **options)
        return loss


class _FromScratch(PathModule):
    def __init__(self, architecture: Architecture = Architecture(), **kwargs: Any) -> None:  # noqa: B008 (frozen)
        """
        Args:
            architecture: The form and sizes of the network.
            **kwargs: ``objective``, ``learning_rate``, ``weight_decay`` and ``backend``.
        """
        super().__init__(**kwargs)
        self._architecture = Architecture(**architecture) if isinstance(architecture, Mapping) else architecture
        self._remember(architecture=asdict(self._architecture))

    def _create_network(self, data: GraphDataModule) -> None:
        self._bind(data, self._architecture)
        batches = data._training_batches(0)
        self._build(self._architecture, Channels.of(batches[0], data._domain, data._accuracy))
        self.network.fit_scaling(islice(batches, _SCALING_BATCHES))


class DualPathModule(_FromScratch):
    """Trains teacher, student and decoder together.

    Example:
        >>> module = DualPathModule()
        >>> Trainer(max_epochs=10, callbacks=CertificateCallback()).fit(module, datamodule=FeederDataModule())
        >>> module.save_model("model.safetensors")
    """


class TeacherModule(_FromScratch):
    """Trains the teacher and the decoder, for a ``StudentModule`` to distil."""

    _has_student = False


class StudentModule(PathModule):
    """Trains a student to reach a frozen teacher's latents. The architecture and scaling are the teacher's.

    Args:
        teacher_checkpoint: A checkpoint of a ``TeacherModule`` or a ``DualPathModule``.
        train_decoder: Whether the decoder goes on learning, from both paths.
        **kwargs: ``objective``, ``learning_rate``, ``weight_decay`` and ``backend``.
    """

    def __init__(self, teacher_checkpoint: str | Path, train_decoder: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._teacher_checkpoint, self._train_decoder = teacher_checkpoint, train_decoder
        self._remember(teacher_checkpoint=str(teacher_checkpoint), train_decoder=train_decoder)

    def _create_network(self, data: GraphDataModule) -> None:
        checkpoint = checkpoints.read(self._teacher_checkpoint, "the teacher checkpoint")
        architecture, channels, _ = checkpoints.description(checkpoint)
        self._build(architecture, channels)
        self._trained_on = checkpoints.trained_on(checkpoint)
        fresh = {name: value for name, value in self.state_dict().items() if name.startswith(checkpoints.STUDENT)}
        self.load_state_dict(checkpoint["state_dict"] | fresh)

    def _build(self, architecture: Architecture, channels: Channels) -> None:
        super()._build(architecture, channels)
        # No layer has dropout or running statistics, so switching gradients off freezes it fully.
        for name, part in self.network.named_children():
            part.requires_grad_(name == "student" or (self._train_decoder and name != "teacher"))
