"""The time and memory that reading a meter file takes, by form and size. Each run has a fresh process."""

import argparse
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.scenes import show, show_machine
from benchmarks.speed import radial_network
from lightning_gtl.domains.power.pandapower_net import read_network
from lightning_gtl.domains.power.readings import Options, read_readings

BUSES = 200
FORMS = {"plain CSV": "csv", "German CSV": "csv", "one value a row": "csv", "Parquet": "parquet", "xlsx": "xlsx"}
MOST_IN_A_SHEET = 2**20 - 1


def write(form: str, rows: int, path: Path) -> int:
    """Returns the number of values."""
    rng, count = np.random.default_rng(0), rows // 3 if form == "one value a row" else rows
    snapshot, bus = np.divmod(np.arange(count), BUSES)
    times = pd.date_range("2025-01-01", periods=snapshot[-1] + 1, freq="15min")
    values = rng.uniform([0.95, 0.02, 0.005], [1.05, 0.1, 0.03], (count, 3)).round(5)
    labels = times.strftime("%d.%m.%Y %H:%M" if form == "German CSV" else "%Y-%m-%d %H:%M")
    table = pd.DataFrame({"time": pd.Categorical.from_codes(snapshot, labels), "bus": bus + 2})
    if form == "German CSV":
        table["bus"] = pd.Categorical.from_codes(bus, [f"Station Süd {each + 2}" for each in range(BUSES)])
        table[["U [kV]", "P [kW]", "Q [kvar]"]] = (values * [20, 1000, 1000]).round(4)
        table.to_csv(path, index=False, sep=";", decimal=",", encoding="cp1252")
        return values.size
    table[["vm_pu", "p_mw", "q_mvar"]] = values
    if form == "one value a row":
        table = table.melt(["time", "bus"], var_name="quantity")
    {"csv": table.to_csv, "parquet": table.to_parquet, "xlsx": table.to_excel}[FORMS[form]](path, index=False)
    return values.size


def measure(path: Path, expected: int) -> dict[str, float]:
    net = radial_network(BUSES + 2)
    net.bus["name"] = [f"Station Süd {bus}" for bus in net.bus.index]
    network = read_network(net)
    start = time.process_time()
    readings = read_readings(path, network, Options())
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if (found := np.count_nonzero(~np.isnan(readings.values))) != expected:
        raise RuntimeError(f"read {found} of {expected} values")
    return {"file MB": path.stat().st_size / 1e6, "CPU seconds": seconds, "peak GB": peak * 1024 / 1e9}


def apart(work: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=list(FORMS))
    options, results = parser.parse_args(), []
    show_machine()
    with tempfile.TemporaryDirectory() as folder:
        for form in options.forms:
            for rows in (each for each in options.rows if form != "xlsx" or each <= MOST_IN_A_SHEET):
                path = Path(folder) / f"readings.{FORMS[form]}"
                results.append({"form": form, "rows": rows} | apart(measure, path, apart(write, form, rows, path)))
    show("Reading, from the file to the array of values", pd.DataFrame(results))


if __name__ == "__main__":
    main()
