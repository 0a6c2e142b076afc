"""LightningModules for the teacher alone, the student alone, and both together."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

from lightning.pytorch.utilities import rank_zero_warn
from torch import nn

from lightning_gtl.data.sampling import Batches
from lightning_gtl.errors import InputError
from lightning_gtl.io.files import PathLike
from lightning_gtl.io.tensor_file import DUAL_PATH
from lightning_gtl.nn.architecture import Architecture, Channels, Part
from lightning_gtl.nn.registry import import_named
from lightning_gtl.training import checkpoints
from lightning_gtl.training.datamodules import GraphDataModule
from lightning_gtl.training.path_module import PathModule
from lightning_gtl.training.pretrained import Pretrained, read_pretrained
from lightning_gtl.training.sources import source_of

_SCALING_GRAPHS = 1000
_STUDENT = "network.student."
_FINE_TUNING_RATE, _FOLLOWING_STEPS = 3e-4, 200


def _import_parts(*parts: Part | None) -> None:
    for part in filter(None, parts):
        import_named(part["class_path"].rpartition(".")[0])


def _scaling_batches(data: GraphDataModule) -> Batches:
    return data._training_batches(data._sample_of_training(0, _SCALING_GRAPHS), epoch=0)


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
        host = data._bind(
            architecture if self.has_student else replace(architecture, form=architecture.form or "anchored")
        )
        self._build(host.architecture, host.channels)
        self.network.domain._learn_from(data._layouts)
        self.network.fit_scaling(_scaling_batches(data))

    def _leaves_open(self, architecture: Architecture) -> bool:
        return self._architecture.allows(architecture)


class DualPathModule(_FromScratch):
    """Trains teacher, student and decoder together.

    The data decides the network. Given a ``SeriesDataModule``, it fine-tunes the bundled model of sensor networks.

    Without a teacher, the student stands in for it in the certificate, so W_c is 0.

    The schedule warms up over the first 5% of the run, and then falls along a cosine to 1% of ``learning_rate``. It
    goes by the place within ``max_epochs``, ``max_steps`` or ``max_time``, whichever is furthest along, so it follows a
    training set that grows. With a loader of unknown length and only ``max_epochs``, it warms up over 100 steps and
    falls by whole epochs. Your own ``configure_optimizers`` replaces it, unless you return the AdamW of ``super()``
    without a scheduler. The form "chebyshev" clips the gradient's norm to 1, unless the Trainer has a value.

    ``module(batch)`` and ``module(graph, readings)`` give a ``Posterior``, with gradients. ``trainer.predict`` gives a
    dict for each graph: ``name``, ``readings``, ``values``, ``low``, ``high``, ``verdict``, ``bound``, ``reason``, and
    for classes ``labels``. The data's meters draw those readings: for your own, make them the graph's ``signal``, and
    use ``Meters(rate=(1, 1), noise=(0,))``. On grids the values are the two parts of ``V / V0 - 1``, with V0 the
    no-load voltage. Under DDP each graph is scored or predicted once, and a rank gets its own share.

    Examples:
        >>> import lightning_gtl as gtl
        >>> from lightning.pytorch import Trainer
        >>> module, data = gtl.DualPathModule(), gtl.FeederDataModule(train=16, validation=20, calibration=20, test=0)
        >>> Trainer(max_epochs=1, callbacks=gtl.CertificateCallback()).fit(module, datamodule=data)
        >>> module.save_model("model.safetensors")
    """

    def __init__(
        self,
        architecture: Architecture = Architecture(),  # noqa: B008 (frozen)
        *,
        teacher: bool = True,
        pretrained: str | Path | None = None,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            architecture: The form and sizes of the network.
            teacher: Without one, the student and the decoder train alone, and expansion screens the student's latents.
            pretrained: A model file, a .ckpt file, "estimator" or "predictor", to fine-tune with its architecture.
            **kwargs: ``objective``, ``learning_rate``, ``weight_decay``, ``backend`` and ``compile``.
        """
        super().__init__(architecture, **kwargs)
        self.has_teacher, self._pretrained = teacher, pretrained
        self._unmet: Pretrained | None = None  # until the first data has been seen
        self._remember(teacher=teacher, pretrained=pretrained and str(pretrained))

    @classmethod
    def from_model(cls, source: PathLike, *, learning_rate: float = _FINE_TUNING_RATE, **kwargs: Any) -> Self:
        """Fine-tune a model file, a .ckpt file, or a bundled model: "estimator" or "predictor".

        Where the file has no teacher, it gets a new one. With a pooled latent, that first follows the student for 200
        steps, and moves nothing else.

        The architecture and the scaling are the file's, and its calibration holds until the weights move. Calibration
        graphs must be new to the weights. A checkpoint lists the topologies that it has seen, and those are left out. A
        model file counts the fine-tuning runs behind it, and the simulated DataModules draw other graphs for each.

        Args:
            **kwargs: ``teacher``, ``objective``, ``weight_decay``, ``backend`` and ``compile``.
        """
        module = cls(
            pretrained=source if isinstance(source, str) else Path(source), learning_rate=learning_rate, **kwargs
        )
        module._generation()
        return module

    def build(self) -> None:
        if isinstance(data := source_of(self.trainer), GraphDataModule) and self._architecture == Architecture():
            self._pretrained = self._pretrained or data._default_model
        super().build()

    def _generation(self) -> int:
        # Not in the constructor, so that a checkpoint loads without the file.
        if self._pretrained is not None and not hasattr(self, "network"):
            self._open(read_pretrained(self._pretrained))
        return super()._generation()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._unmet = None

    def _open(self, pretrained: Pretrained) -> None:
        found = pretrained.description
        if self._architecture != Architecture() and not self._architecture.allows(found.architecture):
            raise InputError(f"{self._pretrained} has an architecture of its own, so give none: {found.architecture}")
        self._build(found.architecture, found.channels)
        pretrained.load_into(self.network)
        self.network.generation = found.generation + 1
        self._trained_on = pretrained.trained_on or set()
        self._unmet = pretrained
        # A teacher of node latents shares its filters, which have nothing to catch up on.
        is_new = self.has_teacher and not pretrained.has_teacher
        self.following_steps = _FOLLOWING_STEPS * (is_new and not found.architecture.by_node)
        if found.calibration is not None:
            self.calibration = self.first_calibration = found.calibration

    def _meet(self, data: GraphDataModule, found: Channels) -> None:
        network, calibration = self.network, self.calibration
        if not network.generation or replace(found, accuracy=network.channels.accuracy) != network.channels:
            return
        if self.trainer.state.fn != "fit":
            data._host_for(network.architecture, network.channels)
            return
        if found != network.channels:
            network.assume_accuracy(found.accuracy)
            self._calibrated, calibration = (b"", None), None
        if self._unmet is not None:
            if self._unmet.trained_on is None and not data._draw_for(network.generation):
                rank_zero_warn(
                    "a model file does not list its training graphs: certify only on graphs that are new to it"
                )
            if not self._unmet.has_teacher:
                network.fit_teacher_scaling(_scaling_batches(data))
            self._unmet = None
        if calibration is not None:
            self.calibration = calibration


class TeacherModule(_FromScratch):
    """Trains the teacher and the decoder, for a ``StudentModule`` to distil.

    It takes the arguments of ``DualPathModule`` but ``teacher`` and ``pretrained``. It cannot be deployed.

    Examples:
        >>> import lightning_gtl as gtl
        >>> from lightning.pytorch import Trainer
        >>> trainer = Trainer(max_epochs=1)
        >>> trainer.fit(gtl.TeacherModule(), datamodule=gtl.FeederDataModule(train=16, validation=4, calibration=4))
        >>> trainer.save_checkpoint("teacher.ckpt")
    """

    has_student = False


class StudentModule(PathModule):
    """Trains a student to reach a frozen teacher's latents. The architecture and scaling are the teacher's.

    Give both stages the same split sizes. Otherwise held-out graphs that the teacher trained on are left out.

    Args:
        teacher_checkpoint: A checkpoint of a ``TeacherModule`` or a ``DualPathModule``.
        train_decoder: Whether the decoder goes on learning, from both paths.
        student: Your own student, as in ``Architecture``.
        **kwargs: ``objective``, ``learning_rate``, ``weight_decay``, ``backend`` and ``compile``.

    Examples:
        >>> import lightning_gtl as gtl
        >>> from lightning.pytorch import Trainer
        >>> data = gtl.FeederDataModule(train=16, validation=20, calibration=20, test=0)
        >>> first = Trainer(max_epochs=1)
        >>> first.fit(gtl.TeacherModule(), datamodule=data)
        >>> first.save_checkpoint("teacher.ckpt")
        >>> Trainer(max_epochs=1).fit(gtl.StudentModule("teacher.ckpt"), datamodule=data)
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

    def _generation(self) -> int:
        if hasattr(self, "network"):
            return super()._generation()
        checkpoint = checkpoints.read(self._teacher_checkpoint, "the teacher checkpoint")
        return checkpoints.own_entry(checkpoint, DUAL_PATH).get("generation", 0)

    def train(self, mode: bool = True) -> Self:
        """Frozen parts stay in evaluation mode: a user's own may have dropout or running statistics."""
        super().train(mode)
        for part in self._frozen() if hasattr(self, "network") else ():
            part.eval()
        return self

    def _frozen(self) -> list[nn.Module]:
        teaching = [self.network.get_submodule("teacher"), *self.network.shared_parts()]
        return teaching if self._train_decoder else [*teaching, self.network.decoder]

    def _create_network(self, data: GraphDataModule) -> None:
        checkpoint = checkpoints.read(self._teacher_checkpoint, "the teacher checkpoint")
        found = checkpoints.description(checkpoint)
        if not checkpoints.holds(checkpoint, "teacher") or found.architecture.network_class.deploys_teacher:
            raise InputError(f"the checkpoint {self._teacher_checkpoint} is of a run without a teacher of states")
        _import_parts(self._student)
        self._build(replace(found.architecture, student=self._student or found.architecture.student), found.channels)
        self._trained_on = checkpoints.trained_on(checkpoint)
        self.network.generation = found.generation
        fresh = {name: value for name, value in self.state_dict().items() if name.startswith(_STUDENT)}
        kept = {name: value for name, value in checkpoint["state_dict"].items() if not name.startswith(_STUDENT)}
        self.load_state_dict(kept | fresh)

    def _build(self, architecture: Architecture, channels: Channels) -> None:
        super()._build(architecture, channels)
        for part in self._frozen():
            part.requires_grad_(False).eval()
        # What belongs to no part was trained with the teacher.
        for parameter in self.network.parameters(recurse=False):
            parameter.requires_grad_(False)
