"""What a column's name means. A name counts only if every word of it is known, so "P max" is never taken for P."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from math import pi

from lightning_gtl.errors import InputError
from lightning_gtl.tables.cells import folded, is_error, is_missing
from lightning_gtl.tables.table import Header, Vocabulary
from lightning_gtl.tables.time_columns import TIME_NAMES

_PREFIXES = {"": 1e-6, "k": 1e-3, "m": 1.0}
# By quantity, each unit's size in pandapower's. Volts go to kV here, and to per unit at their bus.
UNITS = {
    "vm": {"pu": 1.0, "percent": 0.01, "kv": 1.0, "v": 1e-3},
    "va": {"degree": 1.0, "rad": 180 / pi},
    "p": {prefix + unit: size for unit in ("w", "wh") for prefix, size in _PREFIXES.items()},
    "q": {prefix + unit: size for unit in ("var", "varh") for prefix, size in _PREFIXES.items()},
    "i": {"ka": 1.0, "a": 1e-3},
}
STANDARD_UNITS = {"vm": "pu", "va": "degree", "p": "mw", "q": "mvar", "i": "ka"}
_QUANTITY_OF = {unit: quantity for quantity, units in UNITS.items() for unit in units}
_SPELLINGS = {"deg": "degree", "degrees": "degree", "radian": "rad", "radians": "rad", "volt": "v", "volts": "v"}
_SPELLINGS |= {"amp": "a", "amps": "a", "ampere": "a", "watt": "w", "watts": "w"}

_NAMES = {
    "vm": "vm v u vmag umag volt volts voltage voltagemagnitude magnitude phasevoltage linevoltage spannung",
    "va": "va angle phase theta voltageangle phaseangle voltagephaseangle vangle uangle vang winkel",
    "p": "p activepower realpower active activeenergy wirkleistung wirkenergie",
    "q": "q reactivepower reactive reactiveenergy blindleistung blindenergie",
    "i": "i current strom",
    # The unit tells which.
    "p q": "power energy e leistung energie",
}
_QUANTITIES = {name: tuple(key.split()) for key, names in _NAMES.items() for name in names.split()}
_MODIFIERS = {
    "import": "imported import imp consumption consumed demand load bezug in",
    "export": "exported export exp generation generated feedin einspeisung out",
    "std": "stddev stdev std sigma",
    "phase": "phasetoneutral linetoneutral phaseneutral ln",
    "line": "phasetophase linetoline ll",
    "": "average avg mean total net measured rms bus perinterval interval",
}
_MODIFIER_OF = {word: kind for kind, words in _MODIFIERS.items() for word in words.split()}
_ANY_MODIFIER = "|".join(sorted(_MODIFIER_OF, key=len, reverse=True))
_PHRASE = re.compile(rf"((?:{_ANY_MODIFIER})*)({'|'.join(_QUANTITIES)}|)((?:{_ANY_MODIFIER})*)")

_ROLES = {
    "interval_minutes": "intervalminutes intervalmin durationminutes durationmin",
    "bus": "bus busid busno busnr busnumber busbar node nodeid knoten",
    "bus_index": "busindex busidx nodeindex",
    "bus_name": "busname nodename",
    "line": "line lineid",
    "line_index": "lineindex",
    "line_name": "linename",
    "trafo": "trafo trafoid transformer",
    "trafo_index": "trafoindex",
    "trafo_name": "trafoname",
    "trafo3w": "trafo3w",
    "element_type": "elementtype",
    "element": "element",
    "side": "side",
    "meter": "meter meterid metername column channel sensor tag",
    "name": "name",
    "quantity": "quantity variable measurand measurement parameter",
    "measurement_type": "measurementtype",
    "value": "value reading wert messwert",
    "unit": "unit units uom einheit",
    "quality": "quality qualityflag status flag",
    "std": "std stddev stdev sigma valuestd",
    "factor": "factor multiplier scale",
    "add": "add addup",
}
_ROLE_OF = {name: role for role, names in _ROLES.items() for name in names.split()}
_ROLE_OF |= {name: role for role, names in TIME_NAMES.items() for name in names}
_BRACKETS = re.compile(r"[\[({]([^\[\](){}]*)[\])}]")
# A meter's registers: A+ or +A, P-, R+ and so on.
_REGISTER = re.compile(r"^([+-])?([aprq])(?(1)\b|(?:\+|-(?=\s|$)))")
_PHASES = {"1": "1", "2": "2", "3": "3", "a": "1", "b": "2", "c": "3"}
_WHOLE = ("total", "sum", "all", "abc", "123", "l1l2l3")
_PHASE_PAIR = re.compile(r"(?:\b|(?<=\b[uv]))l([123])[ -]?l?([123])\b|(?<=\b[uv]) ?([123abc])([123abc])\b")
_PHASE = re.compile(
    r"(?:\b(?:phase|ph) ?l?([123abc])|(?:\b|(?<=\b[uvipq]))l([123])|(?<=\b[uvi])([123])|(?<=\b[uipq])([abc])"
    r"|(?<= )([abc]))(?:[ -]?n)?\b"
)
_TIME_OF_DAY = re.compile(r"(^|[ T])\d\d?:\d\d")
_PER = re.compile(r"(?:/|\bper )\s*([1-9]\d*)\s*-?(min|h)[a-z]*")


@dataclass(frozen=True)
class Field:
    """What some values are."""

    quantity: str  # a key of UNITS
    unit: str | None
    direction: str | None = None  # "import" or "export", if they are apart
    between: str | None = None  # "phase" or "line", if the name says which volts these are
    minutes: float | None = None  # of an energy, if the name says
    is_std: bool = False
    phase: str | None = None  # "1", "2" or "3", or two of them for a voltage between phases
    member: int = 0  # from 1, which of the meters that are added up at a place

    @property
    def is_energy(self) -> bool:
        return self.unit is not None and self.unit.endswith("h")

    @property
    def label(self) -> str:
        return "_".join(filter(None, (self.quantity, self.direction, self.phase and f"l{self.phase}", self.unit)))


def _words(name: str) -> list[str]:
    name = re.sub(r"\bp\.\s?u\b\.?|per[ _-]unit", " pu ", name).replace("°", " degree ").replace("%", " percent ")
    name = _REGISTER.sub(lambda m: ("p" if m[2] in "ap" else "q") + (" import " if "+" in m[0] else " export "), name)
    return re.findall(r"[^\W_]+", name)


def bracketed(name: str) -> str:
    return " ".join(_BRACKETS.findall(name))


@lru_cache(maxsize=4096)
def role_of(name: str) -> str | None:
    """For a column that says when, where or what, rather than how much."""
    words = _words(_BRACKETS.sub(" ", folded(name)))
    # With a unit, it is an angle.
    if folded(name) == "phase":
        return "phase"
    if words[-1:] == ["utc"]:
        role = _ROLE_OF.get("".join(words[:-1]), "time" if len(words) == 1 else None)
        return role if role in ("time", "start", "end") else None
    return _ROLE_OF.get("".join(_words(folded(name)))) or _ROLE_OF.get("".join(words))


def phase_of(cell: str) -> str | None:
    """As ``Field.phase``, for a cell of a column phase. Empty for all three, and None if it is neither."""
    word = "".join(_words(folded(cell)))
    if word in _WHOLE or (is_missing(cell) and not is_error(cell)):
        return ""
    match = re.fullmatch(r"(?:phase|ph)?l?([123abc])(?:n|l?([123abc]))?", word)
    return match and _phase(match)


def _phase(match: re.Match[str]) -> str:
    return "".join(sorted({_PHASES[each] for each in match.groups() if each}))


@lru_cache(maxsize=4096)
def field_of(name: str, unit: str = "") -> Field | None:
    """None if the name is unknown. A known name with a wrong unit in brackets, or as ``unit``, is an error."""
    with suppress(InputError):
        if own := _unphased(name, unit):
            return own
    spaced = folded(name).replace("_", " ")
    if match := _PHASE_PAIR.search(spaced) or _PHASE.search(spaced):
        own, phase = _unphased(f"{spaced[: match.start()]} {spaced[match.end() :]}", unit), _phase(match)
        if own and own.quantity != "va" and (len(phase) == 1 or own.quantity == "vm"):
            return replace(own, phase=phase, between="line" if len(phase) > 1 else own.between)
    return _unphased(name, unit)


def _unphased(name: str, unit: str) -> Field | None:
    whole = folded(f"{name} [{unit}]" if unit else name)
    per = _PER.search(whole)
    whole = _PER.sub(" ", whole)
    words = _words(re.sub(r" in (?=\S+\s*$)", " ", _BRACKETS.sub(" ", whole)))
    inside = [_SPELLINGS.get(word, word) for word in _words(bracketed(whole))]
    units = {word for word in inside if word in _QUANTITY_OF}
    for position, word in reversed(list(enumerate(words))):
        if _SPELLINGS.get(word, word) in _QUANTITY_OF and (position or word not in _QUANTITIES):
            units.add(_SPELLINGS.get(word, word))
            del words[position]
            break
    rest = "".join(word for word in inside if word not in _QUANTITY_OF)
    phrase = _PHRASE.fullmatch("".join(words)) if len(whole) < 100 else None
    if phrase is None or not (phrase[2] or units):
        return None
    quantities = _QUANTITIES.get(phrase[2], tuple(UNITS))
    fitting = [each for each in units if _QUANTITY_OF[each] in quantities]
    if not re.fullmatch(f"(?:{_ANY_MODIFIER})*", rest) and units:
        return None
    if len(units) > 1 or len(fitting) < len(units) or not re.fullmatch(f"(?:{_ANY_MODIFIER})*", rest):
        if not inside:
            return None
        shown = f"{name} [{unit}]" if unit else name
        known = ", ".join(each for quantity in quantities for each in UNITS[quantity])
        raise InputError(f"the unit of {shown!r} is unknown or contradicts its name: give one of {known}")
    kinds = {_MODIFIER_OF[word] for word in re.findall(_ANY_MODIFIER, f"{phrase[1]} {phrase[3]} {rest}")}
    quantity = _QUANTITY_OF[fitting[0]] if fitting else quantities[0]
    directions, between = kinds & {"import", "export"}, kinds & {"phase", "line"}
    if len(directions) > (quantity in ("p", "q")) or len(between) > (quantity == "vm"):
        return None
    # On their own, these units could be anything's.
    if not phrase[2] and fitting[0] in ("percent", "degree", "rad", "a"):
        return None
    if phrase[2] == "phase" and not fitting:
        return None
    if not fitting and re.search("energ|^e$", phrase[2]):
        raise InputError(f"the energy {name!r} has no unit: add one, as in '{name} [kWh]'")
    minutes = per and int(per[1]) * (60 if per[2] == "h" else 1)
    choices = (min(each, default=None) for each in (fitting, directions, between))
    return Field(quantity, *choices, minutes, "std" in kinds)  # type: ignore[call-arg, arg-type]


def is_known(name: str) -> bool:
    try:
        return not name[:1].isdigit() and bool(role_of(name) or field_of(name))
    except InputError:
        return True


def is_unit(cell: str) -> bool:
    words = [] if cell[:1].isdigit() else _words(folded(cell))
    return bool(words) and _SPELLINGS.get(words[0], words[0]) in _QUANTITY_OF


class MeterVocabulary(Vocabulary):
    """Tells the names from a row of units, and from readings that have known words."""

    def score(self, cell: str) -> float:
        # Units count for little, so that a row of them never beats the names above it.
        if is_unit(cell):
            return 0.1
        # A row with a time of day is a reading, whatever words it has.
        return self.knows(cell) or -0.5 * bool(_TIME_OF_DAY.search(cell))

    def _is_reading(self, row: list[str], below: list[str]) -> bool:
        """Its known words may be a meter's id and a quantity, but then more of those are below them."""
        if any(cell[:1].isdigit() and _TIME_OF_DAY.search(cell) for cell in row):
            return True
        known = [under for cell, under in zip(row, below, strict=False) if cell and self.knows(cell)]
        return any(cell[:1].isdigit() and not self.knows(cell) for cell in row) and all(map(self.knows, known))

    def header_at(self, rows: list[list[str]], best: int) -> Header:
        if self._is_reading(rows[best], [*rows[best + 1 : best + 2], []][0]):
            words = [n for n, row in enumerate(rows[:best]) if not any(cell[:1].isdigit() for cell in row)]
            best = max((n for n in words if sum(map(bool, rows[n])) >= sum(map(bool, rows[best]))), default=best)
        # A header may come again further down, and the rows between are no title.
        marks = [(at, cell) for at, cell in enumerate(rows[best]) if cell and role_of(cell)]
        best = next((n for n, row in enumerate(rows) if sum(row[at : at + 1] == [c] for at, c in marks) > 1), best)
        return super().header_at(rows, best)

    def are_units(self, names: list[str], cells: list[str], later: list[list[str]]) -> bool:
        if any(role_of(name) in ("unit", "quantity") for name in names):
            return False
        under_values = (cell for name, cell in zip(names, cells, strict=False) if role_of(name) in (None, "value"))
        return any(map(is_unit, under_values)) or super().are_units(names, cells, later)
