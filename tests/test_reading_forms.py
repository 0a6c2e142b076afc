"""Readings written in random forms come back as they were."""

import csv
import io
import random

import numpy as np
import pandas as pd
import pytest

from lightning_gtl.domains.power.pandapower_net import read_network
from lightning_gtl.domains.power.readings import Options, read_readings
from tests.support import awkward_net

BUSES, KILOVOLTS, RATINGS = [50, 7, 8, 9], np.array([110, 20, 20, 20]), np.array([-6, 1.5, 1.0, 2.0])
NAMES = {50: "Umspannwerk Süd", 7: "=Mill, east", 8: 'The "Farm"; 2', 9: "<b>Café</b>"}
TIMES = pd.date_range("2025-03-12 23:15", periods=5, freq="15min")
# By column: names, and each unit's number for one of pandapower's.
QUANTITIES = [
    (["U", "Voltage", "vm"], {"pu": 1, "kV": KILOVOLTS, "V": 1000 * KILOVOLTS, "volt": 1000 * KILOVOLTS / 3**0.5}),
    (["Angle", "va"], {"deg": 1, "°": 1, "rad": np.pi / 180}),
    (["P", "Active power"], {"MW": 1, "kW": 1e3, "W": 1e6, "kWh": 250}),
    (["Q", "Reactive power"], {"Mvar": 1, "kvar": 1e3, "var": 1e6, "kvarh": 250}),
]
DATES = [
    "%Y-%m-%d %H:%M",
    "%Y-%m-%dT%H:%M:%S",
    "%d.%m.%Y %H:%M",
    "%d/%m/%Y %H:%M:%S",
    "%m/%d/%y %I:%M %p",
    "excel",
    None,
]


@pytest.fixture(scope="module")
def network():
    net = awkward_net()
    net.bus["name"] = pd.Series(NAMES)
    return read_network(net)


def random_values(seed):
    """[times, buses, 4]"""
    rng, shape = np.random.default_rng(seed), (len(TIMES), len(BUSES))
    power = rng.uniform(0.2, 0.9, (2, *shape)) * RATINGS
    values = np.stack([rng.uniform(0.93, 1.07, shape), rng.uniform(-180, 180, shape), power[0], power[1] / 3], axis=-1)
    values[rng.integers(len(TIMES), size=6), 1 + np.arange(6) % 3, rng.integers(4, size=6)] = np.nan
    return values


def random_table(values, draw, options):
    """In one of the three layouts."""
    form, label = draw.choice(DATES), draw.choice([int, NAMES.get])
    times = TIMES.to_julian_date() - 2415018.5 if form == "excel" else TIMES.strftime(form) if form else TIMES
    options["generation_positive"], parts = draw.random() < 0.3, []
    for column, (names, units) in enumerate(QUANTITIES):
        unit = draw.choice(list(units))
        sign = -1 if column >= 2 and options["generation_positive"] else 1
        part = pd.DataFrame(sign * values[..., column] * units[unit], pd.Index(times, name="time"), map(label, BUSES))
        part = part.reset_index().melt("time", var_name="bus")
        parts.append(part.assign(quantity=draw.choice(names), unit=unit))
    long, layout = pd.concat(parts, ignore_index=True), draw.choice(["long", "by bus", "by meter"])
    if layout == "by meter":
        long["meter"] = "M" + long.groupby(["bus", "quantity"]).ngroup().astype(str)
        options["mapping"] = long[["meter", "bus", "quantity", "unit"]].drop_duplicates()
        table = long.pivot(index="time", columns="meter", values="value").reset_index()
    elif layout == "by bus":
        pattern = draw.choice(["{} [{}]", "{} ({})", "{}_{}", "{} in {}"])
        long["header"] = [pattern.format(*each) for each in zip(long["quantity"], long["unit"], strict=True)]
        table = long.pivot(index=["time", "bus"], columns="header", values="value").reset_index()
    else:
        table = long.assign(quality="good") if draw.random() < 0.5 else long
    table = pd.concat([table, table.sample(2, random_state=0)]).sample(frac=1, random_state=draw.randrange(99))
    table = table[draw.sample(list(table), table.shape[1])]
    table = table.rename(columns={"time": draw.choice(["time", "Timestamp", "Date/Time"])})
    return table.rename(columns=draw.choice([str, str.upper, str.lower]))


def random_text(table, draw):
    mark, gap, pad = draw.choice(".,"), draw.choice(["", "NaN", "n/a", "-", "NULL"]), draw.choice(["", " "])

    def cell(value):
        return pad + (gap if pd.isna(value) else repr(value).replace(".", mark) if type(value) is float else str(value))

    file, ending = io.StringIO(), draw.choice(["\n", "\r\n", "\r"])
    writer = csv.writer(file, delimiter=draw.choice(",;\t"), lineterminator=ending, quoting=draw.choice([0, 1]))
    writer.writerows([["Meter export", "March"], []][: draw.randrange(3)])
    for row in [list(table), *table.astype(object).to_numpy().tolist()]:
        writer.writerows([map(cell, row), *[[]] * (draw.random() < 0.1)])
    return file.getvalue().encode(draw.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("seed", range(60))
def test_readings_survive_any_form(network, tmp_path, seed):
    draw, values, options = random.Random(seed), random_values(seed), {}
    table = random_table(values, draw, options)
    kind = draw.choice(["csv", "csv", "csv", "xlsx", "parquet", "frame"])
    path = tmp_path / f"readings.{kind}"
    if kind == "csv":
        path.write_bytes(random_text(table, draw))
    elif kind == "xlsx":
        engine = draw.choice(["openpyxl", "xlsxwriter"])
        table.to_excel(path, engine=engine, index=False, startrow=draw.randrange(3), startcol=draw.randrange(2))
    elif kind == "parquet":
        table.to_parquet(path)
    readings = read_readings(table if kind == "frame" else path, network, Options(**options))
    expected = np.full((len(TIMES), len(network.buses.labels), 4), np.nan)
    expected[:, network.buses.labels.get_indexer(BUSES)] = values
    assert readings.times.tolist() == TIMES.tolist()
    np.testing.assert_allclose(readings.values, expected, rtol=1e-12)
    assert readings.rejected.table().empty
