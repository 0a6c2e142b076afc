"""Which of two explanations a single odd reading gets, on a low-voltage street that pandapower solves."""

import numpy as np
import pandapower as pp
import pytest

import lightning_gtl as gtl
from tests.support import exact_readings, phasors

METERS = [0, 4, 9, 14, 19, 24]


def street(oltc=False):
    """24 houses of 8 kW with no reactive rating, behind a transformer with taps of 2.5%."""
    net = pp.create_empty_network()
    pp.create_buses(net, 26, [10] + [0.4] * 25)
    pp.create_ext_grid(net, 0)
    pp.create_transformer(net, 0, 1, "0.25 MVA 10/0.4 kV", oltc=oltc)
    pp.create_lines(net, np.arange(1, 25), np.arange(2, 26), 0.015, "NAYY 4x150 SE")
    pp.create_loads(net, np.arange(2, 26), 0.008)
    return net


def in_the_field(level=0.06, tap=0, slack=1.0, changes=None):
    net = street()
    net.load["scaling"], net.trafo["tap_pos"], net.ext_grid["vm_pu"] = level, tap, slack
    for (bus, column), value in (changes or {}).items():
        net.load.loc[net.load.bus == bus, column] = value / level
    pp.runpp(net, numba=False)
    return net, exact_readings(net, METERS).drop(columns="va_degree", errors="ignore").set_index("bus")


@pytest.fixture(scope="module")
def prepared():
    return gtl.Estimator.load().prepare(street())


def error(result, truth):
    return np.abs(phasors(result.bus) - phasors(truth.res_bus)).max()


def set_aside(result):
    return result.rejected[["bus", "quantity"]].to_numpy().tolist()


@pytest.mark.parametrize("offset", [-0.029, 0.029])
def test_a_wrong_voltage_above_a_hand_set_tap_is_not_taken_for_a_tap(prepared, offset):
    truth, readings = in_the_field()
    readings.loc[0, "vm_pu"] += offset
    result = prepared.estimate(readings)
    assert set_aside(result) == [[0, "vm_pu"]]
    assert error(result, truth) < 0.002


@pytest.mark.parametrize(("tap", "slack"), [(1, 1.0), (-1, 0.99), (2, 1.01)])
def test_a_hand_set_tap_that_is_off_is_still_found(prepared, tap, slack):
    truth, readings = in_the_field(tap=tap, slack=slack)
    result = prepared.estimate(readings)
    assert set_aside(result) == []
    assert error(result, truth) < 0.002


def test_a_tap_that_is_marked_on_load_may_follow_the_voltage():
    truth, readings = in_the_field(tap=2, slack=1.045)
    result = gtl.Estimator.load().estimate(street(oltc=True), readings)
    assert set_aside(result) == []
    assert error(result, truth) < 0.003


@pytest.mark.parametrize("is_true", [False, True])
def test_one_houses_odd_reactive_power_does_not_discredit_the_substations_meter(prepared, is_true):
    truth, readings = in_the_field(changes={(9, "q_mvar"): 0.0055 * is_true})
    readings.loc[9, "q_mvar"] = 0.0055
    result = prepared.estimate(readings.loc[[0, 9, 14]])
    assert [0, "q_mvar"] not in set_aside(result)
    assert result.bus["q_mvar"][0] == pytest.approx(truth.res_bus.q_mvar[0], abs=3e-4)


def test_a_reactive_power_far_past_the_rating_beside_an_ordinary_active_one_is_set_aside(prepared):
    truth, readings = in_the_field()
    readings.loc[9, "q_mvar"], readings.loc[0, "q_mvar"] = 0.02, np.nan
    readings.loc[METERS[1:], "vm_pu"] = np.nan
    result = prepared.estimate(readings)
    assert set_aside(result) == [[9, "q_mvar"]]
    assert error(result, truth) < 0.002


@pytest.mark.parametrize("level", [0.3, 0.8])
def test_a_flipped_sum_does_not_take_a_good_voltmeter_with_it(prepared, level):
    truth, readings = in_the_field(level)
    readings.loc[0, "p_mw"] *= -1
    readings.loc[24, ["p_mw", "q_mvar"]] = np.nan
    result = prepared.estimate(readings.loc[[0, 24]])
    assert set_aside(result) == [[0, "p_mw"]]
    assert error(result, truth) < 0.003
