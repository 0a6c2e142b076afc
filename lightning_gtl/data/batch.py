"""Graphs of mixed sizes as tensors.

G graphs with S snapshots each are padded to N nodes. The teacher's input is packed instead: a row per node and
snapshot, with one block-diagonal operator.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from lightning_gtl.data.graph import Graph, Structure
from lightning_gtl.kernels import SparseOperator


class Packed(NamedTuple):
    """Named tuples of arrays as one, with each field's arrays end to end, for compiled code to walk."""

    fields: Any
    bounds: np.ndarray  # [fields, G + 1]


@dataclass
class Observation:
    """What the deployed path sees."""

    node_mask: Tensor  # [G, N], False on padding
    descriptors: Tensor  # [G, N, P]
    unit: Tensor  # [G, N, X]
    readings: Tensor  # [G, S, N, X], NaN where unread
    metered: Tensor  # [G, S, M] node indices, the metered ones first; M is the most that any snapshot has
    present: Tensor  # [G, S, M], False past a snapshot's metered nodes
    clues: Tensor  # [G, S, N, C]: what the network's screen found out; C is 0 before it
    physics: dict[str, Tensor]
    solvers: Any  # stays on the host

    def to(self, device: torch.device | str, non_blocking: bool = False) -> Self:
        def moved(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: moved(item) for key, item in value.items()}
            return value.to(device, non_blocking=non_blocking) if isinstance(value, Tensor | SparseOperator) else value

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
    pointers: Tensor  # [G * S + 1], each snapshot's first row
    operator: SparseOperator  # [rows, rows]
    target: Tensor  # [G, S, N, Y]
    names: list[str]
    seeds: Tensor  # [G], for the training step's own random draws
    counted: int  # G, or 0 for a batch that only keeps its rank in step
    weight: Tensor  # this rank's share of the global batch, times the number of ranks


def _padded(arrays: Sequence[np.ndarray], dtype: torch.dtype, fill: float = 0) -> Tensor:
    shape = map(max, zip(*(array.shape for array in arrays), strict=True))
    stacked = torch.full((len(arrays), *shape), fill, dtype=dtype)
    for place, array in zip(stacked.numpy(), arrays, strict=True):
        place[tuple(map(slice, array.shape))] = array
    return stacked


def _packed(records: Sequence[Any]) -> Packed:
    columns = [each if np.ndim(each[0]) else np.array(each)[:, None] for each in zip(*records, strict=True)]
    bounds = np.cumsum([[0, *map(len, column)] for column in columns], axis=1)
    return Packed(type(records[0])(*map(np.concatenate, columns)), bounds)


def _walk(structures: Sequence[Structure], padded: int) -> dict[str, Tensor]:
    """The graphs' random walks, as edges [2, E] in a flattened [G, N] and their chances."""
    walks = [each.walk for each in structures]
    edges = [np.array([walk.row, walk.col], np.int64) + index * padded for index, walk in enumerate(walks)]
    steps = np.concatenate([walk.data for walk in walks], dtype=np.float32)
    return {"walk_edges": torch.from_numpy(np.concatenate(edges, axis=1)), "walk_steps": torch.from_numpy(steps)}


def _block_diagonal(blocks: Sequence[sp.csr_array], repeats: int) -> SparseOperator:
    sizes = np.repeat([block.shape[0] for block in blocks], repeats)
    entries = np.repeat([block.nnz for block in blocks], repeats)
    parts = [(block.data, block.indices, block.indptr[1:] - block.indptr[:-1]) for block in blocks]
    values, columns, degrees = (
        np.concatenate([array for array in arrays for _ in range(repeats)]) for arrays in zip(*parts, strict=True)
    )
    values, degrees = values.astype(np.complex64), np.concatenate([[0], degrees])
    columns = columns + np.repeat(sizes.cumsum() - sizes, entries)
    matrix = sp.csr_array((values, columns, degrees.cumsum()), shape=(sizes.sum(), sizes.sum()))
    return SparseOperator.from_scipy(matrix, graph_sizes=sizes.tolist())


def metered_nodes(present: Tensor) -> dict[str, Any]:
    """An ``Observation``'s ``metered`` and ``present`` for a mask [G, S, N]."""
    most = max(1, int(present.sum(-1).max()))
    metered = (~present).byte().argsort(dim=-1, stable=True)[..., :most]
    return {"metered": metered, "present": present.gather(-1, metered)}


def observe(
    structures: Sequence[Structure], readings: Sequence[np.ndarray], spectral: bool, encodings: tuple[str, ...] = ()
) -> Observation:
    """Stack each structure with its readings [S, N, X]. ``Structure.described`` takes the other arguments."""
    dtype, has_solver = torch.float32, structures[0].solver is not None
    values = _padded(readings, dtype, fill=np.nan)
    physics = {key: _padded([each.physics[key] for each in structures], dtype) for key in structures[0].physics}
    unit = torch.ones(len(structures), *values.shape[2:])
    for place, each in zip(unit.numpy(), structures, strict=True):
        place[: each.nodes] = each.unit
    return Observation(
        node_mask=torch.arange(values.shape[2]) < torch.tensor([each.nodes for each in structures])[:, None],
        descriptors=_padded([each.described(spectral, encodings) for each in structures], dtype),
        unit=unit,
        readings=values,
        clues=values[..., :0],
        solvers=_packed([each.solver for each in structures]) if has_solver else None,
        **metered_nodes(~values.isnan().all(-1)),
        physics=physics if has_solver else physics | _walk(structures, values.shape[2]),
    )


def collate(
    graphs: Sequence[Graph],
    snapshots: Sequence[np.ndarray],
    readings: Sequence[np.ndarray],
    spectral: bool,
    encodings: tuple[str, ...] = (),
) -> Batch:
    """A batch of the chosen ``snapshots`` of each graph (equally many), with their ``readings``."""
    observation = observe(graphs, readings, spectral, encodings)
    count = len(snapshots[0])
    chosen = list(zip(graphs, snapshots, strict=True))
    state = np.concatenate([graph.state[index].reshape(count * graph.nodes, -1) for graph, index in chosen])
    return Batch(
        **vars(observation),
        state=torch.from_numpy(state.astype(np.complex64)),
        slot=observation.node_mask[:, None].expand(-1, count, -1).flatten().nonzero()[:, 0],
        pointers=torch.from_numpy(np.cumsum([0] + [graph.nodes for graph in graphs for _ in range(count)])),
        operator=_block_diagonal([graph.shift for graph in graphs], count),
        target=_padded([graph.target[index] for graph, index in chosen], torch.float32),
        names=[graph.name for graph in graphs],
        seeds=torch.arange(len(graphs)),
        counted=len(graphs),
        weight=torch.tensor(1.0),
    )
