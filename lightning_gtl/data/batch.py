"""An observation with what only a simulator knows. The teacher's input is packed: a row per node and snapshot."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Complex, Float, Int
from torch import Tensor

from lightning_gtl.data.graph import Graph
from lightning_gtl.data.observation import Observation, Screened, block_diagonal, padded
from lightning_gtl.kernels import SparseOperator

# From graphs, their times and their readings.
Observe = Callable[[Sequence[Graph], Sequence[np.ndarray], Sequence[np.ndarray]], Observation]


@dataclass
class Batch(Observation):
    state: Complex[Tensor, "rows F"]
    state_operator: SparseOperator  # [rows, rows]
    slot: Int[Tensor, " rows"]  # each row's place in a flattened [G, S, N]
    pointers: Int[Tensor, " samples_and_one"]  # each snapshot's first row
    target: Float[Tensor, "G S N Y"]
    names: list[str]
    seeds: Int[Tensor, " G"]  # for the training step's own random draws
    counted: int  # G, or 0 for a batch that only keeps its rank in step
    weight: Float[Tensor, ""]  # this rank's share of the global batch, times the number of ranks
    screened: Screened | None = None  # once a domain that screens on the host has done so


def collate(
    graphs: Sequence[Graph], snapshots: Sequence[np.ndarray], readings: Sequence[np.ndarray], observe: Observe
) -> Batch:
    """A batch of the chosen ``snapshots`` of each graph (equally many), with their ``readings``."""
    observation, count = observe(graphs, snapshots, readings), len(snapshots[0])
    chosen, sizes = list(zip(graphs, snapshots, strict=True)), np.repeat([graph.nodes for graph in graphs], count)
    state = np.concatenate([graph.state[index].reshape(count * graph.nodes, -1) for graph, index in chosen])
    return Batch(
        **vars(observation),
        state=torch.from_numpy(state.astype(np.complex64)),
        state_operator=block_diagonal([graph.shift for graph in graphs for _ in range(count)], sizes, np.complex64),
        slot=observation.node_mask[:, None].expand(-1, count, -1).flatten().nonzero()[:, 0],
        pointers=torch.from_numpy(np.r_[0, sizes.cumsum()]),
        target=padded([graph.target[index] for graph, index in chosen]),
        names=[graph.name for graph in graphs],
        seeds=torch.arange(len(graphs)),
        counted=len(graphs),
        weight=torch.tensor(1.0),
    )
