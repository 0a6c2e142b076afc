"""Keeps a prepared network's fits from call to call, while its sensors come and go."""

from typing import NamedTuple

import numpy as np

from lightning_gtl.domains.sensors.geometry import Geometry
from lightning_gtl.domains.sensors.past import Past
from lightning_gtl.domains.sensors.spans import SensorFit

# A fit's tiles are sized for the sensors that a snapshot has. It serves counts within this ratio of that.
_LEAST_RATIO = 0.75
# Sensors that come and go share a fit while a call reads this share of them all.
_LEAST_SHARE = 0.5
# So that an outage does not push out the fit to the whole network.
_KEPT_FITS = 2


class _Kept(NamedTuple):
    fit: SensorFit
    read_at_once: float  # the sensors of a snapshot, in the readings that it was made for


class Fits:
    """One channel's. If it ``remembers``, a sensor that falls silent is a gap, and only a new one costs a fit."""

    def __init__(self, history: np.ndarray | None, remembers: bool) -> None:
        self._past = None if history is None else Past.of(history)
        self._remembers = remembers
        self._kept: tuple[_Kept, ...] = ()  # replaced whole, since threads may share it

    def to(self, geometry: Geometry, readings: np.ndarray) -> SensorFit:
        read, kept = ~np.isnan(readings), self._kept
        is_sensor, read_at_once = read.any(0), read.sum() / read.any(1).sum()
        alike = [
            each
            for each in kept
            if _LEAST_RATIO <= read_at_once / each.read_at_once <= 1 / _LEAST_RATIO
            and is_sensor.sum() >= _LEAST_SHARE * (is_sensor | each.fit.is_sensor).sum()
        ]
        found = nearest = min(alike, key=lambda each: np.sum(is_sensor & ~each.fit.is_sensor), default=None)
        if nearest is not None:
            is_sensor = is_sensor | nearest.fit.is_sensor
        if found is None or (is_sensor != found.fit.is_sensor).any() or not found.fit.suits(readings):
            found = _Kept(SensorFit(geometry, readings, self._past, is_sensor), read_at_once)
        if self._remembers:
            self._kept = (found, *(each for each in kept if each is not nearest))[:_KEPT_FITS]
        return found.fit
