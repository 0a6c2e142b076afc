"""This package's entry in a Lightning checkpoint. It holds only what a weights-only load accepts."""

import hashlib
import math
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import torch
from lightning.pytorch.utilities import rank_zero_warn

from lightning_gtl.deploy import migrations
from lightning_gtl.deploy.model_file import Description
from lightning_gtl.errors import InputError, refusing
from lightning_gtl.io.array_files import checked_as_zip
from lightning_gtl.io.files import PathLike, check_format, existing_file
from lightning_gtl.io.tensor_file import DUAL_PATH, KEY, check_method
from lightning_gtl.nn.network import rename_weights

FORMAT = 4  # it has what a model file of that number has
_DAMAGED = f"the checkpoint is damaged: its entry {KEY!r} lacks a field, or has one of another type"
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


@refusing(_DAMAGED, KeyError, TypeError)
def own_entry(checkpoint: Any, method: str | None) -> dict[str, Any]:
    if not isinstance(checkpoint, dict) or KEY not in checkpoint:
        raise InputError("the checkpoint was not written by a lightning-gtl module")
    check_format(checkpoint[KEY]["format"], FORMAT, "the checkpoint")
    check_method(checkpoint[KEY], method, "the checkpoint")
    return checkpoint[KEY]


@refusing(_DAMAGED, KeyError, TypeError)
def description(checkpoint: Any) -> Description:
    """It also brings the checkpoint to today's format, in place."""
    checkpoint[KEY] = {"trained_on": []} | migrations.description(own_entry(checkpoint, DUAL_PATH))
    rename_weights(checkpoint["state_dict"], "network.")
    callbacks = checkpoint.get("callbacks", {})
    # Up to format 3, sensor networks had a callback of their own, and scored the untrained model with a history alone.
    if (errors := callbacks.pop("SeriesCertificate", {}).get("untrained")) and "CertificateCallback" in callbacks:
        names = [f"validation-{index}{end}" for index in range(len(errors)) for end in (" without history", "")]
        both = [each for error in errors for each in (math.nan, error)]
        callbacks["CertificateCallback"]["untrained"] = {"names": names, "errors": both, "baselines": {}}
    return Description.read(checkpoint[KEY])


@refusing(_DAMAGED, KeyError, TypeError)
def trained_on(checkpoint: dict[str, Any]) -> set[str]:
    """The topologies that the weights have seen."""
    return set(checkpoint[KEY]["trained_on"])


def holds(checkpoint: Mapping[str, Any], part: str) -> bool:
    return any(name.startswith(f"network.{part}.") for name in checkpoint["state_dict"])
