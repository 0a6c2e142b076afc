"""The numbers of many columns at once. Each distinct cell is parsed once, however wide the table is."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from lightning_gtl.domains.sensors.readers.averaging import Cells
from lightning_gtl.domains.sensors.readers.headers import Reading
from lightning_gtl.errors import InputError
from lightning_gtl.tables.cells import text
from lightning_gtl.tables.numerals import read_numbers, report_unreadable
from lightning_gtl.tables.table import Table

_SENTINELS = (-99, -999, -9999, -99999, -999.9, -9999.9)
BOUND = "^([<\u2264\uff1c>\u2265\uff1e])=?\\s*(\\W?\\d.*)$"
# Not ND, which may mean no data.
_NO_LIMIT = r"(<|below|b)\s*(lod|loq|m?dl|rl|nwg|bg|detection( limit)?)|not detected|non-?detect"


@dataclass
class _Distinct(Table):
    """The distinct cells of some columns of ``whole``."""

    whole: Table
    columns: list[int]
    codes: np.ndarray  # [columns, rows]

    def where(self, position: int) -> str:
        column, row = np.unravel_index((self.codes == position).argmax(), self.codes.shape)
        return f"{self.whole.where(int(row))}, under {self.whole.names[self.columns[column]][:40]},"


def values_in(table: Table, columns: list[int], reading: Reading) -> Cells:
    """[rows, columns], NaN for a gap."""
    kinds = {dtype.kind for dtype in table.cells.dtypes.iloc[columns]}
    if kinds <= set("iuf"):
        values = table.cells[columns].to_numpy(float, na_value=np.nan, copy=True)
        below_limit = np.zeros(values.shape, np.int8)
    else:
        if kinds == {"U"}:
            arrays = (table.cells[at].array.__arrow_array__() for at in columns)
            stacked = pa.chunked_array([chunk for array in arrays for chunk in array.chunks], pa.string())
            codes, distinct = pd.factorize(pd.arrays.ArrowExtensionArray(stacked))
        else:
            codes, distinct = pd.factorize(table.cells[columns].to_numpy(object).T.ravel())
        codes = codes.reshape(len(columns), -1)
        cells = _parsed(_Distinct(["the value"], pd.DataFrame({0: distinct}), "", table, columns, codes), reading)
        values, below_limit = cells.values.T, cells.below_limit.T
    if (infinite := np.isinf(values)).any():
        row, column = np.unravel_index(infinite.argmax(), values.shape)
        raise InputError(f"{table.names[columns[column]]} in {table.where(int(row))} is infinite: leave a gap empty")
    values[np.isin(values, reading.missing)] = np.nan
    lowest = np.fmin.reduce(values, axis=None, initial=np.inf)
    if lowest in _SENTINELS:
        reading.warn(f"{lowest:g} is read as a value: if it stands for a gap, give --missing={lowest:g}")
    return Cells(values, below_limit)


def with_limits(frame: pd.DataFrame, reading: Reading) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """A DataFrame's values, and their ``below_limit`` if it has text such as <0.7."""
    texts = pd.Series(pd.unique(frame.select_dtypes(["object", "string"]).to_numpy(object).ravel()), dtype=object)
    if not texts.map(text).astype(object).str.match(BOUND).any():
        return frame, None
    table = Table([*map(text, frame.columns.map(str))], frame.set_axis(range(frame.shape[1]), axis=1), "row")
    values, below_limit = values_in(table, [*table.cells], reading)
    return pd.DataFrame(values, frame.index, frame.columns), pd.DataFrame(below_limit, frame.index, frame.columns)


def _parsed(distinct: _Distinct, reading: Reading) -> Cells:
    numbers = read_numbers(distinct, {0: False}, reading.decimal)[0]
    below_limit = np.zeros(len(numbers.values) + 1, np.int8)
    words = distinct.cells[0][numbers.unreadable].map(text).astype(object)
    if len(bounds := words.str.extract(BOUND).dropna()):
        below_limit[bounds.index] = np.where(bounds[0].isin([*"<\u2264\uff1c"]), 1, -1)
        cells = distinct.cells[0].astype(object).mask(below_limit[:-1] != 0, bounds[1])
        numbers = read_numbers(replace(distinct, cells=cells.to_frame(0)), {0: False}, reading.decimal)[0]
        reading.say("a reading with < or > is taken as a bound, as at a detection limit")
    if len(unstated := words[words.str.fullmatch(_NO_LIMIT, case=False)]):
        raise InputError(
            f"the value in {distinct.where(unstated.index[0])} is {unstated.iloc[0]!r}, which states no detection "
            "limit: write the limit, as in <0.5, or for a gap leave the cell empty"
        )
    if numbers.unreadable.any():
        repeats = np.bincount(distinct.codes[distinct.codes >= 0], minlength=len(numbers.values))
        report_unreadable(distinct, 0, numbers, reading.warn, repeats)
    return Cells(np.r_[numbers.values, np.nan][distinct.codes], below_limit[distinct.codes])
