"""LightningModules for the teacher alone, the student alone, and both together."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal, Self

import torch
from lightning.pytorch.utilities import rank_zero_warn
from torch import Tensor, nn

from lightning_gtl.certificate.calibration import Calibration
from lightning_gtl.data.batch import Batch
from lightning_gtl.deploy.model_file import build_network, save_model
from lightning_gtl.errors import InputError
from lightning_gtl.io.files import PathLike
from lightning_gtl.nn.architecture import Architecture, Channels, Part
from lightning_gtl.nn.losses import Objective, loss_terms, squared_error
from lightning_gtl.nn.network import DualPathNetwork
from lightning_gtl.nn.own_parts import import_named
from lightning_gtl.training import checkpoints
from lightning_gtl.training.base import GuardedModule
from lightning_gtl.training.datamodules import GraphDataModule, attached_data

_SCALING_GRAPHS = 1000


def _losses(network: DualPathNetwork, objective: Objective, batch: Batch) -> dict[str, Tensor]:
    """Per graph: each term, the total, and the deployed path's RMSE."""
    terms, deployed = loss_terms(network, objective, batch)
    rmse = squared_error(deployed.mean.detach(), batch.target, batch).sqrt()
    return terms | {"loss": objective.total(terms), "rmse": rmse}


@cache
def _compiled_losses() -> Callable[..., dict[str, Tensor]]:
    return torch.compile(_losses, dynamic=True)


@contextmanager
def _without_cudnn_attention() -> Iterator[None]:
    """In half precision it would be preferred, and build a plan for each of the batches' many shapes."""
    enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(enabled)


def _import_parts(*parts: Part | None) -> None:
    for part in filter(None, parts):
        import_named(part["class_path"].rpartition(".")[0])


def _has_teacher(checkpoint: Mapping[str, Mapping[str, Tensor]]) -> bool:
    return any(name.startswith("network.teacher.") for name in checkpoint["state_dict"])


class PathModule(GuardedModule):
    """What the three modules share. The network is built as soon as the data's channels are known."""

    has_student = has_teacher = True
    _shown = ("rmse",)
    network: DualPathNetwork

    def __init__(
        self,
        objective: Objective = Objective(),  # noqa: B008 (frozen)
        learning_rate: float = 2e-3,
        weight_decay: float = 0.01,
        backend: Literal["auto", "reference", "cpu", "triton"] = "auto",
        compile: bool = False,
    ) -> None:
        """
        Args:
            objective: Weights of the loss terms.
            learning_rate: AdamW's peak rate, with a warm-up and a cosine decay over the run.
            weight_decay: AdamW's weight decay.
            backend: The back end of ``cheb_conv``.
            compile: Whether the training step goes through ``torch.compile``.
        """
        super().__init__(learning_rate, weight_decay)
        # Checkpoints load weights-only, so they keep dataclasses as dicts and hand them back that way.
        self.objective = Objective(**objective) if isinstance(objective, Mapping) else objective
        if not (self.has_student or self.objective.teacher):
            raise InputError("a teacher alone learns only from its reconstruction, so that cannot have the weight 0")
        self._backend, self._compile = backend, compile
        self._calibrated: tuple[bytes, Calibration | None] = (b"", None)
        self._trained_on: set[str] = set()

    @property
    def calibration(self) -> Calibration | None:
        """None once the weights are no longer those that were calibrated."""
        return self._calibration_of(self.state_dict())

    @calibration.setter
    def calibration(self, calibration: Calibration) -> None:
        self._calibrated = checkpoints.fingerprint(self.state_dict()), calibration

    def save_model(self, path: PathLike) -> None:
        """Write the model file for ``Estimator`` or ``Predictor``, with the calibration if it is of these weights."""
        if not self.has_student:
            raise InputError("a teacher cannot be deployed: distil its checkpoint with StudentModule first")
        if not hasattr(self, "network"):
            raise InputError("there is no model to save before the first fit")
        if self._trainer is None or self.trainer.is_global_zero:
            save_model(path, self.network, self.calibration)

    def build(self) -> None:
        if not hasattr(self, "network"):
            self._create_network(attached_data(self.trainer))

    def setup(self, stage: str) -> None:
        super().setup(stage)
        self.build()
        found = attached_data(self.trainer).bind(self.network.architecture).channels
        if found != self.network.channels:
            raise InputError(f"the network was trained on {self.network.channels}, but the data has {found}")

    def on_fit_start(self) -> None:
        super().on_fit_start()
        # By now a checkpoint has been read, whose run may have split the data another way.
        splits = attached_data(self.trainer).splits
        for name in ("calibration", "validation", "test"):
            unseen = [graph for graph in splits[name] if graph.topology not in self._trained_on]
            if dropped := len(splits[name]) - len(unseen):
                if not unseen:
                    raise InputError(f"the weights were trained on every {name} graph: use their run's data settings")
                rank_zero_warn(f"{dropped} {name} graphs are left out, because the weights were trained on them")
                splits[name] = unseen

    def on_train_epoch_start(self) -> None:
        self._trained_on |= {
            graph.topology for graph in attached_data(self.trainer).training_graphs(self.current_epoch)
        }
        super().on_train_epoch_start()

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        losses = self._step(batch, "train")
        loss = losses["loss"].mean() * batch.weight
        if self.watchdog.searching and losses.keys() & {"prior", "likelihood"}:
            # The rate finder stops at a multiple of its best loss, which must be positive. The gradient stays.
            return loss + (nn.functional.softplus(loss) - loss).detach()
        return loss

    def validation_step(self, batch: Batch, batch_index: int) -> None:
        self._step(batch, "val")

    def test_step(self, batch: Batch, batch_index: int) -> None:
        self._step(batch, "test")

    def forward(self, *_: object) -> None:
        raise InputError("to predict, call save_model, and open the file with Estimator.load or Predictor.load")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoints.describe(checkpoint, self.network, self._calibration_of(checkpoint["state_dict"]), self._trained_on)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        architecture, channels, calibration = checkpoints.description(checkpoint)
        self._calibrated = checkpoints.fingerprint(checkpoint["state_dict"]), calibration
        self._trained_on = checkpoints.trained_on(checkpoint)
        if checkpoints.has_student(checkpoint) != self.has_student:
            holds = "has no student" if self.has_student else "has a student"
            raise InputError(f"the checkpoint {holds}, so it is not a {type(self).__name__}'s")
        if _has_teacher(checkpoint) != self.has_teacher:
            raise InputError(f"the checkpoint's run had teacher={not self.has_teacher}, and so must this module")
        if not hasattr(self, "network"):
            self._build(architecture, channels)
        elif (architecture, channels) != (self.network.architecture, self.network.channels):
            raise InputError(f"the checkpoint has another architecture or other data: {architecture}, {channels}")

    def _calibration_of(self, weights: Mapping[str, Tensor]) -> Calibration | None:
        calibrated, calibration = self._calibrated
        return calibration if calibration and calibrated == checkpoints.fingerprint(weights) else None

    def _step(self, batch: Batch, stage: str) -> dict[str, Tensor]:
        function = _compiled_losses() if self._compile and stage == "train" else _losses
        with _without_cudnn_attention():
            losses = function(self.network, self.objective, batch)
        self._record(losses, batch, stage)
        return losses

    def _samples_in(self, batch: Batch) -> int:
        return batch.counted * batch.target.shape[1]

    def _remember(self, **own: object) -> None:
        shared = {"learning_rate": self.learning_rate, "weight_decay": self._weight_decay, "backend": self._backend}
        self.save_hyperparameters(
            {**self.hparams, **own, "objective": asdict(self.objective), "compile": self._compile, **shared}
        )

    def _create_network(self, data: GraphDataModule) -> None:
        raise NotImplementedError

    def _build(self, architecture: Architecture, channels: Channels) -> None:
        self.network = build_network(architecture, channels, teacher=self.has_teacher, student=self.has_student)
        if self.network.teacher is not None:
            self.network.teacher.backend = self._backend


class _FromScratch(PathModule):
    def __init__(self, architecture: Architecture = Architecture(), **kwargs: Any) -> None:  # noqa: B008 (frozen)
        """
        Args:
            architecture: The form and sizes of the network.
            **kwargs: ``objective``, ``learning_rate``, ``weight_decay``, ``backend`` and ``compile``.
        """
        super().__init__(**kwargs)
        self._architecture = Architecture(**architecture) if isinstance(architecture, Mapping) else architecture
        self._remember(architecture=asdict(self._architecture))

    def _create_network(self, data: GraphDataModule) -> None:
        architecture = self._architecture
        _import_parts(architecture.teacher, architecture.student, architecture.decoder)
        self._build(architecture, data.bind(architecture).channels)
        self.network.fit_scaling(data.training_batches(data.sample_of_training(0, _SCALING_GRAPHS), epoch=0))


class DualPathModule(_FromScratch):
    """Trains teacher, student and decoder together.

    Example:
        >>> module = DualPathModule()
        >>> Trainer(max_epochs=10, callbacks=CertificateCallback()).fit(module, datamodule=FeederDataModule())
        >>> module.save_model("model.safetensors")
    """

    def __init__(self, architecture: Architecture = Architecture(), *, teacher: bool = True, **kwargs: Any) -> None:  # noqa: B008
        """
        Args:
            architecture: The form and sizes of the network.
            teacher: Without one, the student and the decoder train alone, and expansion screens the student's latents.
            **kwargs: ``objective``, ``learning_rate``, ``weight_decay``, ``backend`` and ``compile``.
        """
        super().__init__(architecture, **kwargs)
        self.has_teacher = teacher
        self._remember(teacher=teacher)


class TeacherModule(_FromScratch):
    """Trains the teacher and the decoder, for a ``StudentModule`` to distil."""

    has_student = False


class StudentModule(PathModule):
    """Trains a student to reach a frozen teacher's latents. The architecture and scaling are the teacher's.

    Args:
        teacher_checkpoint: A checkpoint of a ``TeacherModule`` or a ``DualPathModule``.
        train_decoder: Whether the decoder goes on learning, from both paths.
        student: Your own student, as in ``Architecture``.
        **kwargs: ``objective``, ``learning_rate``, ``weight_decay``, ``backend`` and ``compile``.
    """

    def __init__(
        self,
        teacher_checkpoint: str | Path,
        train_decoder: bool = True,
        *,
        student: Part | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._teacher_checkpoint, self._train_decoder = teacher_checkpoint, train_decoder
        self._student = Architecture(student=student).student
        self._remember(teacher_checkpoint=str(teacher_checkpoint), train_decoder=train_decoder, student=self._student)

    def train(self, mode: bool = True) -> Self:
        """Frozen parts stay in evaluation mode: a user's own may have dropout or running statistics."""
        super().train(mode)
        for part in self._frozen() if hasattr(self, "network") else ():
            part.eval()
        return self

    def _frozen(self) -> list[nn.Module]:
        return [self.network.get_submodule("teacher"), *([] if self._train_decoder else [self.network.decoder])]

    def _create_network(self, data: GraphDataModule) -> None:
        checkpoint = checkpoints.read(self._teacher_checkpoint, "the teacher checkpoint")
        architecture, channels, _ = checkpoints.description(checkpoint)
        if not _has_teacher(checkpoint):
            raise InputError(f"the checkpoint {self._teacher_checkpoint} is of a run without a teacher")
        _import_parts(self._student)
        self._build(replace(architecture, student=self._student or architecture.student), channels)
        self._trained_on = checkpoints.trained_on(checkpoint)
        fresh = {name: value for name, value in self.state_dict().items() if name.startswith(checkpoints.STUDENT)}
        kept = {
            name: value for name, value in checkpoint["state_dict"].items() if not name.startswith(checkpoints.STUDENT)
        }
        self.load_state_dict(kept | fresh)

    def _build(self, architecture: Architecture, channels: Channels) -> None:
        super()._build(architecture, channels)
        for part in self._frozen():
            part.requires_grad_(False).eval()
