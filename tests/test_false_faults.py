"""Faults that resemble each other: a tap, a biased voltmeter and reversed signs; an export and a flipped sign."""

import numpy as np
import pandapower as pp
import pandas as pd
import pytest

import lightning_gtl as gtl
from tests.substation import named, operated, setting, substation, times
from tests.support import phasors

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TAP_LOG = pd.DataFrame({"element": ["trafo"], "index": 0, "value": 0})


@pytest.fixture(scope="module")
def estimator():
    return gtl.Estimator.load()


@pytest.fixture(scope="module")
def sound():
    """Voltmeters on both sides of the transformer, and the feeders' powers."""
    return operated(substation(), stations=())


def without_taps():
    net = substation()
    net.trafo[["tap_pos", "tap_neutral", "tap_min", "tap_max", "tap_step_percent"]] = np.nan
    return net


def biased(readings, bus, offset):
    return readings.assign(vm_pu=readings["vm_pu"] + offset * (readings["bus"] == bus))


@pytest.mark.parametrize("megawatts", [0, 2])
@pytest.mark.parametrize("offset", [0.005, 0.007])
def test_a_ratio_that_is_slightly_off_is_no_reversal_of_signs(estimator, sound, offset, megawatts):
    net = substation()
    pp.create_sgens(net, [5, 11, 17], megawatts, in_service=megawatts > 0)
    assert estimator.estimate(net, biased(sound.readings, 1, offset)).certificate.code != "signs_reversed"


def test_reversed_signs_are_still_told_from_a_ratio(estimator, sound):
    readings = sound.readings.assign(p_mw=-sound.readings["p_mw"], q_mvar=-sound.readings["q_mvar"])
    assert estimator.estimate(substation(), readings).certificate.code == "signs_reversed"


@pytest.mark.parametrize(
    ("build", "states", "bus", "offset"),
    [
        (without_taps, None, 1, 0.025),
        (without_taps, None, 1, -0.012),
        (substation, TAP_LOG, 1, 0.025),
        (substation, TAP_LOG, 0, -0.025),
    ],
)
def test_a_known_ratio_does_not_explain_a_biased_voltmeter(estimator, sound, build, states, bus, offset):
    result = estimator.estimate(build(), biased(sound.readings, bus, offset), states=states)
    assert named(result) == [("bias", "bus", bus)]
    np.testing.assert_allclose(result.trafo["ratio"], 1)
    assert result.certificate.verdict == "refused" or sound.rmse(result) < result.certificate.bound_pu


def test_solve_holds_the_same_ratio(estimator, sound):
    readings = biased(sound.readings, 1, 0.025).dropna(subset="bus")[["time", "bus", "vm_pu"]]
    prepared, values = estimator.prepare(without_taps()), np.full((32, 20, 4), np.nan)
    values[:, :2, 0] = readings["vm_pu"].to_numpy().reshape(32, 2)
    np.testing.assert_allclose(prepared.solve(values).ravel(), phasors(prepared.estimate(readings).bus), atol=1e-12)


def test_several_voltmeters_show_a_tap_that_the_net_leaves_out(estimator):
    field = operated(substation(), setting("trafo", "tap_pos", lambda t: 2), count=16)
    result = estimator.estimate(without_taps(), field.readings)
    assert named(result) == [("tap", "trafo", 0)]
    np.testing.assert_allclose(result.trafo["ratio"], 1.03, atol=0.005)


def test_a_small_export_is_kept_where_its_series_passes_through_zero(estimator):
    net = substation()
    pp.create_sgen(net, 10, 0.0)
    field = operated(net, setting("sgen", "p_mw", lambda t: 0.7 * np.sin(np.pi * t / 32)))
    true, result = field.results["bus"]["p_mw"][10::20], estimator.estimate(substation(), field.readings)
    assert true.min() < -0.3
    assert result.rejected.empty
    np.testing.assert_allclose(result.bus.query("bus == 10")["p_mw"], true, atol=0.01)
    assert named(result) == [("generation", "bus", 10)]


def test_a_sign_that_jumps_for_some_hours_is_still_set_aside(estimator):
    readings = operated(substation()).readings
    then = (readings["bus"] == 10) & readings["time"].isin(times(20)[8:])
    readings.loc[then, "p_mw"] *= -1
    rejected = estimator.estimate(substation(), readings).rejected
    assert rejected[["time", "bus"]].to_numpy().tolist() == [[time, 10] for time in times(20)[8:]]


@pytest.mark.parametrize(("level", "kinds"), [(0.95, []), (1.6, ["load"])])
def test_a_busy_feeder_has_unlisted_load_only_past_its_ratings(estimator, level, kinds):
    def business_hours(net, t):
        net.load["scaling"] *= np.where(net.load["bus"] >= 14, level, level / 3.2) / net.load["scaling"].mean()

    field = operated(substation(), business_hours, stations=(4, 7, 10, 13))
    result = estimator.estimate(substation(), field.readings)
    assert result.findings["kind"].tolist() == kinds
    assert result.certificate.verdict == "refused" or field.rmse(result) < result.certificate.bound_pu


@pytest.fixture(scope="module")
def uneven():
    """The first feeder carries 6 times its neighbours' load, within its ratings."""

    def business_hours(net, t):
        net.load["scaling"] *= np.where(net.load["bus"] < 8, 0.8, 0.8 / 6) / net.load["scaling"].mean()

    return operated(substation(), business_hours, count=16)


@pytest.mark.parametrize(("unread", "heads"), [([4, 7, 10, 13], True), ([4, 7], True), ([4, 7], False)])
def test_a_far_busier_feeder_is_no_fault_and_has_a_useful_bound(estimator, uneven, unread, heads):
    readings = uneven.readings[~uneven.readings["bus"].isin(unread)]
    if not heads:
        readings = readings.dropna(subset="bus").drop(columns=["line", "side"])
    result = estimator.estimate(substation(), readings)
    assert result.findings.empty
    assert uneven.rmse(result) < result.certificate.bound_pu < 8 * uneven.rmse(result)
