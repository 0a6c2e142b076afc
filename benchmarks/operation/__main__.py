"""Verdicts, findings and intervals of the bundled estimator on generated substations, sound and faulty."""

import argparse
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import lightning_gtl as gtl
from benchmarks.operation.site import LIVE, NOW, TIMES, Scenario, Site
from benchmarks.scenes import phasors, show, show_machine
from lightning_gtl.domains.power.synthetic.draws import log_uniform

SOUND = ("sound", "adapted", "amperes")
# A moved open point matters if it raises the error by this factor.
MATTERS = 1.5


def score(prepared: gtl.PreparedGrid, scenario: Scenario, unmetered: np.ndarray) -> dict[str, Any]:
    result, truth = prepared.estimate(scenario.readings), scenario.truth
    estimate = phasors(result.bus).reshape(LIVE, -1)
    # A dead bus that is shown as live is wrong by its whole voltage.
    squares = np.mean(np.abs(np.nan_to_num(estimate) - np.nan_to_num(truth.voltage)) ** 2, axis=1)
    starts = TIMES[NOW].get_indexer(result.windows["start"])
    room = result.windows["bound_pu"] / np.sqrt(np.add.reduceat(squares, starts) / np.diff(starts, append=LIVE))

    def covered(table: pd.DataFrame, columns: str, true: np.ndarray) -> float:
        low, high = (table[columns.format(end)].to_numpy() for end in ("low", "high"))
        return np.mean((low <= true.ravel() + 1e-9) & (true.ravel() - 1e-9 <= high))

    kinds, switches = set(result.findings["kind"]), result.findings.query("kind == 'switch'")["index"].tolist()[:3]
    power = result.bus["p_mw"].to_numpy().reshape(LIVE, -1)
    return {
        "scenario": scenario.name,
        "RMSE": np.sqrt(squares.mean()),
        "P RMSE": np.sqrt(np.nanmean((power - truth.power.real)[:, unmetered] ** 2)),
        "certified": room.notna().mean(),
        "wrong": (room < 1).mean(),
        "bound / RMSE": room.median(),
        "named": scenario.name in kinds,
        "other kinds": len(kinds - {scenario.name}),
        "kinds": " ".join(sorted(kinds)),
        "switches named": len(scenario.switches & set(switches)),
        "|V| covered": covered(result.bus, "vm_{}_pu", np.abs(truth.voltage)),
        "P covered": covered(result.line, "p_from_{}_mw", truth.flow.real),
        "loading covered": covered(result.line, "loading_{}_percent", truth.loading),
    }


def draw_site(seed: int, index: int) -> Site:
    rng = np.random.default_rng([seed, index])
    return Site(round(log_uniform(rng, 20, 200)), index % 2 == 1, rng)


def runs(estimator: gtl.Estimator, site: Site, only: list[str] | None) -> Iterator[dict[str, Any]]:
    prepared, unmetered = estimator.prepare(site.net), np.setdiff1d(site.customers, site.metered)
    for scenario in site.scenarios():
        if scenario.name == "sound" or scenario.name in (only or [scenario.name]):
            yield score(prepared, scenario, unmetered)
        if scenario.name == "sound" and "adapted" in (only or ["adapted"]):
            # Its own generator, so that the other scenarios do not depend on this one.
            own, site.rng = site.rng, site.rng.spawn(1)[0]
            yield score(prepared.adapt(site.history()), scenario, unmetered) | {"scenario": "adapted"}
            site.rng = own


def summarise(rows: pd.DataFrame) -> None:
    sound = rows[rows["scenario"] == "sound"].set_index("site")
    for column in ("RMSE", "P RMSE"):
        rows[f"{column} / sound"] = np.log(rows[column] / rows["site"].map(sound[column]))
    groups = rows.groupby("scenario", sort=False)
    table = groups[["certified", "wrong", "named", "other kinds"]].mean().assign(runs=groups.size())
    table["bound / RMSE"] = groups["bound / RMSE"].median()
    show("Verdicts and findings", table.join(np.exp(groups[["RMSE / sound", "P RMSE / sound"]].mean())).reset_index())
    intervals = groups[["|V| covered", "P covered", "loading covered"]].mean().assign(worst=groups["|V| covered"].min())
    show("The 95% intervals", intervals[intervals.index.isin([*SOUND, "tap"])].reset_index())
    moved = rows[(rows["scenario"] == "switch") & (rows["RMSE / sound"] > np.log(MATTERS))]["switches named"]
    shares = {"cases": len(moved), "either switch": (moved > 0).mean(), "both": (moved > 1).mean()}
    show(f"Among the first three named, where an open point raises the error {MATTERS} times or more", [shares])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=40)
    parser.add_argument("--seed", type=int, default=1, help="0 was used for the design")
    parser.add_argument("--only", nargs="+", metavar="SCENARIO")
    parser.add_argument("--model", help="default: the bundled one")
    parser.add_argument("--runs", action="store_true", help="also print each run")
    options = parser.parse_args()
    show_machine()
    estimator = gtl.Estimator.load(options.model)
    # Most of these readings are faulty on purpose.
    with warnings.catch_warnings(action="ignore"):
        sites = (draw_site(options.seed, index) for index in range(options.sites))
        rows = pd.DataFrame(
            {"site": k} | row for k, site in enumerate(sites) for row in runs(estimator, site, options.only)
        )
    if options.runs:
        show("Runs", rows.iloc[:, :11])
    summarise(rows)


if __name__ == "__main__":
    main()
