"""The layouts of grid operators' exports: named columns, spans of time, clocks, and each meter's interval."""

from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import lightning_gtl as gtl
from tests.meter_files import kilowatts, read_in, rejected, values

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
HOUSE = "meter,bus,quantity,unit\nM1,3,P,kWh\n"
STARTS = pd.date_range("2025-03-13 23:30", periods=4, freq="15min")
ENERGIES = [100.5, 125.5, 75.5, 150.5]
QUARTER = pd.Timedelta("15min")


@pytest.fixture
def read(tmp_path):
    return partial(read_in, tmp_path)


def export(header, row, starts=STARTS):
    """``row`` has the start a, the end b, the last second c, the energy e, and the same with a decimal comma k."""
    cells = [
        {"a": start, "b": start + QUARTER, "c": start + QUARTER - pd.Timedelta("1s"), "e": energy}
        for start, energy in zip(starts, ENERGIES, strict=False)
    ]
    return "\n".join([header, *(row.format(**each, k=str(each["e"]).replace(".", ",")) for each in cells), ""])


def energies(minutes_by_bus):
    """A steady 600 kW, varied by a fifth, with each reading's length."""
    rows = [
        (pd.Timestamp("2025-03-03") + pd.Timedelta(minutes=start), bus, 10 * length * (1 + 0.2 * (-1) ** number))
        for bus, spans in minutes_by_bus.items()
        for number, (start, length) in enumerate(spans)
    ]
    return pd.DataFrame(rows, columns=["time", "bus", "kWh"])


def every(length, first, last):
    return [(start, length) for start in range(first, last, length)]


def assert_steady(readings, bus, count):
    found = kilowatts(readings, bus)
    np.testing.assert_allclose(np.abs(found[~np.isnan(found)] - 600), [120] * count)


SPANS = [
    ("Datum;Zeit von;Zeit bis;M1;;", "{a:%d.%m.%Y};{a:%H:%M:%S};{b:%H:%M:%S};{k};;"),
    ("Date,To,From,M1", "{a:%m/%d/%Y},{b:%I:%M %p},{a:%I:%M %p},{e}"),
    ("Datum von;Datum bis;M1", "{a:%d.%m.%Y %H:%M};{b:%d.%m.%Y %H:%M};{k}"),
    ("DATE_FROM;DATE_TO;M1", "{a:%d.%m.%Y %H:%M};{c:%d.%m.%Y %H:%M};{k}"),
    ("Start date,Start time,End date,End time,M1", "{a:%F},{a:%T},{c:%F},{c:%T},{e}"),
    ("Date,Time,M1", "{a:%F},{a:%H:%M}-{b:%H:%M},{e}"),
    ("Period,M1", "{a:%d.%m.%Y %H:%M} - {b:%d.%m.%Y %H:%M},{e}"),
    ("time,M1", "{a:%F %H:%M} - {b:%H:%M},{e}"),
    ("time,interval_minutes,M1", "{a},15,{e}"),
]


@pytest.mark.parametrize(("header", "row"), SPANS)
def test_from_and_to_give_the_time_and_the_interval_even_of_one_row(read, header, row):
    for starts in (STARTS, STARTS[1:2]):
        readings = read(export(header, row, starts), mapping=HOUSE)
        assert readings.times.tolist() == starts.tolist()
        np.testing.assert_allclose(kilowatts(readings, 3), 4 * np.array(ENERGIES[: len(starts)]))


@pytest.mark.parametrize(
    ("header", "row", "columns"),
    [
        (
            "MPRN,Meter Serial Number,Read Value,Read Type,Read Date and End Time",
            "M1,S9,{e},Active Import Interval (kWh),{a:%d-%m-%Y %H:%M}\nM1,S9,0,Active Export Interval (kWh),{a:%d-%m-%Y %H:%M}",  # noqa: E501
            {"meter": "MPRN", "value": "Read Value", "quantity": "Read Type", "time": "Read Date and End Time"},
        ),
        (
            "LCLid,stdorToU,DateTime,KWH/hh (per half hour) ",
            "M1,Std,{a}.0000000, {e} ",
            {"LCLid": "meter", "KWH/hh (per half hour)": "value"},
        ),
        (
            "Meter Number,Date,Start Time,Duration,Consumed",
            "M1,{a:%m/%d/%Y},{a:%I:%M:%S %p},15,{e}",
            {"meter": "meter number", "Import [kWh]": "Consumed", "interval_minutes": "Duration"},
        ),
        (
            "Typ;Zählpunkt;DatumUhrzeit;Verbrauch;Einheit",
            "Strom;M1;{a:%d.%m.%Y %H:%M};{k};kWh",
            [("meter", "Zählpunkt"), ("value", "Verbrauch")],
        ),
        (
            "Kennzahl;Exportiere ab;Exportiere ab\n1-1:1.9.0;01.03.2025;00:00\nTag;Uhr;Bis;Menge (in kWh); Status",
            "{a:%d.%m.%Y};{a:%H:%M};{b:%H:%M};{k};Wahrer Wert",
            {"date": "Tag", "start": "Uhr", "end": "Bis", "M1": "Menge (in kWh)"},
        ),
        (
            "kWh;;;kWh;;\nDATE_FROM;DATE_TO;VALUE;DATE_FROM;DATE_TO;VALUE",
            "01.02.2025 00:00;01.02.2025 23:59;9000,5;{a:%d.%m.%Y %H:%M};{c:%d.%m.%Y %H:%M};{k}",
            {"start": "#4", "end": "#5", "M1": "#6", "ignore": ["#1", "#2", "#3"]},
        ),
        ("Ablesung;Art;Haus - Verbrauch je Tarif [kWh]", "{a:%FT%H:%M};QH;{k}", {"M1": "#3"}),
        ("Dato;Fra;Til;M1", "{a:%d.%m.%Y};{a:%H:%M};{b:%H:%M};{k}", None),
        ("Export of March", "M1;{a:%d.%m.%Y %H:%M};{k}", {"meter": "#1", "time": "#2", "value": "#3"}),
    ],
)
def test_any_column_can_be_named(read, header, row, columns):
    readings = read(export(header, row), mapping=HOUSE, columns=columns)
    assert readings.times.tolist() == STARTS.tolist()
    np.testing.assert_allclose(kilowatts(readings, 3), 4 * np.array(ENERGIES))
    assert readings.rejected.table().empty


def test_a_file_of_numbers_and_spaces_with_no_header(read):
    options = {"columns": {"meter": "#1", "time": "#2", "value": "#3"}, "interval_minutes": 30}
    readings = read("1392 19503 140.5\n1392 19504 138\n", mapping=HOUSE.replace("M1", "1392"), **options)
    assert values(readings) == {(19503, 3, 2): 0.281, (19504, 3, 2): 0.276}


def test_a_named_column_keeps_its_unit_and_the_mappings_columns_can_be_named_too(read):
    assert values(read("Ort,Last (in kW),P [kW]\n3,500,1\n", columns={"bus": "Ort", "P": "#2", "ignore": "#3"})) == {
        (0, 3, 2): 0.5
    }
    columns = {"meter": "ID", "value": "x", "factor": "CT ratio"}
    readings = read("ID,x\nM1,12\n", mapping="ID,bus,quantity,CT ratio\nM1,3,p_kw,40\n", columns=columns)
    assert values(readings) == {(0, 3, 2): 0.48}


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("Ort,vm_pu\n3,1\n", {}, "no column bus.*--column 'bus=NAME'"),
        ("bus,Last\n3,1\n", {}, r"need values.*columns=\{'P \[kW\]': NAME\}"),
        ("MPRN,value\nM1,1\n", {"mapping": HOUSE}, "no column meter.*--column 'meter=NAME'"),
        ("MPRN,Menge\nM1,1\nM1,2\n", {"mapping": HOUSE}, "no column meter.*they have MPRN, Menge"),
        (
            "Title\nID,Tariff,When,Sort,x\nM0,Std,2025-03-13 01:00,?,1\nM1,Std,2025-03-13 01:00,Import (kWh),1\n",
            {"mapping": HOUSE},
            "no column meter.*they have ID, Tariff",
        ),
        ("Ablesung;Menge\n2025-03-13;1,5\n2025-03-14;2,5\n", {"mapping": HOUSE}, "they have Ablesung, Menge"),
        ("meter,Menge\nM1,1\n", {"mapping": HOUSE}, "no column value.*--column 'value=NAME'"),
        ("meter,value\nM1,1\n", {"mapping": "meter,Ort\nM1,3\n"}, "mapping needs.*--column 'bus=NAME'"),
        ("bus,vm_pu\n3,1\n", {"columns": {"time": "Zeitpunkt"}}, "no such column, only bus, vm_pu"),
        ("bus,vm_pu,x\n3,1,1\n", {"columns": {"humidity": "x"}}, "'humidity', which means nothing"),
        ("bus,x,x\n3,1,1\n", {"columns": {"vm_pu": "x"}}, "give its number, #2 or #3"),
        ("bus,x\n3,1\n", {"columns": {"vm_pu": "x", "p_mw": "x"}}, "both vm_pu and p_mw"),
        ("bus,vm_pu\n3,1\n", {"columns": "bus"}, "columns must be a dict"),
    ],
)
def test_a_lacking_or_misnamed_column_shows_the_option(read, text, options, cause):
    with pytest.raises(gtl.InputError, match=cause):
        read(text, **options)


@pytest.mark.parametrize("day", ["2025-03-30", "2025-10-26"])
@pytest.mark.parametrize(("header", "row"), SPANS[:3:2])
def test_a_span_across_a_change_of_the_clocks_is_as_long_as_the_others(read, day, header, row):
    edges = pd.date_range(day, periods=21, freq="15min", tz="Europe/Vienna")
    spans = enumerate(pairwise(edges))
    text = "\n".join([header, *(row.format(a=a, b=b, k=100 + number % 7) for number, (a, b) in spans)])
    readings = read(text, mapping=HOUSE, timezone="Europe/Vienna")
    assert readings.times.tolist() == edges[:-1].tolist()
    np.testing.assert_allclose(kilowatts(readings, 3), 400 + 4 * (np.arange(20) % 7))


def test_a_days_total_and_a_lost_end_are_set_aside(read):
    header, row = SPANS[2]
    text = export(header, row).replace("14.03.2025 00:30", "#N/A") + "14.03.2025 00:00;15.03.2025 00:00;9000,5\n"
    readings = read(text, mapping=HOUSE)
    np.testing.assert_allclose(kilowatts(readings, 3), [402, 502, 302, np.nan])
    assert rejected(readings, "reason") == [["it is a total of other rows"], ["the row's interval or end is not valid"]]


def test_from_and_to_that_are_no_times_are_ignored(read):
    assert values(read("bus,from,to,vm_pu\n3,1,2,1\n5,2,3,1\n")) == {(0, 3, 0): 1, (0, 5, 0): 1}


@pytest.mark.parametrize("form", ["{0}", "{0}.0", "{0}000", "{0}000000", "{0}000000000"])
def test_unix_times(read, form):
    rows = [f"{form.format(int(start.timestamp()))},{energy}" for start, energy in zip(STARTS, ENERGIES, strict=True)]
    text = "\n".join(["Time,M1", *rows, "0,1", "end,2"])
    readings = read(text, mapping=HOUSE, timezone="Europe/Berlin")
    assert readings.times.tolist() == STARTS.tz_localize("UTC").tolist()
    np.testing.assert_allclose(kilowatts(readings, 3), 4 * np.array(ENERGIES))


@pytest.mark.parametrize("zone", [None, "Asia/Kathmandu"])
def test_clocks_that_differ_by_seconds_make_one_snapshot(read, zone):
    table = energies({bus: every(15, 0, 180) for bus in (3, 5, 7)})
    exact = table["time"].dt.tz_localize(zone)
    skew = table["bus"].map({3: 0, 5: -20, 7: 41}) + np.random.default_rng(0).uniform(-3, 3, len(table))
    readings = read(table.assign(time=exact + pd.to_timedelta(skew, unit="s")))
    assert readings.times.tolist() == exact.unique().tolist()
    for bus in (3, 5, 7):
        assert_steady(readings, bus, 12)
    assert "the clocks differ" in readings.notes[0]
    assert_steady(read(table.assign(time=exact + pd.to_timedelta(skew, unit="s"))[:12]), 3, 12)


@pytest.mark.parametrize(("step", "apart"), [("1s", "500ms"), ("10s", "5s"), ("15min", "1min")])
def test_times_that_are_apart_in_earnest_stay_apart(read, step, apart):
    times = pd.date_range("2025-03-03", periods=8, freq=step)
    table = pd.DataFrame({"time": times.append(times + pd.Timedelta(apart)), "bus": [3] * 8 + [5] * 8, "vm_pu": 1.0})
    assert read(table).times.tolist() == sorted(table["time"])


def test_each_meter_has_its_own_interval_whatever_rows_it_lacks(read):
    halves = [span for number, span in enumerate(every(30, 0, 1440)) if number not in (5, 20, 21)]
    with pytest.warns(UserWarning, match="every 15, 30, 60 minutes"):
        readings = read(energies({3: every(15, 0, 1440), 5: halves, 7: every(60, 7, 1440)}))
    for bus, count in ((3, 96), (5, 45), (7, 24)):
        assert_steady(readings, bus, count)


def test_a_meter_that_changes_its_interval_loses_one_reading(read):
    readings = read(energies({3: every(30, 0, 600) + every(15, 600, 1200)}))
    assert_steady(readings, 3, 59)
    assert rejected(readings, "bus", "time") == [[3, pd.Timestamp("2025-03-03 10:00")]]


def test_a_meter_with_too_few_rows_to_show_a_longer_interval_is_set_aside_unless_the_mapping_has_it(read):
    table = energies({3: every(15, 0, 180), 5: every(15, 0, 180), 7: [(0, 30), (60, 30), (90, 30)]})
    assert rejected(read(table), "bus") == [[7]] * 3
    mapping = "meter,bus,interval_minutes\n3,3,\n5,5,\n7,7,30\n"
    assert_steady(read(table.rename(columns={"bus": "meter"}), mapping=mapping), 7, 3)


def test_a_meter_that_loses_rows_at_random_keeps_its_interval(read):
    table = energies({3: every(15, 0, 14400), 5: every(15, 0, 14400), 7: every(30, 0, 14400)})
    table = table[np.random.default_rng(0).random(len(table)) < table["bus"].map({3: 0.9, 5: 0.3, 7: 0.3})]
    readings = read(table)
    for bus, count in table["bus"].value_counts().items():
        assert_steady(readings, bus, count)


def test_a_counter_with_one_glitch_is_still_refused(read):
    table = energies({3: every(15, 0, 1440)})
    with pytest.raises(gtl.InputError, match="like a meter's counter"):
        read(table.assign(kWh=table["kWh"].cumsum().mask(table.index == 40, 0)))
