"""A prediction on a sensor network, as ``gtl predict`` shows and writes it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from lightning_gtl.certificate.verdict import Certificate
from lightning_gtl.domains.sensors.series import Series

# Of an interval's width. More would double the file and say nothing.
_DIGITS = 4


@dataclass
class SensorResult:
    """Arrays are [snapshots, nodes, channels]. ``findings`` names sensors by their ids."""

    series: Series
    values: np.ndarray
    low: np.ndarray
    high: np.ndarray
    certificate: Certificate
    windows: pd.DataFrame
    findings: pd.DataFrame
    channels: list[str]
    notes: list[str]
    shows_angles: bool = False  # in the first channel, which the figures draw

    @cached_property
    def readings(self) -> np.ndarray:
        """All NaN for a model whose target has other channels than it reads."""
        given = self.series.values
        return given if given.shape == self.values.shape else np.full(self.values.shape, np.nan)

    @cached_property
    def read(self) -> np.ndarray:
        known = ~np.isnan(self.series.values)
        if known.shape == self.values.shape:
            return known
        return np.broadcast_to(known.any(axis=2, keepdims=True), self.values.shape)

    @cached_property
    def suspects(self) -> np.ndarray:
        """The nodes that a finding names."""
        named = self.findings.loc[self.findings["element"] == "sensor", "index"]
        return self.series.sensors.get_indexer(named.unique())

    def estimates(self) -> pd.DataFrame:
        """A row for each snapshot, sensor and channel."""
        axes = {"time": self.series.times, "sensor": self.series.sensors, "channel": self.channels}
        rows = pd.MultiIndex.from_product([range(size) for size in self.values.shape]).codes
        table = {name: pd.Categorical.from_codes(at, axes[name]) for name, at in zip(axes, rows, strict=True)}
        if len(self.channels) == 1:
            del table["channel"]
        width = self.high - self.low
        rounded = (width > 0) & np.isfinite(width) & (self.values != self.readings)
        scale = 10.0 ** (_DIGITS - np.floor(np.log10(np.where(rounded, width, 1)))).clip(0, 300)
        for name, values in (("value", self.values), ("low", self.low), ("high", self.high)):
            table[name] = np.where(rounded, np.round(values * scale) / scale, values).ravel()
        table |= {"read": self.read.ravel(), "reading": self.readings.ravel()}
        if self.series.below_limit is not None:
            table["below_limit"] = self.series.below_limit.ravel()
        return pd.DataFrame(table, copy=False)
