"""A graph of sensors, and which of its nodes a user's labels mean."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp

from lightning_gtl.errors import InputError, listing
from lightning_gtl.tables.cells import text


@dataclass(frozen=True)
class Network:
    operator: sp.csr_array
    positions: np.ndarray | None = None
    ids: pd.Index | None = None
    ordered: bool = True  # whether the user has stated the nodes' order, which an edge list of ids does not
    name: str = ""
    degrees: np.ndarray | None = None  # the latitudes and longitudes of which the positions are a projection
    covariates: pd.DataFrame | None = None  # from the table of coordinates

    @property
    def nodes(self) -> int:
        return self.operator.shape[0]

    @property
    def sensors(self) -> pd.Index:
        return pd.RangeIndex(self.nodes) if self.ids is None else self.ids

    def is_named_by(self, labels: pd.Index) -> bool:
        """Whether ``labels`` are ids for a graph that has none, one for each node in its order."""
        if self.ids is not None or len(labels) != self.nodes:
            return False
        numbered = find(self.sensors, labels) >= 0
        if numbered.all():
            return False
        return 2 * numbered.sum() < self.nodes or (_texts(labels) == _texts(self.sensors + 1)).all()

    def nodes_of(self, labels: pd.Index, what: str) -> np.ndarray:
        nodes = find(self.sensors, labels)
        if (nodes < 0).any():
            raise InputError(self.lacks(labels[nodes < 0], what))
        refuse_repeats(labels, nodes, what)
        return nodes

    def lacks(self, labels: Iterable[object], what: str) -> str:
        known = f"its sensors are {listing(self.sensors, 3)}"
        if not self.ordered:
            known += ". List a sensor without edges as an edge to itself"
        if self.ids is None:
            known = (
                f"it has no ids, so give node numbers from 0 to {self.nodes - 1}, or a column for each node in order"
            )
        return f"the graph lacks the sensor {listing(labels)} of {what}: {known}"


def refuse_repeats(labels: pd.Index, keys: np.ndarray | pd.Index, what: str) -> None:
    if (twice := pd.Index(keys).duplicated()).any():
        raise InputError(f"the sensor {listing(labels[twice].unique())} is in {what} twice")


def find(ids: pd.Index, labels: pd.Index) -> np.ndarray:
    """Each label's place among distinct ids, or -1. The number 7 is the text "7", and is not "007"."""
    places = ids.get_indexer(labels)
    if (places < 0).any() and not (ids.dtype.kind in "iu" and labels.dtype.kind in "iu"):
        texts = pd.Series(np.arange(len(ids)), _texts(ids))
        places = texts[~texts.index.duplicated()].reindex(_texts(labels), fill_value=-1).to_numpy()
    return places


def _texts(labels: pd.Index) -> pd.Index:
    return labels.astype(str) if labels.dtype.kind in "iu" else pd.Index([*map(text, labels)], dtype=object)
