"""How unlike their history a span's readings are."""

import numpy as np

from lightning_gtl.certificate.residual_law import Stretches, stretch_length
from lightning_gtl.certificate.windows import windows
from lightning_gtl.domains.sensors.past import Past

_COMPARED_SENSORS = 512
# A squared distance that is always ordinary, in the readings' variance.
_LEAST_SLACK = 1e-4
_KEPT_LENGTHS = 4


class Novelty:
    """Against one history, at the nodes that have a sensor."""

    def __init__(self, past: Past, is_sensor: np.ndarray) -> None:
        self._past = past
        self._offset, self._unit = past.offset_and_unit()
        sensors = np.flatnonzero(is_sensor & (past.summary.known > 0))
        self._sensors = sensors[:: max(1, -(-len(sensors) // _COMPARED_SENSORS))]
        self._stretches: dict[tuple[bool, int], Stretches] = {}

    def of(self, readings: np.ndarray, unit: float) -> np.ndarray:
        """[T, 2]: of the whole and of each window. ``readings`` are [T, N], and ``unit`` is their span's."""
        slack, summary = _LEAST_SLACK * (unit / self._unit) ** 2, self._past.summary
        if by_means := bool(np.isnan(readings[:, self._sensors]).all()):
            # No sensor has a past, so the networks' means are compared. They differ by the nodes that were picked, too.
            means = summary.mean[summary.known > 0] / self._unit
            slack += 4 * float(np.var(means)) * (1 / np.sum(~np.isnan(readings).all(0)) + 1 / len(means))
        compared = self._compared(readings, by_means)
        found = np.full((len(readings), 2), self._stretches_for(compared, by_means).novelty(compared, slack))
        for times in parts if len(parts := windows(len(readings))) > 1 else ():
            found[times, 1] = self._stretches_for(compared[times], by_means).novelty(compared[times], slack)
        return found

    def _compared(self, values: np.ndarray, by_means: bool) -> np.ndarray:
        chosen = np.ma.masked_invalid(values).mean(1).filled(np.nan)[:, None] if by_means else values[:, self._sensors]
        return (chosen - self._offset) / self._unit

    def _stretches_for(self, readings: np.ndarray, by_means: bool) -> Stretches:
        key = by_means, stretch_length(len(readings), len(self._past.record))
        if (found := self._stretches.get(key)) is None:
            found = Stretches(self._compared(self._past.record, by_means), key[1])
            self._stretches = dict([*self._stretches.items(), (key, found)][-_KEPT_LENGTHS:])
        return found
