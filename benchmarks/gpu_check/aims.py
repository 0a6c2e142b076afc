"""The aims on an H100, read from the benchmark's rows. What those lack is "not measured"."""

from collections.abc import Iterator, Mapping, Sequence

from lightning_gtl.kernels.bench.contenders import CUSPARSE, PYG

Row = Mapping[str, str]
CARD = "H100"
LARGE_INPUTS = {("targets", "100,000 nodes"): "cheb_conv", ("layer", "1 x 100,000"): "ChebConv"}
SPEED_UPS = {PYG: 5, CUSPARSE: 3}
ROOFLINE_SHARE = 0.5


def aims(rows: Sequence[Row]) -> Iterator[tuple[str, str, str]]:
    """Each aim's name, figure and state. Every contender counts with the better of its eager and replayed times."""
    for workload, layer in LARGE_INPUTS.items():
        timed = {row["contender"]: row for row in rows if (row["sweep"], row["workload"]) == workload and _times(row)}
        ours = timed.get(layer)
        for baseline, aim in SPEED_UPS.items():
            name = f"{layer} on 100,000 nodes: {aim}x {baseline}"
            if ours and baseline in timed:
                ratio = min(_times(timed[baseline])) / min(_times(ours))
                yield name, f"{ratio:.2f}x", _state(ours, ratio >= aim)
            else:
                yield name, "", "not measured"
        name = f"{layer} on 100,000 nodes: {ROOFLINE_SHARE:.0%} of the roofline"
        if ours:
            share = max(_eager_and_replayed(ours, "roofline_share"))
            yield name, f"{share:.0%}", _state(ours, share >= ROOFLINE_SHARE)
        else:
            yield name, "", "not measured"


def _state(ours: Row, reached: bool) -> str:
    if CARD not in ours["device"]:
        return f"not measured: this is not an {CARD}"
    return "met" if reached else "missed"


def _times(row: Row) -> list[float]:
    return _eager_and_replayed(row, "median_ms")


def _eager_and_replayed(row: Row, column: str) -> list[float]:
    return [float(row[key]) for key in (column, f"replay_{column}") if row.get(key)]
