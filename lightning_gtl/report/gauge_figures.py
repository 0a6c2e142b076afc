"""A graph's Dirichlet errors and its substructures, drawn."""

import numpy as np
import scipy.sparse as sp
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from scipy.sparse.csgraph import breadth_first_order, connected_components, shortest_path
from scipy.spatial.distance import cdist

from lightning_gtl.gauge.graph import FeatureGraph
from lightning_gtl.gauge.substructures import Substructures

# The layout holds all distances, and more nodes would not be told apart anyway.
MOST_DRAWN = 600
_MOST_PLACED = 50_000
_STRESS_STEPS = 150
_GREY = "#c8c8c8"
_COLOURS = np.delete(colormaps["tab10"](np.arange(10)), 7, axis=0)  # less its grey


def drawn_nodes(graph: FeatureGraph, found: Substructures) -> np.ndarray:
    """All of a small graph. Of a large one, the nodes nearest to its best components."""
    if graph.nodes <= (MOST_DRAWN if graph.places is None else _MOST_PLACED):
        return np.arange(graph.nodes)
    component, error = found.nodes["component"].to_numpy(), found.nodes["error"].to_numpy()
    chosen = np.zeros(0, int)
    for start in np.lexsort((error, np.where(component < 0, graph.nodes, component))):
        if start not in chosen:
            reached = breadth_first_order(graph.adjacency, start, return_predecessors=False)
            chosen = np.r_[chosen, reached[: MOST_DRAWN - len(chosen)]]
        if len(chosen) == MOST_DRAWN:
            break
    return np.sort(chosen)


def _stress_layout(adjacency: sp.csr_array) -> np.ndarray:
    """Of a connected graph: classical scaling of the hop counts, and then stress majorisation."""
    hops, size = shortest_path(adjacency, unweighted=True), adjacency.shape[0]
    if size == 1:
        return np.zeros((1, 2))
    centring = np.eye(size) - 1 / size
    values, vectors = np.linalg.eigh(-centring @ hops**2 @ centring / 2)
    places = vectors[:, :-3:-1] * values[:-3:-1].clip(min=0) ** 0.5
    # Twins would otherwise stay on top of each other.
    places += 1e-3 * np.random.default_rng(0).standard_normal(places.shape)
    weights = np.divide(1, hops**2, out=np.zeros_like(hops), where=hops > 0)
    inverse = np.linalg.inv(np.diag(weights.sum(axis=1)) - weights + 1 / size)
    for _ in range(_STRESS_STEPS):
        pull = weights * hops / cdist(places, places).clip(min=1e-9)
        places = inverse @ (pull.sum(axis=1)[:, None] * places - pull @ places)
    return places


def layout(adjacency: sp.csr_array) -> np.ndarray:
    """[nodes, 2], with the connected components in rows."""
    count, owner = connected_components(adjacency, directed=False)
    parts = sorted((np.flatnonzero(owner == each) for each in range(count)), key=len, reverse=True)
    drawings = [_stress_layout(adjacency[nodes][:, nodes]) for nodes in parts]
    sizes = np.array([np.ptp(each, axis=0) + 1 for each in drawings])
    widest, corner, height = np.sqrt(sizes.prod(axis=1).sum()) * 1.2, np.zeros(2), 0.0
    places = np.zeros((len(owner), 2))
    for nodes, drawing, size in zip(parts, drawings, sizes, strict=True):
        if corner[0] and corner[0] + size[0] > widest:
            corner, height = np.array([0, corner[1] + height]), 0.0
        places[nodes] = corner + drawing - drawing.min(axis=0)
        corner, height = corner + np.array([size[0], 0]), max(height, size[1])
    return places


def draw(errors: Axes, components: Axes, graph: FeatureGraph, found: Substructures) -> PathCollection:
    """Into two axes. Returns the nodes as coloured by their error, for a colour bar."""
    nodes = drawn_nodes(graph, found)
    adjacency, table = graph.adjacency[nodes][:, nodes], found.nodes.iloc[nodes]
    places = layout(adjacency) if graph.places is None else graph.places[nodes]
    edges, component = np.transpose(sp.triu(adjacency).nonzero()), table["component"].to_numpy()
    size, member = float(np.clip(2500 / len(nodes), 8, 45)), component >= 0
    colours, inner = _COLOURS[component % len(_COLOURS)], edges[member[edges].all(axis=1)]
    thin = min(1, 800 / max(len(edges), 1))
    for axes in (errors, components):
        axes.add_collection(LineCollection(list(places[edges]), colors=_GREY, linewidths=0.7 * thin))
        axes.scatter(places[:, 0], places[:, 1], size, color=_GREY, linewidths=0, zorder=2)
        axes.set_aspect("equal", adjustable="datalim")
        axes.set_axis_off()
    components.add_collection(
        LineCollection(list(places[inner]), colors=colours[inner[:, 0]], linewidths=1.6 * thin, zorder=3)
    )
    components.scatter(places[member, 0], places[member, 1], size, colours[member], linewidths=0, zorder=4)
    return errors.scatter(
        places[:, 0],
        places[:, 1],
        size,
        table["error"],
        cmap="viridis",
        norm=PowerNorm(0.5, vmin=0),
        linewidths=0,
        zorder=3,
    )


def substructure_figure(graph: FeatureGraph, found: Substructures) -> Figure:
    figure = Figure(figsize=(11, 5), layout="constrained")
    errors, components = figure.subplots(1, 2)
    figure.colorbar(draw(errors, components, graph, found), ax=errors, shrink=0.8, location="left")
    errors.set_title("Dirichlet error")
    components.set_title(f"Substructures, at errors up to {found.tau:.3g}")
    return figure
