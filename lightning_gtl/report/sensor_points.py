"""Estimates at points, or on a raster, as a table."""

import numpy as np
import pandas as pd

from lightning_gtl.deploy.prediction import Prediction, dimensions_of


def points_table(found: Prediction) -> pd.DataFrame:
    """A row for each snapshot, point and channel."""
    by_row = pd.MultiIndex.from_product([*map(range, found.values.shape)]).codes
    rows = dict(zip(dimensions_of(found), by_row, strict=True))
    table: dict[str, object] = {}
    for name, (dimension, labels) in found.coordinates.items():
        if dimension in rows:
            codes, distinct = labels.factorize()
            is_number = labels.dtype.kind == "f"
            at = rows[dimension]
            table[name] = labels.to_numpy()[at] if is_number else pd.Categorical.from_codes(codes[at], distinct)
    for name, values in (("value", found.values), ("low", found.low), ("high", found.high)):
        table[name] = np.ravel(values)
    return pd.DataFrame(table, copy=False)
