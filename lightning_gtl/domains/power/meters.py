"""Meters as a distribution grid has them: sparse, sometimes silent, and sometimes grossly wrong."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from lightning_gtl.data.graph import Graph
from lightning_gtl.data.meters import Meters
from lightning_gtl.domains.power.solver.system import System
from lightning_gtl.errors import InputError

# Standard deviations: voltage in pu, angle in radians, power as a share of the apparent power and of the rating.
ACCURACY = (0.002, 0.002, 0.01, 0.001)


def with_relative_noise(signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add to P and Q, in place, the part of their noise that grows with the apparent power."""
    apparent = np.hypot(signal[..., 2:3], signal[..., 3:])
    signal[..., 2:] += ACCURACY[2] * apparent * rng.standard_normal(signal[..., 2:].shape)
    return signal


@dataclass(frozen=True)
class GridMeters(Meters):
    """Each grid draws its rate log-uniformly, and is clean or faulty.

    Args:
        substation: Share of the grids whose slacks are always metered.
        faulty: Share of the grids that have missing and grossly wrong readings.
        missing: The largest share of a faulty grid's values that are missing.
        gross: The largest share that are wrong: 0 V, an offset, a flipped sign, kW for MW, or any other factor.
    """

    rate: tuple[float, float] = (0.02, 0.6)
    noise: tuple[float, ...] = (ACCURACY[0], ACCURACY[1], ACCURACY[3], ACCURACY[3])
    availability: tuple[float, ...] = (0.95, 0.12, 0.98, 0.93)
    substation: float = 0.8
    faulty: float = 0.4
    missing: float = 0.2
    gross: float = 0.05

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("substation", "faulty", "missing", "gross"):
            if not 0 <= getattr(self, name) <= 1:
                raise InputError(f"the meters' {name} must lie between 0 and 1, not {getattr(self, name)}")

    def read_graph(self, graph: Graph, snapshots: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        signal = with_relative_noise(graph.signal[snapshots].astype(float), rng)
        rate = np.exp(rng.uniform(*np.log(self.rate)))
        always = cast(System, graph.physics).slack & (rng.random() < self.substation)
        return self._spoiled(self._read(signal, graph.unit, rate, always, rng), rng)

    def _spoiled(self, readings: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if rng.random() >= self.faulty:
            return readings
        missing, gross = rng.uniform(0, [self.missing, self.gross])
        chance = rng.random(readings.shape)
        readings[chance < missing] = np.nan
        wrong = np.nonzero(chance > 1 - gross)
        count, value = len(wrong[0]), readings[wrong]
        offset = rng.choice([-1, 1], count) * rng.uniform(0.01, 0.12, count)
        voltage = np.where((wrong[2] == 0) & (rng.random(count) < 0.4), 0 * value - 1, value + offset)
        factor = rng.choice([-1, 1000, 0, 10], count, p=[0.45, 0.4, 0.08, 0.07])
        readings[wrong] = np.where(wrong[2] < 2, voltage, value * factor)
        return readings
