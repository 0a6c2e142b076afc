"""Keeps a command's results off its inputs."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lightning_gtl.errors import InputError
from lightning_gtl.io.files import check_folder


def keep_inputs(inputs: Iterable[Any], outputs: Iterable[Path]) -> None:
    """Inputs that are not paths are passed over."""
    written = [path.resolve() for path in outputs]
    for path in inputs:
        if isinstance(path, str | Path) and Path(path).resolve() in written:
            raise InputError(f"the results would overwrite the input {path}: choose another --out")


def check_outputs(inputs: Iterable[Any], folder: Path, names: Iterable[str]) -> None:
    """Before any long work: the files can be written into the folder, and none of them is an input."""
    check_folder(folder)
    keep_inputs(inputs, [folder / name for name in names])
