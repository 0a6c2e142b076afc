"""The numbers of many columns at once. Each distinct cell is parsed once, however wide the table is."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from lightning_gtl.domains.sensors.readers.headers import Reading
from lightning_gtl.errors import InputError
from lightning_gtl.tables.numerals import read_numbers, report_unreadable
from lightning_gtl.tables.table import Table

_SENTINELS = (-99, -999, -9999, -99999, -999.9, -9999.9)


@dataclass
class _Distinct(Table):
    """The distinct cells of some columns of ``whole``."""

    whole: Table
    columns: list[int]
    codes: np.ndarray  # [columns, rows]

    def where(self, position: int) -> str:
        column, row = np.unravel_index((self.codes == position).argmax(), self.codes.shape)
        return f"{self.whole.where(int(row))}, under {self.whole.names[self.columns[column]][:40]},"


def values_in(table: Table, columns: list[int], reading: Reading) -> np.ndarray:
    """[rows, columns], NaN for a gap."""
    kinds = {dtype.kind for dtype in table.cells.dtypes.iloc[columns]}
    if kinds <= set("iuf"):
        values = table.cells[columns].to_numpy(float, na_value=np.nan, copy=True)
    else:
        if kinds == {"U"}:
            arrays = (table.cells[at].array.__arrow_array__() for at in columns)
            stacked = pa.chunked_array([chunk for array in arrays for chunk in array.chunks], pa.string())
            codes, distinct = pd.factorize(pd.arrays.ArrowExtensionArray(stacked))
        else:
            codes, distinct = pd.factorize(table.cells[columns].to_numpy(object).T.ravel())
        codes = codes.reshape(len(columns), -1)
        values = _parsed(_Distinct(["the value"], pd.DataFrame({0: distinct}), "", table, columns, codes), reading).T
    if (infinite := np.isinf(values)).any():
        row, column = np.unravel_index(infinite.argmax(), values.shape)
        raise InputError(f"{table.names[columns[column]]} in {table.where(int(row))} is infinite: leave a gap empty")
    values[np.isin(values, reading.missing)] = np.nan
    lowest = np.fmin.reduce(values, axis=None, initial=np.inf)
    if lowest in _SENTINELS:
        reading.warn(f"{lowest:g} is read as a value: if it stands for a gap, give --missing={lowest:g}")
    return values


def _parsed(distinct: _Distinct, reading: Reading) -> np.ndarray:
    numbers = read_numbers(distinct, {0: False}, reading.decimal)[0]
    if numbers.unreadable.any():
        repeats = np.bincount(distinct.codes[distinct.codes >= 0], minlength=len(numbers.values))
        report_unreadable(distinct, 0, numbers, reading.warn, repeats)
    return np.r_[numbers.values, np.nan][distinct.codes]
