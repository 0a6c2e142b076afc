"""A power grid as a graph for GAUGE."""

import numpy as np

from lightning_gtl.gauge.graph import FeatureGraph, feature_graph
from lightning_gtl.power.grid import Grid


def grid_graph(grid: Grid) -> FeatureGraph:
    """Its electrical nodes, with the descriptors that the estimator reads as their features."""
    graph = feature_graph(grid._descriptors().astype(np.float32), np.array(grid.admittance.nonzero()))
    graph.name = grid.name
    return graph
