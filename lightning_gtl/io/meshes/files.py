"""Any mesh file, and the mesh files of a folder."""

import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lightning_gtl.errors import InputError, listing
from lightning_gtl.io.files import PathLike, existing_file, replacing
from lightning_gtl.io.limits import check_limit
from lightning_gtl.io.meshes import vtu
from lightning_gtl.io.meshes.gmsh import read_gmsh
from lightning_gtl.io.meshes.mesh import Location, Mesh, Snapshot
from lightning_gtl.io.meshes.xdmf import read_xdmf

_READERS = {
    ".vtu": vtu.read_vtu,
    ".pvtu": vtu.read_pvtu,
    ".pvd": vtu.read_pvd,
    ".xdmf": read_xdmf,
    ".xmf": read_xdmf,
    ".msh": read_gmsh,
}
KINDS = ", ".join(_READERS)
_WHOLE, _DECIMAL = r"(\d+)", r"(\d+(?:\.\d+)?(?:e[+-]\d{2}(?!\d))?)"


def is_mesh_file(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in _READERS


def read_snapshots(path: PathLike) -> Iterator[Snapshot]:
    """One at a time. A file without fields has one too."""
    path = existing_file(path, "the mesh")
    if not is_mesh_file(path):
        raise InputError(f"{path} is not a mesh file: those end in {KINDS}")
    if not (size := path.stat().st_size):
        raise InputError(f"{path} is empty")
    check_limit(str(path), size, "bytes")
    yield from _READERS[path.suffix.lower()](path)


def read_mesh(path: PathLike) -> Mesh:
    """Of the file's first snapshot, or the folder's."""
    with closing(read_snapshots(mesh_files(Path(path))[0])) as snapshots:  # type: ignore[type-var]
        return next(snapshots).mesh


def write_vtu(
    path: PathLike, mesh: Mesh | PathLike, arrays: Mapping[str, ArrayLike], location: Location = "points"
) -> None:
    """The mesh's own points and cells, with ``arrays`` of [nodes] or [nodes, components] on the one or the other."""
    own = mesh if isinstance(mesh, Mesh) else read_mesh(mesh)
    with replacing(path) as scratch:
        vtu.write_grid(scratch, own, {name: np.asarray(array) for name, array in arrays.items()}, location)


def mesh_files(source: Path) -> list[Path]:
    """A file itself, or those in a folder and below it. A .pvd or .pvtu stands for the files that it names."""
    if not source.is_dir():
        return [source]
    files = in_natural_order([*_below(source)])
    if not files:
        others = "" if any(source.glob("*.npz")) else ".npz file, and no "
        raise InputError(f"the folder {source} holds no {others}mesh file ({KINDS})")
    named = {part for file in _of_kind(files, ".pvd") for parts in vtu.steps_of(file).values() for part in parts}
    pieces = {piece.resolve() for file in _of_kind(files, ".pvtu") for piece in vtu.pieces_of(file)}
    listed = {file.resolve() for file in named}
    files = [file for file in files if file.resolve() not in listed and file.resolve() not in pieces]
    folders = {file.parent for file in listed}
    stale = {file for file in _of_kind(files, ".vtu", ".pvtu") if file.resolve().parent in folders}
    if stale:
        names = listing(in_natural_order([*stale]), 3)
        warnings.warn(f"{names} is left out, because the .pvd of its folder does not name it", stacklevel=2)
    return [file for file in files if file not in stale]


def _of_kind(files: Sequence[Path], *suffixes: str) -> list[Path]:
    return [file for file in files if file.suffix.lower() in suffixes]


def _below(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Without hidden files. A link to a folder is followed, unless it leads back."""
    above = (*above, folder.resolve())
    for entry in (entry for entry in folder.iterdir() if not entry.name.startswith(".")):
        if not entry.is_dir():
            yield from [entry] * is_mesh_file(entry)
        elif entry.resolve() not in above:
            yield from _below(entry, above)


def in_natural_order(files: Sequence[Path]) -> list[Path]:
    """step_2 before step_10, and t0.25 before t0.5. Where there are both run1.1 and run1.10, a dot only separates."""
    keys = {file: _key(file, _DECIMAL) for file in files}
    if len(set(keys.values())) < len(files):
        keys = {file: _key(file, _WHOLE) for file in files}
    return sorted(files, key=lambda file: (keys[file], file))


def _key(file: Path, number: str) -> tuple[Any, ...]:
    parts = re.split(number, file.as_posix().casefold())
    return tuple(Decimal(part) if at % 2 else part for at, part in enumerate(parts))
