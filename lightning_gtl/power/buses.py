"""Between a user's buses and the electrical nodes. Closed bus switches fuse several buses into one node."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import scipy.sparse as sp

_PLAUSIBLE_PU = (0.5, 1.5)
IMPLAUSIBLE_VOLTAGE = "outside {} to {} pu".format(*_PLAUSIBLE_PU)


@dataclass
class Buses:
    """Arrays run over ``net.bus``, in its order."""

    labels: pd.Index
    node: np.ndarray  # -1 for a bus that is out of service or cut off
    nodes: int
    rating: np.ndarray
    feeds: np.ndarray  # whether the bus holds a slack

    @cached_property
    def membership(self) -> sp.csr_array:
        """[nodes, buses] of ones, which sums buses into nodes."""
        live = np.flatnonzero(self.node >= 0)
        return sp.csr_array((np.ones(len(live)), (self.node[live], live)), shape=(self.nodes, len(self.node)))

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Node values [snapshots, nodes] at each bus; NaN at a dead one."""
        return np.where(self.node >= 0, values[:, self.node], np.nan)

    def share(self, power: np.ndarray) -> np.ndarray:
        """Node powers [snapshots, nodes] divided among fused buses: all to a slack, or else by rating."""
        weight = np.where((self.membership @ self.feeds)[self.node] > 0, self.feeds, self.rating)
        total = (self.membership @ weight)[self.node]
        return self.spread(power) * np.divide(weight, total, out=np.zeros_like(weight), where=total > 0)

    def gather(self, values: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Bus readings [snapshots, buses, QUANTITIES] as node readings, and by reason the mask of those set aside."""
        usable = ~np.isnan(values)
        is_magnitude, is_power = np.arange(4) == 0, np.arange(4) >= 2
        injects = (self.feeds | (self.rating > 0))[:, None]
        set_aside = {}

        def reject(reason: str, mask: np.ndarray) -> None:
            set_aside[reason] = mask & usable
            usable[mask & usable] = False

        reject("the bus is out of service or cut off from every slack", (self.node < 0)[:, None])
        reject("not a finite number", np.isinf(values))
        reject(IMPLAUSIBLE_VOLTAGE, is_magnitude & ((values < _PLAUSIBLE_PU[0]) | (values > _PLAUSIBLE_PU[1])))
        reject("no load, generator or slack is at this bus", is_power & ~injects & (values != 0))
        # A node's power is known only if every bus of it that injects is read.
        complete = self._sum(injects & ~usable) == 0
        reject("a bus fused with this one has no power reading", is_power & injects & ~complete[:, self.node])

        clean, count = np.where(usable, values, 0), self._sum(usable)
        gathered = self._sum(clean)
        gathered[..., 0] /= count[..., 0].clip(min=1)
        gathered[..., 1] = np.angle(self._sum(usable * np.exp(1j * np.deg2rad(clean)))[..., 1], deg=True)
        return np.where((count > 0) & (complete | ~is_power), gathered, np.nan), set_aside

    def _sum(self, values: np.ndarray) -> np.ndarray:
        """[snapshots, buses, channels] summed to [snapshots, nodes, channels]."""
        snapshots, buses, channels = values.shape
        total = self.membership @ values.transpose(1, 0, 2).reshape(buses, snapshots * channels)
        return total.reshape(self.nodes, snapshots, channels).transpose(1, 0, 2)
