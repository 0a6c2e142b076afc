"""The dual path's model file."""

from dataclasses import asdict
from pathlib import Path

from lightning_gtl.certificate.calibration import Calibration
from lightning_gtl.io.files import PathLike
from lightning_gtl.io.tensor_file import DUAL_PATH, reading_model, write_model
from lightning_gtl.nn.architecture import Architecture, Channels
from lightning_gtl.nn.network import DualPathNetwork
from lightning_gtl.power import grid
from lightning_gtl.power.conditioning import GridConditioning

BUNDLED = Path(__file__).with_name("estimator.safetensors")
_REFERENCE_KEY = "reference_latents"


def build_network(architecture: Architecture, channels: Channels, *, teacher: bool, student: bool) -> DualPathNetwork:
    """The network with the readout that its domain calls for."""
    conditioned = channels.domain == grid.DOMAIN and architecture.form == "anchored" and architecture.conditioning
    readout = GridConditioning(channels.accuracy) if conditioned else None
    return DualPathNetwork(architecture, channels, readout, teacher=teacher, student=student)


def save_model(path: PathLike, network: DualPathNetwork, calibration: Calibration | None) -> None:
    """Write the student, the decoder, their scaling and the calibration."""
    tensors = {name: value for name, value in network.state_dict().items() if not name.startswith("teacher.")}
    constants = None
    if calibration is not None:
        constants = dict(vars(calibration))
        tensors[_REFERENCE_KEY] = constants.pop("reference")
    shape = {"architecture": asdict(network.architecture), "channels": asdict(network.channels)}
    write_model(path, shape | {"calibration": constants}, tensors)


def load_model(path: PathLike) -> tuple[DualPathNetwork, Calibration | None]:
    with reading_model(path, DUAL_PATH) as (metadata, tensors):
        constants = metadata["calibration"]
        calibration = None if constants is None else Calibration(**constants, reference=tensors.pop(_REFERENCE_KEY))
        architecture, channels = Architecture(**metadata["architecture"]), Channels(**metadata["channels"])
        network = build_network(architecture, channels, teacher=False, student=True)
        network.load_state_dict(tensors)
    return network.eval().requires_grad_(False), calibration
