"""Graphs as users have them: PyTorch Geometric ``Data`` objects, .npz files and mesh files."""

import os
import warnings
from collections import ChainMap
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import cast

import numpy as np
import scipy.sparse as sp

from lightning_gtl.data.arrays import MASKS_ARE_NAN, as_array
from lightning_gtl.data.axes import MOST_AXES
from lightning_gtl.data.graph import Graph, axes_hint
from lightning_gtl.data.mesh_fields import Names
from lightning_gtl.data.mesh_graphs import is_meshes, mesh_graphs
from lightning_gtl.errors import InputError, blaming, listing
from lightning_gtl.io.files import PathLike
from lightning_gtl.io.graph_files import Fields, fields_of, shape_of
from lightning_gtl.io.limits import check_stated
from lightning_gtl.io.meshes.mesh import Location

_STRUCTURE = ("descriptors", "positions", "edge_features", "unit", "group")
_ARGUMENTS = (*_STRUCTURE, "state", "history", "signal", "target", "labels")
# A key of the fields, if their positions are PyTorch Geometric's pos.
FROM_POS = "positions are pos"
_BY_NODE = ("state", "x", "descriptors")


def read_graphs(
    sources: PathLike | Graph | Iterable[object],
    fields: Names = None,
    location: Location | None = None,
    cache_dir: PathLike | None = None,
) -> Iterator[Graph]:
    """The graphs of a folder, or of a collection of graphs, ``Data`` objects and paths. The rest is for mesh files."""
    if isinstance(sources, str | os.PathLike | Graph) or hasattr(sources, "num_edges"):
        sources = [sources]
    chosen = fields is not None or location is not None
    for are_meshes, numbered in groupby(enumerate(sources), lambda each: is_meshes(each[1], chosen)):
        if are_meshes:
            yield from mesh_graphs([cast(PathLike, source) for _, source in numbered], fields, location, cache_dir)
        else:
            for index, source in numbered:
                yield from _graphs_of(source, index)


def _graphs_of(source: object, index: int) -> Iterator[Graph]:
    if isinstance(source, Graph):
        yield source
    elif isinstance(source, str | os.PathLike) and Path(source).is_dir():
        yield from read_graphs(sorted(Path(source).glob("*.npz")))
    elif hasattr(source, "to_data_list"):
        yield from read_graphs(source.to_data_list())
    else:
        fields, name = read_fields(source)
        with blaming(f"graph {name or index}"):
            graph = Graph(**_graph_arguments(fields))
        graph.name, graph.from_pos = name, FROM_POS in fields
        yield graph


def read_fields(source: object, name: str = "", nodes: int | None = None) -> tuple[Fields, str]:
    """The arrays of a ``Data`` object or an .npz file, with the operator under "operator", and the graph's name.

    ``name`` and ``nodes`` count where the source states none.
    """
    if (fields := fields_of(source)) is None:
        raise InputError(
            f"a {type(source).__name__} is not a Graph, a PyTorch Geometric Data object or an .npz file: "
            "give a matrix its states with gtl.Graph(matrix, state)"
        )
    place = Path(source).absolute().with_suffix("").parts[-2:] if isinstance(source, str | os.PathLike) else ()
    name = str(fields.get("name", name or "/".join(place)))
    with blaming(f"graph {name}" if name else "a graph", ValueError, TypeError, IndexError):
        # Not merged, which would read every array of a file.
        return ChainMap(_renamed(fields) | {"operator": operator_of(fields, nodes)}, cast(dict, fields)), name


def _renamed(fields: Fields) -> dict[str, object]:
    """PyTorch Geometric's pos and edge_attr. A wider pos is an embedding, which only describes the nodes."""
    found: dict[str, object] = {}
    if "pos" in fields and "positions" not in fields and shape_of(fields, "pos")[1:] <= (MOST_AXES,):
        found = {"positions": fields["pos"], FROM_POS: True}
    elif "pos" in fields and "descriptors" not in fields:
        found = {"descriptors": fields["pos"]}
    if "edge_attr" in fields and "edge_index" in fields and "operator" not in fields and not _attr_is_weight(fields):
        found["edge_features"] = fields["edge_attr"]
    return found


def _attr_is_weight(fields: Fields) -> bool:
    return "edge_attr" in fields and "edge_weight" not in fields and shape_of(fields, "edge_attr")[1:] in ((), (1,))


def checked_edges(edges: np.ndarray) -> np.ndarray:
    if edges.size == 0:
        return np.zeros((2, 0), np.int64)
    if edges.ndim != 2 or len(edges) != 2:
        hint = ": transpose it" if edges.shape[1:] == (2,) else ""
        raise InputError(f"edge_index must have the shape [2, edges], not {list(edges.shape)}{hint}")
    if edges.dtype.kind == "f" and np.isnan(edges).any():
        raise InputError(f"edge_index holds NaN {MASKS_ARE_NAN}: leave those edges out")
    if edges.dtype.kind not in "iu":
        raise InputError(f"edge_index must hold whole numbers, not {edges.dtype}")
    return edges.astype(np.int64, copy=False)


def check_node_axis(name: str, shape: tuple[int, ...], axes: int, edges: np.ndarray) -> None:
    """The nodes are counted on the last axis but one of this array, so its faults would seem the edges'."""
    nodes, reached = shape[-2], int(edges.max(initial=-1)) + 1
    layout = f"{name} has the shape {list(shape)}, read as [{'snapshots, ' * (axes == 3)}nodes, channels]"
    if reached > nodes and max(shape) >= reached:
        hint = axes_hint(shape, axes, min(size for size in shape if size >= reached))
        raise InputError(f"{layout}, and the edges join {reached} nodes{hint}")
    if reached in shape and 1 < reached < 0.9 * nodes:
        warnings.warn(f"{layout}, and only its first {reached} nodes have edges: is it transposed?", stacklevel=2)


def stated_nodes(value: object) -> int:
    nodes = as_array(value, "num_nodes")
    if nodes.size != 1 or nodes.dtype.kind not in "iuf" or not (nodes >= 1 and nodes % 1 == 0):
        raise InputError(f"num_nodes must be a whole number from 1, not {nodes}")
    return int(nodes.item())


def _stored_matrix(fields: Fields) -> sp.sparray | None:
    """As scipy.sparse.save_npz writes it."""
    kind = np.asarray(fields.get("format", "csr")).astype(str).item()
    parts = ("row", "col") if kind == "coo" else ("indices", "indptr")
    if kind not in ("coo", "csr", "csc") or not {*parts} <= fields.keys():
        return None
    data, shape, first, second = (as_array(fields[key], key) for key in ("data", "shape", *parts))
    check_stated("the matrix", int(shape.max()), "nodes", data.size)
    if kind == "coo":
        return sp.coo_array((data, (first, second)), shape=tuple(shape))
    matrix = getattr(sp, f"{kind}_array")((data, first, second), shape=tuple(shape))
    matrix.check_format(full_check=True)
    return matrix


def operator_of(fields: Fields, nodes: int | None = None) -> sp.sparray | np.ndarray:
    if "operator" in fields:
        return fields["operator"]
    if {"data", "shape"} <= fields.keys() and (matrix := _stored_matrix(fields)) is not None:
        return matrix
    if "edge_index" not in fields:
        raise InputError(f"it needs an operator, an edge_index, or a CSR, CSC or COO matrix, and has {listing(fields)}")
    edges = checked_edges(as_array(fields["edge_index"], "edge_index"))
    key = "edge_attr" if _attr_is_weight(fields) else "edge_weight"
    weights = as_array(fields[key], key) if key in fields else np.ones(edges.shape[1])
    if weights.shape not in (edges.shape[1:], (edges.shape[1], 1)):
        raise InputError(f"{key} must hold one number an edge, for {edges.shape[1]} edges, not {weights.shape}")
    nodes = _count_nodes(fields, edges, nodes)
    check_stated("it", nodes, "nodes", edges.shape[1])
    # Messages go from edge_index[0] to edge_index[1], which makes the latter the row.
    return sp.coo_array((weights.ravel(), (edges[1], edges[0])), shape=(nodes, nodes))


def _count_nodes(fields: Fields, edges: np.ndarray, known: int | None) -> int:
    nodes, source = int(edges.max(initial=0)) + 1, ""
    if "num_nodes" in fields or known:
        nodes = stated_nodes(fields.get("num_nodes", known))
    elif key := next((key for key in _BY_NODE if len(shape_of(fields, key)) > 1), None):
        shape = shape_of(fields, key)
        check_node_axis(key, shape, 3 if key == "state" else len(shape), edges)
        nodes, source = shape[-2], f", the nodes of {key} with its shape {list(shape)}"
    elif shape_of(fields, "x_shape") == (2,):
        nodes = int(fields["x_shape"][0])
    if len(outside := edges[(edges < 0) | (edges >= nodes)]):
        raise InputError(f"edge_index names node {outside[0]}, outside 0 to {nodes - 1}{source}")
    return nodes


def _graph_arguments(fields: Fields) -> Fields:
    arguments = {key: as_array(fields[key], key) for key in _ARGUMENTS if key in fields}
    if "state" not in arguments and "x" not in fields:
        raise InputError(f"it has neither state nor x, only {listing(fields)}")
    if _attr_is_weight(fields) and (attr := as_array(fields["edge_attr"])).dtype.kind in "biu" and not attr.all():
        raise InputError(
            "edge_attr has one whole number an edge, which as a weight of 0 would cut edges. If those are kinds, give "
            "each kind a column of 0 and 1. If they are weights, name them edge_weight"
        )
    single = False
    if "state" not in arguments:
        x = as_array(fields["x"], "x")
        arguments["state"] = x[None] if (single := x.ndim == 2) else x
    if "y" in fields and not {"target", "labels"} & arguments.keys():
        y, shape = np.atleast_1d(as_array(fields["y"], "y")), arguments["state"].shape[:2]
        if single:
            # PyTorch Geometric's shapes: a row for each node, or one for the graph.
            y = y.reshape(1, len(y), -1)
        elif y.shape in (shape, shape[:1]):
            y = y.reshape(len(y), -1, 1)
        if y.dtype.kind not in "biu":
            arguments["target"] = y
        elif y.ndim == 3 and y.shape[2] == 1:
            arguments["labels"] = y[:, :, 0] if y.shape[:2] == shape else y.ravel()
        else:
            raise InputError("a y of whole numbers must be one class for each node or graph: make it float to regress")
    return arguments | {"operator": fields["operator"]}
