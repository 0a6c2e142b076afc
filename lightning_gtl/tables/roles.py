"""Which column plays which role: the one that the user names, or else the one with the best known name."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from lightning_gtl.errors import InputError
from lightning_gtl.tables.cells import folded

_UNIT = re.compile(r"\s*[\[(][^\[\]()]*[\])]$")


def name_key(name: str) -> str:
    return re.sub(r"[\s_.#-]", "", folded(name))


def without_unit(name: str) -> str:
    return _UNIT.sub("", name)


def written_forms(name: str) -> set[str]:
    """A row of units may have added brackets to the name."""
    return {folded(name), folded(name.rpartition(" [")[0] or name)}


def how_to_name(role: str) -> str:
    return f"columns={{'{role}': NAME}} (--column '{role}=NAME')"


def column_number(name: str) -> int | None:
    """``#1`` is the first column."""
    return int(name[1:]) - 1 if re.fullmatch(r"#[1-9]\d{0,5}", name) else None


def columns_called(wanted: str, names: Sequence[str]) -> list[int]:
    """By the name as it is written, else by number, else whatever its punctuation and unit."""
    if exact := [at for at, name in enumerate(names) if folded(wanted) in written_forms(name)]:
        return exact
    if (number := column_number(wanted)) is not None:
        return [number] if number < len(names) else []
    return [at for at, name in enumerate(names) if name_key(wanted) in (name_key(name), name_key(without_unit(name)))]


class Roles:
    """``known`` has each role's names, in order of preference. ``stated`` are the user's (role, name) pairs."""

    def __init__(self, known: Mapping[str, Sequence[str]], stated: Iterable[tuple[str, str]] = ()) -> None:
        self.known = known
        self.stated = list(stated)
        self.used: set[tuple[str, str]] = set()
        if unknown := [role for role, _ in self.stated if role not in known]:
            raise InputError(f"a column's role must be one of {', '.join(known)}, not {unknown[0]}")

    def is_stated(self, role: str) -> bool:
        return any(own == role for own, _ in self.stated)

    def knows(self, roles: Iterable[str]) -> Callable[[str], bool]:
        stated = {name_key(name) for role, name in self.stated if role in roles and column_number(name) is None}
        known = stated.union(*(self.known[role] for role in roles))
        return lambda name: name_key(without_unit(name)) in known or (bool(stated) and name_key(name) in stated)

    def stated_columns(self, names: Sequence[str], role: str) -> list[int]:
        """A role may be stated several times, for several tables or channels."""
        positions = []
        for name in (name for own, name in self.stated if own == role):
            if called := columns_called(name, names):
                self.used.add((role, name))
                positions += called if role == "ignore" else [_only(called, name)]
        return positions

    def find(self, names: Sequence[str], roles: Sequence[str]) -> dict[str, int]:
        """Positions by role, for the roles that the table has."""
        stated = {role: self.stated_columns(names, role) for role in roles}
        taken = {at for positions in stated.values() for at in positions}
        by_key: dict[str, list[int]] = {}
        for at, name in enumerate(names):
            if name and at not in taken:
                by_key.setdefault(name_key(without_unit(name)), []).append(at)
        found = {}
        for role in roles:
            if stated[role]:
                found[role] = stated[role][0]
            elif key := next((key for key in self.known[role] if key in by_key), None):
                found[role] = _only(by_key[key], key)
        return found


def _only(positions: list[int], name: str) -> int:
    if len(positions) > 1:
        raise InputError(f"there are two columns named {name}")
    return positions[0]
