"""Cells as labels. The work is done once for each distinct cell, so a long column costs little."""

import re
import unicodedata

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

_MISSING_WORDS = (
    "|-|--|---|\u2013|\u2014|?|.|nan|-nan|nat|na|n/a|n.a.|n.a|n/v|k.a.|<na>|null|(null)|\\n|none|nil|missing|no data|"
    "#n/a|#na|#nv|#value!|#div/0!|#ref!|#num!|#name?|#null!"
)
MISSING = frozenset(_MISSING_WORDS.split("|"))
PADDING = " \0\t\r\n\u00a0\u202f\u2009\u3000\u200b\ufeff"
# Not every "#": an id may begin with one.
COMMENT = re.compile(r"\s*[#%]+(\s|$)")
_NUMERIC = re.compile(r"\W{0,2}\d")
_SAMPLED = 50


def text(cell: object) -> str:
    """Without padding; empty for a gap, and with no decimals on a whole number."""
    if isinstance(cell, str):
        cell = cell.strip(PADDING)
        # A space before a quotation mark hides it from the CSV parser.
        return cell[1:-1].strip(PADDING) if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell
    if pd.isna(cell) is True:
        return ""
    return str(int(cell)) if isinstance(cell, float | np.floating) and float(cell).is_integer() else str(cell)


def folded(label: str) -> str:
    """For comparing labels whatever their letter case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split())


def is_missing(label: str) -> bool:
    return not label or label.lower() in MISSING


def is_numeric(label: str) -> bool:
    """Begins as a number or a date does."""
    return bool(_NUMERIC.match(label))


def holds_text(column: pd.Series) -> bool:
    return column.dtype.kind in "OU"


def is_error(label: str) -> bool:
    """A spreadsheet's error, such as #N/A. As a reading it is a gap, but it never stands for a default."""
    return label.startswith("#") and is_missing(label)


def recoded(codes: np.ndarray, names: ArrayLike) -> pd.Categorical:
    """``names[codes]``, where names may repeat."""
    merged, distinct = pd.factorize(np.asarray(names, dtype=object))
    return pd.Categorical.from_codes(merged.astype(np.int32)[codes], pd.Index(distinct, dtype=object), validate=False)


def labels(column: pd.Series) -> pd.Categorical:
    """Each cell's ``text``."""
    try:
        codes, distinct = pd.factorize(column)
    except (TypeError, NotImplementedError):
        codes, distinct = pd.factorize(column.map(text))
    return recoded(codes, [*map(text, distinct.tolist()), ""])


def sample(column: pd.Series) -> list[str]:
    """Cells from the top and from all along a column, without the gaps, to judge it by."""
    rows = np.unique(np.r_[: min(len(column), _SAMPLED), : len(column) : max(1, len(column) // _SAMPLED)])
    return [cell for cell in map(text, column.iloc[rows].tolist()) if not is_missing(cell)]


def combinations(keys: pd.DataFrame) -> tuple[np.ndarray, list[dict[str, str]]]:
    """The distinct rows of categorical columns, and which of them each row is."""
    codes = np.zeros(len(keys), dtype=np.int64)
    for _, column in keys.items():
        codes = pd.factorize(codes * len(column.cat.categories) + column.cat.codes.to_numpy())[0]
    example = np.empty(codes.max(initial=-1) + 1, dtype=np.int64)
    example[codes] = np.arange(len(codes))
    columns = {name: column.iloc[example].tolist() for name, column in keys.items()}
    return codes, [{name: cells[index] for name, cells in columns.items()} for index in range(len(example))]
