"""What a fine-tuned model is for, and the fixed steps from a graph to what it reads."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.sparse as sp

from lightning_gtl.data.descriptors import return_probabilities
from lightning_gtl.errors import InputError, listing
from lightning_gtl.gauge.architecture import GaugeArchitecture
from lightning_gtl.gauge.graph import FeatureGraph, Matrix, dense
from lightning_gtl.gauge.unification import CENTRINGS, FeatureMap, column_moments, normalised_adjacency, of_spectrum

_MOST_NODES_FOR_EIGENVECTORS = 3000
# The log degree, and the chances of being back after 2 to this many steps.
_DESCRIPTORS = 12
_LEAST_VARIANCE = 1e-7
_STANDARD = ("centre", "spread", "whitening")


@dataclass(frozen=True)
class Task:
    pooled: bool  # the labels belong to whole graphs
    classes: list | None  # None in a regression
    outputs: int
    features: int
    columns: list[str] | None
    descriptors: bool  # log degree and return probabilities follow the features
    eigenvectors: int  # and then these

    @property
    def described(self) -> int:
        return self.features + _DESCRIPTORS * self.descriptors + self.eigenvectors


@dataclass(frozen=True)
class TaskInputs:
    """Nodes of the residual form: their diffused and their own unified features, side by side.

    Nodes of the published form: their features as given. Graphs: features and descriptors, standardised.
    """

    task: Task
    unification: FeatureMap | None = None
    centre: np.ndarray | None = None
    spread: np.ndarray | None = None
    whitening: np.ndarray | None = None  # of the descriptors

    @classmethod
    def fit(
        cls, task: Task, architecture: GaugeArchitecture, graph: FeatureGraph, train: np.ndarray
    ) -> tuple[Self, Matrix]:
        """Also returns ``apply(graph)``."""
        if architecture.residual and not task.pooled:
            unification, unified = FeatureMap.fit(graph, architecture.width).anchored(graph)
            return cls(task, unification), np.concatenate([unified.diffused, unified.own], axis=1)
        x = cls(task).apply(graph)
        if not architecture.residual:
            return cls(task), x
        seen = x[np.concatenate([graph.members[index] for index in train])]
        mean, deviation = column_moments(seen)
        # Flags stay 0 and 1, or a rare one would drown the rest. So do eigenvectors, whose signs will flip.
        plain = (np.arange(task.described) < task.features) & ~np.isin(seen, (0, 1)).all(axis=0)
        centre, spread, whitening = mean * plain, np.where(plain & (deviation > 0), 2 * deviation, 1), None
        if task.descriptors:
            # The chances differ by little from step to step, and those differences show the rings.
            own = slice(task.features, task.features + _DESCRIPTORS)
            centre[own], covariance = mean[own], np.cov(seen[:, own], rowvar=False, bias=True)
            whitening = of_spectrum(covariance, lambda variances: 0.5 / np.sqrt(variances + _LEAST_VARIANCE))
        fitted: Self = cls(task, None, centre, spread, whitening)
        return fitted, fitted._standardised(x)

    def apply(self, graph: FeatureGraph) -> Matrix:
        graph = self._in_column_order(graph)
        if self.unification is not None:
            own, diffused = self.unification.apply(graph)
            return np.concatenate([diffused, own], axis=1)
        if not self.task.pooled:
            return graph.x.astype(np.float32)
        parts = [dense(graph.x)]
        if self.task.descriptors:
            returns = return_probabilities(normalised_adjacency(graph.adjacency, loops=0), _DESCRIPTORS)
            parts += [np.log1p(np.diff(graph.adjacency.indptr))[:, None], returns]
        if self.task.eigenvectors:
            parts.append(laplacian_eigenvectors(graph, self.task.eigenvectors))
        return self._standardised(np.concatenate(parts, axis=1, dtype=np.float32))

    def arrays(self) -> dict[str, np.ndarray]:
        found = vars(self.unification) if self.unification else {name: getattr(self, name) for name in _STANDARD}
        return {name: np.array(value) for name, value in found.items() if value is not None}

    @classmethod
    def from_arrays(cls, task: Task, architecture: GaugeArchitecture, arrays: dict[str, np.ndarray]) -> Self:
        _check_stored(task, architecture, arrays)
        if task.pooled or not arrays:
            return cls(task, None, *map(arrays.get, _STANDARD))
        values = {name: each if each.ndim else each.item() for name, each in arrays.items()}
        return cls(task, FeatureMap(**values))  # type: ignore[arg-type]

    def _standardised(self, x: np.ndarray) -> np.ndarray:
        if self.centre is None:
            return x
        x, own = (x - self.centre) / self.spread, slice(self.task.features, self.task.features + _DESCRIPTORS)
        if self.whitening is not None:
            x[:, own] = x[:, own] @ self.whitening
        return x.astype(np.float32)

    def _in_column_order(self, graph: FeatureGraph) -> FeatureGraph:
        wanted, given = self.task.columns, graph.columns
        if wanted and given and wanted != given:
            if differing := sorted(set(wanted) ^ set(given)):
                raise InputError(f"the model was fine-tuned on other feature columns: {listing(differing)} differ")
            place = {name: index for index, name in enumerate(given)}
            return replace(graph, x=graph.x[:, [place[name] for name in wanted]])
        if graph.x.shape[1] != self.task.features:
            raise InputError(f"the model was fine-tuned on {self.task.features} features, and x has {graph.x.shape[1]}")
        return graph


def _check_stored(task: Task, architecture: GaugeArchitecture, arrays: dict[str, np.ndarray]) -> None:
    for names, count in ((task.classes, task.outputs), (task.columns, task.features)):
        if not (names is None or (isinstance(names, list) and len(names) == count)):
            raise InputError(f"it is damaged: its task needs {count} names of classes or columns, not {names!r:.60}")
    features, width = task.features, architecture.width
    shapes: dict[str, tuple[int, ...]] = {}
    if architecture.residual and task.pooled:
        shapes = {"centre": (task.described,), "spread": (task.described,)}
        shapes |= {"whitening": (_DESCRIPTORS, _DESCRIPTORS)} if task.descriptors else {}
    elif architecture.residual:
        shapes = {"scale": (features,), "centre": (features,), "basis": (features, width), "mixing": (width, width)}
        shapes |= dict.fromkeys(("unit_rows", "by_degree", "own_weight"), ())
        shapes |= {"means": (CENTRINGS, width)} if "means" in arrays else {}
    if differing := {*shapes.items()} ^ {(name, each.shape) for name, each in arrays.items()}:
        raise InputError(f"it is damaged: its task and its inputs disagree on {min(differing)[0]}")
    for name in arrays.keys() & {"spread", "whitening", "mixing"}:
        if not arrays[name].reshape(len(arrays[name]), -1).any(axis=1).all():
            raise InputError(f"it is damaged: inputs.{name} has been zeroed")


def laplacian_eigenvectors(graph: FeatureGraph, count: int) -> np.ndarray:
    """Of each graph, the smoothest after the first, at a mean square of 1. Their signs are arbitrary."""
    vectors, adjacency = np.zeros((graph.nodes, count)), normalised_adjacency(graph.adjacency, loops=0)
    for name, nodes in zip(graph.graph_names(), graph.members, strict=False):
        if len(nodes) > _MOST_NODES_FOR_EIGENVECTORS:
            raise InputError(
                f"graph {name} has {len(nodes)} nodes, and eigenvectors takes {_MOST_NODES_FOR_EIGENVECTORS}"
            )
        found = np.linalg.eigh(-sp.csr_array(adjacency[nodes][:, nodes]).toarray())[1][:, 1 : count + 1]
        vectors[nodes, : found.shape[1]] = found * len(nodes) ** 0.5
    return vectors
