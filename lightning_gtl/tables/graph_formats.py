"""Matrix Market, GraphML and networkx's edge lists, as tables of their edges and nodes."""

import io
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse as sp

from lightning_gtl.errors import InputError, blaming
from lightning_gtl.io.limits import check_limit, check_stated, check_table_size, file_kind
from lightning_gtl.io.text import read_text

_SNIFFED = 4096
_MATRIX_MARKET = re.compile(rb"(?i)\W*%MatrixMarket +matrix")
_GRAPHML = re.compile(rb"(?s)\W*<.*\bgraphml\b")
# After any comments, two ids and a dict of attributes.
_NETWORKX = re.compile(rb"(?:#.*\n|\s)*[^\s,#]+([ ,\t])[^\s,]+\1\{(\}|')")
# networkx writes NumPy's numbers in a way that it cannot read.
_NUMPY_SCALAR = re.compile(r"np\.(?:float|u?int)\d+\(([^()]*)\)")


@dataclass
class GraphTables:
    """An undirected edge is listed both ways, and a node without edges as an edge to itself."""

    edges: pd.DataFrame
    nodes: pd.DataFrame | None = None  # if they have attributes


def read_graph_format(path: Path) -> GraphTables | None:
    """None if the file has none of these formats."""
    if file_kind(path) != "text":
        return None
    with path.open("rb") as file:
        start = file.read(_SNIFFED).replace(b"\0", b"")
    if _MATRIX_MARKET.match(start):
        with blaming("as Matrix Market", ValueError, OverflowError, RuntimeError):
            return _matrix_market(read_text(path))
    if _GRAPHML.match(start):
        with blaming("as GraphML", Exception):  # networkx raises many types on a damaged file
            return _graphml(read_text(path).strip())
    if found := _NETWORKX.match(start):
        with blaming("as an edge list of networkx", Exception):
            return _edge_list(read_text(path), found[1].decode())
    return None


def _matrix_market(content: str) -> GraphTables:
    """Nodes count from 1, as in the file. A row receives."""
    check_limit("the matrix", max(content.count("\n"), content.count("\r")), "rows")
    banner, *lines = filter(None, map(str.strip, content.splitlines()))
    lines = [line for line in lines if not line.startswith("%")]
    raw = "\n".join([banner, *lines, ""]).encode()
    nodes, columns, entries, layout, field, symmetry = scipy.io.mminfo(io.BytesIO(raw))
    if nodes != columns or field == "complex":
        raise InputError(f"the matrix must be square and real, not {field} and {nodes} by {columns}")
    check_stated("the matrix", nodes, "nodes", entries)
    if layout == "array" and symmetry != "general":
        entries = nodes * (nodes + (-1 if symmetry == "skew-symmetric" else 1)) // 2
    # SciPy trusts the stated sizes, and may end the process if they are wrong or a line has a NUL.
    if not entries or entries != len(lines) - 1 or b"\0" in raw:
        raise InputError(f"it is empty or damaged: it states {entries:,} entries, and has {len(lines) - 1:,}")
    matrix = sp.coo_array(scipy.io.mmread(io.BytesIO(raw), spmatrix=False))
    matrix.sum_duplicates()
    edges = pd.DataFrame({"source": matrix.col + 1, "target": matrix.row + 1})
    if field != "pattern":
        edges["weight"] = matrix.data
    return GraphTables(_with_isolated(edges, pd.Index(np.arange(1, nodes + 1))))


def _graphml(content: str) -> GraphTables:
    import networkx as nx  # late, since it is slow to import

    if "<!ENTITY" in content:
        raise InputError("it defines XML entities, which are never expanded: save it without them")
    if len(re.findall(r"<graph[\s>]", content)) > 1:
        raise InputError("it holds several graphs: save each to a file of its own")
    check_limit("the graph", content.count("<node"), "nodes")
    check_limit("the graph", content.count("<edge"), "rows")
    graph = nx.parse_graphml(content)
    edges = _edges([*graph.edges(data=True)], graph.graph["edge_default"]).drop(columns="id", errors="ignore")
    if not graph.is_directed():
        edges = pd.concat([edges, edges.rename(columns={"source": "target", "target": "source"})])
    nodes = _attributes([own for _, own in graph.nodes(data=True)], graph.graph["node_default"])
    listed = nodes.assign(id=list(graph)) if len(nodes.columns) else None
    return GraphTables(_with_isolated(edges, pd.Index(list(graph))), listed)


def _edge_list(content: str, separator: str) -> GraphTables:
    import networkx as nx

    check_limit("the edge list", content.count("\n"), "rows")
    lines = [line for line in _NUMPY_SCALAR.sub(r"\1", content).splitlines() if line.strip()]
    graph = nx.parse_edgelist(lines, delimiter="," if separator == "," else None, create_using=nx.MultiDiGraph)
    return GraphTables(_edges([*graph.edges(data=True)], {}))


def _edges(edges: list[tuple[str, str, dict]], defaults: dict) -> pd.DataFrame:
    """As in networkx, an edge that states no weight has 1."""
    table = _attributes([own for _, _, own in edges], defaults).fillna({"weight": 1})
    return table.assign(source=[edge[0] for edge in edges], target=[edge[1] for edge in edges])


def _attributes(rows: list[dict], defaults: dict) -> pd.DataFrame:
    check_table_size("the table of attributes", len(rows), len(set(defaults).union(*rows)))
    return pd.DataFrame([defaults | row for row in rows], range(len(rows)))


def _with_isolated(edges: pd.DataFrame, ids: pd.Index) -> pd.DataFrame:
    if len(isolated := ids[~ids.isin(edges["source"]) & ~ids.isin(edges["target"])]):
        loops = pd.DataFrame(dict.fromkeys(edges, 0) | {"source": isolated, "target": isolated})
        edges = pd.concat([edges, loops]) if len(edges) else loops
    return edges.set_axis(range(1, len(edges) + 1))
