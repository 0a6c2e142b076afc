"""Between a user's buses and the electrical nodes.

pandapower fuses buses that closed switches join. Here each keeps a node of its own, on a link too stiff to drop any
voltage, so that its meter and its power stay its own.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp

# Of a link, per MVA behind it: a drop of 1e-8 pu at the rating.
_STIFFNESS = 1e8


@dataclass
class Buses:
    """Arrays run over ``net.bus``, in its order."""

    labels: pd.Index
    names: np.ndarray
    kilovolts: np.ndarray
    node: np.ndarray  # -1 for a bus that is out of service or cut off
    fused: np.ndarray  # the node that pandapower gives the bus
    shares_slack: np.ndarray  # whether the bus holds one of several fused slacks, whose powers cannot be told apart
    limits: np.ndarray  # [buses, (lowest, highest)] in pu

    def at_buses(self, values: np.ndarray) -> np.ndarray:
        """Node values [snapshots, nodes] at each bus; NaN at a dead one."""
        return np.where(self.node >= 0, values[:, self.node], np.nan)


def separate(fused: np.ndarray, feeds: np.ndarray, nodes: int) -> np.ndarray:
    """A node for each bus. In a fused group, a slack or else the first bus keeps it, and the rest get new ones."""
    live = np.flatnonzero(fused >= 0)
    live = live[np.argsort(~feeds[live], kind="stable")]
    extra = np.delete(live, np.unique(fused[live], return_index=True)[1])
    node = fused.copy()
    node[extra] = nodes + np.arange(len(extra))
    return node


def with_links(admittance: sp.csr_array, node: np.ndarray, fused: np.ndarray, rating: np.ndarray) -> sp.csr_array:
    """The admittance with the new nodes, each tied to its group's. ``rating`` runs over the buses."""
    extra = node != fused
    size = admittance.shape[0] + np.count_nonzero(extra)
    stiffness = _STIFFNESS * np.maximum(rating[extra], rating[rating > 0].min(initial=1))
    own, group = node[extra], fused[extra]
    links = (
        np.r_[stiffness, stiffness, -stiffness, -stiffness],
        (np.r_[own, group, own, group], np.r_[own, group, group, own]),
    )
    grown = admittance.copy()
    grown.resize((size, size))
    return sp.csr_array(grown + sp.csr_array(links, shape=(size, size)))
