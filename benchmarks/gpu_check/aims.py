"""The aims on an H100, read from the benchmark's rows. What those lack is "not measured"."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lightning_gtl.kernels.bench.contenders import CUSPARSE, FILTER, PYG

Row = Mapping[str, str]
Aim = tuple[str, str, str]  # its name, figure and state
CARD = "H100"
LARGE_INPUTS = {("targets", "100,000 nodes"): "cheb_conv", ("layer", "1 x 100,000"): "ChebConv"}
SPEED_UPS = {PYG: 5, CUSPARSE: 3}
FILTER_SPEED_UPS = {("16 meshes", 32): 10, ("256 meshes", 20): 10, ("100,000 nodes", 20): 2}
ROOFLINE_SHARE, PEAK_SHARE = 0.5, 0.3


def aims(rows: Sequence[Row], step: Mapping[str, Any]) -> Iterator[Aim]:
    """``step`` is the speed of the config "cluster". A contender counts with its better time, eager or replayed."""
    for workload, layer in LARGE_INPUTS.items():
        timed = _timed(rows, *workload)
        for baseline, aim in SPEED_UPS.items():
            yield _speed_up(f"{layer} on 100,000 nodes", timed.get(layer), timed.get(baseline), baseline, aim)
        name = f"{layer} on 100,000 nodes: {ROOFLINE_SHARE:.0%} of the roofline"
        ours = timed.get(layer, {})
        yield _share(name, ours, max(_eager_and_replayed(ours, "roofline_share"), default=None), ROOFLINE_SHARE)
    for (graphs, orders), aim in FILTER_SPEED_UPS.items():
        timed = _timed(rows, "filter", f"{graphs}, {orders}")
        yield _speed_up(f"{FILTER} on {graphs}, K = {orders}", timed.get(FILTER), timed.get(CUSPARSE), CUSPARSE, aim)
    name = f"A training step of the config cluster: {PEAK_SHARE:.0%} of the peak"
    yield _share(name, step, step.get("speed/share_of_peak"), PEAK_SHARE)


def _timed(rows: Sequence[Row], sweep: str, workload: str) -> dict[str, Row]:
    return {
        row["contender"]: row for row in rows if (row["sweep"], row["workload"]) == (sweep, workload) and _times(row)
    }


def _speed_up(subject: str, ours: Row | None, theirs: Row | None, baseline: str, aim: int) -> Aim:
    name = f"{subject}: {aim}x {baseline}"
    if not (ours and theirs):
        return name, "", "not measured"
    ratio = min(_times(theirs)) / min(_times(ours))
    return name, f"{ratio:.2f}x", _state(ours, ratio >= aim)


def _share(name: str, ours: Row, share: float | None, aim: float) -> Aim:
    return (name, "", "not measured") if share is None else (name, f"{share:.0%}", _state(ours, share >= aim))


def _state(ours: Row, reached: bool) -> str:
    if CARD not in ours["device"]:
        return f"not measured: this is not an {CARD}"
    return "met" if reached else "missed"


def _times(row: Row) -> list[float]:
    return _eager_and_replayed(row, "median_ms")


def _eager_and_replayed(row: Row, column: str) -> list[float]:
    return [float(row[key]) for key in (column, f"replay_{column}") if row.get(key)]
