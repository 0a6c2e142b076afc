"""``gtl gauge embed``."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lightning_gtl.cli.gauge.node_files import check_output, node_table
from lightning_gtl.cli.notices import plain_warnings, say
from lightning_gtl.gauge.model import Gauge
from lightning_gtl.gauge.sources import read_graph
from lightning_gtl.io.files import replacing
from lightning_gtl.report.tables import write_csv


def embed(graph: Path, model: Path | None, own_weight: float | None, out: Path, **tables: Any) -> None:
    check_output(out, (".csv", ".npz"), graph, tables["features"], model)
    with plain_warnings():
        gauge, data = Gauge.load(model), read_graph(graph, **tables, weighted=True)
        z = gauge._embed_graph(data, own_weight).numpy()
    table = node_table(data)
    with replacing(out) as scratch:
        if out.suffix.lower() == ".csv":
            write_csv(table.join(pd.DataFrame(z).add_prefix("z")), scratch)
        else:
            with scratch.open("wb") as file:
                np.savez(file, z=z, node=np.array(table["node"].tolist()))
    say(f"Wrote {z.shape[1]} numbers for each of {data.nodes} nodes into {out}")
