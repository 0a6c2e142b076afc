"""The solver's screen over a batch of grids, on the host, and all that the update needs of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from lightning_gtl.data.graph import Structure
from lightning_gtl.data.observation import Observation, Screened, first_true
from lightning_gtl.data.padding import padded
from lightning_gtl.domains.power.dense_update import MOST_NODES, DenseProblem, dense_problem
from lightning_gtl.domains.power.solver.batched import Grids, Problem, pack, screen_all
from lightning_gtl.domains.power.solver.system import System
from lightning_gtl.domains.power.sparse_update import Rows

# Attention is quadratic. Past the most meters seen in training, an even sample of them says as much.
MOST_TOKENS = 192


class GridPhysics(NamedTuple):
    grids: Grids
    rating: Tensor  # [G, N, 6]
    slack: Tensor  # [G, N]
    token_order: list[np.ndarray]
    branch_readings: Tensor | None = None  # [G, S, T, 4], at the systems' terminals
    std: Tensor | None = None  # [G, S, N + T, 4] of all readings; NaN for the default accuracy


@dataclass
class ScreenedGrids(Screened[GridPhysics]):
    by_node: Rows
    sparse: Problem
    dense: DenseProblem | None
    reason: np.ndarray  # like ``sparse.values``: why a reading was set aside
    variance: Tensor  # [G, S]: the voltages' mean under the screen's fixed prior
    misfit: Tensor  # [G, S]
    looseness: Tensor  # [G, S, N, (PP, PQ, QQ)], for the prior's covariance where a reading is past the ratings
    doubt: Tensor  # [G, S, N, 2]: the variance that rival ratios and directions add


def system_of(structure: Structure) -> System:
    return cast(System, structure.physics)


def token_order(structure: Structure) -> np.ndarray:
    """Slacks, then by rated voltage drop: the same however the buses are numbered."""
    system = system_of(structure)
    return np.lexsort((system.unit[: structure.nodes], structure.descriptors[:, 0].round(9), ~system.slack))


def gather_grids(structures: Sequence[Structure]) -> GridPhysics:
    systems = [system_of(each) for each in structures]
    rating, slack = padded([each.rating for each in systems]), padded([each.slack for each in systems], torch.bool)
    return GridPhysics(pack(systems), rating, slack, [token_order(each) for each in structures])


def _sampled(tokens: Tensor, orders: list[np.ndarray]) -> Tensor:
    for grid, snapshot in (tokens.sum(-1) > MOST_TOKENS).nonzero().tolist():
        own = tokens[grid, snapshot].numpy()
        nodes = orders[grid][own[orders[grid]]]
        own[np.delete(nodes, np.arange(MOST_TOKENS) * len(nodes) // MOST_TOKENS)] = False
    return tokens


def screen_grids(observation: Observation[GridPhysics], accuracy: np.ndarray, sample_tokens: bool) -> ScreenedGrids:
    physics, readings = observation.physics, observation.readings
    snapshots, nodes = readings.shape[1:3]
    by_node, by_row = (Rows.of(mask, snapshots) for mask in (observation.node_mask.numpy(), physics.grids.row_mask()))
    branches = readings.new_full((len(readings), snapshots, by_row.shape[2] - nodes, 4), torch.nan)
    if physics.branch_readings is not None:
        branches[:, :, : physics.branch_readings.shape[2]] = physics.branch_readings
    values = by_row.packed(torch.cat([readings, branches], dim=2))
    std = values[:0] if physics.std is None else by_row.packed(physics.std)
    found = screen_all(*physics.grids, values, std, accuracy)
    (weight, reason, residuals), (start, clues, looseness, doubt), (taps, variance, misfit) = found

    weights, unread = by_row.padded(weight), readings.isnan()
    readings = readings.where(weights[:, :, :nodes] > 0, torch.nan)
    # A slack is always a token: its clues hold what branch meters, and all meters together, say.
    tokens = ~readings.isnan().all(-1) | physics.slack[:, None]
    metered, present = first_true(_sampled(tokens, physics.token_order) if sample_tokens else tokens)
    dense = None
    if nodes <= MOST_NODES:
        dense = dense_problem(physics.grids, by_row.padded(values), weights, by_node.padded(start, fill=1), taps)
    return ScreenedGrids.of(
        observation,
        readings=readings,
        metered=metered,
        present=present,
        clues=by_node.padded(clues),
        residuals=by_row.padded(residuals)[:, :, :nodes].masked_fill(unread, torch.nan),
        by_node=by_node,
        sparse=Problem(physics.grids, values, weight, start, taps),
        dense=dense,
        reason=reason,
        variance=torch.from_numpy(variance).float(),
        misfit=torch.from_numpy(misfit).float(),
        looseness=by_node.padded(looseness).float(),
        doubt=by_node.padded(doubt).float(),
    )
