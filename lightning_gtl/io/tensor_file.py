"""What every model file is: safetensors with JSON metadata, and no pickle. docs/files.md describes the format."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from lightning_gtl import __version__
from lightning_gtl.errors import InputError
from lightning_gtl.io.files import PathLike, check_format, existing_file, replacing

FORMAT = 1
KEY = "lightning_gtl"
# Files of the dual path name no method.
DUAL_PATH, GAUGE = None, "gauge"
_OWNERS = {DUAL_PATH: "the dual path's (gtl fit, Estimator, Predictor)", GAUGE: "GAUGE's (gtl gauge, Gauge)"}


def check_method(description: Mapping[str, Any], method: str | None, what: str) -> None:
    if (found := description.get("method")) != method:
        raise InputError(f"{what} is {_OWNERS.get(found, f'of the method {found}')}, not {_OWNERS[method]}")


def write_model(path: PathLike, description: Mapping[str, object], tensors: Mapping[str, Tensor]) -> None:
    metadata = {"format": FORMAT, "versions": {"lightning_gtl": __version__, "torch": torch.__version__}, **description}
    tensors = {name: value.cpu().contiguous() for name, value in tensors.items()}
    with replacing(path) as scratch:
        scratch.write_bytes(save(tensors, {KEY: json.dumps(metadata)}))


@contextmanager
def reading_model(path: PathLike, method: str | None) -> Iterator[tuple[dict[str, Any], dict[str, Tensor]]]:
    """Yields the metadata and the tensors. If the block cannot build a model of them, the file is called damaged."""
    what = f"the model file {path}"
    try:
        with safe_open(existing_file(path, "the model file"), framework="pt") as file:
            text = (file.metadata() or {}).get(KEY)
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
        check_method(metadata, method, what)
        # The initial weights are thrown away, so they must not use up the caller's random numbers.
        with torch.random.fork_rng(devices=[]):
            yield metadata, tensors
    except (json.JSONDecodeError, KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"{what} is damaged: {' '.join(str(error).split())[:200]}") from error
