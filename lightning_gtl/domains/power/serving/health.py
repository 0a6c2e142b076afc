"""Each meter's health over a series, and remarks on the meters as a whole."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from lightning_gtl.domains.power.diagnosis.meter_faults import w_r
from lightning_gtl.domains.power.reading_rows import REASONS, describe
from lightning_gtl.domains.power.serving.estimation import Estimation
from lightning_gtl.errors import listing

FINDING = "finding ("  # how a note on one begins
_ANNUAL = "they should be peaks, and a load's yearly energy goes in its column annual_kwh"


def meter_table(estimation: Estimation) -> pd.DataFrame:
    """``result.meters``."""
    table, net, residuals = estimation.table, estimation.stated.net, estimation.residuals
    (place, kind), buses, terminals = table.meters, len(table.places.buses), table.places.terminals
    read = ~np.isnan(table.values[:, place, kind])
    reason, named = estimation.reason[:, place, kind] * read, dict[tuple[str, int | None, str], dict[str, None]]()
    for finding in estimation.findings:
        # The evidence on a meter begins with its quantity.
        named.setdefault((finding.element, finding.place, finding.evidence.split()[0]), {})[finding.kind] = None
    lost, counted = np.count_nonzero(reason, axis=0), np.count_nonzero(~np.isnan(residuals), axis=0)
    causes = np.full(len(place), "", dtype=object)
    causes[lost > 0] = [REASONS[int(np.bincount(own)[1:].argmax()) + 1] for own in reason.T[lost > 0]]
    meters = [describe(buses, terminals, *each) for each in zip(place.tolist(), kind.tolist(), strict=True)]
    labels, sides = {name: each.tolist() for name, each in net.labels.items()}, (net.line.ends, net.trafo.ends)
    return pd.DataFrame(
        {
            "element": [element for element, _, _ in meters],
            "index": pd.Series([labels[element][position] for element, position, _ in meters], dtype=object),
            "side": [
                "" if own < buses else sides[terminals[own - buses, 0]][terminals[own - buses, 2]] for own in place
            ],
            "quantity": [quantity for _, _, quantity in meters],
            "readings": read.sum(0),
            "rejected": lost,
            "reason": causes,
            "mean_residual": np.nansum(residuals, axis=0) / np.where(counted, counted, np.nan),
            "w_r": np.concatenate([w_r(residuals[:, start : start + 64]) for start in range(0, len(place), 64)]),
            "findings": [" ".join(named.get(each, ())) for each in meters],
        }
    )


def remarks(estimation: Estimation, findings: pd.DataFrame, phases: pd.DataFrame) -> Iterator[str]:
    table, net = estimation.table, estimation.stated.net
    for kind, rows in findings.groupby("kind", sort=False):
        first, more = rows.iloc[0], f" and {len(rows) - 1} more" * (len(rows) > 1)
        where = "the lines" if first["index"] is None else f"{first['element']} {first['index']}"
        yield f"{FINDING}{kind}) at {where} from {first['start']}{more}: {first['evidence']}"
    unwatched = sorted(each for each, count in estimation.unwatched.items() if 2 * count > len(table.times))
    for element in ("trafo", "trafo3w", "shunt"):
        if often := [position for own, position in unwatched if own == element]:
            yield (
                f"no meter shows the setting of {element} {listing(net.labels[element][often])}, so the "
                "intervals span its range: give it as states, or add a meter"
            )
    if (offsets := np.rad2deg(estimation.signals("angle_offset")[estimation.solved])).any():
        yield (
            f"the angles that were read have a reference of their own in {np.count_nonzero(offsets)} snapshots, at "
            f"first {offsets[offsets != 0][0]:+.1f} degrees from the net's: the estimated ones count from the slack. "
            "If they should have the net's, check that they are in degrees"
        )
    if len(loadings := phases[phases["quantity"] == "loading_percent"]):
        worst = loadings.loc[loadings["value"].idxmax()]
        yield (
            f"the highest current that is read on one phase is a loading of {worst['value']:.0f}%: "
            f"{worst['phase']} of {worst['element']} {worst['index']} at {worst['time']}"
        )
    place, kind = table.meters
    if not ((kind >= 2) | (place >= len(net.buses.labels))).any():
        yield f"no power or current is read, so the flows rest on the loads' ratings: {_ANNUAL}"
    loaded = place[(kind == 2) & np.isin(place, np.flatnonzero(net.ratings[:, 0] > 0))]
    if len(loaded) > 2 and np.median(np.nanmax(table.values[:, loaded, 2], axis=0) / net.ratings[loaded, 0]) > 2:
        yield f"most metered loads draw over twice their rating, so the ratings look too low: {_ANNUAL}"
