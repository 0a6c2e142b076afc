"""Graphs as users have them: PyTorch Geometric ``Data`` objects, and .npz files. See docs/own-graphs.md."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from lightning_gtl.data.graph import Graph, as_array
from lightning_gtl.errors import InputError, blaming, listing
from lightning_gtl.io.files import PathLike
from lightning_gtl.io.graph_files import Fields, fields_of

_ARGUMENTS = ("state", "descriptors", "signal", "target", "labels", "unit")


def read_graphs(sources: PathLike | Graph | Iterable[object]) -> Iterator[Graph]:
    """The graphs of a folder of .npz files, or of a collection of graphs, ``Data`` objects and paths."""
    if isinstance(sources, str | os.PathLike | Graph) or hasattr(sources, "num_edges"):
        sources = [sources]
    for index, source in enumerate(sources):
        if isinstance(source, Graph):
            yield source
        elif isinstance(source, str | os.PathLike) and Path(source).is_dir():
            if not (files := sorted(Path(source).glob("*.npz"))):
                raise InputError(f"the folder {source} holds no .npz file")
            yield from read_graphs(files)
        elif hasattr(source, "to_data_list"):
            yield from read_graphs(source.to_data_list())
        else:
            fields, name = read_fields(source)
            with blaming(f"graph {name or index}"):
                graph = Graph(**_graph_arguments(fields))
            graph.name = name
            yield graph


def read_fields(source: object) -> tuple[dict[str, object], str]:
    """The arrays of a ``Data`` object or an .npz file, with the operator under "operator", and the graph's name."""
    if (fields := fields_of(source)) is None:
        raise InputError(
            f"a {type(source).__name__} is not a Graph, a PyTorch Geometric Data object or an .npz file: "
            "give a matrix its states with gtl.Graph(matrix, state)"
        )
    place = Path(source).absolute().with_suffix("").parts[-2:] if isinstance(source, str | os.PathLike) else ()
    name = str(fields.get("name", "/".join(place)))
    described = {"descriptors": fields["pos"]} if "pos" in fields else {}
    with blaming(f"graph {name}" if name else "a graph", ValueError, TypeError, IndexError):
        return {**described, **fields, "operator": _operator(fields)}, name


def checked_edges(edges: np.ndarray) -> np.ndarray:
    if edges.size == 0:
        return np.zeros((2, 0), np.int64)
    if edges.ndim != 2 or len(edges) != 2:
        hint = ": transpose it" if edges.shape[1:] == (2,) else ""
        raise InputError(f"edge_index must have the shape [2, edges], not {list(edges.shape)}{hint}")
    if edges.dtype.kind not in "iu":
        raise InputError(f"edge_index must hold whole numbers, not {edges.dtype}")
    return edges.astype(np.int64, copy=False)


def _operator(fields: Fields) -> sp.sparray | np.ndarray:
    if "operator" in fields:
        return fields["operator"]
    if {"data", "shape"} <= fields.keys():  # as scipy.sparse.save_npz writes it
        kind, shape = np.asarray(fields.get("format", "csr")).astype(str).item(), tuple(fields["shape"])
        if kind == "coo" and {"row", "col"} <= fields.keys():
            return sp.coo_array((fields["data"], (fields["row"], fields["col"])), shape=shape)
        if kind in ("csr", "csc") and {"indices", "indptr"} <= fields.keys():
            matrix = getattr(sp, f"{kind}_array")((fields["data"], fields["indices"], fields["indptr"]), shape=shape)
            matrix.check_format(full_check=True)
            return matrix
    if "edge_index" not in fields:
        raise InputError(f"it needs an operator, an edge_index, or a CSR, CSC or COO matrix, and has {listing(fields)}")
    edges = checked_edges(as_array(fields["edge_index"]))
    weights = as_array(fields.get("edge_weight", fields.get("edge_attr", np.ones(edges.shape[1]))))
    if weights.shape not in (edges.shape[1:], (edges.shape[1], 1)):
        raise InputError(f"edge_weight must hold one number an edge. Set it, since its edges have {weights.shape}")
    by_node = [np.shape(fields[key]) for key in ("state", "x", "descriptors") if np.ndim(fields.get(key, 0)) > 1]
    nodes = int(fields.get("num_nodes", by_node[0][-2] if by_node else edges.max(initial=0) + 1))
    if len(outside := edges[(edges < 0) | (edges >= nodes)]):
        raise InputError(f"edge_index names node {outside[0]}, outside 0 to {nodes - 1}")
    # Messages go from edge_index[0] to edge_index[1], which makes the latter the row.
    return sp.coo_array((weights.ravel(), (edges[1], edges[0])), shape=(nodes, nodes))


def _graph_arguments(fields: Fields) -> Fields:
    arguments = {key: as_array(fields[key]) for key in _ARGUMENTS if key in fields}
    if "state" not in arguments and "x" not in fields:
        raise InputError(f"it has neither state nor x, only {listing(fields)}")
    single = "state" not in arguments and np.ndim(fields["x"]) == 2
    if "state" not in arguments:
        arguments["state"] = as_array(fields["x"])[None] if single else as_array(fields["x"])
    if "y" in fields and not {"target", "labels"} & arguments.keys():
        y, shape = np.atleast_1d(as_array(fields["y"])), arguments["state"].shape[:2]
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
