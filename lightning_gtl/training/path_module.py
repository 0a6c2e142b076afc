"""What the dual path's three modules share: the steps, the calibration and the checkpoint."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cache
from typing import Any, Literal, cast

import numpy as np
import torch
from lightning.pytorch import Callback
from torch import Tensor, nn

from lightning_gtl.certificate.calibration import Calibration
from lightning_gtl.data.batch import Batch
from lightning_gtl.data.graph import Graph, as_array
from lightning_gtl.data.mesh_fields import check_same_fields
from lightning_gtl.data.splits import ties
from lightning_gtl.data.transfer import Tree
from lightning_gtl.deploy.model_file import Description, Model, build_network, read_calibration, save_model
from lightning_gtl.deploy.serving import checked_readings, structure_of
from lightning_gtl.errors import InputError
from lightning_gtl.inference.posterior import Posterior
from lightning_gtl.io.files import PathLike
from lightning_gtl.io.tensor_file import KEY
from lightning_gtl.nn.architecture import Architecture, Channels
from lightning_gtl.nn.losses import Objective, squared_error
from lightning_gtl.nn.network import DualPathNetwork
from lightning_gtl.training import averaging, checkpoints
from lightning_gtl.training.base import Counted, DeployableModule, trainer_of, writes_files
from lightning_gtl.training.collate import Collated
from lightning_gtl.training.datamodules import ATTACHED, GraphDataModule, attached_data
from lightning_gtl.training.muon import Muon
from lightning_gtl.training.own_loaders import NOT_COLLATED, LoaderData, attach
from lightning_gtl.training.ranks import gathered
from lightning_gtl.training.sources import source_of
from lightning_gtl.training.utilisation import Utilisation, peak_flops

_BETAS, _GRADIENT_NORM = (0.9, 0.98), 1.0


def _losses(network: DualPathNetwork, objective: Objective, batch: Batch, following: bool) -> dict[str, Tensor]:
    """Per graph: each term, the total, and the deployed path's RMSE."""
    terms, deployed = network.loss_terms(objective, batch, following)
    rmse = squared_error(deployed.mean.detach(), batch.target, batch).sqrt()
    return terms | {"loss": objective.total(terms), "rmse": rmse}


@cache
def _compiled_losses(fixed: bool, replayed: bool) -> Callable[..., dict[str, Tensor]]:
    return torch.compile(_losses, dynamic=not fixed, mode="reduce-overhead" if replayed else None)


@contextmanager
def _without_cudnn_attention() -> Iterator[None]:
    """In half precision it would be preferred, and build a plan for each of the batches' many shapes."""
    enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(enabled)


class PathModule(DeployableModule):
    """What the three modules share. The network is built as soon as the data's channels are known."""

    has_teacher = True
    _shown = ("rmse",)
    network: DualPathNetwork

    def __init__(
        self,
        objective: Objective = Objective(),  # noqa: B008 (frozen)
        learning_rate: float | None = None,
        weight_decay: float = 0.01,
        backend: Literal["auto", "reference", "cpu", "triton"] = "auto",
        compile: bool = False,
    ) -> None:
        """
        Args:
            objective: Weights of the loss terms.
            learning_rate: The peak rate, with a warm-up and a cosine decay over the run. Default: 0.01 for the form
                "chebyshev", whose matrices take Muon's steps, and otherwise 0.002 for AdamW.
            weight_decay: The optimizer's decoupled weight decay.
            backend: The back end of ``cheb_conv`` and ``cheb_filter``.
            compile: Whether the training step goes through ``torch.compile``. On CUDA, batches of fixed ``shapes``
                then replay both passes as CUDA graphs, unless gradients are accumulated.
        """
        super().__init__(
            DualPathNetwork.default_learning_rate if learning_rate is None else learning_rate, weight_decay
        )
        self._learning_rate = learning_rate
        # Checkpoints load weights-only, so they keep dataclasses as dicts and hand them back that way.
        self.objective = Objective(**objective) if isinstance(objective, Mapping) else objective
        if not (self.has_student or self.objective.teacher):
            raise InputError("a teacher alone learns only from its reconstruction, so that cannot have the weight 0")
        self._backend, self._compile = backend, compile
        self._calibrated: tuple[bytes, Calibration | None] = (b"", None)
        self._trained_on: set[str] = set()
        self._collated: set[str] = set()  # those of them that other ranks have not heard of
        self.following_steps = 0
        self.first_calibration: Calibration | None = None  # the pretrained model's

    @property
    def learning_rate(self) -> float:
        if self._learning_rate is not None:
            return self._learning_rate
        return getattr(self, "network", DualPathNetwork).default_learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self._learning_rate = rate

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
        if writes_files(self):
            save_model(path, self.network, self.calibration)

    def configure_callbacks(self) -> list[Callback]:
        # The last hook before the data is set up.
        if isinstance(data := source_of(self.trainer), GraphDataModule):
            data._draw_for(self._generation())
        return super().configure_callbacks()

    def _generation(self) -> int:
        """How many fine-tuning runs lie behind the weights, this one included."""
        return self.network.generation if hasattr(self, "network") else 0

    def build(self) -> None:
        data = attach(self.trainer)
        data._draw_for(self._generation())
        if not hasattr(self, "network"):
            self._create_network(data)
        found = data._bind(self.network.architecture, self.network.channels).channels
        check_same_fields(found.fields, self.network.channels.fields, "the data")
        self._meet(data, found)
        if data._host.channels != self.network.channels:
            raise InputError(f"the network was trained on {self.network.channels}, but the data has {found}")
        self.network.domain._share_with(data._host)

    def default_optimizer(self) -> torch.optim.Optimizer:
        if not self.network.uses_muon:
            return super().default_optimizer()
        muon = Muon(self.trainable(), self.learning_rate, _BETAS, weight_decay=self._weight_decay, foreach=True)
        if self.device.type != "cpu" and self.trainer.precision == "bf16-mixed":
            muon.dtype = torch.bfloat16
        return muon

    def configure_gradient_clipping(
        self,
        optimizer: torch.optim.Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        if gradient_clip_val is None and isinstance(optimizer, Muon):
            gradient_clip_val = _GRADIENT_NORM
        super().configure_gradient_clipping(optimizer, gradient_clip_val, gradient_clip_algorithm)

    def on_fit_start(self) -> None:
        super().on_fit_start()
        self.step_log.utilisation = Utilisation(peak_flops(self.device))
        # By now a checkpoint has been read, whose run may have split the data another way.
        self._leave_out_trained(attached_data(self.trainer))

    def _leave_out_trained(self, data: GraphDataModule) -> None:
        data._leave_out(self._trained_on)

    def on_train_epoch_start(self) -> None:
        self._trained_on |= ties(attached_data(self.trainer)._training_graphs(self.current_epoch))
        super().on_train_epoch_start()

    def on_train_batch_end(self, outputs: object, batch: Counted, batch_index: int) -> None:
        trainer = self.trainer
        is_last = trainer.is_last_batch or batch_index + 1 >= trainer.num_training_batches
        if self.has_student and (is_last or trainer.should_stop or trainer.global_step == trainer.max_steps):
            self._tune(*attached_data(trainer)._tuning_batches())
        super().on_train_batch_end(outputs, batch, batch_index)

    @torch.no_grad()
    def _tune(self, batches: list[Batch], blocks: np.ndarray) -> None:
        """On snapshots that neither train nor calibrate, before any validation sees the weights."""
        if not batches:
            return
        network, agreed = self.network, self.trainer.strategy.broadcast
        modes, batches = {part: part.training for part in network.modules()}, [*map(network.moved, batches)]
        network.eval()._tune(
            [network.screen(each) for each in batches],
            lambda decoded, most: network.domain._weigh(decoded, batches, blocks, agreed, most),
        )
        for part, mode in modes.items():
            part.training = mode

    def on_train_epoch_end(self) -> None:
        if isinstance(attached_data(self.trainer), LoaderData):
            self._trained_on.update(*gathered(self.trainer, self._collated))
            self._collated = set()
        super().on_train_epoch_end()

    def transfer_batch_to_device(self, batch: Tree, device: torch.device, dataloader_idx: int) -> Tree:
        if isinstance(batch, Collated):
            batch = cast(Tree, self._drawn(batch, dataloader_idx))
        elif not isinstance(batch, Batch):
            raise InputError(f"a batch is a {type(batch).__name__}: {NOT_COLLATED}")
        if isinstance(batch, Batch) and trainer_of(self) and self.trainer.training:
            self.step_log.utilisation.note_batch(batch)
        return super().transfer_batch_to_device(batch, device, dataloader_idx)

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        with self.step_log.utilisation.counted():
            losses = self._step(batch, "train")
        loss = losses["loss"].mean() * batch.weight
        if self.watchdog.searching and losses.keys() & {"prior", "likelihood"}:
            # The rate finder stops at a multiple of its best loss, which must be positive. The gradient stays.
            return loss + (nn.functional.softplus(loss) - loss).detach()
        return loss

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        with self.step_log.utilisation.counted(last=True):
            super().backward(loss, *args, **kwargs)

    def validation_step(self, batch: Batch, batch_index: int, dataloader_idx: int = 0) -> None:
        self._step(batch, "val")

    def test_step(self, batch: Batch, batch_index: int, dataloader_idx: int = 0) -> None:
        self._step(batch, "test")

    def predict_step(self, batch: Collated, batch_index: int, dataloader_idx: int = 0) -> list[dict[str, object]]:
        """For each graph, what ``Predictor`` makes of all its snapshots, as the data's meters read them."""
        if not self.has_student or not isinstance(batch, Collated):
            raise InputError(f"predicting needs a student, and a predict_dataloader: {NOT_COLLATED}")
        with torch.autocast(self.device.type, enabled=False):
            return batch.predictions(Model(self.network, self.calibration))

    def forward(self, *inputs: object) -> Posterior:
        """The student's posterior, or a lone teacher's: of a loader's batch, or of a graph and its readings."""
        if not hasattr(self, "network"):
            raise InputError("the data decides the network's channels, so there is none before the first fit")
        network, domain = self.network, self.network.domain
        match inputs:
            case (Batch() | Collated() as given,):
                batch = network.moved(domain._on_host(given) if isinstance(given, Batch) else given.batch(domain))
                if self.has_student:
                    return network(batch)[1]
                return network.posteriors([network.encode_state(batch)], network.screen(batch))[0]
            case (graph, readings) if self.has_student:
                structure = graph.loaded() if isinstance(graph, Graph) else structure_of(graph, {}, network.channels)
                values = checked_readings(network, structure, as_array(readings))
                observation = domain._observe([structure], [np.arange(len(values))], [values])
                return network.deployed(network.screen_from_host(observation))[1]
        raise InputError("forward takes a batch from gtl.Collate or a DataModule, or for a student (graph, readings)")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint[KEY] = asdict(Description.of(self.network, self._calibration_of(checkpoint["state_dict"]))) | {
            "format": checkpoints.FORMAT,
            "trained_on": sorted(self._trained_on),
            "following_steps": self.following_steps,
            "first_calibration": self.first_calibration and asdict(self.first_calibration),
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        found = checkpoints.description(checkpoint)
        architecture, channels, first = found.architecture, found.channels, checkpoint[KEY].get("first_calibration")
        self._calibrated = checkpoints.fingerprint(checkpoint["state_dict"]), found.calibration
        self.first_calibration = first and read_calibration(first)
        self._trained_on = checkpoints.trained_on(checkpoint)
        if self.has_student != (architecture.network_class.deploys_teacher or checkpoints.holds(checkpoint, "student")):
            holds = "has no student" if self.has_student else "has a student"
            raise InputError(f"the checkpoint {holds}, so it is not a {type(self).__name__}'s")
        if not hasattr(self, "network"):
            self._build(architecture, channels)
        elif architecture != self.network.architecture and self._leaves_open(architecture):
            self._rebuild(architecture)
        elif self.network.generation and channels.accuracy != self.network.channels.accuracy:
            self.network.assume_accuracy(channels.accuracy)
        check_same_fields(self.network.channels.fields, channels.fields, "the data")
        if (architecture, channels) != (self.network.architecture, self.network.channels):
            raise InputError(f"the checkpoint has another architecture or other data: {architecture}, {channels}")
        if checkpoints.holds(checkpoint, "teacher") != (self.network.teacher is not None):
            raise InputError(f"the checkpoint's run had teacher={not self.has_teacher}, and so must this module")
        self.network.generation = found.generation
        self.following_steps = checkpoint[KEY].get("following_steps", 0)
        if data := getattr(trainer_of(self), ATTACHED, None):
            data._draw_for(self.network.generation)
            self.network.domain._share_with(data._host_for(architecture, channels))

    def _leaves_open(self, architecture: Architecture) -> bool:
        """Whether this module's own settings allow a checkpoint's, which its data would have decided otherwise."""
        return False

    def _rebuild(self, architecture: Architecture) -> None:
        """Lightning reads a checkpoint only after the network was built, and copied for averaging."""
        channels = self.network.channels
        self._build(architecture, channels if architecture.by_node else replace(channels, positions=0))
        if trainer_of(self):
            for averager in averaging.averagers(self.trainer):
                averager.setup(self.trainer, self, "fit" if self.trainer.state.fn == "fit" else "validate")

    def _meet(self, data: GraphDataModule, found: Channels) -> None:
        """Whatever a network that is older than its data must learn of it."""

    def _drawn(self, collated: Collated, loader: int) -> Batch | Collated:
        trainer, data = self.trainer, attached_data(self.trainer)
        graphs = data._admitted(collated.graphs[: self._padding.unrepeated(trainer, loader, len(collated))])
        if trainer.predicting:
            return Collated(graphs, collated.collate)
        draw = None
        if trainer.training:
            draw, topologies = 0 if trainer.overfit_batches else trainer.global_step, ties(graphs)  # type: ignore[attr-defined]
            self._collated |= topologies - self._trained_on
            self._trained_on |= topologies
        # A rank with no graph left must still take the step, so it takes one that counts for nothing.
        stand_in = data.splits["train"] if trainer.training else collated.graphs
        batch = Collated(graphs or stand_in[:1], collated.collate).batch(data._host, draw)
        batch.counted, batch.weight = len(graphs), torch.tensor(float(bool(graphs)))
        return batch

    def _calibration_of(self, weights: Mapping[str, Tensor]) -> Calibration | None:
        calibrated, calibration = self._calibrated
        return calibration if calibration and calibrated == checkpoints.fingerprint(weights) else None

    def _step(self, batch: Batch, stage: str) -> dict[str, Tensor]:
        compiles = self._compile and stage == "train" and not self.step_log.utilisation.counting
        following = stage == "train" and self.global_step < self.following_steps
        with _without_cudnn_attention():
            losses = (
                self._compiled(batch, following)
                if compiles
                else _losses(self.network, self.objective, batch, following)
            )
        if len(batch.names) < len(batch.node_mask):
            losses = {name: value[: len(batch.names)] for name, value in losses.items()}
        self._record(losses, batch, stage)
        return losses

    def _compiled(self, batch: Batch, following: bool) -> dict[str, Tensor]:
        # A replay overwrites the gradients that the last one gave.
        replayed = batch.fixed and self.device.type == "cuda" and self.trainer.accumulate_grad_batches == 1
        if replayed:
            torch.compiler.cudagraph_mark_step_begin()
        # No loss reads these, but each new value would be compiled anew.
        batch = replace(batch, names=[], counted=0, signal_is_target=())
        return _compiled_losses(batch.fixed, replayed)(self.network, self.objective, batch, following)

    def _samples_in(self, batch: Batch) -> int:
        return batch.counted * batch.target.shape[1]

    def _remember(self, **own: object) -> None:
        shared = {"learning_rate": self._learning_rate, "weight_decay": self._weight_decay, "backend": self._backend}
        self.save_hyperparameters(
            {**self.hparams, **own, "objective": asdict(self.objective), "compile": self._compile, **shared}
        )

    def _create_network(self, data: GraphDataModule) -> None:
        raise NotImplementedError

    def _build(self, architecture: Architecture, channels: Channels) -> None:
        if architecture.network_class.deploys_teacher and not (self.has_teacher and self.has_student):
            raise InputError(f"the form {architecture.form!r} needs both paths: train it with gtl.SeriesModule")
        self.network = build_network(architecture, channels, teacher=self.has_teacher, student=self.has_student)
        self.network.use_backend(self._backend)
