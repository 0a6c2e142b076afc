"""The start of a fine-tuning run: a model file's or a checkpoint's weights, with a teacher if one is wanted."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_gtl.deploy.model_file import BUNDLED, Description, load_model
from lightning_gtl.io.files import PathLike
from lightning_gtl.nn.network import DualPathNetwork
from lightning_gtl.nn.teacher import Teacher
from lightning_gtl.training import checkpoints


class Pretrained(NamedTuple):
    description: Description
    weights: dict[str, Tensor]
    trained_on: set[str] | None  # a model file does not say

    @property
    def has_teacher(self) -> bool:
        return any(name.startswith("teacher.") for name in self.weights)

    @torch.no_grad()
    def load_into(self, network: DualPathNetwork) -> None:
        """Parts that are not stored keep their initial weights."""
        if isinstance(network.teacher, Teacher) and (calibration := self.description.calibration) is not None:
            # A new teacher starts from the student's mean latent, which the decoder knows.
            network.teacher.head[-1].get_parameter("bias").copy_(calibration.reference.mean(0))
        network.load_state_dict({name: self.weights.get(name, own) for name, own in network.state_dict().items()})


def read_pretrained(source: PathLike) -> Pretrained:
    if Path(source).suffix == ".ckpt":
        checkpoint = checkpoints.read(source, "the pretrained checkpoint")
        found = checkpoints.description(checkpoint)
        weights = {name.removeprefix("network."): each for name, each in checkpoint["state_dict"].items()}
        return Pretrained(found, weights, checkpoints.trained_on(checkpoint))
    network, calibration = load_model(BUNDLED.get(source, source) if isinstance(source, str) else source)
    return Pretrained(Description.of(network, calibration), network.state_dict(), None)
