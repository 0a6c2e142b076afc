import numpy as np
import pandas as pd
import pytest

import lightning_gtl as gtl
from lightning_gtl.power.readings import read_readings

LABELS = {"bus": pd.Index([7, 3, 5]), "line": pd.Index([2]), "trafo": pd.Index([])}
CLEAN = "time,bus,vm_pu,p_mw\nnoon,3,1.01,0.5\nnoon,7,0.99,\nnight,5,,-0.25\n"


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "readings.csv").write_bytes(text.encode(encoding))
    return read_readings(tmp_path / "readings.csv", LABELS)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        (CLEAN.replace(",", ";"), "utf-8"),
        (CLEAN.replace(",", " , ").replace("vm_pu", "VM_PU"), "utf-8"),
        ("\n" + CLEAN.replace("\n", "\n\n,,,\n").replace("5,,", "5,N/A,"), "utf-8"),
        (CLEAN + "noon,3.0,1.01,\n", "utf-8"),
    ],
)
def test_common_forms_give_the_same_values(tmp_path, text, encoding):
    readings, expected = read(tmp_path, text, encoding), np.full((2, 3, 4), np.nan)
    expected[0, 1, 0], expected[0, 1, 2], expected[0, 0, 0], expected[1, 2, 2] = 1.01, 0.5, 0.99, -0.25
    assert readings.times.tolist() == ["noon", "night"]
    np.testing.assert_array_equal(readings.values, expected)


def test_a_file_and_its_dataframe_give_the_same_time_labels(tmp_path):
    assert read(tmp_path, "time,bus,vm_pu\n10,3,1\n0,3,1\n").times.tolist() == [10, 0]
    table = pd.read_csv(tmp_path / "readings.csv")
    for form in (table, table.set_index("time", drop=False), table.set_index(["time", "bus"])):
        assert read_readings(form, LABELS).times.tolist() == [10, 0]
    assert read(tmp_path, "time,bus,vm_pu\n0015,3,1\n").times.tolist() == ["0015"]


def test_conflicting_rows_are_both_set_aside(tmp_path):
    readings = read(tmp_path, CLEAN + "noon,3,1.02,0.5\n")
    np.testing.assert_array_equal(readings.values[0, 1], [np.nan, np.nan, 0.5, np.nan])
    assert readings.conflicts[-1].tolist() == [1.01, 1.02]


def test_an_unknown_column_is_not_dropped_silently(tmp_path):
    with pytest.warns(UserWarning, match="ignored .* p_kw"):
        read(tmp_path, CLEAN.replace("p_mw", "p_kw"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("time,bus,vm_pu\n", "no rows"),
        ("Meter export\n" + CLEAN, "first line"),
        ("time,bus,volts\n1,3,230\n", "they have time, bus, volts"),
        ("time,bus,vm_pu,vm_pu\n1,3,1,1\n", "vm_pu twice"),
        (CLEAN + "noon,99,1,1\n", "unknown bus 99"),
        (CLEAN + "noon,,1,1\n", "no bus in line 5"),
        (CLEAN + ",3,1,1\n", "no time in line 5"),
        (CLEAN + "dawn,3,1,01,0,5\n", "line 5"),
        (CLEAN + 'dawn,3,"1,01",\n', "vm_pu in line 5 is '1,01'"),
        ("time,bus,vm_pu,vm_pu_std\n1,3,1,0\n", "not above 0 in line 2"),
        ("time,line,p_mw\n1,2,1\n", "side must be from or to"),
        ("time,line,side,vm_pu\n1,2,to,1\n", "a voltage needs a bus"),
        ("time,bus,i_ka\n1,3,1\n", "i_ka needs a line"),
        ("time,bus,line,p_mw\n1,3,2,1\n", "more than one"),
    ],
)
def test_a_faulty_file_is_refused_by_cause(tmp_path, text, cause):
    with pytest.raises(gtl.InputError, match=cause):
        read(tmp_path, text)
