"""Several rows for one time and sensor, as from two instruments at a site."""

import numpy as np
import pandas as pd

from lightning_gtl.domains.sensors.readers.headers import Reading
from lightning_gtl.errors import InputError
from lightning_gtl.tables.cells import labels
from lightning_gtl.tables.cleaning import is_unnamed
from lightning_gtl.tables.table import Table

# Instruments of one quantity differ by less than this share of the readings' standard deviation.
_MOST_DISAGREEMENT = 0.5


def instruments_of(
    table: Table, values: np.ndarray, cell: np.ndarray, others: list[int], reading: Reading
) -> np.ndarray | None:
    """Each row's instrument, if one of the ``others`` columns tells apart rows whose values [rows, channels] differ.

    ``cell`` numbers the pairs of a time and a sensor, and is negative for none.
    """
    shared = (cell >= 0) & pd.Index(cell).duplicated(keep=False)
    rows = pd.DataFrame(values[shared])
    clashes = (rows.groupby(cell[shared]).nunique() > 1).any(axis=1)
    if not clashes.any():
        return None
    named = reading.roles.find(table.names, ["instrument"]).get("instrument")
    for column in sorted(others, key=lambda at: at != named):
        by_instrument = rows.groupby([cell[shared], labels(table.cells[column]).codes[shared]])
        name = table.names[column]
        if is_unnamed(name) or (by_instrument.nunique() > 1).any(axis=None):
            continue
        by_site = by_instrument.first().groupby(level=0)
        agree = not (by_site.std().median() > _MOST_DISAGREEMENT * pd.DataFrame(values).std()).any()
        if column != named or not (agree or reading.roles.is_stated("instrument")):
            raise InputError(
                f"{table.where_all(cell == clashes.idxmax())} give one sensor several values at one time, and differ "
                f"in {name}: keep one kind of row, or to average them give --column 'instrument={name}'"
            )
        reading.warn(f"the values of one time and sensor that differ in {name} are averaged")
        return labels(table.cells[column]).codes
    return None
