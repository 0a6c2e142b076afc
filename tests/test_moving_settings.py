"""Shunts, regulators and three-winding taps that move in the field, against pandapower's power flow."""

import numpy as np
import pandapower as pp
import pandas as pd
import pytest

import lightning_gtl as gtl
from tests.substation import TIE, named, operated, setting, substation, times
from tests.support import phasors

COUNT = 16


@pytest.fixture(scope="module")
def estimator():
    return gtl.Estimator.load()


def with_banks(*banks):
    """Each is a bus, the Mvar of one step, the step and the last step."""
    net = substation()
    for bus, size, step, last in banks:
        pp.create_shunt(net, bus, -size, step=step, max_step=last, name=f"bank at {bus}")
    return net


def with_regulator():
    """Of 10% either way. Buses 20 and 5 to 7 are behind it."""
    net = substation()
    net.line.loc[3, "from_bus"] = behind = pp.create_bus(net, 20)
    taps = {"tap_neutral": 0, "tap_pos": 0, "tap_min": -16, "tap_max": 16, "tap_step_percent": 0.625}
    changer = {"tap_changer_type": "Ratio", "tap_side": "lv"}
    pp.create_transformer_from_parameters(net, 4, behind, 10, 20, 20, 0.1, 1, 0, 0, **changer, **taps)
    return net


def with_three_windings(side="hv", at_star_point=False):
    net = substation(transformers=0)
    pp.create_load(net, pp.create_bus(net, 10), 8, 2)
    pp.create_transformer3w(net, 0, 1, 20, "63/25/38 MVA 110/20/10 kV", tap_at_star_point=at_star_point)
    net.trafo3w[["tap_changer_type", "tap_side", "tap_step_degree"]] = "Ratio", side, 0.0
    return net


def without_voltmeters(readings, buses):
    return readings.assign(vm_pu=readings.vm_pu.where(~readings.bus.isin(buses)))


def covered(field, result):
    truth = np.abs(field.voltage).ravel()
    return ((result.bus.vm_low_pu <= truth) & (truth <= result.bus.vm_high_pu)).mean()


def assert_sound(field, result, rmse):
    assert result.certificate.verdict == "certified"
    assert field.rmse(result) < min(rmse, result.certificate.bound_pu)
    assert covered(field, result) > 0.95
    loading = field.results["line"].loading_percent
    inside = loading.between(result.line.loading_low_percent, result.line.loading_high_percent)
    assert inside[result.line.line != TIE].mean() > 0.95
    assert result.rejected.empty


def unwatched(result):
    return [note.split(",")[0].split(" of ")[1] for note in result.notes if note.startswith("no meter shows")]


@pytest.fixture(scope="module")
def switched_on():
    return operated(with_banks((7, 1.2, 0, 1)), setting("shunt", "step", lambda t: int(t >= 8)), COUNT)


def test_a_feeders_reactive_power_shows_a_switched_bank(estimator, switched_on):
    result = estimator.estimate(with_banks((7, 1.2, 0, 1)), switched_on.readings)
    assert_sound(switched_on, result, 0.001)
    found = result.findings[["kind", "index", "start", "end", "name"]].to_numpy().tolist()
    assert found == [["shunt", 0, times(COUNT)[8], times(COUNT)[-1], "bank at 7"]]
    # The bank's power is not taken for the station's.
    assert result.bus.query("bus == 7").q_mvar.min() > 0
    assert np.abs(result.line.q_from_mvar - switched_on.results["line"].q_from_mvar).max() < 0.1


@pytest.mark.slow
def test_several_banks_are_told_apart_by_their_sizes(estimator):
    banks = (6, 1.5, 1, 1), (12, 0.9, 1, 3), (15, 1.0, 1, 1)
    field = operated(with_banks(*banks), setting("shunt", "step", lambda t: [t // 8, t // 4, 1]), COUNT)
    result = estimator.estimate(with_banks(*banks), field.readings)
    assert field.rmse(result) < 0.001
    assert set(named(result)) == {("shunt", "shunt", 0), ("shunt", "shunt", 1)}


@pytest.mark.slow
def test_a_faulty_meter_switches_no_bank(estimator):
    field = operated(with_banks((6, 3.0, 0, 1)), count=COUNT)
    readings, head = field.readings.copy(), np.flatnonzero(field.readings.line == 0)
    readings.loc[head[:3], "q_mvar"] = -1.0, -2.7, 100.0
    result = estimator.estimate(with_banks((6, 3.0, 0, 1)), readings)
    assert result.rejected[["line", "quantity"]].to_numpy().tolist() == [[0, "q_mvar"]] * 3
    assert field.rmse(result) < 0.001


def test_intervals_span_the_range_of_a_bank_that_no_meter_watches(estimator, switched_on):
    readings = without_voltmeters(switched_on.readings, (0, 4, 7))
    readings = readings.assign(q_mvar=readings.q_mvar.where(readings.line.isna()))
    result = estimator.estimate(with_banks((7, 1.2, 0, 1)), readings)
    assert_sound(switched_on, result, 0.01)
    assert unwatched(result) == ["shunt 0"]

    log = pd.DataFrame({"time": times(COUNT)[[0, 8]], "element": "shunt", "index": "bank at 7", "value": ["off", "on"]})
    logged = estimator.estimate(with_banks((7, 1.2, 0, 1)), readings, states=log)
    assert_sound(switched_on, logged, switched_on.rmse(result) / 3)
    assert logged.certificate.bound_pu < result.certificate.bound_pu / 2
    assert not unwatched(logged)


def test_solve_follows_a_bank_as_estimate_does(estimator):
    field = operated(with_banks((7, 2.5, 0, 1)), setting("shunt", "step", lambda t: t % 2), COUNT)
    values = np.full((COUNT, 20, 4), np.nan)
    values[:, [0, 1, 7], 0] = np.abs(field.voltage[:, [0, 1, 7]])
    values[:, 0, 2:] = field.results["bus"][["p_mw", "q_mvar"]][::20]
    rows = pd.DataFrame(values.reshape(-1, 4), columns=["vm_pu", "va_degree", "p_mw", "q_mvar"])
    prepared = estimator.prepare(with_banks((7, 2.5, 0, 1)))
    result = prepared.estimate(rows.assign(time=np.arange(COUNT).repeat(20), bus=np.tile(np.arange(20), COUNT)))
    assert np.allclose(prepared.solve(values).ravel(), phasors(result.bus), rtol=0, atol=1e-9)
    assert field.rmse(result) < 0.002


@pytest.fixture(scope="module")
def regulated():
    return operated(with_regulator(), setting("trafo", "tap_pos", lambda t: [0, 16 if t < 8 else -16]), COUNT)


def test_one_voltmeter_shows_a_regulator_at_either_end_of_its_range(estimator, regulated):
    result = estimator.estimate(with_regulator(), regulated.readings)
    assert_sound(regulated, result, 0.001)
    assert np.allclose(result.trafo.query("trafo == 1").ratio, np.repeat([1 / 1.1, 1 / 0.9], 8), atol=0.006)
    assert not unwatched(result)


def test_intervals_span_the_range_of_a_regulator_that_no_meter_watches(estimator, regulated):
    readings = without_voltmeters(regulated.readings, [7])
    result = estimator.estimate(with_regulator(), readings)
    assert_sound(regulated, result, 0.05)
    ratio = result.trafo.query("trafo == 1")
    assert (ratio.ratio == 1).all()
    assert (ratio.ratio_low < 1 / 1.1).all()
    assert (ratio.ratio_high > 1 / 0.9).all()
    assert unwatched(result) == ["trafo 1"]
    width = (result.bus.vm_high_pu - result.bus.vm_low_pu)[~result.bus.bus.isin((5, 6, 7, 20))]
    assert width.max() < 0.01

    log = pd.DataFrame({"time": times(COUNT)[[0, 8]], "element": "trafo", "index": 1, "value": [16, -16]})
    logged = estimator.estimate(with_regulator(), readings, states=log)
    assert regulated.rmse(logged) < 0.002
    assert (logged.bus.vm_high_pu - logged.bus.vm_low_pu).max() < 0.015


@pytest.mark.parametrize(
    ("side", "at_star_point"),
    [("hv", False), *(pytest.param("mv", at, marks=pytest.mark.slow) for at in (False, True))],
)
def test_a_three_winding_tap_is_estimated(estimator, side, at_star_point):
    field = operated(with_three_windings(side, at_star_point), setting("trafo3w", "tap_pos", lambda t: -4), COUNT)
    result = estimator.estimate(with_three_windings(side, at_star_point), field.readings)
    assert_sound(field, result, 0.002)
    assert named(result) == [("tap", "trafo3w", 0)]
    # Four steps of 1.2%, as the ratio of the high side to the others.
    change = float(result.findings.evidence[0].split()[3].rstrip("%"))
    assert change == pytest.approx(-4.8 if side == "hv" else 5.0, abs=0.5)


def test_a_three_winding_tap_that_no_meter_watches_is_spanned_or_logged(estimator):
    field = operated(with_three_windings("lv"), setting("trafo3w", "tap_pos", lambda t: 9), COUNT)
    result = estimator.estimate(with_three_windings("lv"), field.readings)
    assert_sound(field, result, 0.03)
    assert covered(field, result) == 1
    assert unwatched(result) == ["trafo3w 0"]
    log = pd.DataFrame({"element": ["trafo3w"], "index": 0, "value": 9})
    assert_sound(field, estimator.estimate(with_three_windings("lv"), field.readings, states=log), 0.003)


@pytest.mark.parametrize(
    ("element", "value", "cause"),
    [
        ("shunt", 4, "none of the shunt's steps"),
        ("shunt", 0.5, "none of the shunt's steps"),
        ("shunt", "on", "several steps"),
        ("shunt", "many", "is a number"),
        ("trafo3w", 11, "beyond the transformer's tap_min"),
    ],
)
def test_impossible_states_are_refused(estimator, element, value, cause):
    net = with_three_windings()
    pp.create_shunt(net, 6, -0.5, max_step=3)
    log = pd.DataFrame({"element": [element], "index": 0, "value": value})
    with pytest.raises(gtl.InputError, match=cause):
        estimator.estimate(net, pd.DataFrame({"bus": [1], "vm_pu": 1.0}), states=log)
