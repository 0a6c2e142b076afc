"""Reading and writing files so that a failure names its cause and leaves nothing half-written."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lightning_gtl.errors import InputError
from lightning_gtl.io.scratch import clear_abandoned, scratch_for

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
def naming_full_disk(path: PathLike) -> Iterator[None]:
    """For a library's writes. The system names a file that it cannot open, but not one that it cannot fill."""
    try:
        yield
    except OSError as error:
        if error.filename is None and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise _failed(error, path) from error
        raise


def _failed(error: OSError, path: PathLike) -> OSError:
    return OSError(error.errno or errno.EIO, os.strerror(error.errno) if error.errno else str(error), str(path))


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that takes the place of ``path`` if the block succeeds."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    path.parent.mkdir(parents=True, exist_ok=True)
    clear_abandoned(path.parent)
    scratch = scratch_for(path)
    try:
        yield scratch
        scratch.replace(path)
    except OSError as error:
        # Blocks nest, to write several files or none. The innermost that has begun its file was writing.
        if scratch.name in str(error) or (error.filename is None and scratch.exists()):
            raise _failed(error, path) from error
        raise
    finally:
        # A read-only disk refuses even this.
        with suppress(OSError):
            scratch.unlink()
