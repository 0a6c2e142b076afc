"""A column's readings by what they are, where rows may say so in cells of their own."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from lightning_gtl.domains.power.readings.headers import STANDARD_UNITS, Field, field_of, phase_of
from lightning_gtl.domains.power.readings.rows import WHAT, Column
from lightning_gtl.domains.power.readings.sums import ADDED
from lightning_gtl.errors import InputError
from lightning_gtl.tables.cells import is_error, is_missing

KIND_ROLES = [*WHAT, "written_quantity", "unit", "phase", "member"]


@dataclass
class Part:
    column: Column
    label: str
    field: Field | str  # or the reason why there is none
    at: np.ndarray  # the rows


def parts_of(column: Column, what: np.ndarray, kinds: list[dict[str, str]], source: np.ndarray) -> list[Part]:
    """``kinds[what]`` are each row's cells, and ``source`` its meter."""
    at = np.flatnonzero(column.numbers.given)
    telling = ("phase", "member") if column.field and column.field.unit else ("phase", "member", "unit")
    if column.field is not None and not any(kind.get(role) for kind in kinds for role in telling):
        return [Part(column, column.field.label, column.field, at)]
    at = at[np.argsort(what[at].astype(np.min_scalar_type(len(kinds))), kind="stable")]
    rows = np.split(at, np.bincount(what[at], minlength=len(kinds)).cumsum())
    used = [(kind, own) for kind, own in zip(kinds, rows, strict=False) if len(own)]
    parts = [Part(column, *_meaning(column, kind), own) for kind, own in used]
    return [each for part, (kind, _) in zip(parts, used, strict=True) for each in _checked(part, kind, parts, source)]


def _meaning(column: Column, kind: dict[str, str]) -> tuple[str, Field | str]:
    name = column.field.label if column.field else kind.get("quantity") or kind.get("measurement_type", "")
    unit, field = kind.get("unit", ""), column.field
    if field is None or field.unit is None:
        if is_error(unit):
            return name, f"its unit is {unit}"
        try:
            field = field_of(name, "" if is_missing(unit) else unit) if unit or field is None else field
        except InputError as error:
            return name, str(error)
    if field is None or field.is_std:
        return name, "this quantity is not one that the estimator uses"
    if field.unit is None and "measurement_type" in kind:
        field = replace(field, unit=STANDARD_UNITS[field.quantity])
    # A mapping's "P" leaves it to the rows which of them are import and export.
    with suppress(InputError):
        if (own := field_of(kind.get("written_quantity", ""))) and own.quantity == field.quantity:
            lacking = [each for each in ("unit", "direction", "phase") if getattr(field, each) is None]
            field = replace(field, **{each: getattr(own, each) for each in lacking})
    if (phase := phase_of(kind.get("phase", ""))) is None:
        return field.label, "its phase is not one of L1, L2, L3 or total"
    if phase and field.quantity == "va":
        return field.label, "an angle must be that of the positive sequence, not of one phase"
    member = int(kind.get("member", 0)) if field.quantity in ADDED else 0
    field = replace(field, phase=field.phase or phase or None, member=member)
    return field.label, field


def _checked(part: Part, kind: dict[str, str], parts: list[Part], source: np.ndarray) -> list[Part]:
    """An empty cell is a lost one, and no default, where the other rows of that quantity show that it matters."""
    if isinstance(field := part.field, str):
        return [part]
    alike = [(o.field, o.at) for o in parts if isinstance(o.field, Field) and o.field.quantity == field.quantity]

    def rows_of_meter(rows: list[np.ndarray]) -> np.ndarray:
        return np.bincount(source[np.concatenate([part.at[:0], *rows])], minlength=source.max() + 1)[source[part.at]]

    lost = {}
    if field.unit is None:
        any_energy = any(other.is_energy for other, _ in alike)
        lost["unit"] = any_energy | (rows_of_meter([at for other, at in alike if other.unit]) > 0)
    if part.column.field is None and is_missing(kind.get("quantity", "given")):
        lost["quantity"] = rows_of_meter([at for other, at in alike if other.direction or other.phase]) > 0
    elif field.phase is None and is_missing(kind.get("phase", "given")):
        # Totals beside three phases would be a third as many as those.
        lost["phase"] = rows_of_meter([at for other, at in alike if other.phase]) > 6 * rows_of_meter([part.at])
    found, kept = [], np.ones(len(part.at), dtype=bool)
    for cell, rows in lost.items():
        found.append(replace(part, field=f"its {cell} is missing", at=part.at[rows & kept]))
        kept &= ~rows
    return [replace(part, at=part.at[kept]), *found] if found else [part]
