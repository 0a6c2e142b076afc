"""Values by phase, meters that add up, and cells that hold a setting."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import lightning_gtl as gtl
from tests.meter_files import kilowatts, read_in, rejected, values

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PER_UNIT = 3**0.5 / 400


@pytest.fixture
def read(tmp_path):
    return partial(read_in, tmp_path)


@pytest.mark.parametrize(
    ("power", "volts", "phases"),
    [
        ("P_L{} [kW]", "U_L{} [V]", "123"),
        ("Active power phase {} (kW)", "Phase {} voltage (V)", "ABC"),
        ("p_{}_kw", "U{} [V]", "abc"),
        ("Import L{} [kW]", "Voltage (L{}-N)", "123"),
        ("PL{} in kW", "V{}", "123"),
    ],
)
def test_powers_by_phase_add_up_and_voltages_are_averaged(read, power, volts, phases):
    header = ",".join(name.format(phase) for name in (power, volts) for phase in phases)
    readings = read(f"bus,{header}\n11,100,50,70,227,230,233\n")
    assert values(readings) == {(0, 11, 2): 0.22, (0, 11, 0): 230 * PER_UNIT}
    assert any("unbalance is up to 1.30%, at bus 11" in note for note in readings.notes)


def test_phases_in_rows_in_a_mapping_between_lines_and_on_a_branch(read):
    rows = "".join(f"11,P,{phase},{value},kW,3\n" for phase, value in (("L1", 100), ("L2", 50), ("L3", 70)))
    readings = read("bus,quantity,phase,value,unit,std\n" + rows)
    assert values(readings) == {(0, 11, 2): 0.22}
    assert readings.std[0, 3, 2] == pytest.approx(0.003 * 3**0.5)
    mapping = "meter,bus,quantity,unit,phase\nr,11,P,kW,A\ns,11,P,kW,B\nt,11,P L3,kW,\n"
    assert values(read("r,s,t\n100,50,70\n", mapping=mapping)) == {(0, 11, 2): 0.22}
    assert values(read("bus,U12 [V],U_L2L3 [V],U L3-L1 [V]\n11,400,404,408\n")) == {(0, 11, 0): 1.01}
    assert values(read("line,side,I1 [A],I2 [A],I3 [A]\n2,to,20,30,40\n")) == {(0, "end", 0): 0.03}


def test_a_lacking_phase_is_not_0_but_a_single_phase_meter_is_whole(read):
    text = "time,bus,P L1 [kW],P L2 [kW],P L3 [kW],P total [kW]\n0,3,100,50,70,\n1,3,100,,70,\n2,3,100,,,\n"
    with pytest.warns(UserWarning, match="bus 11 has p on one phase only"):
        readings = read(text + "3,3,100,50,70,225\n0,11,,90,,\n")
    assert values(readings) == {(0, 3, 2): 0.22, (3, 3, 2): 0.225, (0, 11, 2): 0.09}
    assert rejected(readings, "time") == [[1], [1], [2]]


def test_a_dead_phase_is_not_averaged_in(read):
    readings = read("time,bus,U1 [V],U2 [V],U3 [V]\n0,11,230,230,230\n1,11,230,0,230\n0,3,11547,0,0\n")
    assert values(readings) == {(0, 11, 0): 230 * PER_UNIT, (0, 3, 0): 11.547 * 3**0.5 / 20}
    assert rejected(readings, "time") == [[1]] * 3


ADDED = "meter,bus,quantity,unit,add\nflat,5,P,kW,yes\nshop,Farm,Import,kWh/30min,yes\nroof,5,Export,kW,yes\n"


def test_a_mapping_may_add_up_meters_and_a_sum_needs_them_all(read):
    text = "time,flat,shop,roof\n0,200,100,50\n1,200,100,0\n2,200,,50\n"
    readings = read(text, mapping=ADDED)
    np.testing.assert_allclose(kilowatts(readings, 5), [350, 400, np.nan])
    assert rejected(readings, "reason") == [["another meter of its sum has no reading at this time"]] * 2
    with pytest.warns(UserWarning, match="lack another meter of their sum"):
        assert np.isnan(kilowatts(read(text, mapping=ADDED + "barn,5,P,kW,yes\n"), 5)).all()


def test_meters_at_one_bus_do_not_add_up_by_default(read):
    text = "meter,P [kW],U [kV]\na,200,20\nb,200,20.4\nb,200,20.4\n"
    assert values(read(text, mapping="meter,bus\na,3\nb,3\n")) == {(0, 3, 2): 0.2}
    assert values(read(text, mapping="meter,bus,add\na,3,yes\nb,3,TRUE\n")) == {(0, 3, 2): 0.4, (0, 3, 0): 1.01}


@pytest.mark.parametrize("cell", ["#N/A", "#REF!", "#DIV/0!", "n/a", "NULL", "?"])
@pytest.mark.parametrize("column", ["quantity", "unit", "factor", "std", "interval_minutes", "add", "bus"])
def test_an_error_or_a_written_gap_in_a_mapping_is_refused(read, column, cell):
    entry = {"meter": "M1", "bus": 3, "quantity": "P", "unit": "kWh", "factor": 40, "std": 1}
    entry |= {"interval_minutes": 15, "add": "yes", column: cell}
    with pytest.raises(gtl.InputError, match=f"mapping's {column} in line 2 is '.*', not"):
        read("time,M1\n0,3\n", mapping=pd.DataFrame([entry]).to_csv(index=False))


def test_an_empty_factor_beside_others_is_1_with_a_warning(read):
    mapping = "meter,bus,quantity,factor\na,3,p_kw,40\nb,5,p_kw,\nc,5,vm_pu,\n"
    with pytest.warns(UserWarning, match="factor is empty for meter b, so"):
        assert values(read("a,b,c\n10,300,1\n", mapping=mapping)) == {(0, 3, 2): 0.4, (0, 5, 2): 0.3, (0, 5, 0): 1}
    with pytest.raises(gtl.InputError, match="not a number other than 0"):
        read("a,b,c\n10,300,1\n", mapping=mapping.replace("40", "0"))


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        ("#N/A,2,,ok", "its unit is #N/A"),
        (",2,,ok", "its unit is missing"),
        ("kW,#VALUE!,,ok", "standard deviation is not a number"),
        ("kW,high,,ok", "standard deviation is not a number"),
        ("kW,2,#REF!,ok", "its phase is not one of"),
        ("kW,2,,#N/A", "quality"),
    ],
)
def test_a_reading_whose_own_setting_is_lost_is_set_aside(read, cells, reason):
    good = "".join(f"{time},3,P,500,kW,2,total,ok\n" for time in (0, 1))
    readings = read(f"time,bus,quantity,value,unit,std,phase,quality\n{good}2,3,P,400,{cells}\n")
    assert values(readings) == {(0, 3, 2): 0.5, (1, 3, 2): 0.5}
    ((why,),) = rejected(readings, "reason")
    assert reason in why


def test_a_lost_phase_or_direction_is_not_taken_for_the_whole(read):
    rows = "".join(f"{time},3,P,{phase},100,kW\n" for time in range(3) for phase in ("L1", "L2", "L3"))
    readings = read("time,bus,quantity,phase,value,unit\n" + rows.replace("2,3,P,L2", "2,3,P,"))
    np.testing.assert_allclose(kilowatts(readings, 3), [300, 300, np.nan])
    rows = "0,5,Import,300,kW\n0,5,Export,100,kW\n1,5,Import,300,kW\n1,5,,100,kW\n"
    np.testing.assert_allclose(kilowatts(read("time,bus,quantity,value,unit\n" + rows), 5), [200, np.nan])


def test_quality_codes_are_the_rule_the_exception_or_named(read):
    def kept(flags, **options):
        rows = "".join(f"{time},3,500,{flag.strip()}\n" for time, flag in enumerate(flags))
        return "".join(
            "x" if power > 0 else "." for power in kilowatts(read(f"t,bus,p_kw,flag\n{rows},,,\n", **options), 3)
        )

    assert kept("AAAA") == kept("AA A") == "xxxx"
    assert kept("  E ") == "xx.x"
    assert kept("AAEA", good_quality="A") == kept("0120", good_quality=[0, 1]) == "xx.x"
    for flags in ("AAEA", "AAAA  "):
        with pytest.raises(gtl.InputError, match="--good-quality"):
            kept(flags)


@pytest.mark.parametrize(
    "times", [(10, 9), ("2025-01-02", "2025-01-01"), (1740960900, 1740960000), (45701.5, 45701.25)]
)
@pytest.mark.parametrize("word", ["Total", "Summe:", "Average", "Total March"])
def test_a_row_of_totals_is_no_time(read, times, word):
    text = "time,bus,P [kW]\n{},3,300\n{},3,200\n".format(*times)
    readings = read(f"{text}{word},3,500\n")
    assert readings.times.tolist() == read(text).times.tolist()
    np.testing.assert_allclose(kilowatts(readings, 3), [200, 300])


def test_a_row_of_totals_is_no_bus_and_a_scenario_is_no_total(read):
    readings = read("time,bus,P [kW]\nmean,3,300\npeak,3,600\npeak,Total,600\npeak,Sum,600\nTotal,3,900\n")
    assert values(readings) == {("mean", 3, 2): 0.3, ("peak", 3, 2): 0.6}
    assert rejected(readings, "reason") == [["it is a row of totals"]] * 2


def test_one_stray_sign_does_not_turn_exports_that_are_written_negative(read):
    rows = "".join(f"{time},5,0,{export}\n" for time, export in enumerate([-100, -200, -300, -200, 1]))
    np.testing.assert_allclose(
        kilowatts(read("time,bus,Import [kW],Export [kW]\n" + rows), 5)[:4], [-100, -200, -300, -200]
    )
