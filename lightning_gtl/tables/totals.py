"""Rows that a spreadsheet adds below a table."""

import re

import numpy as np

from lightning_gtl.tables.cells import folded

_WORDS = (
    r"((grand|sub|overall)[ -]?)?totals?|sum|sums|average|avg|mean|(gesamt|zwischen)?summe|(ins)?gesamt|"
    r"(gesamt)?ergebnis|mittelwert|total g[eé]n[eé]ral|total general|totale|totaal|suma|somme|somma|moyenne|[σ∑]"  # noqa: RUF001
)
_TOTAL = re.compile(rf"({_WORDS}|all)( (of )?(all )?(sensors|meters))?:? ?([\[(].*[\])])? ?[:=]?")
_FEWEST_SUMMANDS = 2


def is_total(label: str) -> bool:
    """Also as in "Total:", "Total (3 people)" and "Sum of all meters [kWh]"."""
    return bool(_TOTAL.fullmatch(folded(label)))


def sums_the_rest(row: np.ndarray, rest: np.ndarray) -> bool:
    """Whether each number of ``row`` is its column's sum, as far as printed digits tell."""
    given = ~np.isnan(row)
    telling = (np.count_nonzero(np.nan_to_num(rest), axis=0) >= _FEWEST_SUMMANDS) & given & (row != 0)
    return bool(telling.any() and np.allclose(row[given], np.nansum(rest[:, given], axis=0), rtol=1e-3))
