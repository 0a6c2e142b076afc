"""A DataFrame or a file of any supported kind as a ``Table``."""

from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from lightning_gtl.errors import InputError
from lightning_gtl.io.cells import text
from lightning_gtl.io.files import existing_file
from lightning_gtl.io.limits import check_limit, file_kind
from lightning_gtl.power.readings.delimited import read_delimited
from lightning_gtl.power.readings.settings import Notes
from lightning_gtl.power.readings.tables import Known, Table
from lightning_gtl.power.readings.workbook import read_workbook


def read_table(source: Any, what: str, known: Known, notes: Notes) -> Table:
    """``known`` tells which names a header may have."""
    if isinstance(source, pd.DataFrame):
        _check_shape(f"the {what} table", *source.shape)
        return _from_frame(source, known)
    try:
        path = existing_file(source, f"the {what} file")
    except TypeError:
        raise InputError(f"the {what} must be a DataFrame or a path, not a {type(source).__name__}") from None
    kind = file_kind(path)
    if kind == "parquet":
        return _from_frame(_read_parquet(path), known)
    return read_workbook(path, known, notes) if kind == "xlsx" else read_delimited(path, known)


def _check_shape(subject: str, rows: int, columns: int) -> None:
    check_limit(subject, rows, "rows")
    check_limit(subject, rows * columns, "cells")


def _read_parquet(path: Path) -> pd.DataFrame:
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            _check_shape(str(path), file.metadata.num_rows, file.metadata.num_columns)
            return file.read().to_pandas(types_mapper={pa.string(): pd.ArrowDtype(pa.string())}.get)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is a damaged or truncated Parquet file") from error


def _from_frame(frame: pd.DataFrame, known: Known) -> Table:
    names, index = [text(name) for name in frame.columns], frame.index
    levels = {}
    for level, name in enumerate(map(text, index.names)):
        values = index.get_level_values(level)
        name = name or ("time" if isinstance(values, pd.DatetimeIndex) else "")
        if name and name not in names and (known(name) or isinstance(values, pd.DatetimeIndex)):
            levels[name] = values.array
    columns = [*levels.values(), *(column.array for _, column in frame.items())]
    rows = pd.RangeIndex(len(frame)) if levels or index.nlevels > 1 else index
    return Table([*levels, *names], pd.DataFrame(dict(enumerate(columns)), rows, copy=False), "row")
