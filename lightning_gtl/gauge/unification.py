"""Features of any width and meaning, brought to the backbone's width.

Every step is a continuous function of sums over the nodes. No eigenvector's sign or order is ever chosen, so
renumbering the nodes only renumbers the result.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from lightning_gtl.errors import InputError
from lightning_gtl.gauge.graph import FeatureGraph, Matrix
from lightning_gtl.gauge.structure import fixed_signs, positions, roles

HOPS = (2, 4, 8, 16)
# Two before the hops, one in each, and one after them.
CENTRINGS = HOPS[-1] + 3
_SUBSPACE_ITERATIONS = 4
# Words and the like: many columns, never negative, mostly 0.
_FEWEST_WORDS, _MOST_WORD_DENSITY = 32, 0.5
# Directions with less of the variance than this are not fully whitened.
_WHITENING_FLOOR = 0.002
# Where a symmetry cancels a vector, stretching it would blow up rounding errors. So one step stretches it at most from
# this length, and all hops together by this much.
_SHORTEST, _MOST_GAIN = 0.05, 1e6
# A node's own features weigh from nothing to the most, as neighbours' mean cosine falls from one level to the other.
_AGREEING, _DISAGREEING, _MOST_OWN_WEIGHT = 0.15, 0.05, 4.0
# Of the degree's code. It helps to tell roles, and hinders in telling communities and links.
_WEIGHT_WITHOUT_FEATURES, _WEIGHT_WITH_IDS = 0.25, 0.5


class Unified(NamedTuple):
    """Unit rows, [N, width] each."""

    own: np.ndarray
    diffused: np.ndarray


@dataclass(frozen=True)
class FeatureMap:
    """The residual form's unification, as fitted to one graph without its labels."""

    scale: np.ndarray  # [F], of the columns
    centre: np.ndarray  # [F]
    basis: np.ndarray  # [F, width]: the leading principal subspace. All 0 if no feature varies.
    mixing: np.ndarray  # [width, width]: whitens, then favours the directions in which neighbours correlate
    unit_rows: bool
    by_degree: bool  # the features are constant or one-hot ids, so a node's own is a code of its degree
    own_weight: float
    # What each centring took off that graph. With them, a part of it or a changed one keeps the same axes and origin.
    means: np.ndarray | None = None

    @classmethod
    def fit(cls, graph: FeatureGraph, width: int) -> Self:
        x, adjacency = graph.x.astype(np.float64), graph.adjacency
        mean, deviation = column_moments(x)
        used = (x != 0).sum(axis=0)
        words = x.shape[1] >= _FEWEST_WORDS and x.min() >= 0 and used.mean() < _MOST_WORD_DENSITY * graph.nodes
        scale = np.log((1 + graph.nodes) / (1 + used)) ** 0.5 + 1e-3 if words else 1 / np.where(deviation, deviation, 1)
        scale = scale * (deviation > 0)
        if not scale.any():
            mixing = _mixing(_centred(positions(adjacency, width)), adjacency)
            return cls(scale, mean, np.zeros((len(scale), width)), mixing, False, True, _WEIGHT_WITHOUT_FEATURES)
        x = _scaled(x, scale, words)
        centre, deviation = column_moments(x)
        basis = principal_subspace(x, centre, width)
        projected = x @ basis - centre @ basis
        basis = basis / np.sqrt(np.square(projected).sum(axis=1).mean()).clip(min=1e-9)
        own, own_weight = _unit(x @ basis - centre @ basis), 0.0
        ids = bool(used.max() == 1 and used.sum() == graph.nodes and adjacency.nnz)
        if ids:
            own_weight = _WEIGHT_WITH_IDS
        elif adjacency.nnz == 0:
            own_weight = _MOST_OWN_WEIGHT
        elif _correlated(projected, deviation):
            degree = adjacency.sum(axis=1)
            agreement = np.mean((own * (adjacency @ own)).sum(axis=1)[degree > 0] / degree[degree > 0])
            own_weight = float(np.interp(agreement, [_DISAGREEING, _AGREEING], [_MOST_OWN_WEIGHT, 0]))
        return cls(scale, centre, basis, _mixing(_centred(own), adjacency), bool(words), ids, own_weight)

    def own(self, graph: FeatureGraph) -> np.ndarray:
        return roles(graph.adjacency, self.basis.shape[1]) if self.by_degree else self.projected(graph)

    def projected(self, graph: FeatureGraph) -> np.ndarray:
        if not self.scale.any():
            return positions(graph.adjacency, self.basis.shape[1])
        x = _scaled(graph.x.astype(np.float64), self.scale, self.unit_rows)
        return _unit(x @ self.basis - self.centre @ self.basis)

    def apply(self, graph: FeatureGraph) -> Unified:
        return self.anchored(graph)[1]

    def anchored(self, graph: FeatureGraph) -> tuple[Self, Unified]:
        """This map with its ``means``, which are the graph's if it has none yet, and the graph's features."""
        own, means = self.own(graph), list[np.ndarray]()
        start = self.projected(graph) if self.by_degree else own
        if self.means is not None and not self.scale.any() and not np.allclose(start.mean(axis=0), self.means[0]):
            raise InputError("the model was fine-tuned on a graph without features, so it knows only that very graph")

        def centred(rows: np.ndarray) -> np.ndarray:
            means.append(rows.mean(axis=0) if self.means is None else self.means[len(means)])
            return rows - means[-1]

        step, total, gain = normalised_adjacency(graph.adjacency), np.zeros_like(own), np.ones(len(own))
        reached = _unit(centred(_unit(centred(start)) @ self.mixing))
        for hop in range(1, HOPS[-1] + 1):
            reached, gain = centred(step @ reached), step @ gain
            length = np.maximum(_lengths(reached).clip(min=_SHORTEST), gain / _MOST_GAIN)
            reached, gain = reached / length[:, None], gain / length
            if hop in HOPS:
                total += reached
        diffused = _unit(centred(total))
        diffused += (1 - _lengths(diffused))[:, None] * own  # for the nodes at which it has vanished
        return replace(self, means=np.array(means)), Unified(own.astype(np.float32), diffused.astype(np.float32))


def column_moments(x: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Means and standard deviations. That of a constant column is exactly 0."""
    x = x.astype(np.float64)
    mean = x.mean(axis=0)
    if not sp.issparse(x):
        return mean, x.std(axis=0) * (np.ptp(x, axis=0) > 0)
    columns = sp.csc_array(x)
    counts, spread = np.diff(columns.indptr), (columns.max(axis=0) - columns.min(axis=0)).toarray().ravel()
    column = np.repeat(np.arange(len(mean)), counts)
    squares = np.bincount(column, (columns.data - mean[column]) ** 2, len(mean)) + (x.shape[0] - counts) * mean**2
    return mean, np.sqrt(squares / x.shape[0]) * (spread > 0)


def normalised_adjacency(adjacency: sp.csr_array, loops: float = 1) -> sp.csr_array:
    looped = adjacency + loops * sp.eye_array(adjacency.shape[0])
    degree = looped.sum(axis=1)
    scaling = sp.diags_array(np.where(degree > 0, degree, 1) ** -0.5)
    return sp.csr_array(scaling @ looped @ scaling)


def with_features(graph: FeatureGraph, width: int) -> FeatureGraph:
    """For the published form, which would give all nodes of a graph without features one vector."""
    return graph if column_moments(graph.x)[1].any() else replace(graph, x=positions(graph.adjacency, width))


def standardising(x: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """The published form's shift and factor for each column."""
    mean, deviation = column_moments(x)
    return mean, (deviation > 0) / (deviation + 1e-6)


def randomly_projected(x: Matrix, standard: tuple[np.ndarray, np.ndarray], matrix: np.ndarray) -> np.ndarray:
    """The published form's unification: standardised columns times a random ``matrix`` [F, inputs]."""
    mean, factor = standard
    matrix = factor[:, None] * matrix
    return (x @ matrix - mean @ matrix).astype(np.float32)


def _lengths(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / _lengths(rows).clip(min=_SHORTEST)[:, None]


def _centred(rows: np.ndarray) -> np.ndarray:
    return _unit(rows - rows.mean(axis=0))


def _scaled(x: Matrix, scale: np.ndarray, unit_rows: bool) -> Matrix:
    x = x * scale
    if unit_rows:
        length = np.sqrt((x * x).sum(axis=1))
        x = x * (1 / np.where(length > 0, length, 1))[:, None]
    return x.tocsr() if sp.issparse(x) else x


def principal_subspace(x: Matrix, centre: np.ndarray, width: int) -> np.ndarray:
    """By subspace iteration. Its start lies among the features, so the nodes' order does not show."""
    if x.shape[1] <= width:
        return np.eye(x.shape[1], width)
    basis = fixed_signs(np.arange(x.shape[1]), width) / x.shape[1] ** 0.5
    for _ in range(_SUBSPACE_ITERATIONS):
        moved = x.T @ (x @ basis - centre @ basis)
        # The shift keeps the columns independent, and so determined, where the data has fewer directions.
        basis, triangle = np.linalg.qr(moved + max(1e-7 * np.linalg.norm(moved), 1e-30) * basis)
        basis = basis * np.where(triangle.diagonal() < 0, -1, 1)
    return basis


def _correlated(projected: np.ndarray, deviation: np.ndarray) -> bool:
    """Whether the leading direction stands out of the Marchenko-Pastur bulk, as that of noise does not."""
    nodes, variances = len(projected), np.square(deviation[deviation > 0])
    if not len(variances):
        return False
    bulk = variances.mean() * (1 + np.sqrt(len(variances) / nodes)) ** 2
    return bool(np.linalg.eigvalsh(projected.T @ projected / nodes)[-1] > 1.1 * bulk)


def of_spectrum(symmetric: np.ndarray, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    values, vectors = np.linalg.eigh(symmetric)
    return (vectors * function(values)) @ vectors.T


def _mixing(rows: np.ndarray, adjacency: sp.csr_array) -> np.ndarray:
    whitening = of_spectrum(rows.T @ rows / len(rows), lambda variances: (variances + _WHITENING_FLOOR) ** -0.5)
    white = rows @ whitening
    correlation = white.T @ (normalised_adjacency(adjacency, loops=0) @ white) / len(rows)
    mixing = whitening @ of_spectrum(correlation, lambda values: (values**2 + 1e-6) ** 0.25)
    return mixing / max(np.sqrt(np.square(rows @ mixing).sum(axis=1).mean()), 1e-3)
