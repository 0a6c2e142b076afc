"""Mesh files as graphs. Each file is read once, and only one is in memory at a time."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from lightning_gtl.data.axes import in_box
from lightning_gtl.data.cache import cache_root
from lightning_gtl.data.graph import Graph
from lightning_gtl.data.mesh_edges import MeshNodes, nodes_of
from lightning_gtl.data.mesh_fields import MeshFields, Names, checked_choice, choose_fields
from lightning_gtl.data.spool import Record, Spool
from lightning_gtl.errors import InputError, listing
from lightning_gtl.io.files import PathLike
from lightning_gtl.io.meshes.files import is_mesh_file, mesh_files, read_mesh, read_snapshots
from lightning_gtl.io.meshes.mesh import Location, Mesh, Snapshot

# Of the mesh's extent: the same mesh may be written as text and in binary.
_ROUNDING = 1e-6
# Of the earlier meshes with the same cells. A moving mesh has one for each step.
_COMPARED = 16
# Not a round number, so that a regular mesh's points lie on no boundary of the rounding.
_SAME_GEOMETRY = 1e-4 * np.pi


@dataclass(frozen=True, eq=False)
class OnMesh:
    """What a graph of a mesh keeps of it."""

    mesh: Mesh
    nodes: MeshNodes
    fields: MeshFields

    def graph(self, state: np.ndarray | None = None, **options: Any) -> Graph:
        graph = Graph(self.nodes.operator, state, positions=self.nodes.positions, **options)
        graph.on_mesh, graph.topology = self, self.geometry
        return graph

    @cached_property
    def geometry(self) -> str:
        """Splits go by this, since the designs of a study may share their cells. No numbering or unit shows in it."""
        places = np.sort(in_box(self.nodes.positions[~self.nodes.unused]), axis=0)
        return hashlib.sha256((places / _SAME_GEOMETRY).round().astype("<i8").tobytes()).hexdigest()[:16]


@dataclass
class _Series:
    """Snapshots of one mesh."""

    first: Path
    group: str | None
    known: np.ndarray  # by channel
    records: list[Record] = field(default_factory=list)


class KnownMeshes:
    """Finds a snapshot's mesh among those seen so far."""

    def __init__(self, fields: MeshFields) -> None:
        self._fields = fields
        self._by_content: dict[bytes, OnMesh] = {}
        self._by_cells: dict[bytes, list[OnMesh]] = defaultdict(list)
        self._latest: tuple[Mesh, OnMesh] | None = None

    def of(self, mesh: Mesh) -> OnMesh:
        if self._latest and self._latest[0] is mesh:
            return self._latest[1]
        digest = hashlib.sha256(np.array(len(mesh.points)).tobytes())
        for block in mesh.blocks:
            digest.update(block.points.tobytes())
        cells = digest.digest()
        digest.update(mesh.points.tobytes())
        alike = (each for each in self._by_cells[cells][-_COMPARED:] if same_points(each.mesh, mesh))
        if (found := self._by_content.get(digest.digest()) or next(alike, None)) is None:
            found = OnMesh(mesh, nodes_of(mesh, self._fields.location), self._fields)
            self._by_cells[cells].append(found)
        self._by_content[digest.digest()] = found
        self._latest = mesh, found
        return found


def same_points(first: Mesh, second: Mesh) -> bool:
    tolerance = _ROUNDING * np.ptp(first.points, axis=0).max()
    return first.points.shape == second.points.shape and np.abs(first.points - second.points).max() <= tolerance


def is_meshes(source: object, chosen: bool = False) -> bool:
    """A folder with .npz files stands for those, unless fields are ``chosen``."""
    if isinstance(source, str | os.PathLike) and Path(source).is_dir():
        return chosen or not any(Path(source).glob("*.npz"))
    return is_mesh_file(source)


def files_of(sources: PathLike | Sequence[PathLike]) -> list[Path]:
    """A list keeps its own order."""
    listed = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    if not listed or not all(isinstance(each, str | os.PathLike) for each in listed):
        raise InputError("give a mesh file, a folder of them, or a list of their paths")
    return [file for each in listed for file in mesh_files(Path(each))]


def snapshots_in(files: Sequence[Path]) -> Iterator[tuple[Path, Snapshot]]:
    """A Gmsh or XDMF file without fields, among other files, is the solver's input and is passed over."""
    bare, found = list[tuple[Path, Snapshot]](), False
    for file in tqdm(files, "Reading meshes", unit="file", mininterval=1, delay=3, leave=False):
        for snapshot in read_snapshots(file):
            if any(snapshot.fields.values()) or snapshot.mesh.path.suffix.lower().endswith("vtu"):
                found = True
                yield file, snapshot
            elif not bare:
                bare.append((file, snapshot))
    yield from [] if found else bare


def mesh_graphs(
    sources: PathLike | Sequence[PathLike],
    fields: Names = None,
    location: Location | None = None,
    cache_dir: PathLike | None = None,
) -> list[Graph]:
    """A graph for each mesh in each subfolder, and for each file of several steps, which is a run of its own.

    A subfolder's name is a group. So is that of a file whose mesh moves.
    """
    files = files_of(sources)
    root = Path(os.path.commonpath([os.path.abspath(file.parent) for file in files]))  # noqa: PTH100
    relative = {file: Path(os.path.relpath(file, root)) for file in files}
    groups = {file: own.parts[0] if len(own.parts) > 1 else None for file, own in relative.items()}
    graphs, names = [], Counter[str]()
    listed = _states(groups, checked_choice(fields, location), location, cache_dir, in_runs=True)
    meshes_in = Counter(first for _, _, first, _ in listed)
    for found, subfolder, first, state in listed:
        name = (root.name / relative[first]).with_suffix("").as_posix()
        names[name] += 1
        group = subfolder or (name if meshes_in[first] > 1 else None)
        graphs.append(found.graph(state, name=name + f"#{names[name]}" * (names[name] > 1), group=group))
    return graphs


def mesh_graph(
    sources: PathLike | Sequence[PathLike], fields: Names, location: Location | None, **options: Any
) -> Graph:
    """For ``Graph.from_mesh``."""
    names, files = checked_choice(fields, location), files_of(sources)
    options["name"] = options.get("name") or "/".join(files[0].absolute().with_suffix("").parts[-2:])
    if names == []:
        return on_mesh(files[0], MeshFields(location=location or "points")).graph(**options)
    (found, _, _, state), *others = _states(dict.fromkeys(files), names, location, None, in_runs=False)
    if others:
        raise InputError(
            f"{others[0][0].mesh.path} has another mesh than {found.mesh.path}, or its points have moved: "
            "GraphDataModule reads several meshes, as a graph each"
        )
    return found.graph(state, **options)


def on_mesh(source: PathLike, fields: MeshFields) -> OnMesh:
    """Of a file or a folder, whatever fields it has."""
    mesh = read_mesh(source)
    return OnMesh(mesh, nodes_of(mesh, fields.location), fields)


def _states(
    groups: dict[Path, str | None],
    names: list[str] | None,
    location: Location | None,
    cache_dir: PathLike | None,
    *,
    in_runs: bool,
) -> list[tuple[OnMesh, str | None, Path, np.ndarray | None]]:
    """Each graph's mesh, group, first file and states. Unless they are wanted ``in_runs``, a mesh needs no field."""
    by_mesh: dict[OnMesh, dict[Path, _Series]] = defaultdict(dict)
    with Spool(cache_root(cache_dir)) as spool:
        for file, snapshot in snapshots_in([*groups]):
            if not by_mesh:
                fields = choose_fields(snapshot, names, location)
                meshes = KnownMeshes(fields)
            found = meshes.of(snapshot.mesh)
            if not fields.names:
                if in_runs or len(groups) > 1:
                    raise InputError(f"{snapshot.origin} has no field of real numbers to learn: name one in fields")
                return [(found, None, file, None)]
            values = fields.values_in(snapshot, found.nodes.unused)
            series = by_mesh[found].setdefault(file, _Series(file, groups[file], np.zeros(values.shape[1], bool)))
            series.known |= ~np.isnan(values).all(axis=0)
            series.records.append(spool.add(values))
        listed = [(found, series) for found, own in by_mesh.items() for series in _joined([*own.values()], in_runs)]
        for _, series in listed:
            if lost := [name for name, own in fields.columns.items() if not series.known[own].all()]:
                raise InputError(f"{series.first}: the field {listing(lost)} is NaN everywhere, in all its snapshots")
        states = spool.stacked([series.records for _, series in listed])
    return [(found, each.group, each.first, state) for (found, each), state in zip(listed, states, strict=True)]


def _joined(files: list[_Series], in_runs: bool) -> list[_Series]:
    """One mesh's files join by group. If they are wanted ``in_runs``, each of several steps stays apart."""
    parts: dict[Path | str | None, list[_Series]] = defaultdict(list)
    for each in files:
        parts[each.first if in_runs and len(each.records) > 1 else each.group].append(each)
    series = [_one_of(own, own[0].group) for own in parts.values()]
    # Subfolders with one snapshot each of the same mesh are its steps or cases, as OpenFOAM writes them.
    if len(series) > 1 and all(len(each.records) == 1 for each in series):
        return [_one_of(series, None)]
    return series


def _one_of(parts: list[_Series], group: str | None) -> _Series:
    known = np.any([each.known for each in parts], axis=0)
    return _Series(parts[0].first, group, known, [record for each in parts for record in each.records])
