"""Twelve ways to see a graph's nodes. None needs a label."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
import torch
from numpy.polynomial.chebyshev import poly2cheb
from scipy.stats import rankdata
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from lightning_gtl.gauge.backbone import Encoded
from lightning_gtl.gauge.frames import mismatch
from lightning_gtl.gauge.graph import FeatureGraph, Matrix, dense
from lightning_gtl.gauge.losses import dirichlet_errors
from lightning_gtl.gauge.neighbours import Neighbours
from lightning_gtl.gauge.structure import colours, components, diameter_bound, fixed_signs, role_measures
from lightning_gtl.gauge.unification import FeatureMap, normalised_adjacency, of_spectrum, principal_subspace
from lightning_gtl.kernels import SparseOperator, cheb_conv

WIDTH = 128
# Of the views and the evidence. A head keeps the one that it was trained on. In the first, isolated nodes form a
# cluster, a class's walks weigh by its labels' degrees, and none goes past 16 steps.
REVISION = 2
# Polynomials in the normalised adjacency, from the constant term up.
_FILTERS = {
    "neighbours": (0, 1),
    "two steps": (0, 0, 1),
    "low-pass": (1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16),
    "high-pass": (1, -1),
}
NAMES = ("transported", "own", "leading", *_FILTERS, "plain", "plain, two hops", "communities", "degree", "roles")
_OF_NEIGHBOURHOODS = ("transported", *_FILTERS)
_COMMUNITY_HOPS, _RANK_WAVES, _AT_ONCE = 10, 4, 16
# A view that varies by less than this holds only rounding errors.
_FAINTEST = 1e-3
# Of a regression on all nodes, as a share of a view's total variance.
_REFIT_PENALTY = 0.01


@dataclass(frozen=True)
class Views:
    vectors: Tensor  # [V, N, WIDTH], centred, of about unit length
    precision: Tensor  # [V, WIDTH, WIDTH], of a ridge regression on all nodes
    leverage: Tensor  # [V, 1, N], in that regression
    of_views: Tensor  # [V, 2]: how alike neighbours are, and how few directions there are
    of_nodes: Tensor  # [N, 3]: the degree twice, and how alike the neighbours' features are. [N, 5] with frames.
    of_graph: Tensor  # [7]: size, the degrees' mean and spread, the kind of features, and how alike neighbours are
    of_layout: Tensor  # [3]: how many nodes are isolated, how many have one colour, and how slowly diffusion mixes
    neighbours: Neighbours
    step: Tensor  # [E], the entries of the normalised adjacency
    share: Tensor  # [E], of each neighbour in a mean
    strength: Tensor  # [N], the weighted degree
    colours: Tensor  # [N]
    placed: Tensor  # [N]: 0 where a node has neither features nor neighbours, else 1
    diameter: int  # at most
    revision: int

    @classmethod
    def of(cls, graph: FeatureGraph, unification: FeatureMap, transported: Tensor, revision: int) -> Self:
        """On the CPU, from the backbone's vectors."""
        adjacency, count = graph.adjacency, np.diff(graph.adjacency.indptr)
        keys = colours(adjacency, None if unification.by_degree else graph.x)
        vectors = torch.zeros(len(NAMES), graph.nodes, WIDTH, dtype=torch.float32)
        # Isolated nodes all look alike. As a cluster they would outweigh the communities, and shift their origin.
        linked = (count > 0) | (revision == 1)
        placed = linked | (not unification.by_degree)
        shown = dict.fromkeys(_OF_NEIGHBOURHOODS, placed) | {"communities": linked}
        raw = [_narrowed(transported.numpy()), *_raw_views(graph, unification, keys, placed, revision)]
        for name, view, vector in zip(NAMES, raw, vectors, strict=True):
            mask = torch.from_numpy(shown[name]).float() if name in shown else None
            vector[:, : view.shape[1]] = on_sphere(torch.from_numpy(view).float(), mask)
        neighbours = Neighbours.from_scipy(adjacency)
        logs, own = np.log1p(count), vectors[NAMES.index("own")]
        of_nodes = np.c_[logs - logs.mean(), 2 / (1 + count), 2 * (own * neighbours.mean(own)).sum(1)]
        size = np.log(np.clip(graph.nodes, 100, 2000) / 500)
        of_graph = [size, min(logs.mean(), 4) - 2, logs.std(), unification.by_degree, unification.unit_rows]
        strength = torch.from_numpy(adjacency.sum(axis=1))
        scaling = strength.rsqrt()
        step = torch.from_numpy(adjacency.data) * scaling[neighbours.sources] * scaling[neighbours.targets]
        share = torch.from_numpy(adjacency.data) * scaling[neighbours.targets].square()
        measured = _measured(vectors, neighbours)
        # With one label a class, little else tells homophily from roles.
        of_graph += [float((4 * measured["of_views"][NAMES.index(name), 0]).tanh()) for name in ("own", "degree")]
        unmixed = np.square(raw[NAMES.index("communities")]).sum(axis=1).mean()
        # Where many nodes have one colour, as on a lattice, the marks show roles and no communities.
        twins = min(np.log(len(keys) / len(np.unique(keys))), 3)
        of_layout = [2 * np.mean(count == 0) ** 0.5, twins, np.log(unmixed + 0.01) / 3]
        return cls(
            **measured,
            of_nodes=torch.from_numpy(of_nodes).float(),
            of_graph=torch.from_numpy(np.array(of_graph, np.float32)),
            of_layout=torch.from_numpy(np.array(of_layout, np.float32)),
            neighbours=neighbours,
            step=step.float(),
            share=share.float(),
            strength=strength.float(),
            colours=torch.from_numpy(keys.view(np.int64)),
            placed=torch.from_numpy(placed).float(),
            diameter=diameter_bound(adjacency),
            revision=revision,
        )

    def with_transported(self, final: Tensor) -> Self:
        """With another backbone's vectors [N, up to WIDTH], and their gradients."""
        vectors = functional.pad(on_sphere(final, self.placed), (0, WIDTH - final.shape[1]))
        first = _measured(vectors[None], self.neighbours)
        changed: dict[str, Any] = {name: torch.cat([each, getattr(self, name)[1:]]) for name, each in first.items()}
        return replace(self, **changed)

    def with_frames(self, encoded: Encoded) -> Self:
        """Each node also shows its Dirichlet error, and how far its frame is from its neighbours'."""
        neighbours, rank = self.neighbours, encoded.frames.shape[1]
        apart = neighbours.total(self.share * mismatch(encoded.frames, neighbours)) / rank
        errors = dirichlet_errors(encoded, neighbours) * (neighbours.degree > 0)
        return replace(self, of_nodes=torch.cat([self.of_nodes[:, :3], 2 * torch.stack([errors, apart], 1) - 1], 1))

    def hop(self, values: Tensor) -> Tensor:
        return self.neighbours.sum(values, self.step)

    def mean(self, values: Tensor) -> Tensor:
        return self.neighbours.sum(values, self.share)


def _measured(vectors: Tensor, neighbours: Neighbours) -> dict[str, Tensor]:
    """The fields of ``Views`` that have an axis of views."""
    nodes = vectors.shape[1]
    covariance = vectors.mT @ vectors / nodes
    identity = torch.eye(WIDTH, dtype=vectors.dtype, device=vectors.device)
    precision = torch.linalg.inv_ex(covariance + _REFIT_PENALTY * identity).inverse / nodes
    leverage = torch.stack([(z @ inverse * z).sum(1) for z, inverse in zip(vectors, precision, strict=True)])
    alike = torch.stack([(z * neighbours.mean(z)).sum(1).mean() for z in vectors])
    return {
        "vectors": vectors,
        "precision": precision,
        "leverage": leverage[:, None],
        "of_views": torch.stack([2 * alike, (covariance.square().sum((1, 2)) + 1e-3).log() / 2 + 1.5], dim=1),
    }


def on_sphere(z: Tensor, mask: Tensor | None = None) -> Tensor:
    """Centred rows of about unit length. Those that are far shorter than the rest stay short.

    Rows at which ``mask`` [N] is 0 do not count, and end at the origin.
    """
    counted = (torch.ones_like(z[:, 0]) if mask is None else mask)[:, None]
    count = counted.sum().clamp(min=1)
    for _ in range(2):
        z = counted * (z - (counted * z).sum(0) / count)
        squares = z.square().sum(1, keepdim=True)
        typical = squares.sum() / count
        z = z * (typical / (typical + _FAINTEST**2)) / (squares + 0.01 * typical + 1e-12).sqrt()
    return z


def _raw_views(
    graph: FeatureGraph, unification: FeatureMap, keys: np.ndarray, placed: np.ndarray, revision: int
) -> list[np.ndarray]:
    adjacency = graph.adjacency
    marks = (fixed_signs(keys, WIDTH) / WIDTH**0.5).astype(np.float32)
    # Without features, the filters compare the nodes' neighbourhoods, by random marks.
    own = marks if unification.by_degree else unification.projected(graph).astype(np.float32)
    own = own - own[placed].sum(axis=0) / max(int(placed.sum()), 1)
    scatter = (own.T @ own).astype(np.float64) / len(own)
    leading = own @ of_spectrum(scatter, lambda variances: np.sqrt(variances.clip(min=0) + 1e-6))
    plain = np.zeros((graph.nodes, 1), np.float32) if unification.by_degree else _plain(graph.x).astype(np.float32)
    looped = normalised_adjacency(adjacency).astype(np.float32)
    parts = components(adjacency) if revision > 1 else np.zeros(graph.nodes, int)
    communities = _transient(marks, adjacency, parts)
    for _ in range(_COMMUNITY_HOPS):
        communities = looped @ communities
    measures = role_measures(adjacency)
    blind = 0 if unification.by_degree else 1
    return [
        *(blind * own, blind * leading, *_filtered(own, adjacency), plain, looped @ (looped @ plain)),
        *(30 * communities, _rank_code(measures[:, :1]), _rank_code(measures)),
    ]


def _transient(marks: np.ndarray, adjacency: sp.csr_array, parts: np.ndarray) -> np.ndarray:
    """Less what diffusion never wears off in each of the ``parts``, which in a small one would dwarf all else."""
    volumes = adjacency.sum(axis=1) + 1
    entries = np.sqrt(volumes / np.bincount(parts, volumes)[parts])
    stationary = sp.csr_array((entries, (np.arange(len(parts)), parts)))
    return (marks - stationary @ (stationary.T @ marks)).astype(np.float32)


def _filtered(own: np.ndarray, adjacency: sp.csr_array) -> list[np.ndarray]:
    # A node without neighbours hears itself.
    alone = sp.diags_array((np.diff(adjacency.indptr) == 0).astype(float))
    operator = SparseOperator.from_scipy(normalised_adjacency(adjacency + alone, loops=0).astype(np.float32))
    series = pad_sequence([torch.tensor(poly2cheb(powers)).float() for powers in _FILTERS.values()])
    weight = (series[:, None, :, None] * torch.eye(_AT_ONCE, dtype=series.dtype)[:, None]).flatten(2)
    # The reference, since the faster back end would first compile. It holds a row for each edge, hence the blocks.
    blocks = (torch.from_numpy(block) for block in np.split(own, WIDTH // _AT_ONCE, axis=1))
    found = [cheb_conv(block.contiguous(), operator, weight, None, False, "reference") for block in blocks]
    return list(torch.cat([each.unflatten(1, (-1, _AT_ONCE)) for each in found], dim=2).transpose(0, 1).numpy())


def _plain(x: Matrix) -> np.ndarray:
    """The features as given, unweighted. A few are coded by their ranks, so that a class may be any range."""
    return _rank_code(dense(x)) if x.shape[1] * _RANK_WAVES <= WIDTH else _narrowed(x)


def _narrowed(x: Matrix) -> np.ndarray:
    x = x.astype(np.float64)
    centre = x.mean(axis=0)
    basis = principal_subspace(x, centre, WIDTH)
    found = x @ basis - centre @ basis
    return found / max(np.sqrt(np.square(found).sum(axis=1).mean()), 1e-3 * np.linalg.norm(centre), 1e-30)


def _rank_code(columns: np.ndarray) -> np.ndarray:
    # In single precision, so that sums which differ by their order alone are tied.
    ranks = (rankdata(columns.astype(np.float32), axis=0) - 0.5) / len(columns)
    waves = np.arange(1, _RANK_WAVES + 1)
    return (np.cos(np.pi * ranks[..., None] * waves) / waves).reshape(len(columns), -1)
