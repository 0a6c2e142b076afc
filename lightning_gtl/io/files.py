"""Reading and writing files so that a failure names its cause and leaves nothing half-written."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lightning_gtl.errors import InputError

PathLike = str | os.PathLike[str]


def existing_file(path: PathLike, what: str) -> Path:
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{what} {path} is a folder, not a file")
    if not path.exists():
        raise InputError(f"{what} {path} does not exist")
    return path


def check_format(found: int, known: int, what: str) -> None:
    if found > known:
        raise InputError(f"{what} has format {found}, and this release reads up to {known}: upgrade lightning-gtl")


def check_folder(path: Path) -> None:
    """Refuse, before any long work, an output folder that cannot be made or written to."""
    nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
    if not nearest.is_dir():
        raise InputError(f"cannot write into {path}: {nearest} is a file")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"cannot write into {path}: {nearest} is read-only")


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that takes the place of ``path`` if the block succeeds."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
