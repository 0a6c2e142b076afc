"""What the commands that write one row for each node share."""

from pathlib import Path

import pandas as pd

from lightning_gtl.cli.outputs import check_outputs
from lightning_gtl.errors import InputError
from lightning_gtl.gauge.graph import FeatureGraph
from lightning_gtl.gauge.sources import EDGES, NODES


def check_output(out: Path, suffixes: tuple[str, ...], graph: Path, *inputs: Path | None) -> None:
    if out.suffix.lower() not in suffixes or out.is_dir():
        raise InputError(f"--out must be a {' or '.join(suffixes)} file, not {out}")
    check_outputs([graph, graph / EDGES, graph / NODES, *inputs], out.parent, [out.name])


def node_table(graph: FeatureGraph) -> pd.DataFrame:
    table = pd.DataFrame({"node": graph.node_names()})
    return table if graph.node_graph is None else table.assign(graph=graph.graph_names()[graph.node_graph])
