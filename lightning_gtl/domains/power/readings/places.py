"""Which bus or branch end each row names."""

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from lightning_gtl.domains.power.pandapower_net import PandapowerGrid
from lightning_gtl.errors import InputError, listing
from lightning_gtl.tables.cells import combinations, folded, is_missing, text
from lightning_gtl.tables.cleaning import is_total
from lightning_gtl.tables.notes import Notes

PLACE_ROLES = (
    *(kind + by for kind in ("bus", "line", "trafo") for by in ("", "_index", "_name")),
    "trafo3w",
    "element",
)
Labels = Mapping[str, Hashable]
_UNKNOWN, _SHARED = -1, -2
NO_PLACE = "the row names no bus, line or trafo"


@dataclass
class Places:
    """The grid's buses in their order, then the metered branch ends, then whatever could not be placed."""

    terminals: np.ndarray  # [ends, (0 for a line or 1 for a transformer, its position, 0 or 1 for its side)]
    buses: pd.Index
    others: list[Labels]  # the labels of the places after the buses
    reasons: list[str]  # for each that could not be placed

    @property
    def count(self) -> int:
        """Of the places in the grid."""
        return len(self.buses) + len(self.terminals)

    def names(self, place: np.ndarray) -> pd.DataFrame:
        """The column bus and, if the readings have branches, the columns line or trafo, and side."""
        if not self.others:
            return pd.DataFrame({"bus": self.buses[place]})
        every = pd.concat([pd.DataFrame({"bus": self.buses}, dtype=object), pd.DataFrame(self.others, dtype=object)])
        return every.iloc[place].reset_index(drop=True).convert_dtypes(convert_string=False)


def _whole(label: str) -> int | str:
    return int(match[1]) if (match := re.fullmatch(r"([+-]?\d{1,18})([.,]0{1,2})?", label)) else label


class Elements:
    """Finds rows of one of the net's tables."""

    def __init__(self, kind: str, index: pd.Index, names: np.ndarray) -> None:
        self.kind, self.index, self.names = kind, index, names

    @cached_property
    def _by_name(self) -> tuple[dict[str, int], dict[str, int]]:
        exact: dict[str, int] = {}
        loose: dict[str, int] = {}
        for position, name in enumerate(map(text, self.names)):
            for found, key in ((exact, name), (loose, folded(name))):
                found[key] = _SHARED if key in found else position
        return exact, loose

    def named(self, label: str) -> int:
        exact, loose = self._by_name
        return exact.get(label, loose.get(folded(label), exact.get(str(_whole(label)), _UNKNOWN)))

    def find(self, role: str, labels: list[str], notes: Notes) -> dict[str, int]:
        """Positions by label. A column's numbers are all indices, or all names."""
        if role.endswith("_name"):
            return {label: self.named(label) for label in labels}
        keys = labels if self.index.dtype == object and self.index.inferred_type == "string" else map(_whole, labels)
        found = dict(zip(labels, self.index.get_indexer(pd.Index(list(keys), dtype=object)).tolist(), strict=True))
        if role.endswith("_index"):
            return found
        named = {label: self.named(label) for label in labels}
        numbers = [label for label in labels if isinstance(_whole(label), int)]
        both = [each for each in numbers if found[each] >= 0 and named[each] not in (_UNKNOWN, found[each])]
        only_names = [each for each in numbers if found[each] < 0 and named[each] != _UNKNOWN]
        if both and only_names:
            raise InputError(
                f"{self.kind} {both[0]} is one {self.kind}'s index and another's name, and {only_names[0]} is only a "
                f"name: call the column {self.kind}_index or {self.kind}_name"
            )
        if both:
            notes.say(f"{self.kind} numbers are indices; if they are names, call the column {self.kind}_name")
        return {label: named[label] if position < 0 else position for label, position in found.items()}


def _mentions(row: dict[str, str]) -> list[tuple[str, str]]:
    """The roles and labels by which a row names its place."""
    given = [(role, row[role]) for role in PLACE_ROLES if row.get(role)]
    given = [(folded(row.get("element_type", "")) or "element" if r == "element" else r, label) for r, label in given]
    return [("trafo" if role == "transformer" else role, label) for role, label in given]


def locate(keys: pd.DataFrame, filled: np.ndarray, network: PandapowerGrid, notes: Notes) -> tuple[np.ndarray, Places]:
    """Each row's place. ``filled`` tells the rows that have a value."""
    roles = [role for role in keys if role in (*PLACE_ROLES, "element_type", "side", "unmapped")]
    codes, rows = combinations(keys[roles])
    buses, branches = network.buses, {"line": network.line, "trafo": network.trafo}
    tables = {name: Elements(name, each.index, each.names) for name, each in branches.items()}
    tables["bus"] = Elements("bus", buses.labels, buses.names)
    by_role = {role: table for kind, table in tables.items() for role in (kind, f"{kind}_index", f"{kind}_name")}
    mentions, wanted = [_mentions(row) for row in rows], defaultdict(list)
    for role, label in dict.fromkeys(each for own in mentions for each in own):
        wanted[role].append(label)
    found = {role: by_role[role].find(role, labels, notes) for role, labels in wanted.items() if role in by_role}

    def place_of(row: dict[str, str], own: list[tuple[str, str]]) -> tuple[Labels, int | tuple[int, int, int] | str]:
        """The labels, with a bus's position, a terminal, or the reason why there is neither."""
        if row.get("unmapped"):
            return {"bus": row["unmapped"]}, "the mapping has no such meter"
        # A bus may really be called NA.
        own = [(r, cell) for r, cell in own if not is_missing(cell) or found.get(r, {}).get(cell, _UNKNOWN) != _UNKNOWN]
        if not own:
            return {}, NO_PLACE
        names = {role.removesuffix("_index").removesuffix("_name"): _whole(label) for role, label in reversed(own)}
        if len(names) > 1:
            return names, "the row names more than one of bus, line and trafo"
        (kind,) = names
        if kind not in tables:
            return {"element": f"{kind} {names[kind]}"}, "only buses, lines and two-winding transformers can be read"
        positions = {found[role][label] for role, label in own}
        position = max(positions)
        if position == _UNKNOWN and _SHARED not in positions:
            if is_total(str(names[kind])):
                return names, "it is a row of totals"
            return names, f"unknown {kind}: the grid has none of this index or name"
        if position < 0:
            return names, f"more than one {kind} has this name: give its index"
        if sum(each >= 0 for each in positions) > 1:
            return names, f"the row's index and name are not those of one {kind}"
        if kind == "bus":
            return names, position
        branch, side = branches[kind], folded(row.get("side", ""))
        for end, (name, bus) in enumerate(zip(branch.ends, branch.buses[:, position], strict=True)):
            if side in (name, f"{name}_bus") or _whole(side) == bus:
                return {kind: branch.index[position], "side": name}, (int(kind == "trafo"), position, end)
        return names, f"a {kind}'s side must be {' or '.join(branch.ends)}"

    placed = [place_of(row, own) for row, own in zip(rows, mentions, strict=True)]
    # Text that names nothing and comes with no value is a footer or a comment.
    for index in np.flatnonzero(np.bincount(codes[filled], minlength=len(rows)) == 0):
        if isinstance(placed[index][1], str):
            placed[index] = {}, NO_PLACE
    ends = dict(sorted({where: names for names, where in placed if isinstance(where, tuple)}.items()))
    places = Places(np.array(list(ends), dtype=np.int64).reshape(-1, 3), buses.labels, list(ends.values()), [])
    number = {terminal: place for place, terminal in enumerate(ends, len(buses.labels))}
    place = []
    for names, where in placed:
        if not isinstance(where, str):
            place.append(number[where] if isinstance(where, tuple) else where)
        else:
            place.append(places.count + len(places.reasons))
            places.others.append(names)
            places.reasons.append(where)
    _report(places, len({each for each in place if each < places.count}), tables, notes)
    return np.array(place, dtype=np.int32)[codes], places


def _report(places: Places, matched: int, tables: dict[str, Elements], notes: Notes) -> None:
    """Name what could not be placed. If that is most of the file, it is for another grid."""
    groups: dict[tuple[str, str], dict[Hashable, None]] = defaultdict(dict)
    for names, reason in zip(places.others[len(places.terminals) :], places.reasons, strict=True):
        if names:
            kind, label = next(iter(names.items()))
            groups[kind, reason][label] = None
    for (kind, reason), labels in groups.items():
        shown = listing(str(label)[:40] for label in labels)
        if not reason.startswith("unknown"):
            notes.warn(f"set aside the readings at {shown if kind == 'element' else f'{kind} {shown}'}: {reason}")
        elif len(labels) <= matched:
            notes.warn(f"set aside the readings at unknown {kind} {shown}")
        else:
            examples = listing(filter(None, map(text, tables[kind].names[:3])))
            raise InputError(
                f"unknown {kind} {shown} in the readings: the grid's {kind} indices are "
                f"{listing(tables[kind].index, 4) or 'none'}" + (f", with names such as {examples}" if examples else "")
            )
