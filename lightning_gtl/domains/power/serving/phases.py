"""``result.phases``: the voltages and loadings that the meters read on single phases. And what the
verdict says of the phases.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from lightning_gtl.certificate.verdict import Certificate
from lightning_gtl.domains.power.diagnosis.outages import DARK_PU
from lightning_gtl.domains.power.meters import ACCURACY
from lightning_gtl.domains.power.result import LOADING_MAX, VM_MAX, VM_MIN
from lightning_gtl.domains.power.serving.estimation import Estimation
from lightning_gtl.domains.power.solver.gross_errors import THOUSANDFOLD

COLUMNS = ["time", "element", "index", "phase", "quantity", "value", "std"]
_CELL = ["time", "place", "phase"]
# Past these a reading is a meter's error code. Even a broken neutral gives no more than 1.73 pu.
_HIGHEST_PU, _HIGHEST_PERCENT = 1.8, 1000.0
_VOLTAGE_STD, _, _SHARE_OF_READING, _SHARE_OF_RATING = ACCURACY


def _voltages(rows: pd.DataFrame) -> pd.DataFrame:
    """Of live buses: one dead phase is a violation, and three are an outage."""
    rows = rows[(rows["quantity"] == "vm") & rows["value"].between(0, _HIGHEST_PU)]
    live = rows.groupby(["time", "place"])["value"].transform("max") > DARK_PU
    return rows[live].fillna({"std": _VOLTAGE_STD})


def _loadings(estimation: Estimation, rows: pd.DataFrame, voltages: pd.DataFrame) -> pd.DataFrame:
    """In percent, from a phase's current, or else from its P and Q."""
    net, places = estimation.stated.net, estimation.table.places
    ends = [((net.line, net.trafo)[kind], (side, position)) for kind, position, side in places.terminals]
    rated_ka = np.array([branches.rated_ka[end] for branches, end in ends])
    bus_at = places.buses.get_indexer([branches.buses[end] for branches, end in ends])

    rows = rows.assign(value=lambda each: each["value"].abs())
    # Import and export, or a power and an energy, may both be read.
    rows = rows.sort_values("value").drop_duplicates([*_CELL, "quantity"], keep="last")
    squares = (rows[rows["quantity"] != "i"].set_index(_CELL)[["value", "std"]] ** 2).groupby(_CELL)
    powers = np.sqrt(squares.sum(min_count=1)).reset_index()
    bus = bus_at[powers["place"].to_numpy(int) - len(places.buses)]
    read = voltages.groupby(_CELL)["value"].mean().reindex(pd.MultiIndex.from_frame(powers[_CELL].assign(place=bus)))
    balanced = np.nan_to_num(estimation.columns["bus"]["vm_pu"][powers["time"].to_numpy(int), bus], nan=1.0)
    kilovolts = np.where(read > DARK_PU, read, balanced) * net.buses.kilovolts[bus] / np.sqrt(3)
    powers[["value", "std"]] = powers[["value", "std"]].div(kilovolts, axis=0)

    currents = pd.concat([rows[rows["quantity"] == "i"], powers]).drop_duplicates(_CELL).reset_index(drop=True)
    time, place = currents["time"].to_numpy(int), currents["place"].to_numpy(int)
    currents[["value", "std"]] = 100 * currents[["value", "std"]].div(rated_ka[place - len(places.buses)], axis=0)
    usual_std = np.hypot(_SHARE_OF_READING * currents["value"], 100 * _SHARE_OF_RATING)
    in_wrong_unit = (estimation.reason[time, place] == THOUSANDFOLD).any(axis=1)
    return currents.fillna({"std": usual_std})[(currents["value"] <= _HIGHEST_PERCENT) & ~in_wrong_unit]


def phase_table(estimation: Estimation) -> pd.DataFrame:
    """It holds readings that the estimate sets aside too, since one phase may well disagree with a balanced grid."""
    table, net = estimation.table, estimation.stated.net
    if table.phases.empty:
        return pd.DataFrame(columns=COLUMNS)
    voltages = _voltages(table.phases)
    parts = [voltages.assign(element="bus", index=net.buses.labels[voltages["place"]], quantity="vm_pu")]
    if len(flows := table.phases[table.phases["place"] >= len(net.buses.labels)]):
        loadings = _loadings(estimation, flows, voltages).sort_values("value", ascending=False)
        kind, position, _ = table.places.terminals[loadings["place"].to_numpy(int) - len(net.buses.labels)].T
        for number, branches in enumerate((net.line, net.trafo)):
            own = loadings[kind == number].assign(element=branches.name, index=branches.index[position[kind == number]])
            # A branch's loading is that of its higher end.
            parts.append(own.drop_duplicates(["time", "index", "phase"]).assign(quantity="loading_percent"))
    rows = pd.concat(parts).sort_values(["time", "element", "index", "phase"], ignore_index=True)
    return rows.assign(time=table.times[rows["time"].to_numpy(int)])[COLUMNS]


def with_worst_phases(certificate: Certificate, estimation: Estimation) -> Certificate:
    """Its reason also gives the phases' extremes, if they were estimated."""
    bus, columns = estimation.columns["bus"], estimation.columns
    if VM_MIN.format("") not in bus:
        return certificate
    lowest, highest = np.nanmin(bus[VM_MIN.format("")]), np.nanmax(bus[VM_MAX.format("")])
    words = f"; the phases are unbalanced, and estimated apart: from {lowest:.3f} to {highest:.3f} pu"
    loadings = np.hstack([columns[element][LOADING_MAX.format("")] for element in ("line", "trafo")])
    if (rated := np.isfinite(loadings)).any():
        words += f", with loadings up to {loadings[rated].max():.0f}%"
    return replace(certificate, reason=certificate.reason + words)
