"""What single phases read, which the balanced estimate averages away."""

import numpy as np
import pandas as pd

from lightning_gtl.domains.power.readings.series import Series

_TYPES = {
    "time": int,
    "place": int,
    "phase": object,
    "quantity": object,
    "direction": object,
    "value": float,
    "std": float,
}


def phase_rows(by_phase: list[Series]) -> pd.DataFrame:
    """A row per reading, in pandapower's units. The direction is "import", "export" or "". An unstated std is NaN."""
    parts = [
        pd.DataFrame(
            {
                "time": each.time,
                "place": each.place,
                "phase": "-".join(f"L{number}" for number in str(each.field.phase)),
                "quantity": each.field.quantity,
                "direction": each.field.direction or "",
                "value": each.value,
                "std": np.nan if each.std is None else each.std,
            }
        )
        for each in by_phase
    ]
    if not parts:
        return pd.DataFrame({name: np.zeros(0, kind) for name, kind in _TYPES.items()})
    rows = pd.concat(parts, ignore_index=True)
    # A single-phase meter may write 0 V for the other two.
    blank = (rows["quantity"] == "vm") & (rows["value"] == 0)
    return rows[~(blank & rows["place"].isin(lone_phases(rows).index))]


def lone_phases(rows: pd.DataFrame) -> pd.Series:
    """By place, the phase of each voltmeter that reads no other."""
    live = rows.loc[(rows["quantity"] == "vm") & (rows["value"] != 0), ["place", "phase"]]
    return live.drop_duplicates().drop_duplicates("place", keep=False).set_index("place")["phase"]
