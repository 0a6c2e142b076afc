"""PyTorch Geometric's .pt files, read weights-only. Neither it nor any code that the file names is run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from lightning_gtl.errors import InputError

_CLASSES = ("data.Data", "data.DataEdgeAttr", "data.DataTensorAttr", "storage.GlobalStorage")
_READ = {"x", "edge_index", "y", "split", "train_mask", "val_mask", "test_mask"}


def _stand_ins() -> list[Any]:
    return [(type("StandIn", (), {}), f"torch_geometric.data.{name}") for name in _CLASSES]


def read_pyg_file(path: Path) -> Any:
    """A mapping of arrays for each graph of a saved ``Data``, a list of them, or an ``InMemoryDataset``'s data.pt."""
    try:
        with torch.serialization.safe_globals(_stand_ins()):
            found = torch.load(path, map_location="cpu", weights_only=True)
        if isinstance(found, tuple) and len(found) in (2, 3) and isinstance(found[1], dict | None):
            return _sliced(_arrays(found[0]), found[1])
        return [_arrays(each) for each in found] if isinstance(found, list | tuple) else _arrays(found)
    except Exception as error:  # a damaged or foreign file fails in many ways
        raise InputError(
            f"{path} is damaged, or holds more than homogeneous PyTorch Geometric graphs of tensors: save it as .npz"
        ) from error


def _arrays(data: Any) -> dict[str, Any]:
    if not isinstance(data, Mapping):
        data = vars(data._store)["_mapping"] | {"_num_nodes": vars(data._store).get("_num_nodes")}
    return {key: value for key, value in data.items() if value is not None}


def _sliced(arrays: dict[str, Any], slices: dict[str, torch.Tensor] | None) -> Any:
    if slices is None:
        return arrays
    graphs: list[dict[str, Any]] = [{} for _ in range(len(slices["edge_index"]) - 1)]
    for key in _READ & slices.keys():
        for graph, part in zip(
            graphs, arrays[key].split(slices[key].diff().tolist(), int(key == "edge_index")), strict=True
        ):
            graph[key] = part
    for graph, nodes in zip(graphs, arrays.get("_num_nodes", ()), strict=False):
        graph["num_nodes"] = nodes
    return graphs
