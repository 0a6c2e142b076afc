"""One row of results: a contender on a workload."""

from collections.abc import Mapping, Sequence

import numpy as np

Row = dict[str, str | int | float]


def time_columns(seconds: Mapping[str, Sequence[float]], name: str, ours: str, prefix: str = "") -> Row:
    first, middle, third = np.quantile(seconds[name], [0.25, 0.5, 0.75]).tolist()
    columns: Row = {"median_ms": 1e3 * middle, "q25_ms": 1e3 * first, "q75_ms": 1e3 * third}
    columns["calls"] = len(seconds[name])
    if ours in seconds:
        columns["times_cheb_conv"] = middle / float(np.median(seconds[ours]))
    return {prefix + column: value for column, value in columns.items()}
