"""Result tables as CSV."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# Flows follow from small differences of voltages, so these keep every digit, as does what the user wrote.
_EXACT = ("vm_pu", "va_degree", "value", "time", "start", "end")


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


def write_csv(table: pd.DataFrame, path: Path, exact: tuple[str, ...] = _EXACT) -> None:
    """Through Arrow, which is many times faster than pandas on a year of snapshots."""
    with path.open("wb") as file:
        file.write((",".join(table.columns) + "\n").encode())
        arrow = pa.table({name: _column(values, name in exact) for name, values in table.items()})
        pyarrow.csv.write_csv(arrow, file, pyarrow.csv.WriteOptions(include_header=False, batch_size=2**14))
