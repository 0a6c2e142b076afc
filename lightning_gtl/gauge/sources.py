"""Graphs as users have them. docs/reference/gauge-inputs.md lists the forms."""

import math
import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from lightning_gtl.data.arrays import as_array
from lightning_gtl.data.sources import stated_nodes
from lightning_gtl.errors import InputError, blaming, listing, refusing
from lightning_gtl.gauge.graph import FeatureGraph, as_collection, feature_graph, stacked_features, with_labels
from lightning_gtl.io.files import PathLike, existing_file
from lightning_gtl.io.graph_files import PYG_SUFFIXES, Fields, fields_of_each, shape_of
from lightning_gtl.io.limits import check_stated

_CSR = ("x_data", "x_indices", "x_indptr", "x_shape")
_MASKS = ("train_mask", "val_mask", "test_mask")
EDGES, NODES, _WEIGHTS = "edges.csv", "nodes.csv", "edge_weight"


def read_graph(
    source: object,
    features: PathLike | None = None,
    decimal: str | None = None,
    columns: Mapping[str, str] | None = None,
    weighted: bool = False,
) -> FeatureGraph:
    """From a path, a PyTorch Geometric object or data set, or a mapping of arrays. Several graphs make a collection.

    The edges' weights are read only if ``weighted``.
    """
    if isinstance(source, FeatureGraph):
        return source
    if not isinstance(source, str | os.PathLike):
        if features is not None:
            raise InputError("a feature table goes with an edge list, and this graph is not one")
        graph = _from_fields(_joined(fields_of_each(source), weighted), weighted)
        graph.name = str(getattr(source, "name", "") or "graph")
        return graph
    path = Path(source)
    name = path.resolve().name if path.is_dir() else path.stem
    if path.is_dir():
        path, features = _in_folder(path, features)
    if existing_file(path, "the graph").suffix.lower() in (".npz", *PYG_SUFFIXES):
        if features is not None:
            raise InputError(f"a feature table goes with an edge list, and {path} is not one")
        found = fields_of_each(path)
        with blaming(path):
            graph = _from_fields(_joined(found, weighted), weighted)
    else:
        # Late, because it brings Arrow along.
        from lightning_gtl.gauge.tables import read_tables

        node_table = None if features is None else existing_file(features, "the feature table")
        graph = read_tables(path, node_table, decimal, columns or {}, weighted)
    graph.name = name
    return graph


def _in_folder(folder: Path, features: PathLike | None) -> tuple[Path, PathLike | None]:
    if (folder / EDGES).is_file():
        return folder / EDGES, features or (folder / NODES if (folder / NODES).is_file() else None)
    found = sorted(path for place in ("", "processed*/", "*/processed*/") for path in folder.glob(f"{place}data.pt"))
    if len(found) > 1:
        raise InputError(f"the folder {folder} has several data sets, so name one: {listing(found)}")
    if not found:
        raise InputError(f"the folder {folder} has neither {EDGES} nor processed/data.pt")
    return found[0], features


def _joined(parts: list[Fields], weighted: bool) -> Fields:
    if not parts:
        raise InputError("the data set holds no graph")
    if len(parts) == 1:
        return parts[0]
    graphs, nodes, values = [], 0, 0
    for index, part in enumerate(parts):
        with blaming(f"graph {index}"):
            graphs.append(_unlabelled(part, weighted))
        nodes, values = nodes + graphs[-1].nodes, values + graphs[-1].adjacency.nnz + math.prod(shape_of(part, "x")) + 1
        check_stated("the collection", nodes, "nodes", values)
        if (own := graphs[-1].x.shape[1]) != graphs[0].x.shape[1]:
            raise InputError(f"graph {index} has {own} features, and graph 0 has {graphs[0].x.shape[1]}")
    sizes = np.array([graph.nodes for graph in graphs])
    edges = sp.coo_array(sp.block_diag([graph.adjacency for graph in graphs]))
    joined = {"x": stacked_features([graph.x for graph in graphs]), "edge_index": np.array(edges.coords)}
    joined |= {_WEIGHTS: edges.data} if (edges.data != 1).any() else {}
    labels = [as_array(part["y"], "y") for part in parts if "y" in part]
    if len(labels) == len(parts) and all(y.ndim and len(y) == size > 1 for y, size in zip(labels, sizes, strict=True)):
        # Labels on the nodes: the graphs are the components of one.
        by_node = [key for key in ("y", "split", *_MASKS) if all(key in part for part in parts)]
        return joined | {key: _stacked(_by_item(part, key) for part in parts) for key in by_node}
    if labels and len(labels) < len(parts):
        raise InputError(f"only {len(labels)} of the {len(parts)} graphs have a y")
    joined["node_graph"] = np.repeat(np.arange(len(sizes)), sizes)
    return joined | ({"y": _stacked([y.reshape(1, -1) for y in labels])} if labels else {})


def _by_item(fields: Fields, key: str) -> np.ndarray:
    """What is masked has no label, and is in no part of the split."""
    return as_array(fields[key], key, {"y": np.nan, "split": -1}.get(key, 0))


def _stacked(labels: Iterable[np.ndarray]) -> np.ndarray:
    with refusing("the graphs' y or masks differ in shape", ValueError):
        return np.concatenate(list(labels))


def _unlabelled(fields: Fields, weighted: bool) -> FeatureGraph:
    if "edge_index" not in fields:
        raise InputError(f"it needs an edge_index, and has {listing(fields) or 'nothing'}")
    x, nodes = fields.get("x"), fields.get("num_nodes")
    if x is None and any(key in fields for key in _CSR):
        if missing := [key for key in _CSR if key not in fields]:
            raise InputError(f"its sparse features lack {listing(missing)}")
        with blaming(f"{listing(_CSR)} are not a CSR matrix", ValueError, TypeError):
            x = sp.csr_array(tuple(as_array(fields[key], key) for key in _CSR[:3]), shape=tuple(fields["x_shape"]))
            x.check_format(full_check=True)
    if x is None and nodes is None:
        # Nodes after the last edge show only in the other arrays.
        key = "node_graph" if "node_graph" in fields else "y"
        rows = as_array(fields.get(key, []), key)
        nodes = len(rows) if rows.ndim and len(rows) > 1 else None
    if _WEIGHTS in fields and not weighted:
        warnings.warn(f"the edges count alike here, so {_WEIGHTS} is ignored", stacklevel=2)
    weights = fields.get(_WEIGHTS) if weighted else None
    return feature_graph(x, fields["edge_index"], None if nodes is None else stated_nodes(nodes), weights)


def _from_fields(fields: Fields, weighted: bool) -> FeatureGraph:
    graph = _unlabelled(fields, weighted)
    if not {"x", *_CSR} & fields.keys():
        tables = [key for key in fields if shape_of(fields, key)[:-1] == (graph.nodes,)]
        if unused := [key for key in tables if key not in ("y", "pos", "edge_index", *_MASKS)]:
            warnings.warn(f"the graph has no x, so no features: {listing(unused)} is ignored", stacklevel=2)
    if "node_graph" in fields:
        as_collection(graph, fields["node_graph"])
    elif "y" in fields and _by_item(fields, "y").shape[:1] in ((), (1,)) and graph.nodes > 1:
        as_collection(graph, np.zeros(graph.nodes, int))
    if "y" in fields:
        with_labels(graph, fields["y"])
    if shape_of(fields, "pos") == (graph.nodes, 2) and np.isfinite(places := as_array(fields["pos"])).all():
        graph.places = places
    graph.split = _split(fields, graph.items)
    return graph


def _split(fields: Fields, count: int) -> np.ndarray | None:
    if "split" in fields:
        split = _by_item(fields, "split")
        if split.shape != (count,) or not np.isin(split, (-1, 0, 1, 2)).all():
            raise InputError(
                f"split must hold 0 (train), 1 (validation), 2 (test) or -1 for each of the {count} labels"
            )
        return split.astype(int)
    if not any(key in fields for key in _MASKS):
        return None
    split = np.full(count, -1 if "train_mask" in fields else 0)
    for part, key in reversed(list(enumerate(_MASKS))):
        mask = _by_item(fields, key) if key in fields else np.zeros(count, bool)
        if mask.shape[:1] != (count,):
            raise InputError(f"{key} must have {count} rows, not the shape {list(mask.shape)}")
        # Some data sets have a column for each of several splits.
        split[mask.reshape(count, -1)[:, 0].astype(bool)] = part
    return split if "test_mask" in fields else np.where(split < 0, 2, split)
