"""Meters whose clocks are off: their voltages follow the substation's better after a shift in time."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from lightning_gtl.certificate.findings import Finding
from lightning_gtl.domains.power.diagnosis.record import Record

_FEWEST, _LONGEST, _LONGEST_LAG, _COMPONENTS, _TRIED = 40, 384, 12, 3, 32
# The share of the squared residuals that a shift may leave, in the regression and then in the screen.
_REGRESSED, _SCREENED = 0.75, 0.92


class Lag(NamedTuple):
    meters: np.ndarray
    findings: list[Finding]
    effect: float  # on the voltages, as an RMS


def lags_to_try(times: pd.Index) -> np.ndarray:
    """The nearest, and those of a wrong time zone."""
    lags = np.arange(_LONGEST_LAG + 1)
    if isinstance(times, pd.DatetimeIndex) and len(times) > 1:
        step = np.median(np.diff(times.values) / np.timedelta64(1, "h"))
        lags = np.r_[lags, np.round(np.array([1, 2]) / step).astype(int)]
    return np.unique(np.r_[lags, -lags])


def _centred(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(values - np.nanmean(values, axis=0))


def _best_lag(series: np.ndarray, guides: np.ndarray, lags: np.ndarray) -> tuple[int, np.ndarray]:
    """The lag of the ``guides`` that explains most, and the columns of the ``series`` that it helps."""
    gains = []
    for lag in lags:
        now = np.arange(max(lag, 0), len(series) + min(lag, 0))
        own, left = series[now] - series[now].mean(0), []
        for then in (now, now - lag):
            basis = np.linalg.qr(guides[then] - guides[then].mean(0))[0]
            left.append((own**2).sum(0) - ((basis.T @ own) ** 2).sum(0) + 1e-12)
        gains.append(np.log(left[0] / left[1]))
    clear = np.where(np.array(gains) > -np.log(_REGRESSED), gains, 0)
    best = clear.sum(1).argmax()
    return int(lags[best]), (gains[best] > 0.05) & clear[best].any()


def _screened(record: Record, times: np.ndarray, meters: np.ndarray, lag: int) -> tuple[float, np.ndarray]:
    """The voltmeters' summed squared residuals, and the voltages, if these meters' readings were ``lag`` late."""
    found = record.screened(times, lag * meters)
    return float(np.nansum(found.residuals[:, : found.voltage.shape[1], 0].clip(-5, 5) ** 2)), found.voltage


def find_lag(record: Record, times: slice, usable: np.ndarray, lags: np.ndarray) -> Lag | None:
    """``usable`` is [snapshots, meters], for these snapshots."""
    first, last = record.ends(times)
    values = record.table.values[first : min(last + 1, first + _LONGEST), record.place, record.kind]
    count, inside = len(values), times.start + np.flatnonzero(record.at[times] < first + len(values))
    if count < _FEWEST:
        return None
    # Other states' snapshots are among these, and nothing has set their gross errors aside yet.
    values = np.where(np.abs(values - record.is_voltmeter) < np.where(record.is_voltmeter, 0.25, 1e6), values, np.nan)
    values[record.at[inside] - first] *= np.where(usable[: len(inside)], 1, np.nan)
    dense = (usable.mean(0) >= 0.75) & ~np.isnan(values).all(0)
    busbars = np.flatnonzero(np.isin(record.net.buses.fused, record.rows.system.trafo[:, :2]))
    central = record.on_branch | record.at_slack | np.isin(record.place, busbars)
    voltmeters = np.flatnonzero(dense & record.is_voltmeter & ~central)
    reference = dense & record.is_voltmeter & central
    if len(voltmeters) < (1 if reference.any() else 3):
        return None
    series = _centred(values[:, voltmeters])
    guides = [_centred(values[:, reference]).mean(1) if reference.any() else np.median(series, axis=1)]
    if (flows := _centred(values[:, dense & central & ~record.is_voltmeter])).size:
        guides += list(np.linalg.eigh(flows @ flows.T)[1].T[-min(_COMPONENTS, flows.shape[1]) :])
    lag, helped = _best_lag(series, np.transpose(guides), lags[np.abs(lags) <= count // 3])
    inside = inside[(record.at[inside] + lag >= 0) & (record.at[inside] + lag < len(record.table.times))]
    if not (helped.any() and len(inside)):
        return None
    # Loads have their own hours too, so the power flow has the last word.
    tried = inside[np.unique(np.linspace(0, len(inside) - 1, _TRIED).astype(int))]
    groups = [np.isin(record.place, record.place[voltmeters[helped]]), ~central]
    as_read, stated = _screened(record, tried, groups[0], 0)
    shifted = [_screened(record, tried, group, lag) for group in groups]
    best = int(shifted[1][0] < shifted[0][0])
    (misfit, voltage), late = shifted[best], groups[best]
    if not misfit < min(_SCREENED * as_read, as_read - max(len(tried), _TRIED / 2)):
        return None
    named, way = np.flatnonzero(late & record.is_voltmeter), "late" if lag > 0 else "early"
    evidence = (
        f"fits best as {abs(lag)} snapshots {way}, like {len(named) - 1} other meters: "
        f"that removes {1 - misfit / as_read:.0%} of the voltmeters' misfit"
    )
    remedy = "check the clock and time zone of this meter, and of the substation's"
    findings = [record.finding("clock", meter, times, evidence, remedy) for meter in named]
    return Lag(late, findings, float(np.sqrt(np.mean(np.abs(voltage - stated) ** 2))))
