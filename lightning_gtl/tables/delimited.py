"""CSV and its kin, through Arrow's parser. Every cell stays text."""

import csv
import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from lightning_gtl.errors import InputError, refusing
from lightning_gtl.io.limits import check_limit
from lightning_gtl.io.text import read_text
from lightning_gtl.tables.cells import COMMENT, text
from lightning_gtl.tables.table import HEAD, Header, Table, Vocabulary

_BLOCK = 2**23
# Where spaces align the columns: quoted cells, which stay; then comment lines, and the spaces that separate nothing.
_ALIGNMENT = re.compile(rb'("[^"\r\n]*")|(?<![^\r\n])(?: *[#%]+ [^\r\n]*| +)| +(?![^ \r\n])')


def read_delimited(path: Path, vocabulary: Vocabulary) -> Table:
    raw = read_text(path).encode()
    lines = max(raw.count(b"\n"), raw.count(b"\r"))
    check_limit(str(path), lines - 1, "rows")
    separator = _separator([line.decode(errors="replace") for line in _head(raw)], vocabulary)
    if separator == " ":
        raw = _ALIGNMENT.sub(rb"\1", raw)
    head = _head(raw)
    header, skipped = _header([line.decode(errors="replace") for line in head], separator, vocabulary)
    if not header.names:
        raise InputError(f"{path} is empty")
    check_limit(str(path), lines * len(header.names), "cells")
    body = pa.py_buffer(raw)[min(sum(map(len, head[:skipped])), len(raw)) :]
    if (vocabulary.needs_header and not header.known) or not body.size:
        return Table(header.names, pd.DataFrame(columns=range(len(header.names))), "line")
    with refusing(f"{path} is not a table, or has a quotation mark that is never closed", pa.ArrowInvalid, csv.Error):
        cells = _cells(body, separator, len(header.names), skipped + 1)
    if len(cells) < lines - skipped + (raw[-1:] not in b"\r\n"):
        _refuse_swallowed_rows(cells, separator)
    return Table(header.names, cells, "line")


def _head(raw: bytes) -> list[bytes]:
    return b"\n".join([*raw[:_BLOCK].split(b"\n", HEAD)[:HEAD], b""]).splitlines(keepends=True)[:HEAD]


def _separator(lines: list[str], vocabulary: Vocabulary) -> str:
    """The one that shows the best header; failing that, the first that the most lines have, if half do."""
    filled = [line.strip() for line in lines if line.strip() and not COMMENT.match(line)]

    def fit(separator: str) -> tuple[int, int, int]:
        header = _header(lines, separator, vocabulary)[0]
        having = sum(separator in line for line in filled)
        return header.known, header.known and len(header.names), having if 2 * having > len(filled) else 0

    fits = {separator: fit(separator) for separator in vocabulary.separators}
    best = max(fits, key=fits.__getitem__)
    if any(fits[best]):
        return best
    # Spaces split any title into words, so they need the header in the first line. Single letters may be ids.
    first = _header(filled[:1], " ", vocabulary)[0]
    is_worded = len(first.names) > 1 and max(map(len, first.names)) > 1
    return " " if is_worded and 0 < first.known == _header(filled, " ", vocabulary)[0].known else best


def _header(lines: list[str], separator: str, vocabulary: Vocabulary) -> tuple[Header, int]:
    """The header, and the number of its last line."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = []
    ends = [0]
    with suppress(csv.Error):
        for row in reader:
            rows.append(row)
            ends.append(reader.line_num)
    header = vocabulary.find_header(rows)
    return header, ends[header.rows]


def _cells(body: pa.Buffer, separator: str, width: int, first: int) -> pd.DataFrame:
    uneven: dict[int, str] = {}

    def put_aside(row: pyarrow.csv.InvalidRow) -> str:
        uneven[row.number - 1] = row.text
        return "skip"

    names = [str(position) for position in range(width)]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(body),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=_BLOCK),
        pyarrow.csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=put_aside
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    if uneven:
        rows = [_fitted(line, separator, width, first + number) for number, line in uneven.items()]
        extra = pa.table([pa.array(column, pa.string()) for column in zip(*rows, strict=True)], names)
        numbers = np.r_[np.delete(np.arange(len(table) + len(uneven)), list(uneven)), list(uneven)]
        table = pa.concat_tables([table, extra]).take(np.argsort(numbers, kind="stable"))
    cells = table.to_pandas(types_mapper=pd.ArrowDtype).set_axis(range(width), axis=1)
    cells.index += first
    return cells


def _fitted(line: str, separator: str, width: int, number: int) -> list[str]:
    """A row with too few or too many cells."""
    is_comment = line.startswith("#") or COMMENT.match(line)
    cells = [] if is_comment else next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    if any(map(text, cells[width:])):
        hint = ": with decimal commas, separate the cells by semicolons" if separator == "," else ""
        raise InputError(f"line {number} has {len(cells)} cells, and the header has {width}{hint}")
    return cells[:width] + [""] * (width - len(cells))


def _refuse_swallowed_rows(cells: pd.DataFrame, separator: str) -> None:
    """A cell may hold a line break, but not a whole row."""
    row = rf"[\r\n]([^\r\n{separator}]*[{separator}]){{{min(max(cells.shape[1] - 1, 1), 100)}}}"
    for _, column in cells.items():
        if (first := pc.index(pc.match_substring_regex(pa.array(column), row), True).as_py()) >= 0:
            raise InputError(f"line {cells.index[first]} opens a quotation mark that it does not close")
