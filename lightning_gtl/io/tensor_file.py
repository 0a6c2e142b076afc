"""What every model file is: safetensors with JSON metadata, and no pickle.

The metadata key `lightning_gtl` holds JSON with `format`, `versions`, `sha256`, and what the method needs:

| `method` | Metadata | Tensors |
|---|---|---|
| None: the dual path | `architecture`, `channels`, `calibration`, `generation` | Student, decoder, scaling, domain |
| | | `reference_latents`; for sensor networks the teacher |
| `site` | `layout`, a SHA-256 of the buses' labels and the branches' ends | By bus: `mean` (P, Q in MVA), `ratings` |
| | | `covariance` (PP, PQ, QQ), `loadings` (factors, 2), `share` (against the network's prior), `slack_law` |
| `gauge` | `architecture`, `pretrained_on`, and after fine-tuning `task` | `backbone.*`, and the heads' |

A checkpoint has the same under the same key, without `versions` and `sha256`, and with `trained_on`, the topologies
that it has seen, and `first_calibration`, the pretrained model's. The optional top-level key `optimizer_classes` names
the optimizer.

In format 4 a calibration has `weights` on named features, `constants` for each kind of window, and the `paper`'s terms,
and a domain's tensors begin with `domain.`. Earlier formats have flat calibrations, and give sensor networks the method
`series` and no `channels`. Format 3 adds the form "chebyshev", with `levels`, `axes`, `positions` and `points`.

A model of one graph or a few lists them in `channels.known`, and keeps their snapshots' modes as `domain.memories.*`.

Format 2 is format 1 with `sha256`: the SHA-256 of `json.dumps([metadata, layout], sort_keys=True)`, followed by the
tensors' bytes in the order of their names. `metadata` is the JSON without `sha256`, and `layout` maps each name to
`["torch.float32", shape]`. It shows damage, not who wrote the file, so a file of any format is also refused if:

- its description does not match its tensors. A network is stopped before it allocates more than twice the stored values
  plus 2^24, or four times the stored tensors plus 1,000;
- a weight is NaN or infinite, or a tensor that starts with other values is all zeros;
- a constant of its calibration is negative, not finite or of the wrong length, or its `margin` is 0.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Final

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from lightning_gtl import __version__
from lightning_gtl.errors import InputError, blaming
from lightning_gtl.io.files import PathLike, check_format, existing_file, replacing
from lightning_gtl.io.limits import check_limit

# Of model files. Checkpoints and cached shards count their own.
FORMAT = 4
KEY = "lightning_gtl"
# Files of the dual path name no method.
DUAL_PATH: Final[None] = None
GAUGE: Final = "gauge"
SERIES: Final = "series"  # up to format 3, the dual path's files of sensor networks
SITE: Final = "site"
_OWNERS = {
    DUAL_PATH: "the dual path's (gtl fit, Estimator, Predictor)",
    GAUGE: "GAUGE's (gtl gauge, Gauge)",
    SITE: "a site's (gtl adapt, and site= or --site)",
}
_CHECKSUM = "sha256"


def check_method(description: Mapping[str, Any], method: str | None, what: str) -> None:
    found = DUAL_PATH if description.get("method") == SERIES else description.get("method")
    if found != method:
        raise InputError(f"{what} is {_OWNERS.get(found, f'of the method {found}')}, not {_OWNERS[method]}")


def has_checksum(metadata: Mapping[str, object]) -> bool:
    return _CHECKSUM in metadata


def _checksum(metadata: Mapping[str, object], tensors: Mapping[str, Tensor]) -> str:
    described = {key: value for key, value in metadata.items() if key != _CHECKSUM}
    layout = {name: [str(each.dtype), list(each.shape)] for name, each in tensors.items()}
    digest = hashlib.sha256(json.dumps([described, layout], sort_keys=True).encode())
    for name in sorted(tensors):
        if tensors[name].numel():
            digest.update(tensors[name].flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def write_model(path: PathLike, description: Mapping[str, object], tensors: Mapping[str, Tensor]) -> None:
    versions = {"lightning_gtl": __version__, "torch": torch.__version__}
    # As a reader will find it.
    metadata = json.loads(json.dumps({"versions": versions, **description, "format": FORMAT}))
    tensors = {name: each.detach().cpu().clone(memory_format=torch.contiguous_format) for name, each in tensors.items()}
    metadata[_CHECKSUM] = _checksum(metadata, tensors)
    with replacing(path) as scratch:
        scratch.write_bytes(save(tensors, {KEY: json.dumps(metadata)}))


def _read(path: Path, what: str) -> tuple[str, dict[str, Tensor]]:
    check_limit(what, path.stat().st_size, "bytes")
    try:
        with safe_open(path, framework="pt") as file:
            text, names = (file.metadata() or {}).get(KEY), file.keys()
            if text is None:
                raise InputError(f"{what} is safetensors, but not a lightning-gtl model")
            check_limit(what, len(names), "tensors")
            # Copies, so that the model outlives a later change to the mapped file.
            return text, {name: file.get_tensor(name).clone() for name in names}
    except SafetensorError as error:
        raise InputError(f"{what} is truncated, or is not safetensors ({error})") from error


@contextmanager
def reading_model(
    path: PathLike, method: str | None, noun: str = "the model file"
) -> Iterator[tuple[dict[str, Any], dict[str, Tensor]]]:
    """Yields the metadata and the tensors. If the block cannot build a model of them, the file is called damaged."""
    what = f"{noun} {path}"
    try:
        text, tensors = _read(existing_file(path, noun), what)
        metadata = json.loads(text)
        check_format(metadata["format"], FORMAT, what)
        if (has_checksum(metadata) or metadata["format"] != 1) and metadata[_CHECKSUM] != _checksum(metadata, tensors):
            raise InputError(f"{what} is damaged, or was edited: its checksum does not match")
        check_method(metadata, method, what)
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise InputError(f"{what} is damaged: it holds NaN or infinity")
        # The initial weights are thrown away, so they must not use up the caller's random numbers.
        with torch.random.fork_rng(devices=[]), blaming(what):
            yield metadata, tensors
    except InputError:
        raise
    except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise InputError(f"{what} is damaged: {reason[:200]}") from error
