"""Each form of a meter file, against values that are known."""

import zipfile
from functools import partial

import numpy as np
import openpyxl
import pandapower as pp
import pandas as pd
import pytest

import lightning_gtl as gtl
from lightning_gtl.domains.power.pandapower_net import read_network
from lightning_gtl.domains.power.readings import Options, read_readings
from lightning_gtl.io.limits import LIMITS
from tests.meter_files import read_in, rejected, small_net, values

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
CLEAN = "time,bus,vm_pu,p_mw\nnoon,3,1.01,0.5\nnoon,7,0.99,\nnight,5,,-0.25\n"
VALUES = {("noon", 3, 0): 1.01, ("noon", 3, 2): 0.5, ("noon", 7, 0): 0.99, ("night", 5, 2): -0.25}


@pytest.fixture
def read(tmp_path):
    return partial(read_in, tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",3,", ", SÜD ,").replace("1.01", '"1,01"') + "End, of report\n",
        CLEAN.upper().replace("NOON", "noon").replace("NIGHT", "night"),
        CLEAN.replace("5,,", "5,#N/A,").replace("0.99,", "0.99"),
        CLEAN + CLEAN + "noon,3.0,1.01,,,\n",
        CLEAN.replace("vm_pu,p_mw", "Voltage,Active power\n,,p.u.,MW"),
        CLEAN.replace("time,bus,vm_pu,p_mw", 'Timestamp,Node,"U\n(pu)",P in MW'),
    ],
)
def test_common_forms_give_the_same_values(read, text):
    readings = read(text)
    assert values(readings) == VALUES
    assert readings.times.tolist() == ["noon", "night"]
    assert readings.rejected.table().empty


@pytest.mark.parametrize(
    ("header", "bus", "cell", "column", "value"),
    [
        ("U [kV]", 3, "20.2", 0, 1.01),
        ("Voltage (V)", 3, "20 200", 0, 1.01),
        ("U", 3, "20200", 0, 1.01),
        ("V", 11, "230", 0, 230 * 3**0.5 / 400),
        ("U [V]", 11, "404", 0, 1.01),
        ("U_LN [kV]", 3, "8", 0, 8 * 3**0.5 / 20),
        ("U [%]", 3, "101", 0, 1.01),
        ("Angle [rad]", 3, "-0.5", 1, -90 / np.pi),
        ("Angle [°]", 3, "-0.5", 1, -0.5),
        ("P [W]", 3, "1,234,500", 2, 1.2345),
        ("p_kw", 3, "1.234,5", 2, 1.2345),
        ("P", 3, "500", 2, 0.5),
        ("Power [kvar]", 3, "2E2", 3, 0.2),
        ("Q (VAr)", 3, "+200000", 3, 0.2),
        ("Import [kWh/15min]", 3, "100", 2, 0.4),
        ("A+ [kW]", 3, "100", 2, 0.1),
        ("-P [kW]", 5, "100", 2, -0.1),
        ("Phase [deg]", 3, "-2", 1, -2),
        ("Export [kW]", 5, "100", 2, -0.1),
    ],
)
def test_units_in_a_single_snapshot(read, header, bus, cell, column, value):
    assert values(read(f"bus;{header}\n{bus};{cell}\n")) == {(0, bus, column): value}


@pytest.mark.parametrize("name", ["P max [kW]", "P_L1 [kW]", "U_a", "PV", "Rated power [kW]", "Temperature [°C]"])
def test_an_unknown_column_is_neither_read_nor_dropped_silently(read, name):
    with pytest.warns(UserWarning, match="ignored the readings' column"):
        assert values(read(f"bus,vm_pu,{name}\n3,1,400\n")) == {(0, 3, 0): 1}


def test_powers_without_a_unit_get_the_only_one_that_fits_and_a_warning(read):
    with pytest.warns(UserWarning, match="has no unit: by the grid's ratings it is in k"):
        assert values(read("bus,P,Q\n3,900,0.004\n")) == {(0, 3, 2): 0.9, (0, 3, 3): 4e-6}


def test_each_meter_is_phase_to_neutral_or_line_to_line_and_the_notes_say_which(read):
    readings = read("time,bus,U [V]\n0,11,0\n1,11,231\n0,3,20000\n1,3,19000\n2,3,11547\n")
    np.testing.assert_allclose(readings.values[:, [3, 1], 0], [[0, 1], [1, 0.95], [np.nan, 0.577]], atol=1e-3)
    assert readings.notes == ["the volts at bus 11 are phase-to-neutral", "the volts at bus 3 are line-to-line"]


def test_a_mark_that_may_be_decimal_or_thousands_follows_the_file_or_the_option(read):
    assert values(read("bus;vm_pu;P [kW]\n3;1,012;1.250\n")) == {(0, 3, 0): 1.012, (0, 3, 2): 1.25}
    assert values(read('bus,P [kW]\n3,"1,250"\n5,0.5\n')) == {(0, 3, 2): 1.25, (0, 5, 2): 0.0005}
    assert values(read("bus;P [kW]\n3;1,250\n", decimal=".")) == {(0, 3, 2): 1.25}
    assert values(read("bus;P [kW]\n3;1,250\n", decimal=",")) == {(0, 3, 2): 0.00125}


def test_generation_positive_turns_bus_powers_only(read):
    text = "bus,line,side,p_mw,q_mvar,export [kW]\n3,,,-1,-0.2,\n,main,to,-1.5,,\n5,,,,,300\n"
    expected = {(0, 3, 2): 1, (0, 3, 3): 0.2, (0, "end", 2): -1.5, (0, 5, 2): -0.3}
    assert values(read(text, generation_positive=True)) == expected


def test_import_and_export_are_netted_and_half_a_pair_is_set_aside(read):
    rows = ["00:00,5,100,25", "00:15,5,10,", "00:30,5,0,50", "01:00,3,200,"]
    readings = read("time,bus,Import [kWh],Export [kWh]\n" + "".join(f"2025-03-01 {row}\n" for row in rows))
    np.testing.assert_allclose(readings.values[:, [2, 1], 2].T, [[0.3, np.nan, -0.2, np.nan], [*[np.nan] * 3, 0.8]])
    assert rejected(readings, "bus", "reason") == [[5, "the export that goes with it is missing"]]
    with pytest.warns(UserWarning, match="bus 5 can export, but only its import is read"):
        assert rejected(read("bus,Import [kW]\n5,0\n3,0\n"), "bus") == [[5]]


@pytest.mark.parametrize(
    ("times", "options", "cause"),
    [
        ({3: [0]}, {}, "do not show its interval: give interval_minutes"),
        ({3: [0, 15, 40]}, {}, "unevenly spaced"),
        ({3: range(0, 180, 15), 5: [0, 60, 120]}, {}, "every 15 minutes from some meters and every 60"),
        ({3: range(0, 900, 15)}, {"interval_minutes": 15}, "like a meter's counter"),
    ],
)
def test_energy_of_an_unclear_interval_is_refused(read, times, options, cause):
    rows = [(pd.Timestamp(60 * time, unit="s"), bus, 50 + time / 10) for bus in times for time in times[bus]]
    with pytest.raises(gtl.InputError, match=cause):
        read(pd.DataFrame(rows, columns=["time", "bus", "kWh"]), **options)


def test_the_time_may_be_an_index_and_other_labels_stay(read):
    moment = pd.Timestamp("2025-02-13 18:30")
    assert read(pd.DataFrame({"bus": 3, "vm_pu": 1.0}, [moment])).times.tolist() == [moment]
    table = pd.DataFrame({"time": [10, 0], "bus": 3, "vm_pu": 1.0})
    for form in (table.to_csv(), table, table.set_index("time", drop=False), table.set_index(["time", "bus"])):
        assert read(form).times.tolist() == [0, 10]
    assert read("time,bus,vm_pu\n0015,3,1\n").times.tolist() == ["0015"]


def test_the_repeated_hour_is_told_apart_or_set_aside_but_never_mixed(read):
    instants = pd.date_range("2025-10-25 23:30Z", periods=6, freq="30min")
    table = pd.DataFrame({"time": instants.tz_convert("Europe/Berlin"), "bus": 3, "p_mw": np.arange(1, 7) / 10})
    local = table.assign(time=table["time"].dt.strftime("%d.%m.%Y %H:%M"))
    berlin = {"timezone": "Europe/Berlin"}
    for readings in (read(table.sample(frac=1).to_csv()), read(local, **berlin), read(local[::-1], **berlin)):
        assert readings.times.tolist() == instants.tolist()
        np.testing.assert_array_equal(readings.values[:, 1, 2], table["p_mw"])
    for readings in (read(local.assign(p_mw_std=1.0)), read(local.iloc[[3, 0, 2, 5, 1, 4]], **berlin)):
        assert sorted(readings.values[~np.isnan(readings.values)]) == [0.1, 0.6]
        assert readings.rejected.table()["reason"].str.contains("twice in autumn: give timezone").sum() == 4


def test_conflicting_rows_are_merged_by_their_accuracy_or_all_set_aside(read):
    with pytest.warns(UserWarning, match="2 values of vm_pu that conflict"):
        readings = read(CLEAN + "noon,3,1.02,0.5\n")
    np.testing.assert_array_equal(readings.values[0, 1], [np.nan, np.nan, 0.5, np.nan])
    assert rejected(readings, "bus", "value") == [[3, 1.01], [3, 1.02]]
    with pytest.warns(UserWarning, match="merged 2 differing values"):
        readings = read("bus,P [kW],p_mw_std\n3,500,0.01\n3,500,0.01\n3,525,0.02\n5,100,0.01\n5,900,0.01\n")
    assert values(readings) == {(0, 3, 2): 0.505}
    assert readings.std[0, 1, 2] == pytest.approx((0.01**-2 + 0.02**-2) ** -0.5)
    assert rejected(readings, "bus") == [[5], [5]]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("2025-01-01,99,,,P,1,MW,", "unknown bus"),
        ("2025-01-01,,,,P,1,MW,", "names no bus"),
        ("2025-01-01,3,2,to,P,1,MW,", "more than one"),
        ("2025-01-01,,2,up,P,1,MW,", "side must be from or to"),
        ("2025-01-01,,2,to,U,1,pu,", "a voltage needs a bus"),
        ("2025-01-01,3,,,I,1,A,", "a current needs a line"),
        ("2025-01-01,3,,,frequency,50,Hz,", "not one that the estimator uses"),
        ("2025-01-01,3,,,P,1,hp,", "unit of 'P [hp]' is unknown"),
        ("2025-01-01,3,,,p_mw,1,kW,", "contradicts its name"),
        ("2025-01-01,3,,,P,ERR,MW,", "not a number"),
        ("2025-01-01,3,,,P,1,MW,suspect", "quality"),
        ("2025-02-30,3,,,P,1,MW,", "no valid time"),
        (",3,,,P,1,MW,", "no valid time"),
    ],
)
def test_a_reading_that_cannot_be_used_is_listed_with_a_warning(read, row, reason):
    with pytest.warns(UserWarning, match="set aside|not a number"):
        readings = read(f"time,bus,line,side,quantity,value,unit,quality\n2025-01-01,3,,,U,20,kV,OK\n{row}\n")
    assert values(readings) == {(pd.Timestamp("2025-01-01"), 3, 0): 1}
    ((why,),) = rejected(readings, "reason")
    assert reason in why


def test_numbers_as_names_and_repeated_names_are_never_guessed():
    network = read_network(small_net(["3", "4", "NA", "NA"]))

    def read(header, *buses):
        return read_readings(pd.DataFrame({header: buses, "vm_pu": 1.0}), network, Options())

    for readings in (read("bus", 3), read("bus", 4), read("Bus name", 4)):
        assert values(readings) == {(0, 3, 0): 1}
    with pytest.warns(UserWarning, match="more than one bus has this name"):
        assert rejected(read("Bus name", "3", "NA"), "bus") == [["NA"]]
    assert values(read("Bus name", 3)) == {(0, 7, 0): 1}
    assert "call the column bus_name" in read("bus", 3).notes[0]
    with pytest.raises(gtl.InputError, match="bus_index or bus_name"):
        read("bus", 3, 4)


def test_a_mapping_places_columns_and_rows_by_meter(read):
    columns = ["meter", "bus", "line", "side", "quantity", "unit", "factor", "std"]
    rows = [["m1", "Süd", None, None, "P", "kW", -10, 2], [17, None, 2, "from", "I", "A", None, None]]
    mapping = pd.DataFrame(rows, columns=columns)
    wide = read("Meters\ntime,M1,17,spare\nnoon,-50,30,1\n", mapping=mapping)
    long = read("time,meter,value\nnoon,m1,-50\nnoon,17,30\nnoon,spare,1\n", mapping=mapping)
    for readings in (wide, long):
        assert values(readings) == {("noon", 3, 2): 0.5, ("noon", "end", 0): 0.03}
        assert readings.std[0, 1, 2] == pytest.approx(0.02)
    assert wide.notes == ["ignored the readings' column spare"]
    assert rejected(long, "bus", "reason") == [["spare", "the mapping has no such meter"]]
    with pytest.raises(gtl.InputError, match="lists the meter m1 twice"):
        read("time,m1\n0,1\n", mapping=mapping.assign(meter="m1"))


def test_the_nets_measurement_table():
    net = small_net()
    pp.create_measurement(net, "v", "bus", 1.01, 0.004, 3)
    pp.create_measurement(net, "p", "bus", 0.0005, 0.01, 5)
    pp.create_measurement(net, "i", "line", 0.03, 0.001, 4, side=5)
    pp.create_measurement(net, "p", "load", 0.7, 0.01, 1)
    for source in (None, net, net.measurement):
        readings = read_readings(source, read_network(net), Options())
        assert values(readings) == {(0, 3, 0): 1.01, (0, 5, 2): 0.0005, (0, "end", 0): 0.03}
        assert readings.places.terminals.tolist() == [[0, 1, 1]]
        assert readings.std[0, 1, 0] == 0.004
        assert rejected(readings, "element", "value") == [["load 1", 0.7]]


def test_a_workbook_with_a_cover_merged_cells_and_a_sheet_for_each_time(read, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Readings of June"])
    header = ["time", "bus", "vm_pu", "p_mw"]
    sheets = {"a": [["Title"], [], header, ["noon", 3, "1,01", 0.5], [None, "Werk", 0.99, "#N/A"]]}
    sheets["b"] = [header[::-1], [-0.25, None, 5, "night"]]
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book["a"].merge_cells("A4:A5")
    book.save(tmp_path / "book.xlsx")
    with pytest.warns(UserWarning, match="ignored the sheet Sheet"):
        assert values(read(tmp_path / "book.xlsx")) == VALUES


@pytest.mark.parametrize("engine", ["openpyxl", "xlsxwriter"])
def test_a_formula_that_was_never_calculated_is_neither_a_gap_nor_0(read, tmp_path, engine):
    pd.DataFrame({"bus": [3, 5], "p_mw": [0.5, "=1/4"]}).to_excel(tmp_path / "book.xlsx", engine=engine)
    readings = read(tmp_path / "book.xlsx")
    assert values(readings) == {(0, 3, 2): 0.5}
    assert rejected(readings, "bus", "reason") == [[5, "the value is not a number"]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("time,bus,vm_pu\n", "no rows"),
        ("time,bus,humidity\n1,3,23\n", "they have time, bus, humidity"),
        ("time,m1,m2\n1,3,23\n", "give a mapping"),
        ("time,bus,vm_pu,VM_PU\n1,3,1,1\n", "VM_PU is there twice"),
        ("bus,vm_pu\n3,1\n98,1\n99,1\n", "unknown bus 98, 99"),
        (CLEAN.replace("p_mw", "x") + "time,bus,vm_pu,P [kW]\ndawn,3,1,1\n", "line 5 is a header with other columns"),
        (CLEAN + "dawn,3,1,01,0,5\n", "line 5 has 6 cells"),
        (CLEAN + 'dawn,3,1,"0.5\ndusk,3,1,1\n', "line 5 opens a quotation mark"),
        ("bus,vm_pu\n3,1 pu\n5,1 pu\n", "vm_pu in line 2 is '1 pu'"),
        ("bus;P [kW]\n3;1,250\n", "line 2 is '1,250'.*--decimal"),
        ("bus,P [hp]\n3,1\n", "unit of 'P .hp.' is unknown"),
        ("bus,p_mw,Q\n3,1,200\n", "unit of q cannot be told"),
        ("bus,angle\n3,1\n", "unit of va cannot be told"),
        ("bus,U [kV]\n11,230\n", "vm_kv is in the wrong unit: it seems to be in V"),
        ("bus,p_mw\n3,900\n5,400\n11,100\n", "wrong unit, such as kW given as MW"),
        ("time,bus,P [kW]\n0,3,0.9\n1,3,0.4\n0,11,0.1\n", "wrong unit, such as MW given as kW"),
        ("time,bus,vm_pu\n01/02/2025,3,1\n", "--day-first or --month-first"),
        ("time,bus,vm_pu\n25-01-13,3,1\n", "begin or end with its year"),
        ("time,bus,vm_pu\n13/02/2025,3,1\n02/14/2025,3,1\n", "mix day-first and month-first"),
        ("time,bus,vm_pu\n2025-01-01 00:00Z,3,1\n2025-01-01 01:00,3,1\n", "--timezone"),
        ("time,bus,vm_pu\n2025-01-01 00:00 IST,3,1\n", "write its offset"),
        ("bus,vm_pu,quality\n3,1,0\n5,1,1\n", "quality codes 0, 1"),
        ("PK\x03\x04 cut short", "damaged or truncated workbook"),
        ("PAR1 cut short", "damaged or truncated Parquet"),
    ],
)
def test_a_faulty_or_ambiguous_file_is_refused_by_cause(read, text, cause):
    with pytest.raises(gtl.InputError, match=cause):
        read(text)


@pytest.mark.parametrize("option", ["timezone", "decimal", "interval_minutes", "day_first", "generation_positive"])
def test_a_wrong_option_is_refused_by_name(read, option):
    with pytest.raises(gtl.InputError, match=option):
        read(CLEAN, **{option: "Mars"})


@pytest.mark.parametrize("what", ["rows", "cells", "bytes", "snapshots times buses"])
def test_each_limit_refuses(read, tmp_path, monkeypatch, what):
    read(CLEAN)
    pd.read_csv(tmp_path / "readings.csv").to_parquet(tmp_path / "readings.parquet")
    monkeypatch.setitem(LIMITS, what, 2)
    for source in (CLEAN, tmp_path / "readings.parquet"):
        with pytest.raises(gtl.InputError, match=f"{what}, past the limit of 2"):
            read(source)


def test_a_parquet_file_is_measured_as_it_would_be_in_memory(read, tmp_path, monkeypatch):
    monkeypatch.setitem(LIMITS, "bytes", 10**6)
    monkeypatch.setitem(LIMITS, "rows", 10**4)
    rows, path = pd.DataFrame({"time": range(200), "bus": "3", "vm_pu": 1.0}), tmp_path / "readings.parquet"
    rows.assign(remark="x" * 100).to_parquet(path)
    assert len(read(path).times) == 200
    for remark, cause in ("x" * 10**4, "unpacked, has 2,000,200 bytes"), ([[0] * 100] * 200, "20,000 rows"):
        rows.assign(remark=remark).to_parquet(path)
        with pytest.raises(gtl.InputError, match=cause):
            read(path)


def test_a_workbook_is_measured_to_the_last_cell_of_every_sheet(read, tmp_path, monkeypatch):
    monkeypatch.setitem(LIMITS, "cells", 1500)
    book = openpyxl.Workbook()
    for sheet in book.active, book.create_sheet():
        sheet["J100"] = 1
    book.save(tmp_path / "far.xlsx")
    for reader in (read, read_network):
        with pytest.raises(gtl.InputError, match=r"^\S*far\.xlsx has 2,000 cells"):
            reader(tmp_path / "far.xlsx")


def test_one_wild_voltage_does_not_change_how_its_meters_others_are_read(read):
    for wild in ("inf", "23000"):
        found = read(f"time,bus,U [V]\n0,11,{wild}\n1,11,230\n").values[1]
        assert found[~np.isnan(found)] == pytest.approx([230 * 3**0.5 / 400])


def test_a_mapping_without_rows_is_the_cause(read):
    with pytest.raises(gtl.InputError, match="the mapping lists no meter"):
        read("time,M1\n0,1\n", mapping="meter,bus\n")


def test_a_workbook_is_measured_unpacked(read, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "large.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", " " * 100_000)
    monkeypatch.setitem(LIMITS, "unpacked bytes", 10_000)
    for reader in (read, read_network):
        with pytest.raises(gtl.InputError, match="100,000 unpacked bytes"):
            reader(tmp_path / "large.xlsx")
