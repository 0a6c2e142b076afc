"""Result tables as CSV, and a command's other files."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from lightning_gtl.io.files import replacing

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# A text, a table, or a function that writes to a path.
Content: TypeAlias = str | pd.DataFrame | Callable[[Path], object]


def _as_text(label: object) -> str:
    """Keep a spreadsheet from running a user's label as a formula."""
    text = str(label)
    return (
        f"'{text}"
        if text.lstrip(" ").startswith(_FORMULA_STARTS) and pd.isna(pd.to_numeric(text, errors="coerce"))
        else text
    )


def _column(values: pd.Series, exact: bool) -> pa.Array:
    if pd.api.types.is_float_dtype(values) and not exact:
        values = values.astype(np.float32)
    if pd.api.types.is_numeric_dtype(values):
        return pa.array(values, from_pandas=True)
    codes, labels = pd.factorize(values)
    return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), pa.array(map(_as_text, labels), pa.string()))


def write_csv(table: pd.DataFrame, path: Path, exact: tuple[str, ...] = ()) -> None:
    """Through Arrow, which is many times faster than pandas. Only the ``exact`` columns keep double precision."""
    with path.open("wb") as file:
        file.write((",".join(table.columns) + "\n").encode())
        arrow = pa.table({name: _column(values, name in exact) for name, values in table.items()})
        pyarrow.csv.write_csv(arrow, file, pyarrow.csv.WriteOptions(include_header=False, batch_size=2**14))


def write_files(folder: Path, contents: Mapping[str, Content], exact: tuple[str, ...] = ()) -> None:
    """Every file, or none."""
    with ExitStack() as files:
        for name, content in contents.items():
            scratch = files.enter_context(replacing(folder / name))
            if isinstance(content, str):
                scratch.write_text(content, encoding="utf-8")
            elif isinstance(content, pd.DataFrame):
                write_csv(content, scratch, exact)
            else:
                content(scratch)
