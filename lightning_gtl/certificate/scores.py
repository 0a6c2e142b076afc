"""An estimate's error where nothing was read, graph by graph, and a picture of it on one of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NotRequired, TypedDict, cast

import torch
from torch import Tensor

from lightning_gtl.nn.architecture import Channels

_DRAWN_POINTS = 500
_MAPPED_NODES = 3000
_DIGITS = 4


class Maps(TypedDict):
    """A case at its nodes' positions, on a large graph at an even sample of them. None stands for a gap."""

    nodes: int  # of the whole graph
    positions: list[list[float]]  # by axis, in the unit box
    truth: list[float | None]
    estimate: list[float | None]
    error: list[float | None]
    sensors: list[int]  # indices into these lists
    deviation: NotRequired[list[float | None]]  # uncalibrated; classes have none
    interval: NotRequired[list[float | None]]  # the 95% half-width, which takes the deviation's place
    baseline: NotRequired[list[float | None]]  # the best baseline's estimate, in a typical case


class Case(TypedDict):
    """One graph's worst channel, in the order of the truth: by node in one snapshot, or if pooled by snapshot."""

    name: str
    snapshot: int | None
    channel: int | None  # None for classes
    place: list[int]
    truth: list[float]
    estimate: list[float]
    error: list[float]
    read: list[bool]
    maps: NotRequired[Maps]  # only with positions and a target at each node


@dataclass
class Scores:
    errors: Tensor  # [G]: the mean squared error, or the share of wrong classes
    at_unread: Tensor  # [G]; if False, the error is over all nodes
    worst: Case | None = None
    repeats: Tensor | None = None  # [G]: marks a second try of a graph, as without its history

    @property
    def is_first_try(self) -> Tensor:
        return torch.ones_like(self.at_unread) if self.repeats is None else ~self.repeats

    @property
    def counted(self) -> Tensor:
        """Each graph counts once. Fully read ones count only if there are no others, being of another kind."""
        return self.is_first_try & (self.at_unread if self.at_unread.any() else ~self.at_unread)

    @property
    def worst_index(self) -> int:
        return int(self.errors.where(self.counted, -1).argmax())

    @property
    def median_index(self) -> int:
        return _median(self.errors, self.counted)


def _median(errors: Tensor, counted: Tensor) -> int:
    """Of two in the middle, the worse."""
    order = errors.where(counted, torch.inf).argsort(stable=True)
    return int(order[int(counted.sum()) // 2])


def score(
    estimate: Tensor,
    target: Tensor,
    unread: Tensor,
    nodes: Tensor,
    names: list[str],
    channels: Channels,
    positions: Tensor | None = None,
    std: Tensor | None = None,
    *,
    typical: bool = False,
    baseline: Tensor | None = None,
) -> Scores:
    """Of ``estimate`` and ``target`` [G, S, N, Y] on the CPU, with ``unread`` [G, S, N] and the graphs' ``nodes``.

    A target of NaN does not count. With ``positions`` [G, N, 1 to 3] the worst case gets maps, which hold the
    uncalibrated deviation ``std`` [G, S, N, Y], or 1 without it, and any ``baseline`` of that shape. With ``typical``
    they show that graph's median snapshot in place of its worst.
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
    by_snapshot = squares[graph].sum((1, 2))
    shown_snapshot = _median(by_snapshot, counted[graph].flatten(1).any(1)) if typical else int(by_snapshot.argmax())
    snapshot = None if channels.pooled else shown_snapshot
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
    if positions is not None and snapshot is not None:
        deviation = torch.ones_like(gap) if std is None or channels.labelled else std[graph, ..., channel][along]
        read = ~unread[graph][along]
        places = positions[graph, : len(truth)]
        fields = {} if channels.labelled else {"deviation": deviation}
        if baseline is not None and not channels.labelled:
            fields["baseline"] = baseline[graph, ..., channel][along]
        scores.worst["maps"] = _maps(places, {"truth": truth, "estimate": found, "error": gap} | fields, read)
    return scores


def with_intervals(case: Case | None, interval_scale: list[float]) -> Case | None:
    """The case with its maps' deviations turned into 95% half-widths, by the calibration's scale of each channel."""
    if case is None or case["channel"] is None or "maps" not in case or "deviation" not in case["maps"]:
        return case
    maps = case["maps"].copy()
    deviation = torch.tensor([math.nan if each is None else each for each in maps.pop("deviation")], dtype=torch.double)
    maps["interval"] = _rounded(deviation * interval_scale[case["channel"]])
    return {**case, "maps": maps}


def _maps(positions: Tensor, fields: dict[str, Tensor], read: Tensor) -> Maps:
    sensors = read.nonzero()[:, 0]
    largest = fields["error"].abs().nan_to_num(-1).argmax()
    kept = torch.cat([_even_sample(positions), sensors[_even_sample(positions[sensors])], largest[None]]).unique()
    layout = {
        "nodes": len(positions),
        "positions": positions[kept].double().round(decimals=_DIGITS + 1).T.tolist(),
        "sensors": read[kept].nonzero()[:, 0].tolist(),
    }
    return cast(Maps, layout | {name: _rounded(values[kept]) for name, values in fields.items()})


def _even_sample(positions: Tensor) -> Tensor:
    """One node from each cell of the finest grid that leaves few enough. A random sample would look full of holes."""
    kept = torch.arange(len(positions))
    cells = 4.0 * _MAPPED_NODES
    while len(kept) > _MAPPED_NODES:
        corner = ((positions[kept] - positions.amin(0)).double().nan_to_num() * cells).long()
        key = corner @ (int(corner.max()) + 1) ** torch.arange(positions.shape[1])
        taken, cell = key.unique(return_inverse=True)
        if len(taken) <= _MAPPED_NODES:
            return torch.zeros_like(taken).scatter_reduce(0, cell, kept, "amin", include_self=False)
        cells *= min(0.95, (_MAPPED_NODES / len(taken)) ** (1 / positions.shape[1]))
    return kept


def _rounded(values: Tensor) -> list[float | None]:
    """To a share of their spread, since a field may vary little about a large mean."""
    finite = values[values.isfinite()].double()
    spread = float(finite.max() - finite.min() or finite.abs().max()) if len(finite) else 0
    decimals = _DIGITS - math.floor(math.log10(spread or 1))
    return [round(each, decimals) if math.isfinite(each) else None for each in values.tolist()]


def joined_scores(parts: Sequence[Scores]) -> Scores:
    whole = Scores(torch.cat([part.errors for part in parts]), torch.cat([part.at_unread for part in parts]))
    if repeats := [part.repeats for part in parts if part.repeats is not None]:
        whole.repeats = torch.cat(repeats)
    whole.worst = [part.worst for part in parts for _ in part.errors][whole.worst_index]
    return whole
