"""A file that lists some of a network's nodes."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd

from lightning_gtl.domains.sensors.readers.headers import Reading
from lightning_gtl.domains.sensors.readers.network import Network
from lightning_gtl.errors import InputError, blaming
from lightning_gtl.tables.files import read_graph_table
from lightning_gtl.tables.ids import id_texts
from lightning_gtl.tables.table import Header, Vocabulary


class _IdVocabulary(Vocabulary):
    needs_header: ClassVar[bool] = False

    def find_names(self, rows: Sequence[Sequence[object]]) -> Header:
        header = super().find_names(rows)
        return header if header.known else Header([""] * max(map(len, rows), default=0), 0, 0)


def listed_nodes(path: Path, network: Network, reading: Reading, what: str) -> np.ndarray:
    """Those in a table's column of sensors or, if no header names one, in all its cells."""
    with blaming(path):
        table = read_graph_table(path, what, _IdVocabulary(reading.roles.knows(["sensor"])), reading.warn)
        columns = [*reading.roles.find(table.names, ["sensor"]).values()] or table.cells.columns
        ids = pd.Index([each for column in columns for each in id_texts(table.cells[column]) if each]).unique()
        if ids.empty:
            raise InputError("it lists no node")
        return network.nodes_of(ids, f"the {what}")
