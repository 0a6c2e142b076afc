"""A user's own teacher, student or decoder, named by ``class_path``. docs/own-graphs.md gives their contracts."""

import os
import sys
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from torch import Tensor, nn

from lightning_gtl.data.batch import Batch
from lightning_gtl.errors import InputError
from lightning_gtl.nn.architecture import Architecture, Channels
from lightning_gtl.nn.teacher import TeacherInput

TRUSTED = "LIGHTNING_GTL_IMPORT"
_OURS = "lightning_gtl.gauge"


def import_part(part: Mapping[str, Any]) -> None:
    """Only for a part that the user has named. One that a file names could run anything."""
    module = part["class_path"].rpartition(".")[0]
    try:
        import_module(module)
    except ImportError as error:
        raise InputError(f"{part['class_path']} cannot be imported ({error}): is it on PYTHONPATH?") from error


def _create(part: Mapping[str, Any], **sizes: int) -> nn.Module:
    path = part["class_path"]
    module, _, name = path.rpartition(".")
    if module in (_OURS, *os.environ.get(TRUSTED, "").split(",")):
        import_part(part)
    if module not in sys.modules:
        raise InputError(
            f"the model uses {path}, and files never import code: import {module}, or set {TRUSTED}={module}"
        )
    kind = vars(sys.modules[module]).get(name)
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise InputError(f"{path} is not a subclass of torch.nn.Module")
    try:
        return kind(**sizes, **part.get("init_args", {}))
    except TypeError as error:
        raise InputError(f"{path} must take {', '.join(sizes)} and its init_args: {error}") from error


def _checked(module: nn.Module, output: Tensor, *shape: int) -> Tensor:
    if output.shape != shape or output.is_complex():
        found = f"{output.dtype} {list(output.shape)}"
        raise InputError(f"{type(module).__name__} must return real numbers of shape {list(shape)}, not {found}")
    return output


class OwnTeacher(TeacherInput):
    def __init__(self, part: Mapping[str, Any], architecture: Architecture, data: Channels) -> None:
        super().__init__(architecture, data)
        self.latent, self.own = architecture.latent, _create(part, inputs=self.inputs, latent=architecture.latent)

    def forward(self, batch: Batch, descriptors: Tensor) -> Tensor:
        latents = self.own(self.features(batch, descriptors), batch.operator, batch.operator.edge_index, batch.pointers)
        return _checked(self.own, latents, len(batch.pointers) - 1, self.latent).unflatten(0, batch.target.shape[:2])


class OwnStudent(nn.Module):
    def __init__(self, part: Mapping[str, Any], architecture: Architecture, inputs: int) -> None:
        super().__init__()
        self.latent, self.own = architecture.latent, _create(part, inputs=inputs, latent=architecture.latent)

    def forward(self, tokens: Tensor, present: Tensor, node: Tensor) -> Tensor:
        tokens, mask = tokens.flatten(0, 1), present.flatten(0, 1)
        return _checked(self.own, self.own(tokens, mask), tokens.shape[0], self.latent).unflatten(0, present.shape[:2])


class OwnDecoder(nn.Module):
    def __init__(self, part: Mapping[str, Any], architecture: Architecture, inputs: int, outputs: int) -> None:
        super().__init__()
        self.outputs, self.own = outputs, _create(part, inputs=inputs, latent=architecture.latent, outputs=outputs)

    def forward(self, latent: Tensor, features: Tensor, node_mask: Tensor) -> Tensor:
        samples = latent.shape[:2]
        features, mask = (
            each.expand(*samples, *each.shape[2:]).flatten(0, 1) for each in (features, node_mask[:, None])
        )
        decoded = self.own(latent.flatten(0, 1), features, mask)
        return _checked(self.own, decoded, *mask.shape, self.outputs).unflatten(0, samples)
