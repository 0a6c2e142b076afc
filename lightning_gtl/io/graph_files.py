"""The named arrays of graphs in .npz files and in PyTorch Geometric's objects and files.

A .pt file is read weights-only. Neither PyTorch Geometric nor any code that the file names is run.
"""

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from lightning_gtl.errors import InputError, refusing
from lightning_gtl.io.array_files import Budget, MappedTensors, NpzArrays, StoredArrays, checked_as_zip
from lightning_gtl.io.files import existing_file

Fields = Mapping[str, Any]  # whatever the user stored: arrays, tensors, matrices, numbers and names
PYG_SUFFIXES = (".pt", ".pth")
_CLASSES = ("data.Data", "data.DataEdgeAttr", "data.DataTensorAttr", "storage.GlobalStorage")
_SLICED = {"x", "edge_index", "y", "split", "train_mask", "val_mask", "test_mask"}
_BYTES_A_GRAPH = 1000
_NOT_DATA_SETS = (str, bytes, np.ndarray, torch.Tensor, sp.sparray, sp.spmatrix)


def fields_of(source: object) -> Fields | None:
    """Of an .npz file, a ``Data`` object or a mapping. None if ``source`` is none of these."""
    if isinstance(source, str | os.PathLike):
        return NpzArrays(existing_file(source, "the graph"))
    if isinstance(source, StoredArrays):
        return source
    if hasattr(source, "edge_types"):
        raise InputError("a heterogeneous graph cannot be read: call its to_homogeneous()")
    if hasattr(source, "num_edges") and hasattr(source, "to_dict"):
        source = source.to_dict()
    return {key: value for key, value in source.items() if value is not None} if isinstance(source, Mapping) else None


def fields_of_each(source: object) -> list[Fields]:
    """Of one graph, or of each in a .pt file, a ``Batch``, a data set or a list."""
    if isinstance(source, Path) and source.suffix.lower() in PYG_SUFFIXES:
        return _read_pt(existing_file(source, "the graph"))
    if (fields := fields_of(source)) is not None:
        is_batch = "batch" in fields
        return fields_of_each(source.to_data_list()) if is_batch and hasattr(source, "to_data_list") else [fields]
    if hasattr(source, "__len__") and hasattr(source, "__getitem__") and not isinstance(source, _NOT_DATA_SETS):
        return [fields for index in range(len(source)) for fields in fields_of_each(source[index])]
    raise InputError(f"a {type(source).__name__} is not a path, or a PyTorch Geometric graph or data set")


def shape_of(fields: Fields, key: str) -> tuple[int, ...]:
    """Without reading a file's array. Empty if there is none, or it is ragged."""
    if key not in fields:
        return ()
    if isinstance(fields, StoredArrays):
        return fields.shape(key)
    try:
        return tuple(np.shape(fields[key]))
    except (ValueError, TypeError, RuntimeError):
        return ()


def _read_pt(path: Path) -> list[Fields]:
    """A saved ``Data``, a list of them, or an ``InMemoryDataset``'s data.pt."""
    stand_ins = [(type("StandIn", (), {}), f"torch_geometric.data.{name}") for name in _CLASSES]
    unfit = f"{path} is damaged, or holds more than homogeneous PyTorch Geometric graphs of tensors: save it as .npz"
    budget = Budget(path)
    with refusing(unfit, Exception), torch.serialization.safe_globals([*stand_ins]):
        mapped = {part.compress_type for part in checked_as_zip(path)} == {zipfile.ZIP_STORED}
        with torch.sparse.check_sparse_tensor_invariants():
            found = torch.load(path, map_location="cpu", weights_only=True, mmap=mapped)
        if isinstance(found, tuple) and len(found) in (2, 3) and isinstance(found[1], dict | None):
            graphs = [_stored(found[0])] if found[1] is None else _sliced(_stored(found[0]), found[1], budget)
        else:
            listed = found if isinstance(found, list | tuple) else [found]
            budget.spend(_BYTES_A_GRAPH * len(listed))
            graphs = [_stored(each) for each in listed]
    return [MappedTensors(each, budget) for each in graphs]


def _stored(data: object) -> Fields:
    """Of a mapping, or of the stand-in that holds a pickled ``Data`` object's state."""
    store = {"_mapping": data} if isinstance(data, Mapping) else vars(vars(data)["_store"])
    arrays = {"_num_nodes": store.get("_num_nodes"), **store["_mapping"]}
    return {key: value for key, value in arrays.items() if value is not None}


def _sliced(arrays: Fields, slices: dict[str, torch.Tensor], budget: Budget) -> list[Fields]:
    budget.spend(_BYTES_A_GRAPH * max(each.numel() for key, each in slices.items() if key in _SLICED))
    parts = {
        key: arrays[key].split(slices[key].diff().tolist(), int(key == "edge_index")) for key in _SLICED & slices.keys()
    }
    if "_num_nodes" in arrays:
        parts["num_nodes"] = arrays["_num_nodes"]
    return [dict(zip(parts, graph, strict=True)) for graph in zip(*parts.values(), strict=True)]
