"""A user's own teacher, student or decoder, named by ``class_path``. ``Architecture`` gives their contracts."""

import sys

from torch import Tensor, nn

from lightning_gtl.data.batch import Batch
from lightning_gtl.errors import InputError
from lightning_gtl.nn.architecture import Architecture, Channels, Part
from lightning_gtl.nn.registry import TRUSTED, import_named, trusted_modules
from lightning_gtl.nn.teacher import TeacherInput

_OURS = "lightning_gtl.gauge"


def _create(part: Part | None, **sizes: int) -> nn.Module:
    assert part is not None
    path = part["class_path"]
    module, _, name = path.rpartition(".")
    if module in (_OURS, *trusted_modules()):
        import_named(module)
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
    def __init__(self, architecture: Architecture, data: Channels) -> None:
        super().__init__(architecture, data)
        self.latent = architecture.latent
        self.own = _create(architecture.teacher, inputs=self.inputs, latent=self.latent)

    def forward(self, batch: Batch, descriptors: Tensor) -> Tensor:
        operator = batch.state_operator
        latents = self.own(self.features(batch, descriptors), operator, operator.edge_index, batch.pointers)
        return _checked(self.own, latents, len(batch.pointers) - 1, self.latent).unflatten(0, batch.target.shape[:2])


class OwnStudent(nn.Module):
    def __init__(self, architecture: Architecture, inputs: int) -> None:
        super().__init__()
        self.latent = architecture.latent
        self.own = _create(architecture.student, inputs=inputs, latent=self.latent)

    def forward(self, tokens: Tensor, present: Tensor, node: Tensor) -> Tensor:
        tokens, mask = tokens.flatten(0, 1), present.flatten(0, 1)
        return _checked(self.own, self.own(tokens, mask), tokens.shape[0], self.latent).unflatten(0, present.shape[:2])


class OwnDecoder(nn.Module):
    def __init__(self, architecture: Architecture, inputs: int, outputs: int) -> None:
        super().__init__()
        self.outputs = outputs
        self.own = _create(architecture.decoder, inputs=inputs, latent=architecture.latent, outputs=outputs)

    def forward(self, latent: Tensor, features: Tensor, node_mask: Tensor) -> Tensor:
        samples = latent.shape[:2]
        features, mask = (
            each.expand(*samples, *each.shape[2:]).flatten(0, 1) for each in (features, node_mask[:, None])
        )
        decoded = self.own(latent.flatten(0, 1), features, mask)
        return _checked(self.own, decoded, *mask.shape, self.outputs).unflatten(0, samples)
