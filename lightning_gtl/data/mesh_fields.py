"""Which of a mesh file's fields are a graph's channels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lightning_gtl.errors import InputError, listing
from lightning_gtl.io.meshes.mesh import LOCATIONS, Location, Snapshot

Names = str | Sequence[str] | None


@dataclass(frozen=True)
class MeshFields:
    """A model keeps these, so that readings and estimates go by the fields' own names."""

    names: tuple[str, ...] = ()
    components: tuple[int, ...] = ()
    location: Location = "points"

    @property
    def columns(self) -> dict[str, slice]:
        ends = np.cumsum(self.components, dtype=int).tolist()
        return {name: slice(end - own, end) for name, own, end in zip(self.names, self.components, ends, strict=True)}

    @property
    def channels(self) -> list[str]:
        """Such as U_x, U_y, U_z and p. The components of a tensor are numbered from 0."""
        return [
            name if own == 1 else f"{name}_{'xyz'[at] if own <= 3 else at}"
            for name, own in zip(self.names, self.components, strict=True)
            for at in range(own)
        ]

    def fits(self, channels: int) -> bool:
        is_whole = len({*self.names}) == len(self.names) == len(self.components) and min(self.components, default=0) > 0
        return is_whole and sum(self.components) == channels

    def values_in(self, snapshot: Snapshot, unused: np.ndarray) -> np.ndarray:
        """[N, channels]. What a file has at an ``unused`` node is only a filler."""
        parts = []
        for name, components in zip(self.names, self.components, strict=True):
            if (field := snapshot.fields[self.location].get(name)) is None:
                raise InputError(f"{snapshot.origin} has no field {name} on its {self.location}: {_on_offer(snapshot)}")
            if len(field) != len(unused) or field.size != len(unused) * components:
                raise InputError(
                    f"{snapshot.origin}: the field {name} has the shape {list(field.shape)}, and should have "
                    f"{components} component{'s' * (components > 1)} on each of {len(unused)} {self.location}"
                )
            part = field.reshape(len(unused), components).astype(np.result_type(field.dtype, np.float32))
            part[unused] = np.nan
            if len(infinite := np.flatnonzero(np.isinf(part).any(axis=1))):
                raise InputError(
                    f"{snapshot.origin}: the field {name} is infinite at {self.location[:-1]} {infinite[0]}: "
                    "did the run diverge?"
                )
            parts.append(part)
        return np.concatenate(parts, axis=1)


def check_same_fields(found: MeshFields | None, expected: MeshFields | None, subject: str) -> None:
    """Either may be unknown."""
    if found and expected and found.names and expected.names and found != expected:
        own, other = (f"{listing(each.channels)} on {each.location}" for each in (found, expected))
        raise InputError(f"{subject} has the channels {own}, and should have {other}: set its fields")


def checked_choice(names: Names, location: str | None) -> list[str] | None:
    """A text may list several names, with commas."""
    if location not in (None, *LOCATIONS):
        raise InputError(f"location must be 'points' or 'cells', not {location!r}")
    if names is None:
        return None
    listed = [name.strip() for name in names.split(",")] if isinstance(names, str) else [*map(str, names)]
    if len(set(listed)) < len(listed):
        raise InputError(f"fields names one twice: {listing(listed)}")
    return listed


def choose_fields(snapshot: Snapshot, names: list[str] | None, location: Location | None) -> MeshFields:
    """Points go before cells. Without ``names``, all fields but those of whole numbers, which are ids and tags."""
    locations = [location] if location else LOCATIONS
    if names is None:
        location = next((each for each in locations if _real_fields(snapshot, each)), locations[0])
        names = _real_fields(snapshot, location)
    else:
        if missing := [name for name in names if not any(name in snapshot.fields[each] for each in locations)]:
            where = f" on its {location}" if location else ""
            raise InputError(f"{snapshot.origin} has no field {listing(missing)}{where}: {_on_offer(snapshot)}")
        location = next((each for each in locations if snapshot.fields[each].keys() >= {*names}), None)
    if location is None:
        raise InputError(f"{snapshot.origin}: the fields must all be on points or all on cells: {_on_offer(snapshot)}")
    components = (int(np.prod(snapshot.fields[location][name].shape[1:])) for name in names)
    return MeshFields(tuple(names), tuple(components), location)


def _real_fields(snapshot: Snapshot, location: Location) -> list[str]:
    return [name for name, field in snapshot.fields[location].items() if field.dtype.kind == "f"]


def _on_offer(snapshot: Snapshot) -> str:
    offers = [f"{listing(fields, 12)} on its {location}" for location, fields in snapshot.fields.items() if fields]
    return f"it has {', and '.join(offers) or 'no fields'}"
