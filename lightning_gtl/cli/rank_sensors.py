"""``gtl rank-sensors GRAPH``."""

from pathlib import Path

import numpy as np

from lightning_gtl.cli.notices import plain_warnings
from lightning_gtl.cli.outputs import check_outputs
from lightning_gtl.deploy.predictor import Predictor
from lightning_gtl.domains.sensors.readers.graphs import is_npz
from lightning_gtl.domains.sensors.readers.headers import Reading
from lightning_gtl.domains.sensors.readers.id_lists import listed_nodes
from lightning_gtl.domains.sensors.series import checked_site
from lightning_gtl.report.ranking_page import render_ranking
from lightning_gtl.report.sensor_map import ranking_map
from lightning_gtl.report.tables import write_files
from lightning_gtl.tables.times import Clock

_TABLE, _PAGE, _MESH = "sensors.csv", "sensors.html", "sensors.vtu"


def rank_sensors(
    graph: Path,
    count: int,
    out: Path,
    allowed: Path | None,
    existing: Path | None,
    history: Path | None,
    positions: Path | None,
    model: Path | None,
    columns: list[tuple[str, str]] | None,
    day_first: bool | None,
    timezone: str | None,
    decimal: str | None,
    missing: list[float],
    undirected: bool,
) -> None:
    check_outputs([graph, allowed, existing, history, positions, model], out, [_TABLE, _PAGE, _MESH])
    reading = Reading(columns or (), Clock(day_first, timezone), decimal, missing, undirected)
    with plain_warnings():
        predictor = Predictor.load(model)
        network, past, _ = checked_site(graph, history, positions, reading)
        free = np.arange(network.nodes) if allowed is None else listed_nodes(allowed, network, reading, "allowed nodes")
        read = free[:0] if existing is None else listed_nodes(existing, network, reading, "existing sensors")
        reading.refuse_unused_columns()
        # An .npz file may have descriptors, which a model of the user's own graphs reads.
        source = graph if model and is_npz(graph) else network.operator
        table = predictor.rank_sensors(source, count, free, existing=read, history=past, positions=network.positions)
    chosen = table["node"].to_numpy()
    table["node"] = network.sensors[chosen]
    chart = ranking_map(network.operator, network.positions, chosen, free, read)
    write_files(out, {_TABLE: table, _PAGE: render_ranking(network.name, table, chart, len(read))})
    print(f"{count} sensors are expected to leave {table['error_left'].iloc[-1]:.1%} of the RMSE: see {out / _TABLE}")
    print(f"Open {out / _PAGE} in a browser")
