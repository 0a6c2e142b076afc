"""``gtl rank-sensors GRAPH``."""

from functools import partial
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from lightning_gtl.cli import stale
from lightning_gtl.cli.notices import plain_warnings, say
from lightning_gtl.cli.outputs import check_outputs
from lightning_gtl.data.graph import Graph
from lightning_gtl.data.mesh_graphs import OnMesh, files_of, is_meshes
from lightning_gtl.data.mesh_tables import TableOptions
from lightning_gtl.deploy.predictor import Predictor
from lightning_gtl.domains.sensors.readers.graphs import is_npz
from lightning_gtl.domains.sensors.readers.headers import Reading
from lightning_gtl.domains.sensors.readers.id_lists import listed_nodes
from lightning_gtl.domains.sensors.readers.network import Network
from lightning_gtl.domains.sensors.series import checked_site
from lightning_gtl.errors import InputError
from lightning_gtl.io.meshes.vtu import write_grid
from lightning_gtl.report.ranking_page import render_ranking
from lightning_gtl.report.sensor_map import ranking_map
from lightning_gtl.report.tables import Content, write_files
from lightning_gtl.tables.times import Clock

_TABLE, _PAGE, _MESH = "sensors.csv", "sensors.html", "sensors.vtu"


class _Site(NamedTuple):
    network: Network
    graph: object  # as the predictor takes it
    history: object
    on_mesh: OnMesh | None = None


def rank_sensors(
    graph: Path,
    count: int,
    out: Path,
    model: Path | None,
    history: Path | None,
    positions: Path | None,
    fields: str | None,
    allowed: Path | None,
    existing: Path | None,
    undirected: bool,
    missing: list[float],
    decimal: str | None,
    timezone: str | None,
    day_first: bool | None,
    columns: list[tuple[str, str]] | None,
) -> None:
    check_outputs([graph, allowed, existing, history, positions, model], out, [_TABLE, _PAGE, _MESH])
    reading = Reading(columns or (), Clock(day_first, timezone), decimal, missing, undirected)
    with plain_warnings():
        predictor = Predictor.load(model)
        if not is_meshes(graph, chosen=True):
            site = _network_site(graph, model, history, positions, fields, reading)
        elif positions:
            raise InputError(f"--positions is for edge lists, and {graph} is a mesh")
        else:
            site = _mesh_site(predictor, graph, model, history, fields, reading)
        network = site.network
        free = np.arange(network.nodes) if allowed is None else listed_nodes(allowed, network, reading, "allowed nodes")
        if site.on_mesh:
            free = free[~site.on_mesh.nodes.unused[free]]
        read = free[:0] if existing is None else listed_nodes(existing, network, reading, "existing sensors")
        if not site.on_mesh:
            reading.refuse_unused_columns()
        table = predictor.rank_sensors(
            site.graph, count, free, existing=read, history=site.history, positions=network.positions
        )
    chosen = table["node"].to_numpy()
    table["node"] = network.sensors[chosen]
    files = dict[str, Content]()
    if site.on_mesh:
        files[_MESH] = partial(_write_mesh, site.on_mesh, table)
        table[["x", "y", "z"]] = site.on_mesh.nodes.places[chosen]
    chart = ranking_map(network.operator, network.positions, chosen, free, read)
    files |= {_TABLE: table, _PAGE: render_ranking(network.name, table, chart, len(read))}
    write_files(out, files, exact=("x", "y", "z"))
    if _MESH not in files and stale.has_arrays(out / _MESH, 'Name="rank', 'Name="gain'):
        (out / _MESH).unlink()
    say(
        f"The ranking is expected to leave {table['error_left'].iloc[-1]:.1%} of the RMSE: see {out / _TABLE}",
        f"Open {out / _PAGE} in a browser",
    )


def _network_site(
    graph: Path, model: Path | None, history: Path | None, positions: Path | None, fields: str | None, reading: Reading
) -> _Site:
    if fields:
        raise InputError(f"--fields is for meshes, and {graph} is none")
    network, past, _ = checked_site(graph, history, positions, reading)
    # An .npz file may have descriptors, which a model of the user's own graphs reads.
    return _Site(network, graph if model and is_npz(graph) else network.operator, past)


def _mesh_site(
    predictor: Predictor, path: Path, model: Path | None, history: Path | None, fields: str | None, reading: Reading
) -> _Site:
    """Without a model, a folder or a series is its own history."""
    is_series = path.is_dir() or path.suffix.lower() in (".pvd", ".xdmf", ".xmf")
    history = history or (path if is_series and not model else None)
    if fields and (model or not is_meshes(history, chosen=True)):
        raise InputError("--fields chooses among the fields of a --history of mesh files, where there is no --model")
    source = Graph.from_mesh(files_of(cast(Path, history))[-1], fields) if fields else path
    options = TableOptions(reading.columns, reading.decimal, reading.missing)
    opened, given = predictor._opened(source, {"history": history}, options=options)
    graph = cast(Graph, opened)
    return _Site(Network(graph.operator, graph.positions, name=path.stem), graph, given["history"], graph.on_mesh)


def _write_mesh(on_mesh: OnMesh, table: pd.DataFrame, path: Path) -> None:
    """Both arrays are 0 where no sensor stands."""
    nodes = len(on_mesh.nodes.unused)
    arrays: dict[str, np.ndarray] = {"rank": np.zeros(nodes, np.int32), "gain": np.zeros(nodes)}
    arrays["rank"][table["node"]] = np.arange(1, len(table) + 1)
    arrays["gain"][table["node"]] = table["gain"]
    write_grid(path, on_mesh.mesh, arrays, on_mesh.fields.location)
