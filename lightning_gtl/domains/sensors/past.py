"""A history with each node's summary, so that a new snapshot is compared with it without reading it again."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np


class Summary(NamedTuple):
    """By column. Where one has no value, its extremes and its mean are NaN."""

    known: np.ndarray  # how many values
    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    squares: np.ndarray  # their sum about the mean

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        known = np.count_nonzero(~np.isnan(values), axis=0)
        mean = np.nansum(values, 0) / np.where(known > 0, known, np.nan)
        return cls(known, np.fmin.reduce(values), np.fmax.reduce(values), mean, np.nansum((values - mean) ** 2, 0))

    def at(self, columns: np.ndarray) -> "Summary":
        return Summary(*(each[columns] for each in self))

    def negated(self) -> "Summary":
        return self._replace(low=-self.high, high=-self.low, mean=-self.mean)

    def joined(self, other: "Summary") -> "Summary":
        """Of both sets of rows."""
        known = self.known + other.known
        share = other.known / known.clip(1)
        step = np.nan_to_num(other.mean - self.mean)
        mean = np.where(self.known > 0, self.mean + share * step, other.mean)
        squares = self.squares + other.squares + self.known * share * step**2
        return Summary(known, np.fmin(self.low, other.low), np.fmax(self.high, other.high), mean, squares)

    def mean_and_deviation(self) -> tuple[float, float]:
        """Of all columns' values together."""
        count = self.known.sum()
        mean = np.nansum(self.known * self.mean) / count
        squares = self.squares.sum() + np.nansum(self.known * (self.mean - mean) ** 2)
        return float(mean), float(np.sqrt(squares / count))


@dataclass(frozen=True)
class Past:
    """Some ``nodes`` of a ``record`` [H, N] that has NaN for gaps."""

    record: np.ndarray
    nodes: np.ndarray
    summary: Summary  # of those nodes

    @classmethod
    def of(cls, history: "np.ndarray | Past") -> "Past":
        return history if isinstance(history, Past) else cls(history, np.arange(history.shape[1]), Summary.of(history))

    def at(self, columns: np.ndarray) -> "Past":
        return Past(self.record, self.nodes[columns], self.summary.at(columns))

    def values(self, rows: slice = slice(None)) -> np.ndarray:
        return self.record[rows].take(self.nodes, axis=1)

    def offset_and_unit(self) -> tuple[float, float]:
        """Those that standardise it. They depend on no reading, so a fit to it serves any."""
        offset, deviation = self.summary.mean_and_deviation()
        return offset, max(deviation, 1e-9 * abs(offset), 1e-30)
