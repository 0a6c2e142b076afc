"""This package's entry in a Lightning checkpoint. It holds only what a weights-only load accepts."""

import hashlib
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
from lightning.pytorch.strategies import Strategy
from lightning.pytorch.utilities import rank_zero_warn

from lightning_gtl.certificate.calibration import Calibration
from lightning_gtl.errors import InputError, refusing
from lightning_gtl.io.array_files import checked_as_zip
from lightning_gtl.io.files import PathLike, check_format, existing_file
from lightning_gtl.io.tensor_file import DUAL_PATH, KEY, check_method
from lightning_gtl.nn.architecture import Architecture, Channels
from lightning_gtl.nn.network import DualPathNetwork

FORMAT = 3  # it has what a model file of that number has; there was no format 2
STUDENT = "network.student."
Loaded = TypeVar("Loaded")


def _refusal(path: PathLike, what: str) -> str:
    return f"{what} {path} is truncated or damaged, or is not a checkpoint"


def read(path: PathLike, what: str) -> dict[str, Any]:
    file = existing_file(path, what)
    with refusing(_refusal(path, what), Exception):  # a damaged file fails in many ways
        checked_as_zip(file)
        return torch.load(file, map_location="cpu", weights_only=True)


def load_checked(load: Callable[..., Loaded], path: object, *args: object, **kwargs: object) -> Loaded:
    """Call one of Lightning's loaders, which also take URLs and open files, unless it is given a damaged file."""
    if not (isinstance(path, str | os.PathLike) and os.path.isfile(path)):  # noqa: PTH113 (never raises)
        return load(path, *args, **kwargs)
    with refusing(_refusal(path, "the checkpoint"), Exception):
        # A CheckpointIO plugin may have a format of its own.
        if not checked_as_zip(Path(path)):
            return load(path, *args, **kwargs)
    return load(path, *args, **kwargs)


def guard(strategy: Strategy) -> None:
    vars(strategy)["load_checkpoint"] = partial(_load_by, strategy)


def _load_by(strategy: Strategy, *args: Any, **kwargs: object) -> dict[str, object]:
    return load_checked(partial(type(strategy).load_checkpoint, strategy), *args, **kwargs)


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


def newest(folders: Iterable[Path], warn: Callable[[str], object] = rank_zero_warn) -> Path | None:
    """The last whole checkpoint under the folders. A process that was killed may have left a truncated one."""
    found = {path.resolve() for folder in folders for path in folder.rglob("*.ckpt")}
    for path in sorted(filter(Path.exists, found), key=lambda path: path.stat().st_mtime_ns, reverse=True):
        try:
            if "optimizer_states" in read(path, "the checkpoint"):
                return path
        except InputError as error:
            warn(f"{error}, so it is passed over")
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
    architecture, channels = Architecture(**entry["architecture"]), Channels(**entry["channels"])
    calibration = None
    if entry["calibration"] is not None:
        calibration = Calibration(**entry["calibration"])
        calibration = replace(calibration, reference=calibration.reference.cpu())
        calibration.check(architecture.latent, channels.target)
    return architecture, channels, calibration


def trained_on(checkpoint: dict[str, Any]) -> set[str]:
    """The topologies that the weights have seen."""
    return set(checkpoint[KEY]["trained_on"])


def has_student(checkpoint: dict[str, Any]) -> bool:
    return any(name.startswith(STUDENT) for name in checkpoint["state_dict"])
