"""The model file: safetensors with JSON metadata, and no pickle. docs/files.md describes the format."""

import json
from dataclasses import asdict
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from lightning_gtl import __version__
from lightning_gtl.certificate.calibration import Calibration
from lightning_gtl.errors import InputError
from lightning_gtl.files import PathLike, check_format, existing_file, replacing
from lightning_gtl.nn.architecture import Architecture, Channels
from lightning_gtl.nn.network import DualPathNetwork
from lightning_gtl.power import grid
from lightning_gtl.power.conditioning import GridConditioning

FORMAT = 1
BUNDLED = Path(__file__).with_name("estimator.safetensors")
_METADATA_KEY = "lightning_gtl"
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
    metadata = {
        "format": FORMAT,
        "versions": {"lightning_gtl": __version__, "torch": torch.__version__},
        "architecture": asdict(network.architecture),
        "channels": asdict(network.channels),
        "calibration": constants,
    }
    tensors = {name: value.cpu().contiguous() for name, value in tensors.items()}
    with replacing(path) as scratch:
        scratch.write_bytes(save(tensors, {_METADATA_KEY: json.dumps(metadata)}))


def load_model(path: PathLike) -> tuple[DualPathNetwork, Calibration | None]:
    what = f"the model file {path}"
    try:
        with safe_open(existing_file(path, "the model file"), framework="pt") as file:
            text = (file.metadata() or {}).get(_METADATA_KEY)
            # Copies, so that the model outlives a later change to the mapped file.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise InputError(f"{what} is truncated, or is not safetensors ({error})") from error
    if text is None:
        raise InputError(f"{what} is safetensors, but not a lightning-gtl model")
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise InputError(f"{what} is damaged: it holds NaN or infinity")
    try:
        metadata = json.loads(text)
        check_format(metadata["format"], FORMAT, what)
        constants = metadata["calibration"]
        calibration = None if constants is None else Calibration(**constants, reference=tensors.pop(_REFERENCE_KEY))
        architecture, channels = Architecture(**metadata["architecture"]), Channels(**metadata["channels"])
        # The initial weights are thrown away, so they must not use up the caller's random numbers.
        with torch.random.fork_rng(devices=[]):
            network = build_network(architecture, channels, teacher=False, student=True)
        network.load_state_dict(tensors)
    except (json.JSONDecodeError, KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"{what} is damaged: {' '.join(str(error).split())[:200]}") from error
    return network.eval().requires_grad_(False), calibration
