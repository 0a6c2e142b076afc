"""Edge lists of sensors, with weights or distances."""

import pandas as pd
import scipy.sparse as sp

from lightning_gtl.domains.sensors.readers.headers import Reading
from lightning_gtl.domains.sensors.readers.network import Network, find
from lightning_gtl.domains.sensors.readers.places import closeness
from lightning_gtl.errors import InputError
from lightning_gtl.tables.edge_lists import EdgeList
from lightning_gtl.tables.ids import in_natural_order, warn_of_lookalikes

SIZE_ROLES = ("weight", "distance")


def edge_network(listed: EdgeList, reading: Reading) -> Network:
    ends = listed.checked_ends(None, reading, ": to use one, give --column weight= or distance=")
    table, columns = listed.table, listed.columns
    ids = pd.Index(in_natural_order(ends.ravel()))
    warn_of_lookalikes(ids, "the edge list's ids")
    edges = pd.DataFrame({"source": ids.get_indexer(ends[:, 0]), "target": ids.get_indexer(ends[:, 1]), "size": 1.0})
    for role in columns.keys() & SIZE_ROLES:
        edges["size"] = listed.numbers(role, reading.decimal, signed=role == "weight")
    if reading.undirected:
        edges = pd.concat([edges, edges.rename(columns={"source": "target", "target": "source"})])
    edges = edges.drop_duplicates()
    if len(twice := edges[edges.duplicated(["source", "target"])]):
        source, target = ids[twice[["source", "target"]].iloc[0]]
        where = table.where(twice.index[0])
        raise InputError(f"{where} gives the edge from {source} to {target} a second, different value")
    weights = edges["size"].to_numpy()
    if "distance" in columns:
        name = table.names[columns["distance"]] or "distance"
        reading.say(f"the edges' {name} d gives the weights exp(-(d / median d)^2)")
        weights = closeness(weights)
    operator = sp.csr_array((weights, (edges["target"], edges["source"])), shape=(len(ids), len(ids)))
    if (operator != operator.T).nnz:
        reading.say("the graph is directed, from source to target: if each edge goes both ways, give --undirected")
    if all(table.cells[columns[end]].dtype.kind in "iu" for end in ("source", "target")):
        ids = ids.astype(int)
    counted = (find(pd.RangeIndex(start, start + len(ids)), ids) >= 0 for start in (0, 1))
    return Network(operator, ids=ids, ordered=any(each.all() for each in counted))
