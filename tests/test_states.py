"""Known taps and switch states over time."""

import numpy as np
import pandapower as pp
import pandas as pd
import pytest

import lightning_gtl as gtl
from tests.substation import TIE, operated, substation, times

TIMES = times(32)
STATES = pd.DataFrame(
    [
        (TIMES[0] - pd.Timedelta(days=3), "trafo", 0, 1),
        (TIMES[6], "trafo", 0, -4),
        (TIMES[10] - pd.Timedelta(minutes=7), "switch", 100 + TIE, 1),
        (TIMES[10], "switch", 103, 0),
        (TIMES[20], "line", 12, 0),
        (TIMES[24], "line", 12, 1),
    ],
    columns=["time", "element", "index", "value"],
)


def follow(net, t):
    net.trafo["tap_pos"] = 1 if t < 6 else -4
    net.switch.loc[[100 + TIE, 103], "closed"] = [t >= 10, t < 10]
    net.line.loc[12, "in_service"] = not 20 <= t < 24


@pytest.fixture(scope="module")
def prepared():
    return gtl.Estimator.load().prepare(substation())


@pytest.fixture(scope="module")
def field():
    return operated(substation(), follow)


@pytest.fixture(scope="module")
def expected(prepared, field):
    return prepared.estimate(field.readings, states=STATES)


def test_each_snapshot_is_estimated_on_the_net_of_its_time(field, expected):
    np.testing.assert_array_equal(expected.bus["vm_pu"].isna(), np.isnan(field.voltage).ravel())
    assert field.rmse(expected) < min(0.0015, expected.certificate.bound_pu)
    np.testing.assert_allclose(expected.line["p_from_mw"], field.results["line"]["p_from_mw"].fillna(0), atol=0.3)
    np.testing.assert_allclose(expected.trafo["ratio"], np.repeat([1.015, 0.94], [6, 26]))
    assert expected.findings.empty
    assert (expected.windows["verdict"] == "certified").all()
    assert any("bus 14, 15, 16, 17, 18, 19 is dead" in note for note in expected.notes)


def test_a_log_as_people_keep_it_reads_alike(prepared, field, expected, tmp_path):
    log = STATES.assign(value=["1,0", "-4", "Closed", "open", "FALSE", "true"], element=STATES["element"].str.title())
    log = pd.concat([log, log[:2]])[::-1].rename(columns=str.upper)
    log.to_csv(
        path := tmp_path / "states.csv", sep=";", index=False, date_format="%d.%m.%Y %H:%M", encoding="utf-8-sig"
    )
    pd.testing.assert_frame_equal(prepared.estimate(field.readings, states=path, day_first=True).bus, expected.bus)


def test_states_without_times_hold_throughout_and_none_change_nothing(prepared, field):
    net, first = substation(), field.readings[field.readings["time"] < TIMES[6]]
    net.trafo["tap_pos"] = 1
    logged = prepared.estimate(first, states=STATES[:1].drop(columns="time")).bus
    stated, interval = gtl.Estimator.load().estimate(net, first).bus, ["vm_low_pu", "vm_high_pu"]
    pd.testing.assert_frame_equal(logged.drop(columns=interval), stated.drop(columns=interval))
    # A tap that is only stated may have moved.
    assert (logged["vm_high_pu"] < stated["vm_high_pu"]).all()
    pd.testing.assert_frame_equal(prepared.estimate(first, states=STATES[:0]).bus, prepared.estimate(first).bus)


def test_a_wrong_state_is_contradicted_by_the_readings(prepared, field):
    result = prepared.estimate(field.readings, states=STATES[:5])
    assert result.certificate.code == "dead_element_is_live"
    assert result.windows["verdict"].tolist() == ["certified", "refused"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"element": "load"}, "row 1 of the states has 'load': the element must be one of trafo, switch, line"),
        ({"index": 7}, "row 1 .* '7': that is not the index or name of one trafo"),
        ({"index": None}, "row 1 .* '': that is not the index"),
        ({"value": "#N/A"}, "row 1 .* a tap position is a number"),
        ({"value": None}, "row 1 .* a tap position is a number"),
        ({"value": 12}, "row 1 .* beyond the transformer's tap_min and tap_max"),
        ({"element": "line", "value": 2}, "row 1 .* a state is 1 or 0"),
        ({"time": None}, "row 1 .* that is not a time"),
        ({"time": STATES["time"][0]}, "another row gives this element another value"),
    ],
)
def test_a_faulty_row_is_refused_by_name(prepared, field, change, message):
    states = STATES.astype(object)
    for column, cell in change.items():
        states.loc[1, column] = cell
    with pytest.raises(gtl.InputError, match=message):
        prepared.estimate(field.readings, states=states)


def test_states_that_cannot_apply_are_refused(prepared, field, monkeypatch):
    for states, message in (
        (STATES.drop(columns="value"), "need one column each of time, element, index, value"),
        (STATES.assign(time=range(6)), "not of the readings' kind"),
        (STATES.assign(time=STATES["time"].dt.tz_localize("UTC")), "give timezone"),
    ):
        with pytest.raises(gtl.InputError, match=message):
            prepared.estimate(field.readings, states=states)
    fixed = substation()
    fixed.trafo["tap_changer_type"] = None
    with pytest.raises(gtl.InputError, match="its tap would have no effect, since its tap_changer_type"):
        gtl.Estimator.load().estimate(fixed, field.readings, states=STATES)
    monkeypatch.setattr("lightning_gtl.domains.power.states.MOST_STATES", 3)
    with pytest.raises(gtl.InputError, match="4 different nets, and the limit is 3"):
        prepared.estimate(field.readings, states=STATES)


@pytest.mark.parametrize("at_bus", [0, 1])
def test_a_main_breaker_that_is_said_to_be_open_is_checked_against_the_readings(field, at_bus):
    net = substation()
    pp.create_switch(net, at_bus, 0, "t", index=7)
    states = pd.DataFrame({"time": TIMES[[2, 4]], "element": "switch", "index": 7, "value": [0, 1]})
    result = gtl.Estimator.load().estimate(net, field.readings[field.readings["time"] < TIMES[6]], states=states)
    assert result.bus.query("bus == 7")["vm_pu"].isna().tolist() == [False, False, True, True, False, False]
    assert result.certificate.code == "dead_element_is_live"


def test_a_state_holds_from_its_own_second(prepared, field):
    states = pd.DataFrame(
        {"time": TIMES[2] + pd.to_timedelta([5, 20], "s"), "element": "line", "index": [5, 11], "value": 0}
    )
    result = prepared.estimate(field.readings[field.readings["time"] < TIMES[4]], states=states)
    assert result.bus.query("bus in (7, 13)")["vm_pu"].isna().tolist() == [False] * 6 + [True] * 2
