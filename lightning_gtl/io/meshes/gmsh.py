"""Gmsh's files, of versions 2 and 4.1.

meshio reads the mesh. The fields are read here, since meshio keeps only a field's last step, and ignores the tags that
say which node or element a value belongs to.
"""

import mmap
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import numpy as np

from lightning_gtl.errors import InputError
from lightning_gtl.io.limits import check_limit
from lightning_gtl.io.meshes.mesh import Arrays, Location, Mesh, Snapshot, checked_mesh, meshio, reading

if TYPE_CHECKING:
    import pandas as pd

_SECTION = re.compile(rb"\$(\w+)[ \t\r]*\n")
_MESH = ("MeshFormat", "Nodes", "Elements")
_DATA: dict[str, Location] = {"NodeData": "points", "ElementData": "cells"}


class _View(NamedTuple):
    """One step of one field."""

    name: str
    location: Location
    start: int  # of its values in the file
    components: int
    rows: int


class _File:
    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.starts: dict[str, list[int]] = defaultdict(list)
        self.mesh_sections: dict[str, bytes] = {}
        self._find_sections()
        if not all(name in self.starts for name in _MESH):
            raise InputError("it lacks $MeshFormat, $Nodes or $Elements: save the mesh and its fields as one Gmsh file")
        version, binary, size = self._at("MeshFormat").readline().split()
        if version != b"4.1" and not version.startswith(b"2"):
            raise InputError(f"it is of version {version.decode()}: save it as Gmsh 4.1 or 2.2")
        self.in_blocks, self.binary, self.size = version == b"4.1", binary == b"1", f"u{int(size)}"

    def _find_sections(self) -> None:
        with mmap.mmap(self.file.fileno(), 0, access=mmap.ACCESS_READ) as raw:
            end = 0
            while header := _SECTION.search(raw, end):
                name, start, closing = header[1].decode(), header.end(), b"$End" + header[1]
                if (end := raw.find(closing, start)) < 0:
                    raise InputError(f"it is truncated: ${name} has no end")
                end += len(closing)
                self.starts[name].append(start)
                section = raw[header.start() : end] if name in _MESH else b""
                if section and self.mesh_sections.setdefault(name, section) != section:
                    raise InputError("it holds several meshes: save each to a file of its own")

    def _at(self, section: str) -> BinaryIO:
        self.file.seek(self.starts[section][0])
        return self.file

    def _take(self, dtype: str, count: int) -> np.ndarray:
        return np.fromfile(self.file, dtype, count, sep="" if self.binary else " ")

    def stated(self, section: str) -> tuple[int, int]:
        """Its blocks, and its nodes or elements. The file is left after them."""
        file = self._at(section)
        return tuple(self._take(self.size, 4)[:2].tolist()) if self.in_blocks else (1, int(file.readline()))

    def rows(self, count: int, components: int) -> tuple[np.ndarray, np.ndarray]:
        """Each is a tag and its numbers."""
        if self.binary:
            rows = np.fromfile(self.file, [("tag", "i4"), ("values", "f8", (components,))], count).reshape(count)
            return rows["tag"], rows["values"]
        numbers = self._take("f8", count * (1 + components)).reshape(count, 1 + components)
        return numbers[:, 0].astype(np.int64), numbers[:, 1:]

    def node_tags(self) -> np.ndarray:
        blocks, count = self.stated("Nodes")
        if not self.in_blocks:
            return self.rows(count, 3)[0]
        tags = []
        for _ in range(blocks):
            self._take("i4", 3)
            count = int(self._take(self.size, 1)[0])
            tags.append(self._take(self.size, count))
            self._take("f8", 3 * count)
        return np.concatenate(tags)

    def element_tags(self, mesh: Mesh) -> np.ndarray:
        count = self.stated("Elements")[1]
        if not (self.in_blocks or self.binary):
            return np.array([int(self.file.readline().split()[0]) for _ in range(count)])
        widths = np.concatenate([np.full(len(block.points), block.points.shape[1]) for block in mesh.blocks])
        tags, done = [], 0
        while done < len(widths):
            header = self._take("i4", 3).tolist()
            rows, labels = (int(self._take(self.size, 1)[0]), 0) if self.in_blocks else header[1:]
            width = 1 + labels + widths[done]
            tags.append(self._take(self.size if self.in_blocks else "i4", rows * width)[::width])
            done += rows
        return np.concatenate(tags)

    def steps(self) -> list[list[_View]]:
        steps = defaultdict(list)
        for section, location in _DATA.items():
            for start in self.starts.get(section, ()):
                self.file.seek(start)
                names, times, integers = self._lines(), self._lines(), self._lines()
                step, components, count = map(int, integers[:3])
                check_limit("a field in it", components * count, "values of a mesh")
                view = _View(names[0].strip('"'), location, self.file.tell(), components, count)
                steps[step, float(times[0]) if times else 0.0].append(view)
        return [steps[key] for key in sorted(steps)]

    def _lines(self) -> list[str]:
        return [line.decode(errors="replace").strip() for line in islice(self.file, int(self.file.readline()))]


def read_gmsh(path: Path) -> Iterator[Snapshot]:
    module = meshio()
    with path.open("rb") as opened:
        with reading(path, "Gmsh"), tempfile.TemporaryDirectory() as folder:
            file = _File(opened)
            check_limit("it", file.stated("Nodes")[1], "points of a mesh")
            check_limit("it", file.stated("Elements")[1], "cells of a mesh")
            # Without $Entities too: meshio fails if only some of them are in a physical group.
            (bare := Path(folder, "mesh.msh")).write_bytes(b"".join(file.mesh_sections[name] + b"\n" for name in _MESH))
            found = module.gmsh.read(bare)
            mesh, steps = checked_mesh(path, found.points, found.cells), file.steps()
            import pandas as pd  # late, since gtl bench reads graphs without it

            tags = {"points": pd.Index(file.node_tags()), "cells": pd.Index(file.element_tags(mesh))}
        for step, views in enumerate(steps or [[]]):
            fields: dict[Location, Arrays] = {"points": {}, "cells": {}}
            with reading(path, "Gmsh"):
                for view in views:
                    _read_view(file, view, tags[view.location], fields[view.location])
            yield Snapshot(mesh, fields, step if len(steps) > 1 else None)


def _read_view(file: _File, view: _View, tags: "pd.Index", fields: Arrays) -> None:
    """A view may cover a part of the mesh. The rest is NaN, unless another view of that name covers it."""
    file.file.seek(view.start)
    own, values = file.rows(view.rows, view.components)
    if ((rows := tags.get_indexer(own)) < 0).any():
        raise InputError(f"the field {view.name} has a value for the tag {own[rows.argmin()]}, which the mesh lacks")
    check_limit(f"the field {view.name}", len(tags) * view.components, "values of a mesh")
    fields.setdefault(view.name, np.full((len(tags), view.components), np.nan))[rows] = values
