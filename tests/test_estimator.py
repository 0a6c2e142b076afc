"""The bundled estimator on pandapower networks, against pandapower's own power flow."""

import copy

import numpy as np
import pandapower as pp
import pandapower.networks
import pandas as pd
import pytest
from pandapower.toolbox import nets_equal, reindex_buses

import lightning_gtl as gtl
from lightning_gtl.domains.power.feeders import generate_feeders
from lightning_gtl.domains.power.grid import QUANTITIES
from tests.support import awkward_net, exact_readings, feeder_readings, in_use, phasors, solved

LIVE = [50, 3, 41, 7, 8, 20, 21, 22, 9]
PRECISE = {"vm_pu_std": 1e-5, "va_degree_std": 1e-3, "p_mw_std": 1e-4, "q_mvar_std": 1e-4}


@pytest.fixture(scope="module")
def estimator():
    return gtl.Estimator.load()


@pytest.fixture(scope="module")
def net():
    return awkward_net()


@pytest.fixture(scope="module")
def truth(net):
    return in_use(net)


@pytest.fixture(scope="module")
def prepared(estimator, net):
    return estimator.prepare(net)


def error(result, truth):
    return np.nanmax(np.abs(phasors(result.bus) - phasors(truth.res_bus)))


def with_everything():
    net = awkward_net()
    pp.create_ext_grid(net, pp.create_bus(net, 20, index=60), vm_pu=1.04, va_degree=-176)
    pp.create_line(net, 60, 41, 9.0, "NA2XS2Y 1x95 RM/25 12/20 kV", index=60)
    pp.create_gen(net, 41, 0.5, vm_pu=1.04, min_q_mvar=-5, max_q_mvar=5)
    pp.create_storage(net, 9, -0.3, 1.0)
    pp.create_load(net, 3, 0.7, 0.1, scaling=0.5)
    return net


@pytest.mark.parametrize("build", [awkward_net, with_everything, pandapower.networks.create_cigre_network_lv])
def test_precise_readings_everywhere_give_pandapowers_state_and_flows(estimator, build):
    net = build()
    truth, untouched = in_use(net), copy.deepcopy(net)
    readings = exact_readings(truth, truth.res_bus.dropna().index).assign(**PRECISE)
    result = estimator.estimate(net, readings)
    assert nets_equal(net, untouched)
    assert result.rejected.empty
    assert result.bus["bus"].tolist() == net.bus.index.tolist()
    assert error(result, truth) < 3e-5
    np.testing.assert_allclose(
        result.bus[["p_mw", "q_mvar"]].dropna(), truth.res_bus.dropna()[["p_mw", "q_mvar"]], atol=3e-3
    )
    for name in ("line", "trafo"):
        table = getattr(result, name).drop(columns="time").set_index(name)
        table = table.drop(columns=table.filter(regex="name|ratio|_low_|_high_").columns)
        pd.testing.assert_frame_equal(
            table, truth[f"res_{name}"][table.columns].fillna(0), check_names=False, rtol=3e-3, atol=3e-3
        )


def test_a_sparse_estimate_is_a_power_flow_of_its_own_injections(estimator):
    net = awkward_net()
    pp.create_shunt(net, 7, q_mvar=-0.4)
    result = estimator.estimate(net, exact_readings(in_use(net), [3, 8]))
    bus = result.bus.set_index("bus")
    assert (bus.loc[[3, 41, 21], ["p_mw", "q_mvar"]] == 0).all(axis=None)
    assert bus.loc[[90, 91]].drop(columns="time").isna().all(axis=None)
    net.sgen["p_mw"], net.ext_grid["vm_pu"] = 0.0, bus.vm_pu[50]
    net.load[["p_mw", "q_mvar"]] = bus.loc[net.load.bus, ["p_mw", "q_mvar"]].fillna(0).to_numpy()
    assert error(result, solved(net)) < 1e-6
    np.testing.assert_allclose(result.line["loading_percent"], net.res_line["loading_percent"].fillna(0), atol=1e-3)


def test_labels_order_and_power_base_change_nothing(estimator, net, truth, prepared):
    other, labels = copy.deepcopy(net), dict(zip(net.bus.index, range(200, 100, -3), strict=False))
    reindex_buses(other, labels)
    other.bus, other.sn_mva = other.bus.iloc[::-1], 100
    readings = exact_readings(truth, [50, 8, 22])
    found = estimator.estimate(other, readings.assign(bus=readings["bus"].map(labels))).bus[::-1]
    np.testing.assert_allclose(phasors(found), phasors(prepared.estimate(readings).bus), atol=1e-6)


def test_solve_equals_estimate_and_a_snapshot_stands_alone(net, prepared):
    meters = [[50, 8], [7, 9, 22], [41], []]
    parts = [exact_readings(in_use(net, seed=time), buses, time) for time, buses in enumerate(meters)]
    values = np.stack([part.set_index("bus").reindex(net.bus.index)[list(QUANTITIES)] for part in parts])
    together = prepared.solve(values)
    np.testing.assert_allclose(together[:3].ravel(), phasors(prepared.estimate(pd.concat(parts[:3])).bus), atol=1e-12)
    np.testing.assert_array_equal(together[1:2], prepared.solve(values[1:2]))
    assert np.isnan(together[3]).all()
    np.testing.assert_array_equal(prepared.solve(np.ma.array(np.nan_to_num(values), mask=np.isnan(values))), together)
    with pytest.raises(gtl.InputError, match=r"\[snapshots, 11 buses, 4 quantities\], not \(11, 4\)"):
        prepared.solve(values[0])


def test_one_meter_in_a_fused_group_reads_its_own_bus(truth, prepared):
    result = prepared.estimate(exact_readings(truth, [22]))
    bus = result.bus.set_index("bus")
    assert result.rejected.empty
    assert bus.p_mw[22] == pytest.approx(truth.res_bus.p_mw[22], rel=0.02)
    assert 0.1 < bus.p_mw[20] < 0.8
    assert bus.vm_pu[20] == bus.vm_pu[21] == bus.vm_pu[22]


@pytest.mark.parametrize(
    ("element", "index", "side", "quantities"),
    [
        ("trafo", 4, "lv", ["p_mw", "q_mvar"]),
        ("line", 15, "from", ["p_mw"]),
        ("line", 15, "to", ["i_ka"]),
        ("trafo", 4, "hv", ["i_ka"]),
    ],
)
def test_a_branch_meter_is_followed(net, prepared, element, index, side, quantities):
    truth = in_use(net, level=0.9)
    columns = [name.replace("_", f"_{side}_") for name in quantities]
    flows = truth[f"res_{element}"].loc[index, columns].to_numpy()
    voltage = exact_readings(truth, [50])[["time", "bus", "vm_pu"]]
    branch = pd.DataFrame([{"time": "noon", element: index, "side": side, **dict(zip(quantities, flows, strict=True))}])
    without, result = prepared.estimate(voltage), prepared.estimate(pd.concat([voltage, branch]))
    assert result.rejected.empty
    np.testing.assert_allclose(
        getattr(result, element).set_index(element).loc[index, columns].astype(float), flows, rtol=0.03
    )
    assert error(result, truth) < 0.7 * error(without, truth)


def test_a_meters_stated_accuracy_sets_its_weight(truth, prepared):
    readings = exact_readings(truth, [3, 41])[["time", "bus", "vm_pu"]]
    readings["vm_pu"] += [0.002, -0.002]
    for trusted, std in enumerate([[1e-4, np.nan], [np.nan, 1e-4]]):
        bus = prepared.estimate(readings.assign(vm_pu_std=std)).bus.set_index("bus").loc[readings["bus"][trusted]]
        assert bus.vm_pu == pytest.approx(readings["vm_pu"][trusted], abs=1e-4)
        assert bus.vm_high_pu - bus.vm_low_pu < 0.001


@pytest.mark.parametrize(
    ("bus", "quantity", "fault", "reason"),
    [
        (8, "vm_pu", lambda value: 0, "no live bus has such a voltage"),
        (8, "vm_pu", lambda value: value + 0.03, "disagrees"),
        (8, "va_degree", lambda value: np.inf, "no live bus has such a voltage"),
        (9, "p_mw", lambda value: -value, "flipped"),
        (50, "p_mw", lambda value: -value, "flipped"),
        (9, "q_mvar", lambda value: 1000 * value, "wrong unit"),
        (41, "p_mw", lambda value: 0.5, "no load, generator or slack"),
    ],
)
def test_a_gross_error_is_listed_and_costs_no_more_than_a_gap(truth, prepared, bus, quantity, fault, reason):
    readings = exact_readings(truth, [50, 41, 7, 8, 9]).set_index("bus")
    value = readings.loc[bus, quantity] = fault(readings.loc[bus, quantity])
    result = prepared.estimate(readings)
    ((*found, why),) = result.rejected.to_numpy().tolist()
    assert found == ["noon", bus, quantity, value]
    assert reason in why
    readings.loc[bus, quantity] = np.nan
    np.testing.assert_allclose(phasors(result.bus), phasors(prepared.estimate(readings).bus), atol=5e-5)


def test_readings_on_dead_elements_are_listed(truth, prepared):
    dead = pd.DataFrame(
        {"time": "noon", "bus": [90, None], "line": [None, 2], "side": [None, "to"], "p_mw": [1.0, 2.0]}
    )
    rejected = prepared.estimate(pd.concat([exact_readings(truth, [8]), dead])).rejected
    assert rejected[["quantity", "value"]].to_numpy().tolist() == [["p_mw", 1], ["p_mw", 2]]
    assert (rejected["bus"][0], rejected["line"][1], rejected["side"][1]) == (90, 2, "to")
    assert rejected["reason"].str.contains("out of service").all()


def test_a_dead_element_whose_meter_shows_life_is_refused(truth, prepared):
    for place, value in [({"bus": 90}, "vm_pu"), ({"line": 2, "side": "to"}, "p_mw")]:
        for reading, verdict in [(1.0, "refused"), (0.0, "certified")]:
            extra = pd.DataFrame([{"time": "noon", **place, value: reading}])
            certificate = prepared.estimate(pd.concat([exact_readings(truth, [8]), extra])).certificate
            assert certificate.verdict == verdict
            assert ("{} {} is dead".format(*next(iter(place.items()))) in certificate.reason) == (verdict == "refused")


@pytest.mark.parametrize("column", ["scaling", "p_mw"])
def test_a_generator_that_the_net_has_at_zero_may_still_feed(estimator, column):
    night, sunny = awkward_net(), in_use(awkward_net(), level=0.1)
    night.sgen[column] = 0.0
    result = estimator.estimate(night, exact_readings(sunny, [50, 8]))
    assert result.rejected.empty
    assert result.bus.set_index("bus").p_mw[8] == pytest.approx(sunny.res_bus.p_mw[8], rel=0.02)


def test_a_grid_without_ratings_gets_an_estimate_with_wider_intervals(estimator):
    net = pandapower.networks.case33bw()
    truth, unrated = in_use(net), copy.deepcopy(net)
    unrated.load[["p_mw", "q_mvar"]] = 0.0
    pp.create_sgen(unrated, 9, 0.005)
    results = [estimator.estimate(each, exact_readings(truth, [0, 5, 17, 30])) for each in (net, unrated)]
    rated_width, unrated_width = ((each.bus["vm_high_pu"] - each.bus["vm_low_pu"]).mean() for each in results)
    assert unrated_width > rated_width
    assert error(results[1], truth) < 0.01
    unrated.load.drop(unrated.load.index, inplace=True)
    assert error(estimator.estimate(unrated, exact_readings(truth, [0, 5, 17, 30])), truth) < 0.01


def test_unseen_feeders_are_certified_and_systematic_faults_are_refused(estimator):
    holds, covered = [], []
    for feeder in generate_feeders(8, 32, gtl.FeederFamily(), seed=4):
        prepared, readings = estimator.prepare(feeder.to_pandapower()), feeder_readings(feeder)
        result, true = prepared.estimate(readings), feeder.voltage.ravel()
        rmse = np.sqrt(np.mean(np.abs(phasors(result.bus) - true) ** 2))
        assert rmse < 0.004
        holds.append(result.certificate.verdict == "certified" and rmse <= result.certificate.bound_pu < 4 * rmse)
        covered.append(pd.Series(np.abs(true)).between(result.bus["vm_low_pu"], result.bus["vm_high_pu"]).mean())
        flipped = readings.assign(p_mw=-readings["p_mw"], q_mvar=-readings["q_mvar"])
        with pytest.warns(UserWarning, match="signs reversed"):
            assert prepared.estimate(flipped).certificate.verdict == "refused"
    assert sum(holds) >= 6
    assert 0.9 < np.mean(covered) < 0.995


def test_violations_follow_the_nets_limits(estimator, net, truth, prepared):
    readings = exact_readings(truth, [50, 8])
    bus, limited = prepared.estimate(readings).bus.set_index("bus"), copy.deepcopy(net)
    assert prepared.estimate(readings).violations.empty
    pinned = pandapower.networks.case33bw()
    assert estimator.estimate(pinned, exact_readings(in_use(pinned, 0.3), [0, 17])).violations.empty
    limited.bus["min_vm_pu"], limited.bus["max_vm_pu"] = pd.Series({7: bus.vm_pu[7]}), pd.Series({9: bus.vm_low_pu[9]})
    found = estimator.estimate(limited, readings).violations
    assert found["bus"].tolist() == [7, 9]
    np.testing.assert_allclose(found[["limit_pu", "probability"]], [[bus.vm_pu[7], 0.5], [bus.vm_low_pu[9], 0.975]])


def test_a_snapshot_is_written_into_the_net(net, truth, prepared):
    result = prepared.estimate(
        pd.concat([exact_readings(truth, LIVE), exact_readings(in_use(net, 0.1), LIVE, "night")])
    )
    target = copy.deepcopy(net)
    result.write_to(target, "noon")
    np.testing.assert_allclose(target.res_bus_est.vm_pu, truth.res_bus.vm_pu, atol=1e-3)
    np.testing.assert_allclose(target.res_trafo_est.loading_percent, truth.res_trafo.loading_percent, rtol=0.02)
    assert target.res_line_est.index.equals(net.line.index)
    with pytest.raises(gtl.InputError, match="noon, night"):
        result.write_to(target)
    with pytest.raises(gtl.InputError, match="not that of the grid"):
        result.write_to(pandapower.networks.case9(), "noon")


def test_the_best_place_for_a_meter_is_the_large_unmetered_load(estimator):
    net = pandapower.networks.case33bw()
    net.load.loc[net.load.bus == 15, ["p_mw", "q_mvar"]] *= 12
    ranking = estimator.prepare(net).rank_meters(exact_readings(in_use(net, 0.4), [0, 20, 24, 31]))
    assert ranking["bus"][0] == 15
    assert set(ranking["bus"]) == set(net.bus.index) - {0, 20, 24, 31}


def test_an_unusable_snapshot_and_an_unknown_bus_are_named_and_cost_nothing_else(truth, prepared):
    good = exact_readings(truth, [50, 8])
    lost = pd.DataFrame({"time": ["night", "noon"], "bus": [8, 404], "vm_pu": [0.0, 1.0]})
    with pytest.warns(UserWarning, match="unknown bus 404|no reading can be used at night"):
        result = prepared.estimate(pd.concat([good, lost]))
    assert result.rejected[["time", "bus", "value"]].to_numpy().tolist() == [["noon", 404, 1], ["night", 8, 0]]
    assert len(result.notes) == 3
    np.testing.assert_array_equal(phasors(result.bus), [*phasors(prepared.estimate(good).bus), *[np.nan] * 11])


def test_a_quantity_that_mostly_fails_is_named(truth, prepared):
    readings = exact_readings(truth, [50, 3, 7, 8, 9])
    with pytest.warns(UserWarning, match="readings of va_degree: check its unit"):
        # In hundredths of a degree, less whole turns. No reference that the meters share explains these.
        prepared.estimate(readings.assign(va_degree=100 * readings["va_degree"] % 360))


def test_one_snapshot_in_the_wrong_sign_names_the_option_that_mends_it(truth, prepared):
    readings = exact_readings(truth, [50, 7, 9, 20])
    turned = readings.assign(p_mw=-readings["p_mw"], q_mvar=-readings["q_mvar"])
    with pytest.warns(UserWarning, match="signs reversed.*generation_positive"):
        assert prepared.estimate(turned).certificate.verdict == "refused"
    pd.testing.assert_frame_equal(
        prepared.estimate(turned, generation_positive=True).bus, prepared.estimate(readings).bus
    )
