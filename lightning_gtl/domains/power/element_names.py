"""The net's own names of its elements, in the result's tables."""

import numpy as np
import pandas as pd

from lightning_gtl.domains.power.pandapower_net import PandapowerGrid


def element_names(net: PandapowerGrid) -> dict[str, pd.Series]:
    """By sort of element and index. A name is empty if it is missing, or only repeats the index."""
    found = {}
    for element, labels in net.labels.items():
        stated = net.source[element].reindex(columns=["name"])["name"]
        names = [
            "" if pd.isna(name) is True or str(name) == str(label) else str(name) for label, name in stated.items()
        ]
        found[element] = pd.Series(names, labels, object)
    return found


def _has_any(names: dict[str, pd.Series]) -> bool:
    return any((own != "").any() for own in names.values())


def with_names(table: pd.DataFrame, names: dict[str, pd.Series]) -> pd.DataFrame:
    """With a last column ``name``, if the net has names. Rows give element and index, or a bus, line or trafo."""
    if not _has_any(names):
        return table
    found = np.full(len(table), "", object)
    for element, own in names.items():
        if "index" in table:
            labels = table["index"].where(table["element"] == element)
        elif element in table:
            labels = table[element]
        else:
            continue
        position = own.index.astype(object).get_indexer(labels.astype(object))
        found[position >= 0] = own.to_numpy()[position[position >= 0]]
    return table.assign(name=found)


def repeated_names(names: dict[str, pd.Series], element: str, snapshots: int) -> dict[str, pd.Categorical]:
    """The same column for a table with a row per snapshot and element, at a byte or two a row."""
    if not _has_any(names):
        return {}
    own = pd.Categorical(names[element])
    return {"name": pd.Categorical.from_codes(np.tile(own.codes, snapshots), dtype=own.dtype)}
