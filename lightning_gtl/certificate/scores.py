"""An estimate's error where nothing was read, graph by graph, and a picture of it on the worst one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

import torch
from torch import Tensor

from lightning_gtl.nn.architecture import Channels

_DRAWN_POINTS = 500


class Case(TypedDict):
    """One graph's worst channel, in the order of the truth: by node in its worst snapshot, or if pooled by snapshot."""

    name: str
    snapshot: int | None
    channel: int | None  # None for classes
    place: list[int]
    truth: list[float]
    estimate: list[float]
    error: list[float]
    read: list[bool]


@dataclass
class Scores:
    errors: Tensor  # [G]: the mean squared error, or the share of wrong classes
    at_unread: Tensor  # [G]; if False, the error is over all nodes
    worst: Case | None = None

    @property
    def counted(self) -> Tensor:
        """Fully read graphs count only if there are no others: their errors are of another kind."""
        return self.at_unread if self.at_unread.any() else ~self.at_unread

    @property
    def worst_index(self) -> int:
        return int(self.errors.where(self.counted, -1).argmax())


def score(
    estimate: Tensor, target: Tensor, unread: Tensor, nodes: Tensor, names: list[str], channels: Channels
) -> Scores:
    """Of ``estimate`` and ``target`` [G, S, N, Y] on the CPU, with ``unread`` [G, S, N] and the graphs' ``nodes``.

    A target of NaN does not count.
    """
    if channels.labelled:
        estimate, target = estimate.argmax(-1, keepdim=True), target.argmax(-1, keepdim=True)
    error = (estimate != target if channels.labelled else estimate - target).double()
    own = (torch.arange(target.shape[2]) < nodes[:, None])[:, None].expand_as(unread)
    known = own[..., None] & ~target.isnan()
    at_unread = (unread[..., None] & known).flatten(1).any(1) & (not channels.pooled)
    counted = known & (unread | ~at_unread[:, None, None])[..., None]
    squares, counts = error.square().where(counted, 0), counted.sum((1, 2)).clamp(min=1)
    if (counts == counts[:, :1]).all():
        scores = Scores(squares.sum((1, 2, 3)) / counts[:, 0], at_unread)
    else:
        scores = Scores((squares.sum((1, 2)) / counts).sum(1), at_unread)

    graph = scores.worst_index
    channel = int(squares[graph].sum((0, 1)).argmax())
    snapshot = None if channels.pooled else int(squares[graph].sum((1, 2)).argmax())
    along = (slice(None), 0) if snapshot is None else (snapshot, slice(int(nodes[graph])))
    truth, found, gap = (each[graph, ..., channel][along] for each in (target, estimate, error))
    order = truth.argsort(stable=True)[: int((~truth.isnan()).sum())]
    largest = gap.abs().where(~truth.isnan(), -1).argmax()
    shown = order[(torch.arange(len(order)) % max(1, -(-len(order) // _DRAWN_POINTS)) == 0) | (order == largest)]
    scores.worst = Case(
        name=names[graph],
        snapshot=snapshot,
        channel=None if channels.labelled else channel,
        place=shown.tolist(),
        truth=truth[shown].tolist(),
        estimate=found[shown].tolist(),
        error=gap[shown].tolist(),
        read=(~unread[graph][along][shown] & (snapshot is not None)).tolist(),
    )
    return scores


def joined_scores(parts: Sequence[Scores]) -> Scores:
    whole = Scores(torch.cat([part.errors for part in parts]), torch.cat([part.at_unread for part in parts]))
    whole.worst = [part.worst for part in parts for _ in part.errors][whole.worst_index]
    return whole
