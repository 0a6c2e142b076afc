"""Readings on a mesh, as users have them: a table, an array, or mesh files whose fields are NaN where unread."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from lightning_gtl.data.arrays import as_array
from lightning_gtl.data.cache import cache_root
from lightning_gtl.data.mesh_fields import MeshFields, choose_fields
from lightning_gtl.data.mesh_graphs import OnMesh, files_of, is_meshes, same_points, snapshots_in
from lightning_gtl.data.mesh_tables import MeshReadings, TableOptions, read_mesh_table
from lightning_gtl.data.spool import Spool
from lightning_gtl.errors import InputError, blaming, listing
from lightning_gtl.io.array_files import NpzArrays
from lightning_gtl.io.files import existing_file
from lightning_gtl.io.limits import check_limit
from lightning_gtl.io.meshes.mesh import Snapshot

_ARRAY_NAMES = ("readings", "values", "state")


def readings_on(on_mesh: OnMesh, source: object, options: TableOptions) -> MeshReadings:
    """In the channels of the mesh's ``fields``. If it names none, the source does."""
    if is_meshes(source, chosen=True):
        return _in_mesh_files(on_mesh, Path(source))  # type: ignore[arg-type]
    if isinstance(source, pd.DataFrame):
        return read_mesh_table(source, on_mesh.nodes, on_mesh.fields, options)
    if not isinstance(source, str | os.PathLike):
        return _in_array(on_mesh, as_array(source, "the readings"), options)
    with blaming(path := existing_file(source, "the readings file")):
        if path.suffix.lower() in (".npy", ".npz"):
            return _in_array(on_mesh, _stored_array(path), options)
        return read_mesh_table(path, on_mesh.nodes, on_mesh.fields, options)


def _stored_array(path: Path) -> np.ndarray:
    if path.suffix.lower() == ".npy":
        with blaming("it is not an .npy file of plain numbers", ValueError, EOFError):
            mapped = np.lib.format.open_memmap(path, "r")
        check_limit("it", mapped.size, "cells")
        return mapped
    arrays = NpzArrays(path)
    names = [*arrays] if len(arrays) == 1 else [name for name in _ARRAY_NAMES if name in arrays]
    if not names:
        raise InputError(f"it needs an array {' or '.join(_ARRAY_NAMES)}, and has {listing(arrays)}")
    return arrays[names[0]]


def _in_array(on_mesh: OnMesh, array: np.ndarray, options: TableOptions) -> MeshReadings:
    """One snapshot needs no axis, and neither does one channel."""
    unused, fields = on_mesh.nodes.unused, on_mesh.fields
    values = array[..., None] if array.ndim < 3 and array.shape[-1:] == unused.shape else array
    values = values[None] if values.ndim == 2 else values
    if values.ndim != 3 or values.shape[1] != len(unused) or values.dtype.kind not in "biuf":
        raise InputError(
            f"the readings must be real [snapshots, {fields.location}, channels] with {len(unused)} {fields.location}, "
            f"not {array.dtype} of shape {array.shape}"
        )
    if fields.names and values.shape[2] != len(fields.channels):
        raise InputError(f"the readings have {values.shape[2]} channels, and need {listing(fields.channels)}")
    if unused.any() or len(options.missing):
        values = np.where(unused[:, None] | np.isin(values, options.missing), np.nan, values)
    return MeshReadings(values, np.arange(len(values)), fields)


def _in_mesh_files(on_mesh: OnMesh, source: Path) -> MeshReadings:
    fields, records, stated = on_mesh.fields, [], []
    with Spool(cache_root(None)) as spool:
        for _, snapshot in snapshots_in(files_of(source)):
            if not same_points(on_mesh.mesh, snapshot.mesh):
                raise InputError(f"{snapshot.origin} has other points than {on_mesh.mesh.path}: give a table instead")
            fields = fields if fields.names else choose_fields(snapshot, None, fields.location)
            if not fields.names:
                raise InputError(f"{snapshot.origin} has no field of real numbers on its {fields.location}")
            records.append(spool.add(fields.values_in(_with_unread(snapshot, fields), on_mesh.nodes.unused)))
            stated.append(snapshot.time)
        (values,) = spool.stacked([records])
    times = np.array(stated, dtype=float)
    # Files may state no times, and several series may state the same ones.
    is_one_series = np.isfinite(times).all() and (np.diff(times) > 0).all()
    return MeshReadings(values, times if is_one_series else np.arange(len(values)), fields)


def _with_unread(snapshot: Snapshot, fields: MeshFields) -> Snapshot:
    """A file that has some of the fields has not read the others."""
    own, nodes = snapshot.fields[fields.location], snapshot.mesh.count(fields.location)
    if not own.keys() & {*fields.names}:
        return snapshot
    sizes = zip(fields.names, fields.components, strict=True)
    unread = {name: np.full((nodes, size), np.nan, np.float32) for name, size in sizes if name not in own}
    return snapshot._replace(fields={fields.location: own | unread})
