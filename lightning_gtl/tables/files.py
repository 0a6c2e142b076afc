"""A DataFrame or a file of any supported kind as a ``Table``."""

import os
from collections.abc import Callable

import pandas as pd

from lightning_gtl.errors import InputError
from lightning_gtl.io.files import existing_file
from lightning_gtl.io.limits import check_table_size, file_kind
from lightning_gtl.tables.cells import text
from lightning_gtl.tables.cleaning import without_blank_rows, without_comments, without_repeated_headers
from lightning_gtl.tables.delimited import read_delimited
from lightning_gtl.tables.parquet import read_parquet
from lightning_gtl.tables.table import Table, Vocabulary


def read_table(source: object, what: str, vocabulary: Vocabulary, warn: Callable[[str], None]) -> Table:
    """Without its titles, comments and repeated headers."""
    table = _read_any(source, what, vocabulary, warn)
    return without_comments(without_repeated_headers(table), warn)


def read_graph_table(source: object, what: str, vocabulary: Vocabulary, warn: Callable[[str], None]) -> Table:
    """Of nodes or edges. A file loses its blank rows too, and a DataFrame none: it may have an edge from u to v."""
    if isinstance(source, pd.DataFrame):
        return _read_any(source, what, vocabulary, warn)
    return without_blank_rows(read_table(source, what, vocabulary, warn))


def _read_any(source: object, what: str, vocabulary: Vocabulary, warn: Callable[[str], None]) -> Table:
    if isinstance(source, pd.DataFrame):
        check_table_size(f"the {what} table", *source.shape)
        return _from_frame(source, vocabulary)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"the {what} must be a DataFrame or a path, not a {type(source).__name__}")
    kind = file_kind(path := existing_file(source, f"the {what} file"))
    if kind == "parquet":
        return _from_frame(read_parquet(path), vocabulary)
    if kind != "xlsx":
        return read_delimited(path, vocabulary)
    from lightning_gtl.tables.workbook import read_workbook  # late, since openpyxl is slow to import

    return read_workbook(path, vocabulary, warn)


def _from_frame(frame: pd.DataFrame, vocabulary: Vocabulary) -> Table:
    names = [text(name) for name in frame.columns]
    index = frame.index
    levels = {}
    for level, name in enumerate(map(text, index.names)):
        values = index.get_level_values(level)
        name = name or ("time" if isinstance(values, pd.DatetimeIndex) else "")
        if name and name not in names and (vocabulary.knows(name) or isinstance(values, pd.DatetimeIndex)):
            levels[name] = values.array
    columns = [*levels.values(), *(column.array for _, column in frame.items())]
    rows = pd.RangeIndex(len(frame)) if levels or index.nlevels > 1 else index
    return Table([*levels, *names], pd.DataFrame(dict(enumerate(columns)), rows, copy=False), "row")
