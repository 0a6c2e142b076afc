"""``gtl gauge substructures``."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lightning_gtl.cli.notices import plain_warnings
from lightning_gtl.cli.outputs import check_outputs
from lightning_gtl.domains.power.pandapower_net import PandapowerGrid, read_network
from lightning_gtl.errors import InputError
from lightning_gtl.gauge.graph import FeatureGraph, feature_graph
from lightning_gtl.gauge.model import Gauge
from lightning_gtl.gauge.sources import read_graph
from lightning_gtl.gauge.substructures import Substructures
from lightning_gtl.report.gauge_figures import substructure_figure
from lightning_gtl.report.grid_figures import node_places
from lightning_gtl.report.page import render_substructures
from lightning_gtl.report.tables import write_files

_FILES = ("components.csv", "errors.csv", "substructures.png", "substructures.html")
_GRID_SUFFIXES = (".json", ".m", ".mat", ".xlsx")


def substructures(graph: Path, model: Path | None, tau: float | None, min_nodes: int, out: Path, **tables: Any) -> None:
    check_outputs([graph, tables["features"], model], out, _FILES)
    with plain_warnings():
        gauge, network = Gauge.load(model), None
        if graph.suffix.lower() not in _GRID_SUFFIXES:
            data = read_graph(graph, **tables, weighted=True)
        elif tables["features"] is not None:
            raise InputError(f"a feature table goes with an edge list, and {graph} is taken for a grid")
        else:
            data = grid_graph(network := read_network(graph), graph.stem)
        found = gauge._graph_substructures(data, tau, min_nodes)
    figure = substructure_figure(data, found)
    errors = found.nodes if network is None else _by_bus(network, found)
    image = partial(figure.savefig, format="png", dpi=150)
    contents = found.components, errors, image, render_substructures(data, found, figure)
    write_files(out, dict(zip(_FILES, contents, strict=True)))
    count, covered = len(found.components), found.components["nodes"].sum()
    print(f"{count} substructure{'s' * (count != 1)} within tau {found.tau:.3g}, with {covered} of {data.nodes} nodes")
    print(f"Open {out / _FILES[-1]} in a browser")


def grid_graph(network: PandapowerGrid, name: str) -> FeatureGraph:
    """Its electrical nodes, with the descriptors that the estimator reads as their features."""
    buses, grid = network.buses, network.grid
    graph = feature_graph(grid.descriptors().astype(np.float32), np.array(grid.admittance.nonzero()))
    ids = np.full(graph.nodes, "(open line end)", object)
    ids[buses.node[buses.node >= 0]] = np.asarray(buses.labels)[buses.node >= 0]
    return replace(graph, name=name, ids=ids, places=node_places(network))


def _by_bus(network: PandapowerGrid, found: Substructures) -> pd.DataFrame:
    """Dead buses have no node."""
    rows = found.nodes.drop(columns="node").reindex(network.buses.node).reset_index(drop=True)
    rows.insert(0, "bus", network.buses.labels)
    return rows.fillna({"component": -1}).astype({"component": int})
