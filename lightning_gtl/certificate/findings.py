"""What seems wrong with the readings, as every domain reports it."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd


class Finding(NamedTuple):
    kind: str
    element: str
    place: int | None  # among the elements of its sort
    start: int  # snapshots, both inclusive
    end: int
    evidence: str
    remedy: str
    rank: int = 0  # among alternative explanations that begin together


def merged(findings: Iterable[Finding]) -> list[Finding]:
    """In the order of time. Like findings that follow each other become one, with the first's evidence."""
    found: list[Finding] = []
    for each in sorted(findings, key=lambda each: (each.kind, each.element, each.place or 0, each.start)):
        if found and found[-1][:3] == each[:3] and each.start <= found[-1].end + 1:
            found[-1] = found[-1]._replace(end=max(each.end, found[-1].end))
        else:
            found.append(each)
    return sorted(found, key=lambda each: (each.start, each.rank))


def findings_table(
    findings: Iterable[Finding], times: pd.Index, names: pd.Index | Mapping[str, pd.Index]
) -> pd.DataFrame:
    """``names`` are the places', or those of each sort of element."""
    found = merged(findings)
    labels = (names[each.element] if isinstance(names, Mapping) else names for each in found)
    places = [None if each.place is None else own[each.place] for each, own in zip(found, labels, strict=True)]

    def objects(name: str) -> pd.Series:
        return pd.Series([getattr(each, name) for each in found], dtype=object)

    def timed(name: str) -> pd.Index:
        return times[np.array([getattr(each, name) for each in found], int)]

    columns = {"kind": objects("kind"), "element": objects("element"), "index": pd.Series(places, dtype=object)}
    columns |= {"start": timed("start"), "end": timed("end")}
    return pd.DataFrame(columns | {"evidence": objects("evidence"), "remedy": objects("remedy")})
