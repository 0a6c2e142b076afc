"""Faults that one meter's own series shows: it is stuck, it reads past the ratings, or it keeps disagreeing."""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri

from lightning_gtl.certificate import residual_law
from lightning_gtl.certificate.findings import Finding
from lightning_gtl.domains.power.diagnosis.record import Record, lasting, runs
from lightning_gtl.domains.power.solver.gross_errors import FLIPPED, IMPOSSIBLE_VOLTAGE, REASONS
from lightning_gtl.domains.power.solver.unlisted import listed_range

# Readings in a row. A power can be steady for longer than a voltage.
_STUCK_VOLTAGE, _STUCK_POWER, _PAST_RATINGS = 12, 32, 3
# In standard deviations: how far the others' prediction must move past a stuck meter, and the largest residual counted.
_MOVED, _LARGEST = 1.5, 6.0
_FEWEST, _FAR_LAW = 8, 3.0
_NORMAL = residual_law.law(ndtri(np.linspace(0, 1, 1026)[1:-1]), _FEWEST)


def stuck_meters(record: Record) -> Iterator[tuple[int, Finding]]:
    """Those that repeat a value to the last digit while the others say that it moves."""
    values = record.values
    feeds = np.isin(record.row, np.flatnonzero(record.net.grid.generation))
    repeats = np.count_nonzero(np.diff(np.sort(values, axis=0), axis=0) == 0, axis=0)
    # A steady plant is not stuck.
    for meter in np.flatnonzero((repeats >= 2) & ~(feeds & record.is_customers_power)):
        series, is_voltage = record.table.values[:, record.place[meter], record.kind[meter]], record.is_voltmeter[meter]
        read, judged = np.flatnonzero(np.isfinite(series)), ~np.isnan(record.std[:, meter] + record.residual[:, meter])
        steps = np.abs(np.diff(series[read])) * record.rows.scale[record.place[meter], record.kind[meter]]
        held = runs(steps == 0)
        lengths = held[:, 1] - held[:, 0] + 1
        # Coarse digits and dead bands repeat values too, but all the time.
        singles = np.ones(int(np.count_nonzero(steps)) + 1 - len(held))
        usual = np.median(np.r_[lengths, singles]) if steps.any() else 0
        resolution = steps[steps > 0].min() if np.count_nonzero(steps) > 1 else 0
        for start, stop in held[lengths >= max(_STUCK_VOLTAGE if is_voltage else _STUCK_POWER, 6 * usual)]:
            first, after = np.searchsorted(record.at, [read[start], read[stop] + 1])
            if not len(own := first + np.flatnonzero(judged[first:after])):
                continue
            # Zero is a true reading of a power, as the set point is of a slack's voltage.
            if abs(values[own[0], meter]) < 1e-9 and (record.at_slack[meter] or not is_voltage):
                continue
            if np.ptp(record.residual[own, meter]) > max(_MOVED, 2 * resolution / record.std[own[0], meter]):
                evidence = f"repeats one value {stop - start + 1} times, while other readings show that it moves"
                remedy = "check the meter and its link, and leave its readings out until then"
                finding = record.finding("stuck", meter, slice(first, after), evidence, remedy)
                yield int(meter), finding._replace(start=int(read[start]), end=int(read[stop]))


def beyond_ratings(record: Record) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The customers' meters of P, and [snapshots, those] where they show unlisted "generation" and "load"."""
    system = record.rows.system
    meters = np.flatnonzero(record.is_customers_power & (record.kind == 2) & system.rated)
    low, high = listed_range(system.rating, record.row[meters]).T
    values, room = np.where(record.is_plausible, record.values, np.nan)[:, meters], 4 * record.std[:, meters]
    return meters, {"generation": values < low - room, "load": values > high + room}


def unlisted_power(record: Record) -> Iterator[tuple[int, Finding]]:
    """Customers whose meters keep reading more, either way, than their ratings allow."""
    system, (meters, by_kind) = record.rows.system, beyond_ratings(record)
    values = np.where(record.is_plausible, record.values, np.nan)[:, meters]
    for kind, beyond in by_kind.items():
        for column in np.flatnonzero(beyond.sum(0) >= _PAST_RATINGS):
            meter, read = meters[column], np.flatnonzero(~np.isnan(values[:, column]))
            own = read[lasting(beyond[read, column], _PAST_RATINGS)]
            is_reversed = np.mean(record.reason[read, meter] == FLIPPED) > 0.8
            if len(own) and not is_reversed:
                peak, rating = np.abs(values[own, column]).max(), system.unit[record.row[meter]]
                listed = f"is rated {rating:.3g} MVA" if record.net.grid.rating[record.row[meter]] else "has nothing"
                verb, table = ("feeds in", "an sgen") if kind == "generation" else ("draws", "a load")
                evidence = f"{verb} up to {peak:.3g} MW in {len(own)} readings, and the bus {listed} in the net"
                remedy = f"add {table} at the bus, or correct its ratings"
                yield meter, record.finding(kind, meter, slice(own[0], own[-1] + 1), evidence, remedy)


def signed_residuals(residual: np.ndarray, reason: np.ndarray) -> np.ndarray:
    """With a cap, at which an impossible reading counts too."""
    return np.where(np.isnan(residual) & (reason > 0), _LARGEST, residual.clip(-_LARGEST, _LARGEST))


def w_r(residuals: np.ndarray) -> np.ndarray:
    """By meter: W2 between the law of its ``signed_residuals`` and the standard normal law."""
    return residual_law.distance(residuals, _NORMAL)


def disagreeing(record: Record, times: slice, explained: np.ndarray, is_uneven: bool) -> Iterator[Finding]:
    """The meters, but for the ``explained``, whose residuals in these snapshots are far from a good meter's.

    Where the feeders' load ``is_uneven``, a good voltmeter's are too, so it must have been mostly set aside.
    """
    reason = record.reason[times]
    residuals = signed_residuals(record.residual[times], reason)
    count, lost = np.count_nonzero(~np.isnan(residuals), axis=0), np.count_nonzero(reason, axis=0)
    # One customer may well be far from its rating all day, and one phase from the balanced voltage.
    is_predictable = record.is_voltmeter & (record.table.unbalance[record.place] == 0) & (not is_uneven)
    meters = np.flatnonzero(~explained & (count >= _FEWEST) & (is_predictable | (2 * lost > count)))
    for meter, distance in zip(meters, w_r(residuals[:, meters]) if len(meters) else (), strict=True):
        if distance > _FAR_LAW or 2 * lost[meter] > count[meter]:
            cause = int(np.bincount(reason[:, meter], minlength=2)[1:].argmax()) + 1
            evidence = f"has residuals at W_r {distance:.1f} from a good meter's"
            if lost[meter]:
                evidence += f", and {lost[meter]} of {count[meter]} readings were set aside: {REASONS[cause]}"
            is_dark = cause == IMPOSSIBLE_VOLTAGE and np.nanmax(record.values[times, meter]) < -0.9
            remedy = "check the meter's unit, sign and place, and calibrate it"
            yield record.finding("stuck" if is_dark else "bias", meter, times, evidence, remedy)
