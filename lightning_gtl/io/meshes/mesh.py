"""A mesh and a snapshot on it, whatever file they came from. Points and cells keep the file's order."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from lightning_gtl.errors import InputError, blaming
from lightning_gtl.io.limits import check_limit
from lightning_gtl.io.silence import silenced

Location = Literal["points", "cells"]
LOCATIONS: tuple[Location, ...] = ("points", "cells")
Arrays = dict[str, np.ndarray]


class Block(NamedTuple):
    """Consecutive cells of one kind."""

    kind: str  # as meshio names it
    points: np.ndarray  # [cells, points of each]


@dataclass(frozen=True, eq=False)
class Mesh:
    path: Path
    points: np.ndarray  # [points, 3]
    blocks: list[Block]

    def count(self, location: Location) -> int:
        return len(self.points) if location == "points" else sum(len(block.points) for block in self.blocks)


class Snapshot(NamedTuple):
    mesh: Mesh
    fields: dict[Location, Arrays]  # with a row for each point or cell
    step: int | None = None  # in a file of several
    time: float | None = None  # as a .pvd or an XDMF series states it

    @property
    def origin(self) -> str:
        return str(self.mesh.path) + ("" if self.step is None else f", step {self.step}")


def meshio() -> Any:
    try:
        return import_module("meshio")
    except ImportError:
        raise InputError("mesh files need an extra: pip install 'lightning-gtl[mesh]'") from None


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """meshio prints its doubts, and a damaged file may raise any error in it."""
    with blaming(path), silenced(), redirect_stderr(io.StringIO()):
        try:
            yield
        except InputError:
            raise
        except ImportError as error:
            raise InputError(f"it needs {error.name}: pip install 'lightning-gtl[mesh]'") from None
        except Exception as error:
            words = " ".join(f"{type(error).__name__} {error}".split())[:200]
            raise InputError(f"it is damaged, or is no {kind} file that meshio reads ({words})") from None


def checked_mesh(path: Path, points: np.ndarray, cells: Sequence[Any]) -> Mesh:
    """Of meshio's points and cell blocks."""
    if np.ndim(points) != 2 or not len(points) or points.shape[1] > 3:
        raise InputError("it has no points")
    check_limit("it", len(points), "points of a mesh")
    check_limit("it", sum(map(len, cells)), "cells of a mesh")
    if len(lost := np.flatnonzero(~np.isfinite(points).all(axis=1))):
        raise InputError(f"the coordinates of point {lost[0]} are NaN or infinite")
    blocks = [Block(each.type, each.data.reshape(len(each), -1).astype(np.int64)) for each in cells if len(each)]
    for kind, corners in blocks:
        if len(outside := corners[(corners < 0) | (corners >= len(points))]):
            raise InputError(f"a {kind} cell names point {outside[0]}, outside 0 to {len(points) - 1}")
    return Mesh(path, np.pad(points.astype(np.float64), ((0, 0), (0, 3 - points.shape[1]))), blocks)


def snapshot_of(mesh: Mesh, point_data: Arrays, cell_data: dict[str, list], step: int | None = None) -> Snapshot:
    """Of meshio's data, which has an array for each block of cells."""
    by_cell = {name: np.concatenate(parts) for name, parts in cell_data.items()}
    return Snapshot(mesh, {"points": dict(point_data), "cells": by_cell}, step)


def joined(path: Path, pieces: Sequence[Snapshot]) -> Snapshot:
    """The pieces of a parallel run, one after the other, with the fields that all have."""
    if len(pieces) == 1:
        return pieces[0]
    starts = np.cumsum([0, *(len(piece.mesh.points) for piece in pieces)])
    check_limit(str(path), starts[-1], "points of a mesh")
    blocks = [
        Block(kind, corners + start)
        for piece, start in zip(pieces, starts, strict=False)
        for kind, corners in piece.mesh.blocks
    ]
    fields: dict[Location, Arrays] = {location: {} for location in LOCATIONS}
    for location in LOCATIONS:
        parts = [piece.fields[location] for piece in pieces]
        for name in (name for name in parts[0] if all(name in part for part in parts)):
            with blaming(f"{path}: the pieces of the field {name} do not fit together", ValueError):
                fields[location][name] = np.concatenate([part[name] for part in parts])
    return Snapshot(Mesh(path, np.concatenate([piece.mesh.points for piece in pieces]), blocks), fields)
