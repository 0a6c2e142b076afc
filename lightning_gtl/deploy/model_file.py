"""The dual path's model file."""

import math
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

from lightning_gtl.certificate.calibration import Calibration
from lightning_gtl.data.scaling import Standardizer
from lightning_gtl.domains.field.domain import FieldDomain
from lightning_gtl.domains.power.domain import GridDomain
from lightning_gtl.domains.power.meters import ACCURACY
from lightning_gtl.errors import InputError
from lightning_gtl.io.files import PathLike
from lightning_gtl.io.stored_weights import has_blank_sector, restored
from lightning_gtl.io.tensor_file import DUAL_PATH, has_checksum, reading_model, write_model
from lightning_gtl.nn import node_network, pooled_network  # noqa: F401 (they register their networks)
from lightning_gtl.nn.architecture import Architecture, Channels
from lightning_gtl.nn.domain import BY_NAME, Domain
from lightning_gtl.nn.network import BY_FORM, DualPathNetwork
from lightning_gtl.nn.own_parts import TRUSTED, import_named, trusted_modules

BUNDLED = Path(__file__).parents[1] / "domains" / "power" / "estimator.safetensors"
_REFERENCE_KEY = "reference_latents"
_BUILT_IN: dict[str, type[Domain]] = {FieldDomain.name: FieldDomain, GridDomain.name: GridDomain}


class Model(NamedTuple):
    network: DualPathNetwork
    calibration: Calibration | None


def find_domain(name: str) -> type[Domain]:
    for module in () if name in BY_NAME else trusted_modules():
        import_named(module)
    if name not in BY_NAME:
        remedy = f"import the module that defines it, or name that in {TRUSTED}"
        raise InputError(f"the model is of the domain {name!r}, and files never import code: {remedy}")
    return _BUILT_IN.get(name, BY_NAME[name])


def build_network(architecture: Architecture, channels: Channels, *, teacher: bool, student: bool) -> DualPathNetwork:
    domain = find_domain(channels.domain).build(architecture, channels)
    return BY_FORM[architecture.form or "anchored"](domain, teacher=teacher, student=student)


def save_model(path: PathLike, network: DualPathNetwork, calibration: Calibration | None) -> None:
    """Write the student, the decoder, their domain and the calibration."""
    tensors = {name: value for name, value in network.state_dict().items() if not name.startswith("teacher.")}
    constants = None
    if calibration is not None:
        constants = dict(vars(calibration))
        tensors[_REFERENCE_KEY] = constants.pop("reference")
    shape = {"architecture": asdict(network.architecture), "channels": asdict(network.channels)}
    lineage = {"generation": network.generation} if network.generation else {}
    write_model(path, shape | lineage | {"calibration": constants}, tensors)


def _check_scales(network: DualPathNetwork) -> None:
    if not all((each.std > 0).all() for each in network.modules() if isinstance(each, Standardizer)):
        raise InputError("it is damaged: a standard deviation of its scaling is not positive")
    accuracy, of_grids = network.channels.accuracy, isinstance(network.domain, GridDomain)
    if not all(0 <= each < math.inf for each in accuracy) or (of_grids and len(accuracy) != len(ACCURACY)):
        raise InputError(f"it is damaged: its meters cannot have the accuracy {accuracy}")


def load_model(path: PathLike) -> Model:
    with reading_model(path, DUAL_PATH) as (metadata, tensors):
        constants = metadata["calibration"]
        calibration = None if constants is None else Calibration(**constants, reference=tensors.pop(_REFERENCE_KEY))
        architecture, channels = Architecture(**metadata["architecture"]), Channels(**metadata["channels"])
        build = partial(build_network, architecture, channels, teacher=False, student=True)
        network = restored(build, tensors, checksummed=has_checksum(metadata))
        _check_scales(network)
        if calibration is not None:
            calibration.check(architecture.latent, channels.target)
            if not has_checksum(metadata) and has_blank_sector(calibration.reference == 0):
                raise InputError(f"it is damaged: {_REFERENCE_KEY} has been zeroed")
        network.generation = int(metadata.get("generation", 0))
    return Model(network.eval().requires_grad_(False), calibration)
