"""The ``Network`` of whatever a user calls a graph."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from lightning_gtl.data.graph import Matrix, Structure, as_array, checked_operator
from lightning_gtl.data.sensors.arrays import checked_positions
from lightning_gtl.data.sensors.network import Network, refuse_repeats
from lightning_gtl.data.sources import read_fields
from lightning_gtl.errors import InputError
from lightning_gtl.io.graph_files import Fields, fields_of


def network_of(graph: Matrix | object, with_positions: bool = True) -> Network:
    if isinstance(graph, Network):
        return graph
    if isinstance(graph, Structure):
        return Network(graph.operator, name=graph.name)
    if (fields := fields_of(graph)) is not None:
        return network_in(fields, Path(graph).stem if isinstance(graph, str | os.PathLike) else "", with_positions)
    return Network(checked_operator(graph))


def network_in(fields: Fields, name: str, with_positions: bool = True) -> Network:
    """Of an .npz file's, a mapping's or a ``Data`` object's arrays."""
    positions = fields.get("positions", fields.get("pos"))
    # An edge_index does not show the last nodes if they are isolated.
    counts = [*np.shape(fields.get("values", 0))[1:2], *np.shape(fields.get("ids", 0))[:1], *np.shape(positions)[:1]]
    counted = {"num_nodes": counts[0]} if counts else {}
    found, name = read_fields({"name": name, **counted, **fields})
    operator, ids = checked_operator(found["operator"]), None
    if "ids" in fields:
        if (given := as_array(fields["ids"])).shape != operator.shape[:1]:
            raise InputError(f"ids must be of shape {operator.shape[:1]}, one for each node, not {given.shape}")
        refuse_repeats(ids := pd.Index(given.astype(str) if given.dtype.kind == "S" else given), ids, "the ids")
    network = Network(operator, None, ids, name=name)
    # PyTorch Geometric's pos may be an embedding of any width.
    is_embedding = "positions" not in fields and np.shape(positions)[1:] > (3,)
    if positions is None or is_embedding or not with_positions:
        return network
    return Network(operator, checked_positions(positions, network), ids, name=name)
