"""The estimates of the worst phases, against pandapower's three-phase power flow."""

import copy
import json

import numpy as np
import pandapower as pp
import pandapower.networks
import pandas as pd
import pytest

import lightning_gtl as gtl
from benchmarks import unbalance
from lightning_gtl.cli.estimate import estimate
from lightning_gtl.domains.power.pandapower_net import read_network
from lightning_gtl.domains.power.sequences import Sequences, in_phases
from lightning_gtl.domains.power.serving import phase_meters
from tests.test_phases import HOUSES, street

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def estimator():
    return gtl.Estimator.load()


@pytest.fixture(scope="module")
def feeder():
    return unbalance.generated(np.random.default_rng(4), 8)


def volts(net):
    return net.res_bus_3ph.filter(like="vm_").to_numpy()


def totals(net, buses):
    """Exact balanced readings: the slack's voltage, and the power at these buses."""
    powers = {name: net.res_bus_3ph.filter(regex=f"^{name[0]}_").sum(axis=1)[buses] for name in ("p_mw", "q_mvar")}
    rows = pd.DataFrame(powers).rename_axis("bus").reset_index().melt("bus", var_name="quantity").assign(std=1e-6)
    return pd.concat(
        [rows, pd.DataFrame({"bus": [0], "quantity": "vm_pu", "value": volts(net)[0].mean(), "std": 1e-4})]
    )


@pytest.mark.parametrize(("group", "shift"), [("Dyn", 150), ("YNyn", 0)])
def test_the_sequence_networks_give_the_phases_of_a_meshed_grid_on_a_weak_source(group, shift):
    net = street()
    net.trafo["vector_group"], net.trafo["shift_degree"], net.ext_grid["s_sc_max_mva"] = group, shift, 8.0
    net.line.loc[9] = net.line.loc[8]
    net.line.loc[9, ["from_bus", "length_km", "r0_ohm_per_km"]] = 3, 0.2, 0.9
    power = np.array([[9 + 3j, 0], [0, 2j], [1, -4]]) / 1000
    for bus, own in zip((5, 10), power.T, strict=True):
        pp.create_asymmetric_load(net, bus, *own.real, *own.imag)
    model = read_network(net)
    pp.runpp_3ph(net, numba=False)
    angles = net.res_bus_3ph.filter(like="va_").to_numpy() + np.array([0, 120, 240])
    true, sequences = (volts(net) * np.exp(1j * np.deg2rad(angles))).T, Sequences(model)
    drawn = (3 * power / true[:, [5, 10]]).conj()[..., None]
    found = in_phases(sequences.readers, sequences.respond(np.array([5, 10]), drawn))[..., 0]
    np.testing.assert_allclose(found[:, :11] + model.grid.idle_voltage, true, atol=5e-5)
    kiloamps = np.abs(found[:, 11:21].T) / (np.sqrt(3) * 0.4)
    np.testing.assert_allclose(kiloamps, net.res_line_3ph.filter(regex="^i_[abc]_from"), atol=2e-5)


def test_wye_and_delta_loads_and_generators_stay_on_their_phases(estimator):
    net = street()
    pp.create_asymmetric_load(net, 10, p_b_mw=0.004, q_b_mvar=0.001, scaling=2)
    pp.create_asymmetric_load(net, 8, p_c_mw=0.007, type="delta")
    pp.create_asymmetric_load(net, 8, p_a_mw=0.05, in_service=False)
    pp.create_asymmetric_sgen(net, 6, p_a_mw=0.009)
    prepared = estimator.prepare(net)
    pp.runpp_3ph(net, numba=False)
    result = prepared.estimate(totals(net, [6, 8, 10]))
    assert np.ptp(volts(net)[10]) > 0.1
    np.testing.assert_allclose(result.bus["vm_min_phase_pu"], volts(net).min(axis=1), atol=1e-3)
    np.testing.assert_allclose(result.bus["vm_max_phase_pu"], volts(net).max(axis=1), atol=1e-3)
    np.testing.assert_allclose(result.line["loading_max_phase_percent"], net.res_line_3ph["loading_percent"], rtol=0.03)


def test_a_meters_phase_powers_tell_an_ordinary_loads_phase(estimator):
    plain, net = street(), street()
    pp.create_loads(plain, [6, 10], 0.008, 0.0)
    pp.create_asymmetric_load(net, 6, p_c_mw=0.005)
    pp.create_asymmetric_load(net, 10, p_c_mw=0.004)
    pp.runpp_3ph(net, numba=False)
    read = {"bus": [1, 6, 10], "phase": ["", "L3", "L3"], "vm_pu": [volts(net)[1].mean(), None, None]}
    result = estimator.estimate(
        plain, pd.DataFrame(read).assign(p_kw=[None, -5, -4], q_kvar=[None, 0, 0]), generation_positive=True
    )
    np.testing.assert_allclose(result.bus["vm_min_phase_pu"][1:], volts(net).min(axis=1)[1:], atol=1.5e-3)


@pytest.mark.parametrize("known", ["asymmetric loads", "ordinary loads"])
def test_the_intervals_cover_where_the_balanced_ones_do_not(estimator, feeder, known):
    prepared, rng = estimator.prepare(feeder.known[known]), np.random.default_rng(0)
    results = [prepared.estimate(unbalance.readings(feeder, meters, rng)) for meters in unbalance.METERS[1:]]
    found = pd.DataFrame([unbalance.score(result, feeder) for result in results]).mean()
    for name in ("lowest", "highest", "loading"):
        assert found[f"{name}: covered"] > 0.9
        assert found[f"{name}: covered"] > 0.3 + found[f"{name}: balanced covers"]
        assert found[f"{name}: width"] < 10 * found[f"{name}: error"]
    assert any("typical zero-sequence" in note for note in results[0].notes) == (known == "ordinary loads")


@pytest.mark.slow
def test_a_wild_reading_is_left_out_and_thinned_meters_still_cover(estimator, feeder, monkeypatch):
    readings = unbalance.readings(feeder, "house voltmeters", np.random.default_rng(0))
    readings.loc[readings["bus"] == readings["bus"].max(), "value"] -= 0.2
    prepared = estimator.prepare(feeder.known["asymmetric loads"])
    every = unbalance.score(prepared.estimate(readings), feeder)
    monkeypatch.setattr(phase_meters, "MOST_METERS", 6)
    few = unbalance.score(prepared.estimate(readings), feeder)
    assert min(every["lowest: covered"], few["lowest: covered"]) > 0.85
    assert every["lowest: width"] < few["lowest: width"]


def test_phases_that_agree_within_their_noise_add_no_columns(estimator):
    net, rng = street(), np.random.default_rng(0)
    pp.create_loads(net, HOUSES, 0.006, 0.0)
    pp.create_asymmetric_load(net, 4, 0.001, 0.001, 0.001)
    readings = pd.DataFrame(rng.normal(0.99, 0.002, (40, 3)), columns=["U_L1 [pu]", "U_L2 [pu]", "U_L3 [pu]"])
    prepared, readings = estimator.prepare(net), readings.assign(time=range(40), bus=5)
    assert prepared.estimate(readings).bus.filter(like="phase").empty
    readings["U_L2 [pu]"] -= 0.004
    assert prepared.estimate(readings).bus.filter(like="phase").shape[1] == 6


def test_a_year_of_rounded_volts_shows_no_unbalance(estimator):
    net, rng = street(), np.random.default_rng(0)
    pp.create_loads(net, HOUSES, 0.006, 0.0)
    read = rng.uniform(225, 235, (8760, 1)) + rng.normal(0, 0.002 * 231, (8760, 3))
    readings = pd.DataFrame(read.round(), columns=["U_L1 [V]", "U_L2 [V]", "U_L3 [V]"]).assign(time=range(8760), bus=5)
    prepared = estimator.prepare(net)
    assert phase_meters.shown_unbalance(prepared.read(readings), prepared.bound.net) is None


def test_one_moments_powers_are_not_taken_for_ratings(estimator):
    net, rng = street(), np.random.default_rng(0)
    for bus, kilowatts in zip(HOUSES, [0.05, 0.3, 2.5] * 3, strict=True):
        pp.create_asymmetric_load(net, bus, *np.eye(3)[bus % 3] * kilowatts / 1000)
    prepared, on_phase = estimator.prepare(net), np.eye(3)[HOUSES % 3]
    net.asymmetric_load[unbalance.ACTIVE] = on_phase * rng.uniform(0.002, 0.004, (9, 1))
    pp.runpp_3ph(net, numba=False)
    result = prepared.estimate(totals(net, HOUSES))
    assert (result.certificate.verdict, len(result.findings), len(result.rejected)) == ("certified", 0, 0)
    np.testing.assert_allclose(result.bus["vm_min_phase_pu"], volts(net).min(axis=1), atol=1e-3)
    assert any("taken for one moment's" in note for note in result.notes)


@pytest.mark.slow
def test_a_part_that_is_switched_off_is_nan_and_the_buses_order_does_not_matter(estimator, feeder):
    net, readings = (
        feeder.known["ordinary loads"],
        unbalance.readings(feeder, "head currents", np.random.default_rng(0)),
    )
    states = pd.DataFrame({"time": [6], "element": "line", "index": net.line.index[-1], "value": 0})
    shuffled = copy.deepcopy(net)
    shuffled.bus = net.bus.iloc[::-1]
    first, second = (
        estimator.estimate(each, readings, states=states).bus.set_index(["time", "bus"]).sort_index()
        for each in (net, shuffled)
    )
    assert first.index[first["vm_min_phase_pu"].isna()].tolist() == [(6, net.bus.index[-1]), (7, net.bus.index[-1])]
    pd.testing.assert_frame_equal(first, second, atol=1e-4)


@pytest.mark.slow
def test_the_command_lists_a_violation_and_an_overload_that_no_meter_reads(tmp_path, capsys):
    net = street()
    for bus in (7, 9, 10):
        pp.create_asymmetric_load(net, bus, p_b_mw=0.0068)
    pp.to_json(net, tmp_path / "grid.json")
    pp.runpp_3ph(net, numba=False)
    totals(net, [7, 9, 10]).to_csv(tmp_path / "readings.csv", index=False)
    estimate(tmp_path / "grid.json", tmp_path / "readings.csv", None, out := tmp_path / "out", rank_meters=False)
    bus, violations, overloads = (pd.read_csv(out / f"{name}.csv") for name in ("bus", "violations", "overloads"))
    assert bus["vm_low_pu"].min() > 0.9
    assert violations.query("probability > 0.5")["bus"].tolist() == np.flatnonzero(volts(net).min(1) < 0.9).tolist()
    assert overloads["index"].tolist() == net.res_line_3ph.query("loading_percent > 100").index.tolist() != []
    lowest = bus["vm_min_phase_pu"].min()
    assert lowest == pytest.approx(volts(net).min(), abs=2e-3)
    assert f"Lowest phase: {lowest:.3f} pu" in capsys.readouterr().out
    assert f"from {lowest:.3f} to" in json.loads((out / "verdict.json").read_text())["reason"]
    assert f"{lowest:.4f} pu</b>lowest voltage: bus 10 (No. 10); 95% interval" in (out / "estimate.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("as_stated", [True, False])
def test_the_european_feeder_works_as_it_comes(estimator, as_stated):
    feeder = unbalance.european(rng := np.random.default_rng(0), 8, as_stated)
    for meters in ("head currents", "house voltmeters", "smart meters"):
        result = estimator.estimate(
            pandapower.networks.ieee_european_lv_asymmetric(), unbalance.readings(feeder, meters, rng)
        )
        found = unbalance.score(result, feeder)
        assert min(found[f"{name}: covered"] for name in ("lowest", "highest", "loading")) > 0.85
        assert (result.certificate.verdict, len(result.findings)) == ("certified", 0)
        assert "vm_pu" not in result.rejected["quantity"].tolist()
