"""A Parquet file, measured first: it stores a repeated value once, so a few bytes can stand for many gigabytes."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import ParquetFile

from lightning_gtl.errors import refusing
from lightning_gtl.io.limits import check_limit, check_table_size, check_unpacked


def read_parquet(path: Path) -> pd.DataFrame:
    with (
        refusing(f"{path} is a damaged or truncated Parquet file", pa.ArrowException, OSError),
        ParquetFile(path) as file,
    ):
        _measure(file, path)
        return file.read().to_pandas(types_mapper={pa.string(): pd.ArrowDtype(pa.string())}.get)


def _measure(file: ParquetFile, path: Path) -> None:
    about = file.metadata
    check_table_size(str(path), about.num_rows, about.num_columns)
    chunks = [about.row_group(at).column(n) for at in range(about.num_row_groups) for n in range(about.num_columns)]
    # A cell may be a list.
    check_limit(str(path), max((chunk.num_values for chunk in chunks), default=0), "rows")
    check_limit(str(path), sum(chunk.num_values for chunk in chunks), "cells")
    check_unpacked(str(path), sum(chunk.total_uncompressed_size for chunk in chunks), path.stat().st_size)
    coded = {chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"}
    coded -= {chunk.path_in_schema for chunk in chunks if not chunk.has_dictionary_page}
    with ParquetFile(path, read_dictionary=list(coded)) as unexpanded:
        texts = unexpanded.read(columns=list(coded))
    parts = [part for column in texts.columns if pa.types.is_dictionary(column.type) for part in column.chunks]
    lengths = (pc.binary_length(part.dictionary).take(part.indices) for part in parts)
    check_limit(f"{path}, unpacked,", sum(pc.sum(each, min_count=0).as_py() for each in lengths), "bytes")
