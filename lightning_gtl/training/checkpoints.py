"""This package's entry in a Lightning checkpoint. It holds only what a weights-only load accepts."""

import hashlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from lightning_gtl.certificate.calibration import Calibration
from lightning_gtl.errors import InputError
from lightning_gtl.io.files import PathLike, check_format, existing_file
from lightning_gtl.io.tensor_file import DUAL_PATH, KEY, check_method
from lightning_gtl.nn.architecture import Architecture, Channels
from lightning_gtl.nn.network import DualPathNetwork

FORMAT = 1
STUDENT = "network.student."


def read(path: PathLike, what: str) -> dict[str, Any]:
    file = existing_file(path, what)
    try:
        return torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file fails in many ways
        raise InputError(f"{what} {path} is truncated, or is not a checkpoint") from error


def fingerprint(weights: Mapping[str, torch.Tensor]) -> bytes:
    """The same for the same values, on any device."""
    tensors = (weights[name] for name in sorted(weights) if isinstance(weights[name], torch.Tensor))
    as_bytes = (
        (each.coalesce().values() if each.is_sparse else each.to_dense())
        .cpu()
        .flatten()
        .contiguous()
        .view(torch.uint8)
        .numpy()
        .tobytes()
        for each in tensors
    )
    return hashlib.sha256(b"".join(as_bytes)).digest()


def newest(folders: Iterable[Path]) -> Path | None:
    """The last whole checkpoint under the folders. A process that was killed may have left a truncated one."""
    found = {path for folder in folders for path in folder.rglob("*.ckpt")}
    for path in sorted(found, key=lambda path: path.stat().st_mtime_ns, reverse=True):
        with suppress(InputError):
            if "optimizer_states" in read(path, "the checkpoint"):
                return path
    return None


def describe(
    checkpoint: dict[str, Any], network: DualPathNetwork, calibration: Calibration | None, seen: set[str]
) -> None:
    checkpoint[KEY] = {
        "format": FORMAT,
        "architecture": asdict(network.architecture),
        "channels": asdict(network.channels),
        "calibration": None if calibration is None else asdict(calibration),
        "trained_on": sorted(seen),
    }


def own_entry(checkpoint: Any, method: str | None) -> dict[str, Any]:
    if not isinstance(checkpoint, dict) or KEY not in checkpoint:
        raise InputError("the checkpoint was not written by a lightning-gtl module")
    check_format(checkpoint[KEY]["format"], FORMAT, "the checkpoint")
    check_method(checkpoint[KEY], method, "the checkpoint")
    return checkpoint[KEY]


def description(checkpoint: Any) -> tuple[Architecture, Channels, Calibration | None]:
    entry = own_entry(checkpoint, DUAL_PATH)
    calibration = None
    if entry["calibration"] is not None:
        calibration = Calibration(**entry["calibration"])
        calibration = replace(calibration, reference=calibration.reference.cpu())
    return Architecture(**entry["architecture"]), Channels(**entry["channels"]), calibration


def trained_on(checkpoint: dict[str, Any]) -> set[str]:
    """The topologies that the weights have seen."""
    return set(checkpoint[KEY]["trained_on"])


def has_student(checkpoint: dict[str, Any]) -> bool:
    return any(name.startswith(STUDENT) for name in checkpoint["state_dict"])
