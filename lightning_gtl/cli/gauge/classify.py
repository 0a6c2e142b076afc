"""``gtl gauge classify``."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lightning_gtl.cli.gauge.node_files import check_output, node_table
from lightning_gtl.cli.notices import plain_warnings, say
from lightning_gtl.errors import InputError
from lightning_gtl.gauge.model import Gauge
from lightning_gtl.gauge.sources import read_graph
from lightning_gtl.gauge.splits import split_labels
from lightning_gtl.report.tables import write_files


def classify(graph: Path, model: Path | None, shots: int | None, out: Path, **tables: Any) -> None:
    check_output(out, (".csv",), graph, tables["features"], model)
    with plain_warnings():
        gauge, data = Gauge.load(model), read_graph(graph, **tables, weighted=True)
        if data.node_graph is not None:
            raise InputError(f"{data.name} is a collection, and classify is for nodes: use gtl gauge finetune")
        if data.y is not None and data.classes is None:
            raise InputError(
                f"the labels of {data.name} are fractions or several columns, and classify needs one of classes"
            )
        train, _, test = split_labels(data, shots, None, 0)
        y, given = np.asarray(data.y), np.full(data.nodes, -1)
        given[train] = y[train]
        chances = gauge._classify_graph(data, given).numpy()
    names, best = np.array([*(data.classes or ()), None], object), chances.argmax(axis=1)
    table = node_table(data).assign(
        label=names[y], given=given >= 0, prediction=names[best], probability=chances.max(axis=1)
    )
    # write_csv leaves a header as it is, and a class's name may hold anything.
    headers = [f"chance_{name}".replace('"', '""') for name in names[: chances.shape[1]]]
    quoted = [f'"{each}"' if {*each} & {*',";\t\r\n'} else each for each in headers]
    write_files(out.parent, {out.name: table.join(pd.DataFrame(chances, columns=quoted))})
    say(f"Wrote the classes of {data.nodes} nodes, from {len(train)} labels, into {out}")
    if len(test):
        say(f"Test: accuracy {100 * np.mean(best[test] == y[test]):.4g} on {len(test)} labels")
