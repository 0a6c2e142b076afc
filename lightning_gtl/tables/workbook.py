"""The sheets of an xlsx file.

Through openpyxl, since python-calamine shows no formulas, and so gives a gap or a 0 for one that was never calculated.
"""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

import pandas as pd
from openpyxl.reader.excel import ExcelReader, ReadOnlyWorksheet, load_workbook
from openpyxl.utils import column_index_from_string

from lightning_gtl.errors import InputError, listing
from lightning_gtl.io.limits import check_limit, check_table_size
from lightning_gtl.io.silence import silenced
from lightning_gtl.tables.table import HEAD, Table, Vocabulary

Rows = list[list[object]]
_MERGED_DOWN = re.compile(rb'mergeCell ref="([A-Z]{1,3})(\d+):\1(\d+)"')
_NO_RESULT = re.compile(rb'(?<!t="str")><f>[^<]*</f>(?:<v ?/>|<v></v>|</c>)')


def read_workbook(path: Path, vocabulary: Vocabulary, warn: Callable[[str], None]) -> Table:
    """The sheet with the most known columns, and below it every other sheet with the same header."""
    try:
        with silenced():
            sheets = {name: (rows, vocabulary.find_header(rows[:HEAD])) for name, rows in _sheets(path)}
    except InputError:
        raise
    except Exception as error:  # openpyxl raises many types on a damaged file
        raise InputError(f"{path} is not a readable workbook: {str(error)[:200]}") from error
    sheets = {name: (rows, header) for name, (rows, header) in sheets.items() if header.names}
    if not sheets:
        raise InputError(f"{path} is empty")
    names = max((header for _, header in sheets.values()), key=lambda header: header.known).names
    parts = {}
    for name, (rows, header) in sheets.items():
        if sorted(filter(None, header.names)) == sorted(filter(None, names)):
            body = pd.DataFrame(rows[header.rows :], range(header.rows + 1, len(rows) + 1), dtype=object)
            order = [header.names.index(each) if each else -1 for each in names]
            body = body.reindex(columns=range(len(names)) if header.names == names else order)
            parts[name] = body.set_axis(range(len(names)), axis=1)
    if skipped := [name for name in sheets if name not in parts]:
        warn(f"ignored the sheet {listing(skipped)}, whose columns are not those of {next(iter(parts))}")
    if len(parts) > 1:
        parts = {name: part.set_axis(part.index.astype(str) + f" of {name}") for name, part in parts.items()}
    return Table(names, pd.concat([part.astype(object) for part in parts.values()]), "row")


def check_cells(path: Path) -> None:
    """For a reader that fills each sheet up to its last cell, however far out that is."""
    with path.open("rb") as file:
        cells = 0
        for sheet in load_workbook(file, read_only=True).worksheets:
            check_limit(str(path), cells := cells + _extent(_rows(sheet, path)), "cells")


def _sheets(path: Path) -> Iterator[tuple[str, Rows]]:
    with path.open("rb") as file:
        reader = ExcelReader(file, read_only=True, data_only=True)
        reader.read()
        members = {sheet.name: relation.target for sheet, relation in reader.parser.find_sheets()}
        # XlsxWriter stores 0 for every formula, and asks Excel to calculate them.
        zeros = b'fullCalcOnLoad="1"' in reader.archive.read("xl/workbook.xml")
        before = 0
        for sheet in reader.wb.worksheets:
            rows = _rows(sheet, path)
            xml = reader.archive.read(members[sheet.title])
            check_limit(str(path), before := before + _extent(rows), "cells")
            # A formula that was never calculated is kept as text, and so is not mistaken for a gap or a 0.
            if _NO_RESULT.search(xml) or (zeros and b"</f><v>0</v>" in xml):
                formulas = _rows(load_workbook(file, read_only=True)[sheet.title], path)
                for cells, written in zip(rows, formulas, strict=True):
                    pairs = zip(cells, written, strict=True)
                    cells[:] = (other if cell is None or (zeros and cell == 0) else cell for cell, other in pairs)
            _fill_merged(rows, xml, path)
            yield sheet.title, rows


def _rows(sheet: ReadOnlyWorksheet, path: Path) -> Rows:
    # Some writers state a wrong size, which would cut the sheet short.
    sheet.reset_dimensions()
    rows, width = [], 1
    for row in sheet.iter_rows(values_only=True):
        rows.append(list(row))
        check_table_size(str(path), len(rows), width := max(width, len(row)))
    return rows


def _extent(rows: Rows) -> int:
    return len(rows) * max(map(len, rows), default=0)


def _fill_merged(rows: Rows, xml: bytes, path: Path) -> None:
    """The streaming reader knows nothing of merged cells, and pandas merges repeated times."""
    filled = 0
    for letters, top, bottom in _MERGED_DOWN.findall(xml):
        column = column_index_from_string(letters.decode())
        span = rows[int(top) - 1 : int(bottom)]
        check_limit(str(path), filled := filled + len(span) * column, "cells")
        for cells in span:
            cells += [None] * (column - len(cells))
            cells[column - 1] = span[0][column - 1]
