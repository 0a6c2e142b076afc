"""Readings of one kind and unit, and the list of those that are set aside."""

from collections.abc import Sized
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from lightning_gtl.domains.power.readings.headers import Field
from lightning_gtl.domains.power.readings.places import Places


@dataclass
class Series:
    """Arrays run over the readings."""

    field: Field
    time: np.ndarray
    place: np.ndarray
    value: np.ndarray
    std: np.ndarray | None

    def only(self, kept: np.ndarray) -> Self:
        std = None if self.std is None else self.std[kept]
        return replace(self, time=self.time[kept], place=self.place[kept], value=self.value[kept], std=std)

    def scaled(self, factor: float | np.ndarray, field: Field) -> Self:
        std = None if self.std is None else self.std * np.abs(factor)
        return replace(self, field=field, value=self.value * factor, std=std)


def concatenated(parts: list[Series]) -> Series:
    if len(parts) == 1:
        return parts[0]
    time, place, value = map(np.concatenate, zip(*((s.time, s.place, s.value) for s in parts), strict=True))
    std = None
    if any(each.std is not None for each in parts):
        std = np.concatenate([np.full(len(each.value), np.nan) if each.std is None else each.std for each in parts])
    return Series(parts[0].field, time, place, value, std)


@dataclass
class Rejected:
    """Collects ``result.rejected``."""

    times: pd.Index
    places: Places
    parts: tuple[pd.DataFrame, ...] = ()

    def add(
        self, time: ArrayLike, place: ArrayLike, quantity: object, value: Sized, reason: object, written: object = None
    ) -> None:
        """``written`` is the time as the file has it, for rows that belong to no snapshot."""
        if len(value):
            columns = {"time": time, "place": place, "quantity": quantity, "value": value, "reason": reason}
            self.parts += (pd.DataFrame(columns | {"written": written}),)

    def without(self, series: Series, faulty: np.ndarray, reason: str) -> Series:
        if not faulty.any():
            return series
        self.add(series.time[faulty], series.place[faulty], series.field.label, series.value[faulty], reason)
        return series.only(~faulty)

    def copy(self) -> Self:
        return replace(self)

    def table(self) -> pd.DataFrame:
        if self.parts:
            rows = pd.concat(self.parts).sort_values(["time", "place"], kind="stable", ignore_index=True)
        else:
            kinds = {"time": int, "place": int, "quantity": object, "value": float, "reason": object}
            rows = pd.DataFrame({name: np.zeros(0, kind) for name, kind in kinds.items()})
        time, names = rows["time"].to_numpy(), self.places.names(rows["place"].to_numpy())
        labels = self.times[time.clip(min=0)]
        if (time < 0).any():
            labels = np.where(time < 0, rows["written"].to_numpy(object), labels.astype(object))
        table = pd.DataFrame({"time": labels, "bus": names.pop("bus")})
        return pd.concat([table, rows[["quantity", "value", "reason"]], names], axis=1)
