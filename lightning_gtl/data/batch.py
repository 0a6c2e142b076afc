"""An observation with what only a simulator knows. The teacher's input is packed: a row per node and snapshot."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Complex, Float, Int
from torch import Tensor

from lightning_gtl.data.gaps import filled
from lightning_gtl.data.graph import Graph
from lightning_gtl.data.observation import Observation, Screened
from lightning_gtl.data.padding import block_diagonal, no_operator, padded
from lightning_gtl.kernels import SparseOperator

# From graphs, their times and their readings.
Observe = Callable[[Sequence[Graph], Sequence[np.ndarray], Sequence[np.ndarray]], Observation]


@dataclass
class Batch(Observation):
    state: Complex[Tensor, "rows F"]  # with its gaps filled
    state_operator: SparseOperator  # [rows, rows], and empty in a batch of a fixed shape
    slot: Int[Tensor, " rows"]  # each row's place in a flattened [G, S, N]
    pointers: Int[Tensor, " samples_and_one"]  # each snapshot's first row
    target: Float[Tensor, "G S N Y"]  # NaN at a gap
    names: list[str]
    seeds: Int[Tensor, " G"]  # for the training step's own random draws
    counted: int  # G, or 0 for a batch that only keeps its rank in step
    weight: Float[Tensor, ""]  # this rank's share of the global batch, times the number of ranks
    screened: Screened | None = None  # once a domain that screens on the host has done so
    # Each is None without a gap, so that no step has to ask the device whether there is one.
    known: Bool[Tensor, "G S N Y"] | None = None  # of the target; False on padding
    state_gaps: Bool[Tensor, "rows F"] | None = None
    signal_is_target: tuple[bool, ...] = ()  # by channel, if the two have equally many
    # Its shape is one of a few. Then the padding has rows too, and graphs past the ``names`` only fill it up.
    fixed: bool = False

    def at_known(self, values: Tensor) -> Tensor:
        """0 at the target's gaps. Take it before any product, whose gradient would be NaN."""
        return values if self.known is None else values.where(self.known, 0)

    def target_mean(self, values: Float[Tensor, "G S N Y"]) -> Float[Tensor, " G"]:
        """Summed over channels, and averaged over the nodes and snapshots at which the target is known."""
        if self.known is None:
            return self.node_mean(values.sum(-1)).mean(1)
        return (self.at_known(values).sum((1, 2)) / self.known.sum((1, 2)).clamp(min=1)).sum(-1)

    def target_distances(self, scale: Tensor) -> Float[Tensor, "G S S"]:
        """Between a graph's snapshots. With gaps, the values that both have stand for all."""
        points = (self.target / scale).flatten(2)
        if self.known is None:
            return torch.cdist(points, points)
        points, entries = points.where(self.known.flatten(2), torch.nan), self.node_mask.sum(1) * self.target.shape[-1]
        squares = (points[:, :, None] - points[:, None]).square().nanmean(-1) * entries[:, None, None]
        return squares.nan_to_num(torch.finfo(squares.dtype).max).sqrt()


def collate(
    graphs: Sequence[Graph],
    snapshots: Sequence[np.ndarray],
    readings: Sequence[np.ndarray],
    observe: Observe,
    fixed: bool = False,
) -> Batch:
    """A batch of the chosen ``snapshots`` of each graph (equally many), with their ``readings``."""
    observation, count = observe(graphs, snapshots, readings), len(snapshots[0])
    chosen = list(zip(graphs, snapshots, strict=True))
    has_row = observation.node_mask | fixed
    rows = has_row.sum(1).numpy()
    sizes = np.repeat(rows, count)
    states = [graph.state[index] for graph, index in chosen]
    target = padded([graph.target[index] for graph, index in chosen], least=[0, has_row.shape[1]])
    state, gaps = _packed(states, rows), target.isnan()
    if (state_gaps := np.isnan(state)).any():
        state = _packed([filled(own, graph.operator) for own, graph in zip(states, graphs, strict=True)], rows)
    if fixed or not observation.operator.shape[0]:
        # Only the teachers of pooled latents read it, and it would be most of the work.
        operator = no_operator(np.complex64)
    else:
        operator = block_diagonal([graph.shift for graph in graphs for _ in range(count)], sizes, np.complex64)
    return Batch(
        **vars(observation),
        state=torch.from_numpy(state.astype(np.complex64)),
        state_operator=operator,
        slot=has_row[:, None].expand(-1, count, -1).flatten().nonzero()[:, 0],
        pointers=torch.from_numpy(np.r_[0, sizes.cumsum()]),
        target=target,
        names=[graph.name for graph in graphs],
        seeds=torch.arange(len(graphs)),
        counted=len(graphs),
        weight=torch.tensor(1.0),
        known=~gaps & observation.node_mask[:, None, :, None] if gaps.any() else None,
        state_gaps=torch.from_numpy(state_gaps) if state_gaps.any() else None,
        signal_is_target=_signal_is_target(chosen),
        fixed=fixed,
    )


def _signal_is_target(chosen: Sequence[tuple[Graph, np.ndarray]]) -> tuple[bool, ...]:
    """Where both are known, and up to single precision."""
    if chosen[0][0].signal.shape[2] != chosen[0][0].target.shape[2]:
        return ()
    pairs = ((graph.signal[index], 1.0 * graph.target[index]) for graph, index in chosen)
    differs = [(np.abs(signal - target) > 1e-6 * np.abs(target)).any(axis=(0, 1)) for signal, target in pairs]
    return tuple((~np.any(differs, axis=0)).tolist())


def _packed(states: Sequence[np.ndarray], rows: np.ndarray) -> np.ndarray:
    """With so many ``rows`` for each snapshot of each graph."""
    packed = np.zeros((len(states[0]) * rows.sum(), states[0].shape[2]), np.result_type(*states))
    for place, state in zip(np.split(packed, len(states[0]) * rows.cumsum()[:-1]), states, strict=True):
        place.reshape(len(state), -1, state.shape[2])[:, : state.shape[1]] = state
    return packed
