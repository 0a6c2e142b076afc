"""VTK's unstructured grids: .vtu, the pieces of a .pvtu, and the series of a .pvd."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from xml.etree import ElementTree
from xml.sax.saxutils import escape

import numpy as np

from lightning_gtl.errors import InputError
from lightning_gtl.io.files import existing_file, replacing
from lightning_gtl.io.limits import check_limit
from lightning_gtl.io.meshes.mesh import (
    Block,
    Location,
    Mesh,
    Snapshot,
    checked_mesh,
    joined,
    meshio,
    reading,
    snapshot_of,
)

_REMEDY = "save it from ParaView after the filter Tetrahedralize"
_CORNERS = {"line": 2, "triangle": 3, "quad": 4, "tetra": 4, "pyramid": 5, "wedge": 6, "hexahedron": 8}


def read_vtu(path: Path) -> Iterator[Snapshot]:
    module = meshio()
    with reading(path, "VTU"):
        cells = _stated_cells(path.read_bytes())
        try:
            found = module.vtu.read(path)
        except KeyError as error:
            if error.args[0] in _vtk_kinds():
                raise InputError(f"meshio cannot read its {error.args[0]} cells: {_REMEDY}") from None
            raise
        # meshio passes over the kinds that it does not know.
        if lost := cells - sum(map(len, found.cells)):
            raise InputError(f"{lost:,} of its cells are of a kind that meshio lacks, such as voxels: {_REMEDY}")
        snapshot = snapshot_of(checked_mesh(path, found.points, found.cells), found.point_data, found.cell_data)
    yield snapshot


def _vtk_kinds() -> dict[str, int]:
    return meshio().vtu._vtu.meshio_to_vtk_type  # noqa: SLF001


def _stated_cells(raw: bytes) -> int:
    """Refuses what meshio would misread, or what is too large, before any array is unpacked."""
    markup = raw.partition(b"<AppendedData")[0]
    points, cells = (re.findall(rb"NumberOf%b\s*=\s*[\"']\s*(\d+)" % each, markup) for each in (b"Points", b"Cells"))
    check_limit("it", sum(map(int, points)), "points of a mesh")
    check_limit("it", sum(map(int, cells)), "cells of a mesh")
    if len(points) > 1:
        raise InputError(f"it has {len(points)} pieces, and meshio reads one: save it from ParaView, which joins them")
    if re.search(rb"Name=[\"'](faces|face_connectivity)[\"']", markup.partition(b"<Cells")[2].partition(b"</Cells")[0]):
        raise InputError(f"it has polyhedral cells, whose order meshio loses: {_REMEDY}")
    if b"vtkLZ4DataCompressor" in markup:
        raise InputError("it is compressed by LZ4, which meshio lacks: save it with ZLib")
    if cells and not int(cells[0]):
        raise InputError("it has no cells")
    return sum(map(int, cells))


def pieces_of(path: Path) -> list[Path]:
    """The files that a .pvtu names."""
    with reading(path, "PVTU"):
        names = [piece.attrib["Source"] for piece in ElementTree.parse(path).iter("Piece")]
        if not names:
            raise InputError("it names no piece")
        return [_beside(path, name, (".vtu",)) for name in names]


def read_pvtu(path: Path) -> Iterator[Snapshot]:
    yield joined(path, [snapshot for piece in pieces_of(path) for snapshot in read_vtu(piece)])


def steps_of(path: Path) -> dict[float, list[Path]]:
    """The files of each time that a .pvd names, by rising time."""
    steps: dict[float, dict[str, Path]] = defaultdict(dict)
    with reading(path, "PVD"):
        for index, entry in enumerate(ElementTree.parse(path).iter("DataSet")):
            # A restarted run names a time again, and the later entry holds.
            parts = steps[float(entry.get("timestep", index))]
            parts[entry.get("part", "0")] = _beside(path, entry.attrib["file"], (".vtu", ".pvtu"))
        if not steps:
            raise InputError("it names no file")
    return {time: list(steps[time].values()) for time in sorted(steps)}


def read_pvd(path: Path) -> Iterator[Snapshot]:
    for time, parts in steps_of(path).items():
        pieces = (read_vtu(part) if part.suffix.lower() == ".vtu" else read_pvtu(part) for part in parts)
        yield joined(parts[0], [snapshot for piece in pieces for snapshot in piece])._replace(time=time)


def _beside(path: Path, name: str, suffixes: tuple[str, ...]) -> Path:
    named = path.parent / name.replace("\\", "/")
    if named.suffix.lower() not in suffixes:
        raise InputError(f"it names {name}, and only {' and '.join(suffixes)} files are read from it")
    check_limit(name, existing_file(named, "its file").stat().st_size, "bytes")
    return named


def write_grid(path: Path, mesh: Mesh, arrays: Mapping[str, np.ndarray], location: Location) -> None:
    """Straight to ``path``, which may be a scratch name."""
    module, count = meshio(), mesh.count(location)
    named = {}
    for name, array in arrays.items():
        if array.ndim not in (1, 2) or len(array) != count or array.dtype.kind not in "biuf":
            raise InputError(f"{name} must have real numbers for {count} {location}, not {array.dtype} {array.shape}")
        # meshio writes a name into the XML as it is, in the locale's encoding.
        text = escape(name, {'"': "&quot;"}).encode("ascii", "xmlcharrefreplace").decode()
        named[text] = array.astype(np.uint8) if array.dtype == bool else array
    ends = np.cumsum([len(block.points) for block in mesh.blocks])[:-1]
    by_block = {name: np.split(array, ends) for name, array in named.items()}
    data = {"point_data": named} if location == "points" else {"cell_data": by_block}
    module.vtu.write(path, module.Mesh(mesh.points, [*map(_in_vtk, mesh.blocks)], **data))


def _in_vtk(block: Block) -> Block:
    """Gmsh's cells past the second order have no kind in VTK, so they are drawn by their corners."""
    if block.kind in _vtk_kinds():
        return block
    linear = block.kind.rstrip("0123456789")
    return Block(linear, block.points[:, : _CORNERS[linear]])


def series_names(path: Path, snapshots: int) -> list[Path]:
    """One snapshot goes to ``path``. Several go to numbered files beside it, and the last name is their .pvd."""
    if snapshots == 1:
        return [path]
    digits = len(str(snapshots - 1))
    return [*(path.with_name(f"{path.stem}_{at:0{digits}}.vtu") for at in range(snapshots)), path.with_suffix(".pvd")]


def write_series(
    path: Path, mesh: Mesh, snapshots: Iterable[Mapping[str, np.ndarray]], times: np.ndarray, location: Location
) -> list[Path]:
    """Every file of ``series_names``, or none."""
    names = series_names(path, len(times))
    root = ElementTree.Element("VTKFile", type="Collection", version="0.1")
    collection = ElementTree.SubElement(root, "Collection")
    with ExitStack() as files:
        # Entered first, so that it is renamed last.
        index = files.enter_context(replacing(names[-1])) if len(times) > 1 else None
        for name, time, arrays in zip(names, times.tolist(), snapshots, strict=False):
            write_grid(files.enter_context(replacing(name)), mesh, arrays, location)
            ElementTree.SubElement(collection, "DataSet", timestep=str(time), file=name.name)
        if index:
            ElementTree.ElementTree(root).write(index, encoding="utf-8", xml_declaration=True)
    return names
