"""Keeps a command's results off its inputs."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lightning_gtl.errors import InputError


def keep_inputs(inputs: Iterable[Any], outputs: Iterable[Path]) -> None:
    """Inputs that are not paths are passed over."""
    written = [path.resolve() for path in outputs]
    for path in inputs:
        if isinstance(path, str | Path) and Path(path).resolve() in written:
            raise InputError(f"the results would overwrite the input {path}: choose another --out")
