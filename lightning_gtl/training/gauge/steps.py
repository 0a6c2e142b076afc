"""GAUGE's batches."""

from dataclasses import dataclass

import numpy as np

from lightning_gtl.errors import InputError, require_at_least
from lightning_gtl.gauge.sampling import ALL
from lightning_gtl.gauge.task_network import Sample
from lightning_gtl.training.dealing import DealtData


@dataclass
class Step:
    samples: list[Sample]
    names: list[str]  # of their graphs
    counted: int  # seeds or graphs; 0 if the step only keeps its rank in step
    weights: list[float]  # each sample's share of its global batch, times the number of ranks
    seed: int  # of the dropout, so that a resumed run draws the same
    items: np.ndarray | None = None  # the nodes or graphs of a fine-tuning step


class SampledData(DealtData):
    def __init__(self, batch_size: int, fanouts: list[int], seed: int, num_workers: int) -> None:
        super().__init__(seed, num_workers)
        require_at_least(1, batch_size=batch_size)
        if not fanouts or any(each < 1 and each != ALL for each in fanouts):
            raise InputError(f"fanouts needs a number for each hop, from 1, or {ALL} for all neighbours: not {fanouts}")
        self.batch_size, self._fanouts = batch_size, fanouts

    @property
    def _global_batch(self) -> int:
        return self.batch_size * self._ranks

    def _rng(self, *keys: int) -> np.random.Generator:
        # With the count, because NumPy ignores trailing zeros.
        return np.random.default_rng([self._seed, len(keys), *keys])
