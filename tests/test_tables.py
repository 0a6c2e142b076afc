"""A form of file or of date that one reader takes, all take."""

import numpy as np
import pandas as pd
import pytest

from lightning_gtl.domains.sensors.readers.headers import Reading
from lightning_gtl.domains.sensors.series import checked_series
from lightning_gtl.gauge.sources import read_graph
from lightning_gtl.tables.times import Clock
from tests.meter_files import kilowatts, read_in

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
NUMBERS = [1250.5, -80.25, 300]
STATION = pd.DataFrame({"x": [0, 1], "y": 0}, ["Süd", "Werk"])


def grid(path):
    return kilowatts(read_in(path.parent, path), 3)


def sensors(path):
    return checked_series(STATION, path)[0].values[:, 0, 0]


def stations(path):
    return checked_series(path, np.ones((1, 3)))[0].positions[:, 1]


def gauge(path):
    (path.parent / "edges.csv").write_text("source,target\nSüd,b\nb,c", encoding="utf-8")
    return read_graph(path.parent / "edges.csv", path).x[:, -1]


def edges(path):
    operator = checked_series(path, pd.DataFrame({"b": [1.0]}))[0].operator
    return operator.toarray()[[1, 2, 0], [0, 1, 2]]


TABLES = {
    grid: "time,bus,p_kw\n0,Süd,1250.5\n1,Süd,-80.25\n2,Süd,300\n",
    sensors: "time,sensor,value\n0,Süd,1250.5\n1,Süd,-80.25\n2,Süd,300\n",
    stations: "id,x,y\nSüd,1,1250.5\nb,2,-80.25\nc,4,300\n",
    gauge: "id,age,income\nSüd,1,1250.5\nb,2,-80.25\nc,4,300\n",
    edges: "source,target,weight\nSüd,b,1250.5\nb,c,-80.25\nc,Süd,300\n",
}
FORMS = {
    "Windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "old Mac": lambda text: text.replace("\n", "\r").rstrip(),
    "UTF-16": lambda text: text.replace(",", "\t").encode("utf-16"),
    "German": lambda text: text.replace(",", ";").replace(".", ",").replace("1250", "1.250").encode("cp1252"),
    "quoted": lambda text: text.replace("1250.5", '"1,250.5"').replace("Süd", ' "Süd"'),
    "padded": lambda text: text.replace(",", " | "),
    "aligned": lambda text: " " + text.replace(",", "   "),
    "minus sign": lambda text: text.replace("-", "\u2212").replace("300", "\uff1300"),
    "accounts": lambda text: text.replace("-80.25", "(80.25)"),
    "trailing minus": lambda text: text.replace("-80.25", "80.25-"),
    "titles": lambda text: "Export, of June\nsep=,\n\n" + text,
    "blank rows": lambda text: text.replace("\n", "\n\n,,\n"),
    "comments": lambda text: "# by hand\n" + text.replace("25\n", "25\n# checked, twice, by me\n% and again\n"),
    "joined": lambda text: text.replace("25\n", f"25\n{text.split()[0]}\n"),
    "units": lambda text: text.replace("\n", "\n-,,[kW]\n", 1),
    "no units": lambda text: text.replace("\n", "\n,-,-\n", 1),
    "Markdown": lambda text: f"```csv\n{text}```\n",
    "totals": lambda text: text + "Total,,1470.25\n",
    "xlsx": lambda text: lambda frame, path: frame.to_excel(path, index=False, startrow=2, engine="openpyxl"),
    "Parquet": lambda text: lambda frame, path: frame.to_parquet(path),
}


@pytest.mark.parametrize("reader", TABLES)
@pytest.mark.parametrize("form", FORMS)
def test_every_reader_takes_every_form(tmp_path, reader, form):
    path = tmp_path / ("table.xlsx" if form == "xlsx" else "table")
    path.write_text(TABLES[reader], encoding="utf-8")
    if callable(content := FORMS[form](TABLES[reader])):
        content(pd.read_csv(path), path)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    np.testing.assert_allclose(reader(path), NUMBERS)


@pytest.mark.parametrize(
    ("header", "cells", "options", "expected"),
    [
        ("time", "2025-02-13T18:30:00", {}, "2025-02-13 18:30"),
        ("time", "20250213T183000Z", {}, "2025-02-13 18:30Z"),
        ("time", "2025-02-13 18:30-0330", {}, "2025-02-13 22:00Z"),
        ("time", "2025/02/13 18:30 CET", {}, "2025-02-13 17:30Z"),
        ("time", "2025-02-13 18:30", {"timezone": "Europe/Berlin"}, "2025-02-13 17:30Z"),
        ("Time (UTC)", "2025-02-13 18:30", {"timezone": "Europe/Berlin"}, "2025-02-13 18:30Z"),
        ("time", "13/02/25 18:30:00.5", {}, "2025-02-13 18:30:00.5"),
        ("time", "2/13/2025 12:30 AM", {}, "2025-02-13 00:30"),
        ("time", "01.02.2025 24:00", {}, "2025-02-02"),
        ("time", "01/02/2025", {"day_first": True}, "2025-02-01"),
        ("time", "01/02/2025", {"day_first": False}, "2025-01-02"),
        ("time", "1-Feb-2025 6:30 pm", {}, "2025-02-01 18:30"),
        ("time", "45701.7708333333", {}, "2025-02-13 18:30"),
        ("time", "1739471400000", {}, "2025-02-13 18:30Z"),
        ("time", "2025-02", {}, "2025-02-01"),
        ("time", "2025021318", {}, "2025-02-13 18:00"),
        ("Date;Time", "20250213;18:30", {}, "2025-02-13 18:30"),
        ("Date;Time", "13/02/2025;18:30-18:45", {}, "2025-02-13 18:30"),
        ("Date;To;From", "13.02.2025;18:45;18:30", {}, "2025-02-13 18:30"),
        ("end;start", "2025-02-13 18:45;2025-02-13 18:30", {}, "2025-02-13 18:30"),
        ("Start date;Start time;End date;End time", "2025-02-13;18:30;2025-02-13;18:45", {}, "2025-02-13 18:30"),
        ("Start date;End date", "2025-02-13 18:30;2025-02-13 18:45", {}, "2025-02-13 18:30"),
        ("period", "13.02.2025 18:30 - 13.02.2025 18:45", {}, "2025-02-13 18:30"),
        ("Year;Month;Day;Hour;Minute", "2025;2;13;18;30", {}, "2025-02-13 18:30"),
        ("#YY;MM;DD;hh;mm", "25;02;13;18;30", {}, "2025-02-13 18:30"),
        ("year;month", "2025;Feb", {}, "2025-02-01"),
        ("year;doy;time", "2025;44;830", {}, "2025-02-13 08:30"),
        ("year;month;day;time", "2025;2;13;18:30", {}, "2025-02-13 18:30"),
        ("year;month;day;timestamp", "2025;2;13;1739471400", {}, "2025-02-13 18:30Z"),
        ("date;hour", "2025-02-13;24", {}, "2025-02-14"),
        ("date", "45701", {}, "2025-02-13"),
        ("", "2025-02-13 18:30", {}, "2025-02-13 18:30"),
    ],
)
def test_every_reader_takes_every_date(tmp_path, header, cells, options, expected):
    assert read_in(tmp_path, f"{header};bus;vm_pu\n{cells};3;1\n", **options).times.tolist() == [pd.Timestamp(expected)]
    for wide_or_long in (f"{header};Süd\n{cells};1\n", f"{header};sensor;value\n{cells};Süd;1\n"):
        (tmp_path / "table").write_text(wide_or_long, encoding="utf-8")
        series = checked_series(STATION, tmp_path / "table", reading=Reading(clock=Clock(**options)))[0]
        assert series.times.tolist() == [pd.Timestamp(expected)]
