"""The two bundled models, through their commands, on exports like a weather service's and a control room's."""

import contextlib
import io
import json
import sys
from pathlib import Path

import numpy as np
import pandapower as pp
import pandapower.networks
import pandas as pd

import lightning_gtl as gtl
from benchmarks.scenes import Scene, phasors
from lightning_gtl.cli.main import main
from lightning_gtl.report.tables import write_files

STATIONS, PAST, PRESENT = 60, 720, 96
HOURS, METERED = 24, 0.3


def _gtl(*arguments: object) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        status = main([*map(str, arguments)])
    if status:
        sys.exit(status)


def _verdict(path: Path, bound: str) -> str:
    found = json.loads(path.read_text(encoding="utf-8"))
    return found["verdict"] + ("" if found[bound] is None else f" to {found[bound]:.2g}")


def weather(folder: Path) -> str:
    """Stations with a month's past. Half of them are read now, and one of those sticks."""
    family, rng = gtl.SiteFamily((STATIONS, STATIONS), ("cloud",), ("weather",)), np.random.default_rng(0)
    while (site := family.draw(rng, PAST + PRESENT)).positions is None:
        pass
    names = pd.Index([f"S{index}" for index in range(STATIONS)], name="id")
    degrees = [48, 8] + (site.positions - site.positions.mean(0)) / np.ptp(site.positions) * [1, 1.5]
    times = pd.date_range("2025-03-01", periods=PAST + PRESENT, freq="h", name="time")
    celsius = 10 + 4 * (site.values - np.nanmean(site.values)) / np.nanstd(site.values)
    truth = pd.DataFrame(celsius.round(2), times, names)
    now = truth.iloc[PAST:, ::2].copy()
    now.iloc[PRESENT // 2 :, 0] = now.iloc[:, 0].max()
    tables = {
        "stations.csv": pd.DataFrame(degrees.round(5), names, ["latitude", "longitude"]),
        "readings.csv": now.rename_axis(columns="sensor").stack().rename("value"),
        "history.csv": truth[:PAST],
    }
    write_files(folder, {name: table.to_csv() for name, table in tables.items()})
    stations, readings, history = (folder / name for name in tables)
    _gtl("predict", stations, readings, "--history", history, "--out", folder)

    found = pd.read_csv(folder / "estimates.csv")["value"].to_numpy().reshape(PRESENT, STATIONS)
    rmse = np.nanmean((found - truth[PAST:].to_numpy())[:, 1::2] ** 2) ** 0.5
    faults = ", ".join(
        f"station {row['index']} is {row['kind']}" for _, row in pd.read_csv(folder / "findings.csv").iterrows()
    )
    return (
        f"{STATIONS} weather stations, half of them read: RMSE {rmse:.2g} degrees, "
        f"{_verdict(folder / 'certificate.json', 'bound_unread')}; {faults or 'no findings'}"
    )


def grid(folder: Path) -> str:
    """A day on pandapower's MV Oberrhein, in kV and kW, with semicolons and decimal commas."""
    net, rng = pandapower.networks.mv_oberrhein(), np.random.default_rng(0)
    net.load["scaling"] = net.sgen["scaling"] = 1.0
    scene = Scene.by_pandapower(net, HOURS, rng)
    read = scene.table(scene.readings(METERED, rng)).reset_index()
    export = {
        "Timestamp": pd.Timestamp("2025-06-01") + pd.to_timedelta(read["time"], "h"),
        "Bus": read["bus"],
        "U [kV]": read["vm_pu"] * read["bus"].map(net.bus["vn_kv"]),
        "P [kW]": 1000 * read["p_mw"],
        "Q [kvar]": 1000 * read["q_mvar"],
    }
    text = pd.DataFrame(export).round(dict.fromkeys([*export][2:], 4)).to_csv(sep=";", decimal=",", index=False)
    write_files(folder, {"grid.json": pp.to_json(net), "readings.csv": text})
    _gtl("estimate", folder / "grid.json", folder / "readings.csv", "--out", folder)

    rmse = scene.rmse(phasors(pd.read_csv(folder / "bus.csv")))
    return (
        f"A grid of {len(net.bus)} buses, {METERED:.0%} of them metered: voltage RMSE {rmse:.2g} pu, "
        f"{_verdict(folder / 'verdict.json', 'bound_pu')}"
    )


if __name__ == "__main__":
    out = Path(sys.argv[1])
    print(f"   {weather(out / 'sensors')}\n     {out / 'sensors/prediction.html'}")
    print(f"   {grid(out / 'grid')}\n     {out / 'grid/estimate.html'}")
