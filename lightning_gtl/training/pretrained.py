"""The start of a fine-tuning run: a model file's or a checkpoint's weights, with a teacher if one is wanted."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_gtl.certificate.calibration import Calibration
from lightning_gtl.deploy.model_file import BUNDLED, load_model
from lightning_gtl.io.files import PathLike
from lightning_gtl.io.tensor_file import KEY
from lightning_gtl.nn.architecture import Architecture, Channels
from lightning_gtl.nn.network import DualPathNetwork
from lightning_gtl.nn.teacher import Teacher
from lightning_gtl.training import checkpoints

BUNDLED_NAME = "estimator"


class Pretrained(NamedTuple):
    architecture: Architecture
    channels: Channels
    weights: dict[str, Tensor]
    calibration: Calibration | None
    generation: int
    trained_on: set[str] | None  # a model file does not say

    @property
    def has_teacher(self) -> bool:
        return any(name.startswith("teacher.") for name in self.weights)

    @torch.no_grad()
    def load_into(self, network: DualPathNetwork) -> None:
        """Parts that are not stored keep their initial weights."""
        if isinstance(network.teacher, Teacher) and self.calibration is not None:
            # A new teacher starts from the student's mean latent, which the decoder knows.
            network.teacher.head[-1].get_parameter("bias").copy_(self.calibration.reference.mean(0))
        network.load_state_dict({name: self.weights.get(name, own) for name, own in network.state_dict().items()})


def read_pretrained(source: PathLike) -> Pretrained:
    if Path(source).suffix == ".ckpt":
        checkpoint = checkpoints.read(source, "the pretrained checkpoint")
        architecture, channels, calibration = checkpoints.description(checkpoint)
        weights = {name.removeprefix("network."): each for name, each in checkpoint["state_dict"].items()}
        generation = checkpoint[KEY].get("generation", 0)
        return Pretrained(architecture, channels, weights, calibration, generation, checkpoints.trained_on(checkpoint))
    network, calibration = load_model(BUNDLED if source == BUNDLED_NAME else source)
    return Pretrained(
        network.architecture, network.channels, network.state_dict(), calibration, network.generation, None
    )
