"""The LightningModule of sensor networks."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor

from lightning_gtl.certificate.windows import SeriesCalibration
from lightning_gtl.domains.sensors.losses import loss_terms
from lightning_gtl.domains.sensors.network import SensorNetwork, SeriesArchitecture
from lightning_gtl.domains.sensors.sensor_file import (
    BUNDLED,
    BUNDLED_NAME,
    SensorModel,
    described,
    load_sensor_model,
    save_sensor_model,
)
from lightning_gtl.errors import InputError
from lightning_gtl.io.files import PathLike
from lightning_gtl.io.tensor_file import KEY, SERIES
from lightning_gtl.training import checkpoints
from lightning_gtl.training.base import DeployableModule
from lightning_gtl.training.series.tasks import Step, TaskData
from lightning_gtl.training.sources import source_of

_FINE_TUNING_RATE, _CONSISTENCY = 5e-4, 0.02


def _calibration_in(entry: Mapping[str, Any], key: str) -> SeriesCalibration | None:
    return entry[key] and SeriesCalibration.from_stored(entry[key])


def _pretrained(source: PathLike) -> SensorModel:
    if Path(source).suffix != ".ckpt":
        return load_sensor_model(BUNDLED if source == BUNDLED_NAME else source)
    module = SeriesModule(pretrained=None)
    module.on_load_checkpoint(checkpoint := checkpoints.read(source, "the pretrained checkpoint"))
    module.load_state_dict(checkpoint["state_dict"])
    return SensorModel(module.network, module.calibration)


class SeriesModule(DeployableModule):
    """Trains the teacher, the student and the decoder of sensor networks. By default it fine-tunes the bundled model.

    One site's blocks vary less than its future will. So after fine-tuning, no limit of the certificate falls below the
    pretrained model's, and a margin falls at most half the way, in logarithms.

    Args:
        architecture: The sizes of a new network. A pretrained one brings its own.
        pretrained: "predictor" for the bundled model, a model file or a .ckpt file; None starts afresh.
        consistency: The weight of the distance between the student's codes and the teacher's.
        learning_rate: AdamW's peak rate, with a warm-up and a cosine decay over the run.
        weight_decay: AdamW's weight decay.

    Examples:
        >>> import lightning_gtl as gtl
        >>> from lightning.pytorch import Trainer
        >>> module, data = gtl.SeriesModule(), gtl.SyntheticSeriesDataModule(train=8, validation=2)
        >>> Trainer(max_epochs=1).fit(module, datamodule=data)
        >>> module.save_model("model.safetensors")
    """

    network: SensorNetwork
    _shown, _method = ("error",), SERIES

    def __init__(
        self,
        architecture: SeriesArchitecture | None = None,
        *,
        pretrained: str | Path | None = BUNDLED_NAME,
        consistency: float = _CONSISTENCY,
        learning_rate: float = _FINE_TUNING_RATE,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(learning_rate, weight_decay)
        self._configure(architecture, pretrained, consistency)

    @classmethod
    def adopting(cls, module: DeployableModule, pretrained: str | Path | None) -> "SeriesModule":
        """Turns a module that has no network yet into one of this class. Not public."""
        vars(module)["learning_rate"] = module.learning_rate
        module.__class__ = cls
        cls._configure(own := cast(SeriesModule, module), None, pretrained or BUNDLED_NAME, _CONSISTENCY)
        return own

    def _configure(
        self, architecture: SeriesArchitecture | None, pretrained: str | Path | None, consistency: float
    ) -> None:
        if not consistency >= 0:
            raise InputError(f"consistency must be 0 or more, not {consistency}")
        # Checkpoints load weights-only, so they keep dataclasses as dicts and hand them back that way.
        self._architecture = SeriesArchitecture(**architecture) if isinstance(architecture, Mapping) else architecture
        self._pretrained, self._consistency = pretrained, consistency
        self.first_calibration: SeriesCalibration | None = None  # the pretrained model's
        self._calibrated_series: tuple[bytes, SeriesCalibration | None] = b"", None
        settings = {"architecture": self._architecture and asdict(self._architecture), "consistency": consistency}
        rates = {"learning_rate": self.learning_rate, "weight_decay": self._weight_decay}
        self.hparams.clear()
        self.save_hyperparameters(settings | rates | {"pretrained": pretrained and str(pretrained)})

    @property
    def calibration(self) -> SeriesCalibration | None:
        """None once the weights are no longer those that were calibrated."""
        return self._calibration_of(self.state_dict())

    @calibration.setter
    def calibration(self, calibration: SeriesCalibration | None) -> None:
        self._calibrated_series = checkpoints.fingerprint(self.state_dict()), calibration

    def save_model(self, path: PathLike) -> None:
        """Write the model file for ``Predictor``, with the calibration if it is of these weights."""
        self._create_network()
        if self._trainer is None or self.trainer.is_global_zero:
            save_sensor_model(path, self.network, self.calibration)

    def build(self) -> None:
        if not isinstance(source_of(self.trainer), TaskData):
            raise InputError("a model of sensor networks needs datamodule=SeriesDataModule(series)")
        self._create_network()

    def training_step(self, batch: Step, batch_index: int) -> Tensor:
        loss = self._step(batch, "train").mean()
        # DDP waits for every parameter's gradient, and a batch without a history gives the teacher none.
        return loss + 0 * sum(each.sum() for each in self.trainable()) if batch.operators.magnetic is None else loss

    def validation_step(self, batch: Step, batch_index: int) -> None:
        self._step(batch, "val")

    def test_step(self, batch: Step, batch_index: int) -> None:
        self._step(batch, "test")

    def predict_step(self, batch: object, batch_index: int) -> None:
        raise InputError("predict with the model file: save_model(FILE), then Predictor.load(FILE)")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        own = described(self.network, self._calibration_of(checkpoint["state_dict"]))
        first = self.first_calibration and asdict(self.first_calibration)
        checkpoint[KEY] = {"format": checkpoints.FORMAT, **own, "first_calibration": first}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        entry = checkpoints.own_entry(checkpoint, SERIES)
        architecture = SeriesArchitecture(**entry["architecture"])
        if not hasattr(self, "network"):
            self.network = SensorNetwork(architecture)
        if architecture != self.network.architecture:
            raise InputError(f"the checkpoint has another architecture: {architecture}")
        self._calibrated_series = (
            checkpoints.fingerprint(checkpoint["state_dict"]),
            _calibration_in(entry, "calibration"),
        )
        self.first_calibration = _calibration_in(entry, "first_calibration")

    def _create_network(self) -> None:
        # Not in the constructor, so that a checkpoint loads without the file.
        if hasattr(self, "network"):
            return
        if self._pretrained is None:
            self.network = SensorNetwork(self._architecture or SeriesArchitecture())
            return
        network, calibration = _pretrained(self._pretrained)
        if self._architecture not in (None, network.architecture):
            raise InputError(f"{self._pretrained} has an architecture of its own: give none, or pretrained=None")
        self.network = network.train().requires_grad_(True)
        self.calibration = self.first_calibration = calibration

    def _calibration_of(self, weights: Mapping[str, Tensor]) -> SeriesCalibration | None:
        calibrated, calibration = self._calibrated_series
        return calibration if calibration and calibrated == checkpoints.fingerprint(weights) else None

    def _step(self, batch: Step, stage: str) -> Tensor:
        estimates = self.network(batch.scenes, batch.operators)
        with torch.autocast(self.device.type, enabled=False):
            losses = loss_terms(batch.lessons, estimates, self._consistency)
        self._record(losses, batch, stage)
        return losses["loss"]

    def _samples_in(self, batch: Step) -> int:
        return sum(len(each.values) for each in batch.scenes)
