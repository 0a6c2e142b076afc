"""Ids, which stay text."""

import re
import unicodedata
import warnings
from collections.abc import Iterable
from decimal import Decimal

import numpy as np
import pandas as pd

from lightning_gtl.errors import listing
from lightning_gtl.tables.cells import labels

WHOLE = r"-?[0-9]+"


def id_text(cell: str) -> str:
    """pandas and NumPy write whole numbers as 7.0 and 7.000e+00."""
    if re.fullmatch(rf"{WHOLE}[.,](0|[0-9]+[eE]\+[0-9]{{2}})", cell):
        number = Decimal(cell.replace(",", "."))
        return str(int(number)) if number == int(number) else cell
    return cell


def id_texts(column: pd.Series) -> np.ndarray:
    found = labels(column)
    return np.array([*map(id_text, found.categories)], object)[found.codes]


def lookalikes(names: Iterable[str], *, any_case: bool = False) -> str:
    """The names that differ only in spaces or Unicode form, with escapes that show how. Ids may differ in case."""
    first: dict[str, str] = {}
    pairs = []
    for name in dict.fromkeys(names):
        key = " ".join(unicodedata.normalize("NFKC", name).split())
        if (other := first.setdefault(key.casefold().rstrip(".") if any_case else key, name)) != name:
            pairs.append(f"{other[:40]!a} and {name[:40]!a}")
    return listing(pairs, 3)


def warn_of_lookalikes(names: Iterable[str], what: str, *, any_case: bool = False) -> None:
    if pairs := lookalikes(names, any_case=any_case):
        warnings.warn(f"{what} {pairs} look alike and count as two: if they are one, spell them alike", stacklevel=2)


def in_natural_order(ids: np.ndarray) -> np.ndarray:
    """The distinct ids: numbers by size, then words."""
    ordered = sorted(pd.unique(ids), key=lambda each: (len(each) if each.isdigit() else np.inf, each))
    return np.array(ordered, object)
