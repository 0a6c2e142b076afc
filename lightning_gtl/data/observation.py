"""What the deployed path sees of G graphs with S snapshots each, padded to N nodes."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, Generic, Self, TypeVar

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from lightning_gtl.data.axes import in_box
from lightning_gtl.data.graph import Structure
from lightning_gtl.data.padding import block_diagonal, no_operator, padded
from lightning_gtl.data.pyramid import Pyramid
from lightning_gtl.data.shapes import ANY_SHAPE, Shape, enough
from lightning_gtl.data.transfer import to_device
from lightning_gtl.kernels import SparseOperator

Physics = TypeVar("Physics")


@dataclass
class Observation(Generic[Physics]):
    """Graphs and their sparse readings of X channels. M is the most metered nodes that any snapshot has.

    Axes count G graphs, S snapshots, N nodes with padding, and P descriptors. Readings are in the signal's own units.

    Attributes:
        node_mask: False on padding.
        operator: [G * N, G * N], block-diagonal: each graph's, scaled as the teacher's.
        descriptors: What tells the nodes apart.
        unit: Each signal's natural size at each node.
        physics: From the domain's ``gather``.
        times: Each snapshot's place in its graph's series.
        readings: NaN where unread.
        metered: The nodes that the student reads.
        present: False past a snapshot's own meters.
        positions: If the graphs have any: about the centre of each graph's bounding box, in halves of its diagonal.
        history: If the domain ``reads_history``: H earlier snapshots, the latest last. NaN where they are unknown.
        pyramid: For a network that filters over all nodes: the graphs' axes and coarsened levels.

    Examples:
        >>> import lightning_gtl as gtl
        >>> class Counting(gtl.Domain):
        ...     name, clue_channels = "counting", 1
        ...     def screen(self, observation):
        ...         read = observation.readings.isfinite().sum(-1, keepdim=True).float()  # [G, S, N, 1]
        ...         return gtl.Screened.of(observation, clues=read)
    """

    node_mask: Bool[Tensor, "G N"]
    operator: SparseOperator
    descriptors: Float[Tensor, "G N P"]
    unit: Float[Tensor, "G N X"]
    physics: Physics
    times: Int[Tensor, "G S"]
    readings: Float[Tensor, "G S N X"]
    metered: Int[Tensor, "G S M"]
    present: Bool[Tensor, "G S M"]
    _: KW_ONLY
    positions: Float[Tensor, "G N D"] | None = None
    history: Float[Tensor, "G H N X"] | None = None
    pyramid: Pyramid | None = None

    def to(self, device: torch.device | str, non_blocking: bool = True) -> Self:
        """Lightning calls this for a user's own module. A copy towards a device never blocks."""
        return to_device(self, device)

    def at_meters(self, values: Tensor) -> Tensor:
        """Pick [G, S, M, C] from ``values`` [G, S or 1, N, C]."""
        index = self.metered[..., None].expand(-1, -1, -1, values.shape[-1])
        return values.expand(-1, index.shape[1], -1, -1).gather(2, index)

    def node_mean(self, values: Float[Tensor, "G S N"]) -> Float[Tensor, "G S"]:
        """Over each graph's own nodes."""
        mask = self.node_mask[:, None]
        return values.where(mask, 0).sum(-1) / mask.sum(-1)


# Listed once, since torch.compile cannot ask a class for its fields.
_OBSERVED = tuple(field.name for field in fields(Observation))


@dataclass
class Screened(Observation[Physics]):
    """An observation after its domain's screen: without the readings set aside, and with what the screen found.

    Attributes:
        clues: For the student, and if the domain says so for the decoder.
        residuals: As in ``Posterior``.

    Examples:
        >>> import lightning_gtl as gtl
        >>> class Positive(gtl.Domain):
        ...     name = "positive"
        ...     def screen(self, observation):
        ...         readings = observation.readings
        ...         return gtl.Screened.of(observation, readings=readings.where(readings >= 0, float("nan")))
    """

    clues: Float[Tensor, "G S N C"]
    residuals: Float[Tensor, "G S N X"]

    @classmethod
    def of(cls, observation: Observation, **found: Any) -> Self:
        """``observation`` with the fields in ``found``. By default there are no clues, and the residuals are NaN."""
        readings = observation.readings
        kept = {name: getattr(observation, name) for name in _OBSERVED}
        kept.update(clues=readings[..., :0], residuals=readings * torch.nan)
        return cls(**kept | found)


def first_true(mask: Tensor, room: int = 0) -> tuple[Tensor, Tensor]:
    """The indices of ``mask``'s True entries along its last axis, padded to the most, and which are no padding."""
    most = max(1, int(mask.sum(-1).max()))
    indices = (~mask).byte().argsort(dim=-1, stable=True)[..., : enough(most, room or most)]
    return indices, mask.gather(-1, indices)


def stack(
    structures: Sequence[Structure],
    descriptors: Sequence[np.ndarray],
    physics: Physics,
    times: Sequence[np.ndarray],
    readings: Sequence[np.ndarray],
    shape: Shape = ANY_SHAPE,
    with_operator: bool = True,
) -> Observation[Physics]:
    """Each structure with its descriptors [N, P], times [S] and readings [S, N, X]."""
    values = padded(readings, fill=np.nan, least=[0, shape.nodes])
    graphs, _, nodes, channels = values.shape
    places = [in_box(each.positions) for each in structures if each.positions is not None]
    shifts = [each.shift for each in structures]
    return Observation(
        torch.arange(nodes) < torch.tensor([each.nodes for each in structures])[:, None],
        block_diagonal(shifts, np.full(graphs, nodes), room=shape.operator) if with_operator else no_operator(),
        padded(descriptors, least=[nodes]),
        padded([np.broadcast_to(each.unit, (each.nodes, channels)) for each in structures], fill=1.0, least=[nodes]),
        physics,
        padded(times, torch.int64),
        values,
        *first_true(~values.isnan().all(-1), shape.meters),
        positions=padded(places, least=[nodes]) if len(places) == graphs else None,
    )
