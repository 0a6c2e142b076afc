"""XDMF files: one snapshot, or series in time. FEniCS writes a series for each field, and those are read together."""

import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from lightning_gtl.errors import InputError
from lightning_gtl.io.files import existing_file
from lightning_gtl.io.limits import check_limit
from lightning_gtl.io.meshes.mesh import Arrays, Mesh, Snapshot, checked_mesh, meshio, reading, snapshot_of


def read_xdmf(path: Path) -> Iterator[Snapshot]:
    module = meshio()
    with reading(path, "XDMF"):
        root = ElementTree.parse(path).getroot()
        _check_items(path, root)
        if root.find("Domain/Grid[@CollectionType='Temporal']") is not None:
            snapshots = _series(path, module.xdmf.TimeSeriesReader(path))
        else:
            found = module.xdmf.read(path)
            mesh = checked_mesh(path, found.points, found.cells)
            snapshots = iter([snapshot_of(mesh, found.point_data, found.cell_data)])
    yield from snapshots


def _check_items(path: Path, root: Element) -> None:
    for item in root.iter("DataItem"):
        sizes = [*map(int, item.get("Dimensions", "0").split())]
        check_limit("an array in it", math.prod(sizes), "values of a mesh")
        if item.get("Format") == "HDF":
            existing_file(path.resolve().parent / (item.text or "").strip().rpartition(":")[0], "its HDF5 file")


def _series(path: Path, reader: Any) -> Iterator[Snapshot]:
    """meshio's reader takes the last series, on the first mesh. So it is pointed at each grid in turn."""
    with reader:
        with reading(path, "XDMF"):
            steps: dict[float, dict[int, Element]] = defaultdict(dict)
            for index, series in enumerate(reader.domain.findall("Grid[@CollectionType='Temporal']")):
                for grid in series.findall("Grid"):
                    if (time := grid.find("Time")) is None:
                        raise InputError("a step of its series has no Time of its own")
                    steps[float(time.attrib["Value"])][index] = grid
            mesh = _mesh(path, reader)
        if not steps:
            yield snapshot_of(mesh, {}, {})
        for step, moment in enumerate(sorted(steps)):
            point_data: Arrays = {}
            cell_data: dict[str, list] = {}
            with reading(path, "XDMF"):
                reader.collection = list(steps[moment].values())
                for index, grid in enumerate(reader.collection):
                    if grid.find("Geometry") is not None:
                        reader.mesh_grid = grid
                        mesh = _mesh(path, reader)
                    _, by_point, by_cell = reader.read_data(index)
                    point_data |= by_point
                    cell_data |= by_cell
                snapshot = snapshot_of(mesh, point_data, cell_data, step)
            yield snapshot._replace(time=moment)


def _mesh(path: Path, reader: Any) -> Mesh:
    """A step may move the points, and keep the cells."""
    earlier = reader.cells
    points, cells = reader.read_points_cells()
    reader.cells = cells or earlier or []
    return checked_mesh(path, points, reader.cells)
