"""The model file of every domain and network, and the description that it shares with checkpoints."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from lightning_gtl.certificate.calibration import Calibration
from lightning_gtl.certificate.risk import risk_model_of
from lightning_gtl.data.scaling import Standardizer
from lightning_gtl.deploy import migrations
from lightning_gtl.errors import InputError, blaming
from lightning_gtl.io.files import PathLike
from lightning_gtl.io.stored_weights import has_blank_sector, restored
from lightning_gtl.io.tensor_file import DUAL_PATH, has_checksum, reading_model, write_model
from lightning_gtl.nn.architecture import Architecture, Channels
from lightning_gtl.nn.network import DualPathNetwork, rename_weights
from lightning_gtl.nn.registry import DOMAINS

_DOMAINS = Path(__file__).parents[1] / "domains"
BUNDLED = {
    "estimator": _DOMAINS / "power" / "estimator.safetensors",
    "predictor": _DOMAINS / "sensors" / "predictor.safetensors",
}
_REFERENCE_KEY = "reference_latents"


class Model(NamedTuple):
    network: DualPathNetwork
    calibration: Calibration | None


@dataclass
class Description:
    architecture: Architecture
    channels: Channels
    calibration: Calibration | None
    generation: int = 0  # how many fine-tuning runs lie behind the weights

    @classmethod
    def of(cls, network: DualPathNetwork, calibration: Calibration | None) -> "Description":
        return cls(network.architecture, network.channels, calibration, network.generation)

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> "Description":
        """Of any format."""
        entry = migrations.description(stored)
        with blaming("it is damaged", msgspec.ValidationError):
            channels = msgspec.convert(entry["channels"], Channels)
        found = cls(Architecture(**entry["architecture"]), channels, None, int(entry.get("generation", 0)))
        if entry["calibration"] is not None:
            found.calibration = read_calibration(entry["calibration"])
            risk_model = risk_model_of(DOMAINS.find(channels.domain), channels)
            risk_model.check(found.calibration, found.architecture.latent, channels.target)
        return found


def read_calibration(stored: Mapping[str, Any]) -> Calibration:
    """Of any format."""
    with blaming("the calibration is damaged", msgspec.ValidationError):
        calibration = msgspec.convert(migrations.calibration(stored), Calibration)
    calibration.reference = calibration.reference.cpu()
    return calibration


def build_network(architecture: Architecture, channels: Channels, *, teacher: bool, student: bool) -> DualPathNetwork:
    domain = DOMAINS.find(channels.domain)._build(architecture, channels)
    network = architecture.network_class(domain, teacher=teacher, student=student)
    needed = "student" if student else "teacher"
    if getattr(network, needed) is None and not network.deploys_teacher:
        raise InputError(f"{type(network).__name__} must set self.{needed} to a module when it gets {needed}=True")
    return network


def save_model(path: PathLike, network: DualPathNetwork, calibration: Calibration | None) -> None:
    """Write the deployed weights and the calibration."""
    tensors = network.state_dict()
    if not network.deploys_teacher:
        tensors = {name: value for name, value in tensors.items() if not name.startswith("teacher.")}
    description = asdict(Description.of(network, calibration))
    if calibration is not None:
        tensors[_REFERENCE_KEY] = description["calibration"].pop("reference")
    write_model(path, description, tensors)


def load_model(path: PathLike) -> Model:
    with reading_model(path, DUAL_PATH) as (metadata, tensors):
        checksummed = has_checksum(metadata)
        if metadata["calibration"] is not None and _REFERENCE_KEY in tensors:
            metadata["calibration"]["reference"] = reference = tensors.pop(_REFERENCE_KEY)
            if not checksummed and has_blank_sector(reference == 0):
                raise InputError(f"it is damaged: {_REFERENCE_KEY} has been zeroed")
        found = Description.read(metadata)
        rename_weights(tensors, "")
        build = partial(build_network, found.architecture, found.channels, teacher=False, student=True)
        network = restored(build, tensors, checksummed=checksummed)
        network.generation = found.generation
        if not all((each.std > 0).all() for each in network.modules() if isinstance(each, Standardizer)):
            raise InputError("it is damaged: a standard deviation of its scaling is not positive")
    return Model(network.eval().requires_grad_(False), found.calibration)
