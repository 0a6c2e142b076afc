"""The graphon families of section 6.1, with diffused signals."""

from typing import Literal

import numpy as np
import scipy.sparse as sp

from lightning_gtl.data.graph import Graph

Family = Literal["spatial", "spatial_wide", "sbm_spatial"]
# The RBF's width, and the factor on the affinity between two of the communities.
FAMILIES = {"spatial": (0.16, 1.0), "spatial_wide": (0.24, 1.0), "sbm_spatial": (0.2, 0.2)}
COMMUNITIES, STEPS, COUPLING = 3, 5, 0.72


def diffuse(adjacency: sp.csr_array, source: np.ndarray) -> np.ndarray:
    """``source`` [N, ...] after STEPS moves towards the neighbours' mean. A lone node keeps its value."""
    degree = adjacency.sum(axis=1)[:, None]
    for _ in range(STEPS):
        source = source + COUPLING * (adjacency @ source - degree * source) / np.maximum(degree, 1)
    return source


def draw_graphon(family: str, nodes: int, snapshots: int, rng: np.random.Generator) -> Graph:
    """The operator is the Laplacian, and the descriptors are the coordinates and the log degree."""
    width, between = FAMILIES[family]
    places, community = rng.random((nodes, 2)), rng.integers(COMMUNITIES, size=nodes)
    chance = np.exp(-np.square(places[:, None] - places).sum(-1) / (2 * width**2))
    edges = np.triu(rng.random((nodes, nodes)) < chance * np.where(community[:, None] == community, 1, between), 1)
    adjacency = sp.csr_array(edges | edges.T, dtype=float)
    degree = adjacency.sum(axis=1)
    state = diffuse(adjacency, rng.standard_normal((nodes, snapshots))).T[:, :, None].astype(np.float32)
    graph = Graph(sp.diags_array(degree) - adjacency, state, descriptors=np.c_[places, np.log1p(degree)])
    graph.name = f"{family}-{graph.topology}"
    return graph
