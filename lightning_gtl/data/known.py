"""The graphs that a model is tied to, if it was trained on new snapshots of one graph or a few."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
import scipy.sparse as sp
from msgspec import Meta

from lightning_gtl.data.graph import Structure
from lightning_gtl.errors import InputError

Count = Annotated[int, Meta(ge=0)]
_PROBES = 4
# Of an array's norm. A copy in single precision stays well within it.
_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Fingerprint:
    """A hash of the edges, and of each array its norm and a few random sums, which rounding hardly moves."""

    nodes: Count
    edges: str
    operator: tuple[float, ...] = field(repr=False)
    positions: tuple[float, ...] = field(repr=False)
    descriptors: tuple[float, ...] = field(repr=False)
    edge_features: tuple[float, ...] = field(repr=False)

    def difference(self, other: "Fingerprint") -> str:
        """In words, and empty for the same graph. An array that either lacks does not count."""
        if self.nodes != other.nodes:
            return f"has {other.nodes} nodes, not {self.nodes}"
        if self.edges != other.edges:
            return "has other edges, or numbers its nodes otherwise"
        for name in ("operator", "positions", "descriptors", "edge_features"):
            own, given = getattr(self, name), getattr(other, name)
            if own and given and not np.allclose(own, given, rtol=0, atol=_TOLERANCE * own[0]):
                return f"has other values in its {name.replace('_', ' ')}"
        return ""


@dataclass(frozen=True)
class KnownGraph:
    """The sizes are those of what the domain keeps of its snapshots, and 0 if it keeps nothing."""

    fingerprint: Fingerprint
    split: str  # a hash of the snapshots, their splits and their meters
    snapshots: Count = 0
    rank: Count = 0
    channels: Count = 0  # the signal's, and then the target's if it is another
    sensors: Count = 0  # values that fixed meters read in a snapshot; 0 if they move
    window: Count = 0


def _summary(matrix: np.ndarray | sp.csr_array | None) -> tuple[float, ...]:
    if matrix is None:
        return ()
    # RandomState's stream is frozen, and stored models rely on it.
    rng = np.random.RandomState(0)
    left, right = (rng.uniform(-1, 1, (size, _PROBES)) for size in matrix.shape)
    sums = (left * (matrix @ right)).sum(axis=0)
    norm = np.linalg.norm(matrix.data if sp.issparse(matrix) else matrix.astype(np.float64))
    return tuple(float(f"{each:.9g}") for each in (norm, *(sums.real + sums.imag / 2)))


def fingerprint_of(structure: Structure) -> Fingerprint:
    if "_fingerprint" not in vars(structure):
        rows, columns = structure.operator.nonzero()
        pairs = np.unique((rows.astype("<i8") * structure.nodes + columns)[rows != columns])
        arrays = structure.operator, structure.positions, structure.own_descriptors(False), structure.edge_features
        edges = hashlib.sha256(pairs.tobytes()).hexdigest()[:16]
        vars(structure)["_fingerprint"] = Fingerprint(structure.nodes, edges, *map(_summary, arrays))
    return vars(structure)["_fingerprint"]


def index_among(known: Sequence[KnownGraph], structure: Structure) -> int:
    """Raises for any other graph."""
    given = fingerprint_of(structure)
    differences = [each.fingerprint.difference(given) for each in known]
    if differences.count("") == 1:
        return differences.index("")
    if "" in differences:
        raise InputError("several of the model's graphs have this operator: give its positions and descriptors too")
    nearest = max(range(len(known)), key=lambda index: _likeness(known[index].fingerprint, given))
    trained = "one graph, and this is another: it" if len(known) == 1 else f"{len(known)} graphs, and this is none: it"
    raise InputError(
        f"the model was trained on snapshots of {trained} {differences[nearest]}. Give the graph as in training, "
        "or train a model on this one's snapshots"
    )


def _likeness(some: Fingerprint, other: Fingerprint) -> tuple[bool, int]:
    return some.edges == other.edges, -abs(some.nodes - other.nodes)
