"""One graph: its structure, and the simulated snapshots on it."""

import copy
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse as sp
import torch
from numpy.typing import ArrayLike

from lightning_gtl.data import edge_features as edges
from lightning_gtl.data import operators
from lightning_gtl.data.arrays import MASKS_ARE_NAN, as_array, as_matrix, release
from lightning_gtl.data.axes import MOST_AXES, derived_axes, in_box
from lightning_gtl.data.coarsening import Hierarchy, coarsened
from lightning_gtl.data.descriptors import encode
from lightning_gtl.errors import InputError, blaming
from lightning_gtl.io.files import PathLike
from lightning_gtl.io.limits import check_stated
from lightning_gtl.io.meshes.mesh import Location

if TYPE_CHECKING:
    from lightning_gtl.data.mesh_graphs import OnMesh

Values = ArrayLike | torch.Tensor
Matrix: TypeAlias = Values | sp.sparray | sp.spmatrix
_MOST_CLASSES = 10_000
_CHUNK = 2**22


def real_channels(values: np.ndarray) -> np.ndarray:
    """Complex channels as (real, imaginary) pairs; real ones as they are. A NaN stays one in both parts."""
    if not np.iscomplexobj(values):
        return values
    values = np.where(np.isnan(values), values * np.nan, values)
    return np.stack([values.real, values.imag], axis=-1).reshape(*values.shape[:-1], -1)


def _in_chunks(array: np.ndarray) -> Iterator[np.ndarray]:
    """Views along the first axis. The array may be a file that is larger than the memory."""
    for part in np.array_split(array, min(len(array), 1 + array.size // _CHUNK)):
        yield part
        release(part)


def _share_of_gaps(array: np.ndarray) -> np.ndarray:
    """By snapshot."""
    return np.concatenate([np.isnan(part).mean(axis=(1, 2)) for part in _in_chunks(array)])


def checked_operator(operator: Matrix) -> sp.csr_array:
    """A copy in double precision."""
    given = as_matrix(operator, "the operator")
    shape = given.shape
    if len(shape) != 2 or shape[0] != shape[1] or not shape[0]:
        raise InputError(f"the operator must be a square matrix, not of shape {shape}")
    check_stated("the operator", shape[0], "nodes", given.size)
    with blaming("the operator must be a scipy sparse matrix or a dense one of numbers", TypeError, ValueError):
        matrix = sp.csr_array(given)
    matrix = matrix.astype(np.result_type(matrix.dtype, np.float64))
    if not np.isfinite(matrix.data).all():
        raise InputError(f"the operator holds NaN or infinity {MASKS_ARE_NAN}")
    return matrix


def axes_hint(shape: tuple[int, ...], axes: int, nodes: int) -> str:
    """The end of a message on an array that should have ``axes`` axes, with the nodes on the last but one."""
    if len(shape) == axes - 1 and shape[-1] == nodes:
        return ": add an axis for the channels, with [..., None]"
    return ": is it transposed?" if len(shape) > 1 and nodes in shape and shape[axes - 2] != nodes else ""


class Structure:
    """All that deployment knows of a graph before any reading. ``Graph`` describes the arguments."""

    has_descriptors = True
    positions: np.ndarray | None = None
    history: np.ndarray | None = None
    edge_features: np.ndarray | None = None  # a row for each entry of the operator
    from_pos = False  # whether the positions are PyTorch Geometric's pos
    on_mesh: "OnMesh | None" = None

    def __init__(
        self,
        operator: Matrix,
        descriptors: Values | None,
        unit: Values | None,
        name: str,
        positions: Values | None = None,
        history: Values | None = None,
        edge_features: Values | None = None,
    ) -> None:
        self.name = name
        try:
            self.operator = checked_operator(operator)
            if edge_features is not None:
                self.operator.sum_duplicates()
                self.edge_features = edges.by_entry(operator, edge_features, self.operator)
        except InputError as error:
            raise self._fault(str(error)) from error.__cause__
        self.nodes: int = self.operator.shape[0]
        if descriptors is None:
            descriptors, self.has_descriptors = operators.degree_features(self.operator), False
        self.descriptors = real_channels(self.checked("descriptors", descriptors, (self.nodes,)))
        self.unit = self.checked("unit", np.ones((self.nodes, 1)) if unit is None else unit, (self.nodes,))
        if not (self.unit > 0).all():
            raise self._fault("unit must be positive")
        if positions is not None:
            self.positions = self._checked_positions(positions)
        if history is not None:
            earlier = as_array(history, self._own("history"))
            earlier = earlier[..., None] if earlier.ndim == 2 else earlier
            self.history = real_channels(self.checked("history", earlier, (*earlier.shape[:1], self.nodes), gaps=True))
        self.physics: NamedTuple | None = None  # arrays that a simulator leaves for its domain

    @cached_property
    def shift(self) -> sp.csr_array:
        return operators.bounded_shift(self.operator)

    @cached_property
    def eigenvectors(self) -> np.ndarray:
        return operators.eigenvector_features(self.operator)

    @cached_property
    def walk(self) -> sp.coo_array:
        return operators.random_walk(self.operator)

    def own_descriptors(self, by_node: bool) -> np.ndarray | None:
        """Only a network with a latent ``by_node`` reads positions, so the others take a pos as descriptors."""
        return self.descriptors if self.has_descriptors else self.positions if self.from_pos and not by_node else None

    def described(self, spectral: bool, encodings: tuple[str, ...], by_node: bool = False) -> np.ndarray:
        """What a network reads: the paper's eigenvectors or the graph's descriptors, encodings, the edges' features."""
        own = self.eigenvectors if spectral else self.own_descriptors(by_node)
        own = self.descriptors if own is None else own
        if not encodings and self.edge_features is None:
            return own
        known = vars(self).setdefault("_encoded", {})
        if (encodings, by_node) not in known:
            derived = [encode(self.operator, encodings).astype(np.float32)] if encodings else []
            if self.edge_features is not None:
                derived.append(edges.at_nodes(self.operator, self.edge_features, self.positions if by_node else None))
            known[encodings, by_node] = derived
        return np.concatenate([own, *known[encodings, by_node]], axis=1)

    @cached_property
    def _hierarchies(self) -> dict[tuple[int, tuple[int, ...]], Hierarchy]:
        return {}

    def hierarchy(self, levels: int, columns: tuple[int, ...]) -> Hierarchy:
        """Its axes and coarsened levels. Without positions, the descriptors' ``columns`` help to stand in."""
        known = self._hierarchies
        if (levels, columns) not in known:
            axes = self.positions
            if axes is None:
                axes = derived_axes(operators.undirected(self.operator), self.descriptors, columns)
            known[levels, columns] = coarsened(self.operator, in_box(axes), levels)
        return known[levels, columns]

    @cached_property
    def topology(self) -> str:
        return operators.topology_key(self.operator)

    def _own(self, words: str) -> str:
        return f"graph {self.name}: {words}" if self.name else words

    def _fault(self, cause: str) -> InputError:
        return InputError(self._own(cause))

    def _checked_positions(self, positions: Values) -> np.ndarray:
        """In double precision, since map coordinates differ only in their last digits."""
        array = as_array(positions, self._own("positions"))
        array = self.checked("positions", array[:, None] if array.ndim == 1 else array, (self.nodes,))
        if np.iscomplexobj(array) or array.shape[1] > MOST_AXES:
            raise self._fault(
                f"positions must be 1 to 3 real coordinates a node, not {array.shape[1]} of {array.dtype}"
            )
        if self.nodes > 1 and (array == array[0]).all():
            raise self._fault("positions are the same for all nodes: leave them out")
        return array.astype(np.float64)

    def checked(self, what: str, values: Values, leading: tuple[int, ...], gaps: bool = False) -> np.ndarray:
        array = as_array(values, self._own(what))
        if array.dtype.kind not in "biufc":
            raise self._fault(f"{what} must hold numbers, not {array.dtype}")
        if array.shape[:-1] != leading or not array.size:
            axes = "[nodes, channels]" if len(leading) == 1 else "[snapshots, nodes, channels]"
            hint = axes_hint(array.shape, len(leading) + 1, self.nodes)
            raise self._fault(f"{what} must be {axes} with {self.nodes} nodes, not of shape {array.shape}{hint}")
        if any(np.isinf(part).any() or (not gaps and np.isnan(part).any()) for part in _in_chunks(array)):
            raise self._fault(f"{what} holds infinity" if gaps else f"{what} holds NaN or infinity {MASKS_ARE_NAN}")
        return array


class Graph(Structure):
    """A graph with simulated snapshots, for training.

    Args:
        operator: [N, N], sparse or dense, real or complex. It need not be symmetric.
        state: [snapshots, N, channels], real or complex: what the teacher reads. Leave it out for a graph that is not
            simulated yet, as in a ``GraphDataModule``'s pool.
        descriptors: [N, channels]: what tells the nodes apart, such as coordinates. Default: diffused log degree.
        positions: [N, 1 to 3]: where the nodes lie, in any unit and from any origin. Only their layout counts, so if
            a graph's absolute size or place matters, give them as descriptors too.
        edge_features: [edges, channels], such as a column of 0 and 1 for each of pipe, pump and valve: a row for each
            stored entry of the operator, in the order of its ``tocoo()``, or for a dense one of its ``nonzero()``.
        history: [earlier snapshots, N, signal channels], with any gaps: for ``Predictor``, or a ``Domain`` that
            ``reads_history``.
        signal: [snapshots, N, channels]: what a perfect meter reads; NaN where none can stand. Default: the state.
        target: What the decoder returns: [snapshots, N, channels], or [snapshots, channels] for the whole graph.
            Default: the state.
        labels: In place of a target, classes from 0: [snapshots, N], or [snapshots] for the whole graph.
        unit: [N, signal channels]: each signal's natural size at each node. Meter noise is relative to it. Default: 1.
        name: Shown in messages and reports.
        group: A text or a whole number that related graphs share, such as patches of one network. A group never lands
            in two splits.

    Complex descriptors, signals and targets become (real, imaginary) pairs of channels. The state and the target may
    have gaps, as NaN or in a masked array: only known values are trained on and scored. At a gap the teacher reads
    the neighbours' mean, spread up to 8 hops, and beyond that the snapshot's mean. Meters stand on known values only,
    so keep their ``rate`` below the known share. In your own module, ``batch.target`` is NaN at a gap.

    Examples:
        >>> import lightning_gtl as gtl
        >>> import numpy as np
        >>> ring = np.roll(np.eye(6), 1, axis=1)
        >>> graph = gtl.Graph(ring + ring.T, np.random.default_rng(0).normal(size=(16, 6, 1)), name="ring")
        >>> graph.nodes, graph.snapshots
        (6, 16)
    """

    labelled = pooled = False
    group: str | None = None
    _usable: np.ndarray | None = None

    def __init__(
        self,
        operator: Matrix,
        state: Values | None = None,
        *,
        descriptors: Values | None = None,
        positions: Values | None = None,
        edge_features: Values | None = None,
        history: Values | None = None,
        signal: Values | None = None,
        target: Values | None = None,
        labels: Values | None = None,
        unit: Values | None = None,
        name: str = "",
        group: str | int | None = None,
    ) -> None:
        super().__init__(operator, descriptors, unit, name, positions, history, edge_features)
        self.group = None if group is None else self._checked_group(group)
        if state is None:
            if not (signal is None and target is None and labels is None):
                raise self._fault("a signal, a target or labels need a state")
            self.snapshots = 0
            self.state = self.signal = self.target = np.zeros((0, self.nodes, 0))
            return
        state = as_array(state, self._own("state"))
        leading = (*state.shape[:1], self.nodes)
        self.state = self.checked("state", state, leading, gaps=True)
        self.signal = real_channels(self.checked("signal", state if signal is None else signal, leading, gaps=True))
        self.snapshots = len(self.state)
        if labels is not None:
            if target is not None:
                raise self._fault("give a target or labels, not both")
            target, self.labelled = self._one_hot(as_array(labels, self._own("labels")), leading), True
        target = as_array(state if target is None else target, self._own("target"))
        if target.shape == leading and self.nodes > 1 and not self.labelled:
            raise self._fault(
                f"a target of shape {leading} is ambiguous: make it [snapshots, N, 1] or [snapshots, 1, channels]"
            )
        self.pooled = target.ndim == 2 or (target.ndim == 3 and target.shape[1] == 1 < self.nodes)
        if self.pooled and len(target) == self.snapshots:
            target = np.broadcast_to(target.reshape(self.snapshots, 1, -1), (*leading, target.shape[-1]))
        self.target = real_channels(self.checked("target", target, leading, gaps=True))
        if self.unit.shape[1] not in (1, self.signal.shape[2]):
            raise self._fault(f"unit has {self.unit.shape[1]} channels and the signal has {self.signal.shape[2]}")
        if self.history is not None and self.history.shape[2] != self.signal.shape[2]:
            raise self._fault(f"history has {self.history.shape[2]} channels and the signal has {self.signal.shape[2]}")
        gaps = {part: _share_of_gaps(getattr(self, part)) for part in ("state", "target", "signal")}
        for part in ("state", "target"):
            if (gaps[part] == 1).all():
                raise self._fault(f"{part} holds NaN everywhere")
        if (gaps["signal"] == 1).all():
            raise self._fault("the signal is NaN everywhere, so nothing can be metered")
        if gaps["state"].any() or gaps["target"].any():
            self._usable = np.flatnonzero(np.max([*gaps.values()], axis=0) < 1)
            if not len(self._usable):
                raise self._fault("no snapshot has a known value in each of state, signal and target")

    @staticmethod
    def from_mesh(
        source: PathLike | Sequence[PathLike],
        fields: str | Sequence[str] | None = None,
        *,
        location: Location | None = None,
        descriptors: Values | None = None,
        unit: Values | None = None,
        name: str = "",
        group: str | int | None = None,
    ) -> "Graph":
        """The graph of one mesh, with a snapshot for each file or time step. It needs the extra ``mesh``.

        Node i is the file's point i, or its cell i, counted from 0. The other arguments are ``Graph``'s.

        Args:
            source: A VTU, XDMF or Gmsh file, a .pvd or .pvtu, a folder of such files, or a list of them.
            fields: The fields that are the state, in this order. Each component is a channel. Default: all of real
                numbers on the points, or else on the cells. With ``[]`` the graph has no state.
            location: "points" or "cells", if the fields are on both. Default: the points.
        """
        from lightning_gtl.data.mesh_graphs import mesh_graph  # it builds this class

        return mesh_graph(source, fields, location, descriptors=descriptors, unit=unit, name=name, group=group)

    @property
    def usable(self) -> np.ndarray:
        """The snapshots that are not lost to a gap."""
        return np.arange(self.snapshots) if self._usable is None else self._usable

    def loaded(self) -> "Graph":
        """This graph with its arrays in memory."""
        return self

    def blank(self, like: "Graph") -> "Graph":
        """This graph with one snapshot of which nothing can be read, in the channels of ``like``."""
        graph = copy.copy(self)
        vars(graph).update(snapshots=1, _usable=None, _hierarchies=self._hierarchies)
        graph.state, graph.target = (np.zeros((1, self.nodes, each.shape[2])) for each in (like.state, like.target))
        graph.signal = np.full((1, self.nodes, like.signal.shape[2]), np.nan)
        return graph

    def _checked_group(self, group: object) -> str | None:
        """As text, so that 3, "3" and a tensor of 3 are one group. An empty text names none."""
        array = as_array(group, self._own("group"))
        whole = array.dtype.kind in "iu" or (
            array.dtype.kind == "f" and np.isfinite(array).all() and not (array % 1).any()
        )
        if array.size != 1 or not (whole or array.dtype.kind in "US"):
            raise self._fault(f"group must be one text or whole number for the whole graph, not {array.dtype} {array}")
        return str(int(array.item())) if whole else os.fsdecode(array.item()) or None

    def _one_hot(self, labels: np.ndarray, leading: tuple[int, ...]) -> np.ndarray:
        if labels.shape not in (leading, leading[:1]):
            raise self._fault(f"labels must be of shape {leading} or {leading[:1]}, not {labels.shape}")
        if labels.dtype.kind not in "biu" or not 0 <= labels.min() <= labels.max() < _MOST_CLASSES:
            raise self._fault(f"labels must be whole numbers from 0 to {_MOST_CLASSES - 1}, and none may be masked")
        return labels[..., None] == np.arange(int(labels.max()) + 1)
