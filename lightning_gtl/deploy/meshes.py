"""Prediction on a mesh file: the graph that a model reads in it, and the arrays that go back to ParaView."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lightning_gtl.data.graph import Structure
from lightning_gtl.data.mesh_fields import MeshFields, choose_fields
from lightning_gtl.data.mesh_graphs import OnMesh, files_of, is_meshes, on_mesh, snapshots_in
from lightning_gtl.data.mesh_tables import MeshReadings
from lightning_gtl.errors import InputError, listing
from lightning_gtl.io.meshes.vtu import series_names, write_series


def opened(graph: object, trained: MeshFields | None, readings: object = None) -> object:
    """A mesh file becomes its graph, on the points or cells that the model was ``trained`` on. Other graphs stay.

    A model that knows no fields goes by the ``readings``, if those are mesh files.
    """
    if is_meshes(graph, chosen=True):
        fields = trained or MeshFields()
        if trained is None and is_meshes(readings, chosen=True):
            fields = choose_fields(next(snapshots_in(files_of(Path(readings))))[1], None, None)  # type: ignore[arg-type]
        return on_mesh(Path(graph), fields).graph(name=Path(graph).stem)  # type: ignore[arg-type]
    if not (isinstance(graph, Structure) and graph.on_mesh and trained):
        return graph
    own = graph.on_mesh.fields
    if own.location != trained.location:
        raise InputError(f"the model was trained on {trained.location}: give from_mesh location={trained.location!r}")
    if own.names != trained.names and {*own.names} == {*trained.names}:
        raise InputError(f"the model reads the fields in the order {listing(trained.names)}, not {listing(own.names)}")
    graph = copy.copy(graph)
    graph.on_mesh = replace(graph.on_mesh, fields=trained)  # type: ignore[type-var]
    return graph


class MeshEstimates(NamedTuple):
    """What a prediction needs to be written on its mesh."""

    on_mesh: OnMesh
    fields: MeshFields
    times: np.ndarray
    read: np.ndarray  # [snapshots, N]

    @classmethod
    def of(cls, on_mesh: OnMesh, readings: MeshReadings) -> "MeshEstimates":
        return cls(on_mesh, readings.fields, readings.times, ~np.isnan(readings.values).all(axis=2))

    def write(self, path: Path, values: np.ndarray, low: np.ndarray, high: np.ndarray) -> list[Path]:
        """Of arrays [snapshots, N, channels]."""
        fields, unused = self.fields, self.on_mesh.nodes.unused
        if len(fields.channels) != values.shape[2]:
            fields = MeshFields(("value",), values.shape[2:], fields.location)
        parts = {"": values, "_low": low, "_high": high}
        named = {name + end: each[..., own] for name, own in fields.columns.items() for end, each in parts.items()}
        if len({*named, "read"}) <= len(parts) * len(fields.names):
            raise InputError(f"the fields {listing(fields.names)} clash with the names read, NAME_low and NAME_high")

        if self.on_mesh.mesh.path.resolve() in (each.resolve() for each in series_names(path, len(values))):
            raise InputError(f"the estimates would overwrite the mesh {self.on_mesh.mesh.path}: choose another name")

        def arrays(snapshot: int) -> dict[str, np.ndarray]:
            found = {name: np.where(unused[:, None], np.nan, each[snapshot]) for name, each in named.items()}
            found = {name: each[:, 0] if each.shape[1] == 1 else each for name, each in found.items()}
            return found | {"read": self.read[snapshot]}

        return write_series(path, self.on_mesh.mesh, map(arrays, range(len(values))), self.times, fields.location)
