"""Graphs of mixed sizes as tensors.

G graphs with S snapshots each are padded to N nodes. The teacher's input is packed instead: a row per node and
snapshot, with one block-diagonal operator.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self, TypeVar

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from lightning_gtl.data.graph import Graph, Structure
from lightning_gtl.kernels import SparseOperator


@dataclass
class Observation:
    """What the deployed path sees."""

    node_mask: Tensor  # [G, N], False on padding
    descriptors: Tensor  # [G, N, P]
    unit: Tensor  # [G, N, X]
    readings: Tensor  # [G, S, N, X], NaN where unread
    metered: Tensor  # [G, S, M] node indices, the metered ones first; M is the most that any snapshot has
    present: Tensor  # [G, S, M], False past a snapshot's metered nodes
    clues: Tensor  # [G, S, N, C]: what a readout's screen found out for the student; C is 0 without one
    physics: dict[str, Tensor]
    solvers: list[Any]

    def to(self, device: torch.device | str, **_: Any) -> Self:
        def moved(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: moved(item) for key, item in value.items()}
            return value.to(device) if isinstance(value, Tensor | SparseOperator) else value

        return replace(self, **{field.name: moved(getattr(self, field.name)) for field in fields(self)})

    def at_meters(self, values: Tensor) -> Tensor:
        """Pick [G, S, M, C] from ``values`` [G, S or 1, N, C]."""
        index = self.metered[..., None].expand(-1, -1, -1, values.shape[-1])
        return values.expand(-1, index.shape[1], -1, -1).gather(2, index)

    def node_mean(self, values: Tensor) -> Tensor:
        """Mean of ``values`` [G, S, N] over each graph's own nodes: [G, S]."""
        mask = self.node_mask[:, None]
        return values.where(mask, 0).sum(-1) / mask.sum(-1)


Observed = TypeVar("Observed", bound=Observation)


@dataclass
class Batch(Observation):
    """An observation with what only a simulator knows."""

    state: Tensor  # [rows, F] complex
    slot: Tensor  # [rows], each row's place in a flattened [G, S, N]
    operator: SparseOperator  # [rows, rows]
    target: Tensor  # [G, S, N, Y]
    names: list[str]
    seed: int  # for the training step's own random draws, so that a resumed run repeats them


def _padded(arrays: Sequence[np.ndarray], dtype: torch.dtype, fill: float = 0) -> Tensor:
    shape = np.max([array.shape for array in arrays], axis=0)
    stacked = torch.full((len(arrays), *shape), fill, dtype=dtype)
    for place, array in zip(stacked.numpy(), arrays, strict=True):
        place[tuple(map(slice, array.shape))] = array
    return stacked


def _block_diagonal(blocks: Sequence[sp.csr_array], repeats: int) -> SparseOperator:
    sizes = np.repeat([block.shape[0] for block in blocks], repeats)
    entries = np.repeat([block.nnz for block in blocks], repeats)
    values = np.concatenate([np.tile(block.data, repeats) for block in blocks]).astype(np.complex64)
    columns = np.concatenate([np.tile(block.indices, repeats) for block in blocks])
    degrees = np.concatenate([[0], *(np.tile(np.diff(block.indptr), repeats) for block in blocks)])
    columns = columns + np.repeat(sizes.cumsum() - sizes, entries)
    matrix = sp.csr_array((values, columns, degrees.cumsum()), shape=(sizes.sum(), sizes.sum()))
    return SparseOperator.from_scipy(matrix, graph_sizes=sizes.tolist())


def metered_nodes(present: Tensor) -> dict[str, Any]:
    """An ``Observation``'s ``metered`` and ``present`` for a mask [G, S, N]."""
    most = max(1, int(present.sum(-1).max()))
    metered = (~present).byte().argsort(dim=-1, stable=True)[..., :most]
    return {"metered": metered, "present": present.gather(-1, metered)}


def observe(structures: Sequence[Structure], readings: Sequence[np.ndarray], spectral: bool) -> Observation:
    """Stack each structure with its readings [S, N, X]. ``spectral`` takes eigenvectors as the descriptors."""
    dtype = torch.float32
    values = _padded(readings, dtype, fill=np.nan)
    return Observation(
        node_mask=_padded([np.ones(each.nodes) for each in structures], torch.bool),
        descriptors=_padded([each.eigenvectors if spectral else each.descriptors for each in structures], dtype),
        unit=_padded([np.broadcast_to(each.unit, (each.nodes, values.shape[-1])) for each in structures], dtype, 1),
        readings=values,
        clues=values[..., :0],
        solvers=[each.solver for each in structures],
        **metered_nodes(~values.isnan().all(-1)),
        physics={key: _padded([each.physics[key] for each in structures], dtype) for key in structures[0].physics},
    )


def collate(
    graphs: Sequence[Graph],
    snapshots: Sequence[np.ndarray],
    readings: Sequence[np.ndarray],
    spectral: bool,
    seed: int = 0,
) -> Batch:
    """A batch of the chosen ``snapshots`` of each graph (equally many), with their ``readings``."""
    observation = observe(graphs, readings, spectral)
    count = len(snapshots[0])
    chosen = list(zip(graphs, snapshots, strict=True))
    state = np.concatenate([graph.state[index].reshape(count * graph.nodes, -1) for graph, index in chosen])
    return Batch(
        **vars(observation),
        state=torch.from_numpy(state.astype(np.complex64)),
        slot=observation.node_mask[:, None].expand(-1, count, -1).flatten().nonzero()[:, 0],
        operator=_block_diagonal([graph.shift for graph in graphs], count),
        target=_padded([graph.target[index] for graph, index in chosen], torch.float32),
        names=[graph.name for graph in graphs],
        seed=seed,
    )
