"""Any layout's readings as rows that say when and where, with columns of values beside them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from lightning_gtl.domains.power.readings.headers import Field
from lightning_gtl.domains.power.readings.places import PLACE_ROLES
from lightning_gtl.tables.numerals import Numbers

WHAT = ("quantity", "measurement_type")
DESCRIBING = (*PLACE_ROLES, "element_type", "side", *WHAT, "unit", "phase")


@dataclass
class Column:
    field: Field | None  # None if each row says what its value is
    numbers: Numbers
    std: np.ndarray | None  # NaN for the default accuracy, and 0 where the cell is at fault


@dataclass
class Rows:
    keys: pd.DataFrame  # categorical columns by role, indexed as the table's cells
    columns: list[Column]
    row: str
    is_utc: bool = False
    minutes: np.ndarray | None = None  # of each row's interval: NaN if unstated, and 0 where the cell is at fault

    def with_empty(self, count: int) -> Self:
        """With more rows at the end, which have no time and no value, and are otherwise like the first."""
        size = len(self.keys)

        def padded(values: np.ndarray, blank: float) -> np.ndarray:
            return np.r_[values, np.full(count, blank, values.dtype)]

        keys = self.keys.iloc[padded(np.arange(size), 0)]
        keys = keys.assign(time=keys["time"].where(np.arange(size + count) < size).array)
        columns = [
            Column(
                each.field,
                Numbers(padded(each.numbers.values, np.nan), padded(each.numbers.unreadable, False)),
                None if each.std is None else padded(each.std, np.nan),
            )
            for each in self.columns
        ]
        minutes = None if self.minutes is None else padded(self.minutes, np.nan)
        return replace(self, keys=keys, columns=columns, minutes=minutes)
