"""One quantity from all its columns and meters, in the standard unit and load-positive."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

import numpy as np

from lightning_gtl.domains.power.readings.headers import Field
from lightning_gtl.domains.power.readings.merging import cells, merged, netted
from lightning_gtl.domains.power.readings.series import Rejected, Series, concatenated
from lightning_gtl.domains.power.readings.settings import Options
from lightning_gtl.domains.power.readings.sums import of_meters, of_phases
from lightning_gtl.domains.power.readings.units import Scales, refuse_wrong_unit, standardised
from lightning_gtl.tables.notes import Notes


def _grouped(given: list[Series], key: Callable[[Field], Hashable]) -> list[list[Series]]:
    """In the order of the keys."""
    groups = defaultdict(list)
    for series in given:
        groups[key(series.field)].append(series)
    return [groups[each] for each in sorted(groups)]  # type: ignore[type-var]


@dataclass
class Combiner:
    scales: Scales
    rejected: Rejected
    options: Options
    notes: Notes
    by_phase: list[Series]  # collects what single phases read

    def quantity(self, given: list[Series], owed: np.ndarray | None) -> Series:
        """``owed`` is the number of added meters by place."""
        direct, added = [s for s in given if not s.field.member], [s for s in given if s.field.member]
        found = [self.net(direct)] if direct else []
        if added and owed is not None:
            # What one of several meters does not read, another does.
            one_way = np.zeros_like(self.scales.feeds)
            each = replace(self, scales=replace(self.scales, feeds=one_way, draws=one_way))
            parts = [each.net(own) for own in _grouped(added, lambda field: field.member)]
            before = len(self.rejected.parts)
            found.append(of_meters(parts, owed, self.rejected))
            if len(self.rejected.parts) > before:
                self.notes.warn(f"set aside values of {found[-1].field.label} that lack another meter of their sum")
            refuse_wrong_unit(added, found[-1], self.scales)
        return self._first_of(found)

    def net(self, given: list[Series]) -> Series:
        """Import less export, from the most direct of the readings."""
        # A power is of the snapshot itself, and an energy only the mean about it.
        sources = []
        for parts in _grouped(given, lambda field: (field.is_energy, field.direction is not None)):
            halves = [self._whole(own) for own in _grouped(parts, lambda field: field.direction or "")]
            if parts[0].field.direction is None:
                sources.append(merged(halves[0], self.rejected, self.notes))
            else:
                sources.append(netted(halves, self.scales, self.rejected, self.notes))
        return self._first_of(sources)

    def _whole(self, given: list[Series]) -> Series:
        """Of all three phases."""
        field, found = given[0].field, list[Series]()
        for parts in _grouped(given, lambda field: len(field.phase or "")):
            groups = _grouped(parts, lambda field: field.phase or "")
            phases = [concatenated([standardised(each, self.scales, self.notes) for each in own]) for own in groups]
            series = phases[0]
            if parts[0].field.phase:
                phases = [merged(each, self.rejected, self.notes) for each in phases]
                for own, each in zip(groups, phases, strict=True):
                    self._keep(each, own[0].field)
                series = of_phases(phases, self.rejected, self.notes, bool(field.member))
            if not field.member:
                refuse_wrong_unit(parts, series, self.scales)
            if found:
                self.notes.say(f"{field.quantity} is read in several ways: a total comes before the phases")
                series = series.only(~self._known(series, concatenated(found)))
            found.append(series)
        return self._load_positive(concatenated(found), field)

    def _load_positive(self, series: Series, field: Field) -> Series:
        if self.options.generation_positive and field.direction is None and field.quantity in ("p", "q"):
            return series.scaled(np.where(series.place < len(self.scales.buses), -1, 1), series.field)
        return series

    def _keep(self, series: Series, given: Field) -> None:
        """One phase's readings, before they are averaged or set aside for lacking another."""
        if len(series.value) and (given.quantity == "vm" or not given.member):
            series = self._load_positive(series, given)
            self.by_phase.append(replace(series, field=replace(series.field, phase=given.phase)))

    def _known(self, series: Series, best: Series) -> np.ndarray:
        return np.isin(cells(series, self.rejected.places.count), cells(best, self.rejected.places.count))

    def _first_of(self, sources: list[Series]) -> Series:
        best, *others = sources
        for series in others:
            reason = "a more direct reading of this power is used"
            best = concatenated([best, self.rejected.without(series, self._known(series, best), reason)])
        return best
