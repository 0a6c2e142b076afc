"""What the estimate follows when the field is not as the net has it: taps, directions and unlisted power."""

import numpy as np
import pandapower as pp
import pandapower.networks
import pandas as pd
import pytest

import lightning_gtl as gtl
from tests.substation import HEADS, named, operated, setting, substation
from tests.support import exact_readings, in_use, phasors, solved


@pytest.fixture(scope="module")
def estimator():
    return gtl.Estimator.load()


@pytest.mark.parametrize("transformers", [1, 2])
def test_a_moving_tap_is_estimated_and_named(estimator, transformers):
    steps = np.repeat([0, 1, -2, 2], [16, 6, 5, 5])
    field = operated(substation(transformers), setting("trafo", "tap_pos", lambda t: steps[t]))
    result = estimator.estimate(substation(transformers), field.readings)
    ratio, trafo = np.repeat(1 + 0.015 * steps, transformers), result.trafo
    assert result.rejected.empty
    assert field.rmse(result) < min(0.0015, result.certificate.bound_pu)
    np.testing.assert_allclose(trafo["ratio"], ratio, atol=0.005)
    assert ((trafo["ratio_low"] <= ratio) & (ratio <= trafo["ratio_high"])).mean() > 0.85
    assert (trafo["ratio_high"] - trafo["ratio_low"]).max() < 0.015
    # With the stated ratio, these voltages would drive megavars through it.
    np.testing.assert_allclose(trafo["q_hv_mvar"], field.results["trafo"]["q_hv_mvar"], atol=0.05)
    np.testing.assert_allclose(result.bus.query("bus == 0")["q_mvar"], field.results["bus"]["q_mvar"][::20], atol=0.1)
    assert named(result) == [("tap", "trafo", k) for k in range(transformers)]
    assert result.findings["start"][0] == result.windows["start"][1]


def test_the_ratio_includes_the_stated_tap_and_is_wide_where_nothing_reads_it(estimator):
    net = substation()
    net.trafo["tap_pos"] = -2
    (seen, unseen) = (
        estimator.estimate(net, exact_readings(in_use(net), each)).trafo.iloc[0] for each in ([0, 1], [0])
    )
    assert seen["ratio"] == unseen["ratio"] == pytest.approx(0.97)
    assert unseen["ratio_high"] - unseen["ratio_low"] > 5 * (seen["ratio_high"] - seen["ratio_low"])


def windy():
    net = substation()
    pp.create_sgens(net, [7, 13], 7.0)
    return net


def blow(net, t):
    net.sgen["scaling"] = [t % 8 / 8, (t + 3) % 8 / 8]


def test_a_current_has_no_direction(estimator):
    field = operated(windy(), blow, stations=(), amperes=True)
    result, true = estimator.estimate(windy(), field.readings), field.results["line"]["p_from_mw"]
    assert result.rejected.empty
    assert field.rmse(result) < (result.certificate.bound_pu or np.inf)
    assert (
        pd.Series(np.abs(field.voltage).ravel()).between(result.bus["vm_low_pu"], result.bus["vm_high_pu"]).mean() > 0.9
    )
    covered = true.between(result.line["p_from_low_mw"], result.line["p_from_high_mw"])
    assert covered[result.line["line"].isin(HEADS[:2])].mean() > 0.85
    # The third feeder has no generator, so nothing is in doubt there.
    assert (result.line.query("line == 12")["p_from_low_mw"] > 0).all()
    signed = field.readings.assign(i_ka=-field.readings["i_ka"])
    pd.testing.assert_frame_equal(estimator.estimate(windy(), signed).bus, result.bus)


def test_voltmeters_settle_the_direction(estimator):
    field = operated(windy(), blow, stations=(6, 12), amperes=True)
    result, true = estimator.estimate(windy(), field.readings), field.results["line"]["p_from_mw"]
    clear = result.line["line"].isin(HEADS) & (true.abs() > 0.5)
    assert (true[clear] < 0).sum() > 10
    np.testing.assert_allclose(result.line["p_from_mw"][clear], true[clear], atol=0.35)


@pytest.mark.parametrize(("kind", "megawatts"), [("load", 2.5), ("generation", -2.5)])
def test_a_reading_that_others_support_outweighs_the_rating(estimator, kind, megawatts):
    net = substation()
    pp.create_sgen(net, 10, 0.0)
    field = operated(net, setting("sgen", "p_mw", lambda t: -megawatts * (20 <= t < 26)))
    result = estimator.estimate(substation(), field.readings)
    assert result.rejected.empty
    np.testing.assert_allclose(result.bus.query("bus == 10")["p_mw"], field.results["bus"]["p_mw"][10::20], rtol=0.03)
    assert named(result) == [(kind, "bus", 10)]
    assert result.findings.loc[0, ["start", "end"]].tolist() == field.readings["time"].unique()[[20, 25]].tolist()


def test_exact_readings_outweigh_a_net_without_loads(estimator):
    truth, net = solved(pandapower.networks.create_cigre_network_mv()), pandapower.networks.create_cigre_network_mv()
    net.load = net.load.iloc[:0]
    result = estimator.estimate(net, exact_readings(truth, truth.bus.index).drop(columns="va_degree"))
    assert result.rejected.empty
    np.testing.assert_allclose(result.bus["vm_pu"], truth.res_bus["vm_pu"], atol=1e-3)


def test_annual_energy_rates_a_load_by_velanders_formula(estimator):
    by_energy, by_peak = substation(), substation()
    by_energy.load[["p_mw", "q_mvar", "annual_kwh"]] = 0.0, 0.0, 2e6
    by_peak.load["p_mw"] = (0.29e-3 * 2e6 + 0.05 * 2e6**0.5) / 1000
    by_peak.load["q_mvar"] = 0.33 * by_peak.load["p_mw"]
    readings = exact_readings(in_use(substation()), [1])[["bus", "vm_pu"]]
    found, expected = (estimator.estimate(net, readings) for net in (by_energy, by_peak))
    np.testing.assert_allclose(phasors(found.bus), phasors(expected.bus), atol=1e-7)
    assert any("annual_kwh" in note for note in expected.notes)
    for cell, message in ((-1.0, "load 3 needs an annual_kwh of 0 or more"), ("n/a", "load 3 has text for annual_kwh")):
        by_energy.load["annual_kwh"] = [cell if load == 3 else 2e6 for load in by_energy.load.index]
        with pytest.raises(gtl.InputError, match=message):
            estimator.prepare(by_energy)


def test_flows_have_intervals_and_overloads_a_chance(estimator):
    net, field = substation(), operated(substation())
    net.line["max_loading_percent"] = [27.0] + [np.nan] * 18
    result, true = estimator.estimate(net, field.readings), field.results["line"]["loading_percent"]
    low, high = result.line["loading_low_percent"], result.line["loading_high_percent"]
    assert true.between(low - 1e-3, high + 1e-3).mean() > 0.9
    assert (high - low)[result.line["line"] == 0].max() < (high - low)[result.line["line"] == 15].min()
    overloads, head = result.overloads, true[::19].to_numpy()
    assert overloads[["element", "index", "limit_percent"]].drop_duplicates().to_numpy().tolist() == [["line", 0, 27]]
    assert 3 < (head > 27.7).sum() <= (overloads["probability"] > 0.5).sum() <= len(overloads) <= (head > 26).sum() < 30


@pytest.mark.parametrize(("side", "step", "amperes"), [("lv", 3, False), ("hv", -3, True), ("hv", -4, True)])
def test_a_tap_far_off_is_followed_on_either_side_and_reverses_no_current(estimator, side, step, amperes):
    net, moved = substation(), substation()
    net.trafo["tap_side"] = moved.trafo["tap_side"] = side
    moved.trafo["tap_pos"] = step
    field = operated(moved, count=16, amperes=amperes, stations=() if amperes else (7, 13), seed=1)
    result = estimator.estimate(net, field.readings)
    assert field.rmse(result) < min(0.003, result.certificate.bound_pu)
    assert result.trafo["ratio"].mean() == pytest.approx((1 + 0.015 * step) ** (1 if side == "hv" else -1), abs=0.003)
    assert (result.trafo["ratio_low"] < result.trafo["ratio_high"]).all()
    np.testing.assert_allclose(result.trafo["p_lv_mw"], field.results["trafo"]["p_lv_mw"], rtol=0.1)
