"""Readings of single phases on an unbalanced street, which pandapower's three-phase power flow solves."""

import numpy as np
import pandapower as pp
import pandas as pd
import pytest

import lightning_gtl as gtl
from lightning_gtl.domains.power.unbalance import unbalance_std
from lightning_gtl.report.grid_page import render_estimate

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
HOUSES, SNAPSHOTS, PHASES = np.arange(2, 11), 16, {"L1": "a", "L2": "b", "L3": "c"}


def street():
    """Nine houses along one cable, which take the three phases in turn."""
    net = pp.create_empty_network()
    pp.create_buses(net, 11, [10] + [0.4] * 10, name=["Grid", "Busbar", *(f"No. {bus}" for bus in HOUSES)])
    pp.create_ext_grid(net, 0, s_sc_max_mva=5000, rx_max=0.1, x0x_max=1, r0x0_max=0.1)
    pp.create_transformer(net, 0, 1, "0.4 MVA 10/0.4 kV")
    zero_sequence = {"vk0_percent": 4, "vkr0_percent": 1.3, "mag0_percent": 100, "mag0_rx": 0, "si0_hv_partial": 0.9}
    net.trafo = net.trafo.assign(vector_group="Dyn", **zero_sequence)
    names = ["<b>Main</b>", *[None] * 8]
    pp.create_lines_from_parameters(net, HOUSES - 1, HOUSES, 0.06, 0.44, 0.08, 0, 0.08, name=names)
    net.line = net.line.assign(r0_ohm_per_km=1.6, x0_ohm_per_km=0.3, c0_nf_per_km=0.0)
    return net


@pytest.fixture(scope="module")
def prepared():
    net = street()
    pp.create_loads(net, HOUSES, 0.006, 0.0)
    return gtl.Estimator.load().prepare(net)


@pytest.fixture(scope="module")
def field():
    """By snapshot, the results of the buses and of the first line. The houses on L2 charge cars."""
    net, rng, buses, heads = street(), np.random.default_rng(3), [], []
    for bus in HOUSES:
        pp.create_asymmetric_load(net, bus)
    for _ in range(SNAPSHOTS):
        megawatts = np.tile([1.0, 7.0, 1.5], 3) * rng.uniform(0.7, 1.2, 9) / 1000
        net.asymmetric_load[["p_a_mw", "p_b_mw", "p_c_mw"]] = megawatts[:, None] * np.tile(np.eye(3), (3, 1))
        pp.runpp_3ph(net, numba=False)
        buses.append(net.res_bus_3ph.copy())
        heads.append(net.res_line_3ph.loc[0].copy())
    return pd.concat(buses, keys=range(SNAPSHOTS)), pd.DataFrame(heads).reset_index(drop=True)


def volts(field, bus, phases=PHASES):
    read = field[0].xs(bus, level=1)
    rows = [
        pd.DataFrame({"time": read.index, "bus": bus, "phase": phase, "value": read[f"vm_{PHASES[phase]}_pu"]})
        for phase in phases
    ]
    return pd.concat(rows).assign(quantity="vm_pu")


def flows(field, quantities, phases=PHASES):
    head, rows = field[1], []
    for quantity in quantities:
        for phase in phases:
            value = head[quantity.replace("_", f"_{PHASES[phase]}_from_")]
            rows.append(pd.DataFrame({"time": head.index, "phase": phase, "quantity": quantity, "value": value}))
    return pd.concat(rows).assign(line=0, side="from")


@pytest.mark.parametrize(
    ("quantities", "phases"), [(["i_ka"], PHASES), (["p_mw", "q_mvar"], PHASES), (["i_ka"], ["L2"])]
)
def test_an_overload_on_one_phase_is_listed(prepared, field, quantities, phases):
    result = prepared.estimate(pd.concat([volts(field, 1), flows(field, quantities, phases)]))
    true, overloads = 100 * field[1]["i_b_from_ka"] / 0.08, result.overloads.query("phase != ''")
    assert result.line["loading_percent"].max() < 80
    assert set(zip(overloads["index"], overloads["phase"], overloads["name"], strict=True)) == {
        (0, "L2", "<b>Main</b>")
    }
    assert overloads["time"][overloads["probability"] > 0.5].tolist() == true.index[true > 100].tolist()
    np.testing.assert_allclose(overloads["loading_percent"], true[overloads["time"]], rtol=1e-3)
    assert any(f"{true.max():.0f}%: L2 of line 0" in note for note in result.notes)


def test_a_transformers_phase_is_listed_where_only_currents_are_read(prepared):
    amperes = {"I_L1 [A]": [100, 100], "I_L2 [A]": [120, 90], "I_L3 [A]": [700, 110]}
    times = pd.date_range("2026-01-05", periods=2, freq="h", tz="UTC")
    result = prepared.estimate(pd.DataFrame({"time": times, "trafo": 0, "side": "lv"} | amperes))
    (row,) = result.overloads.query("phase != ''").itertuples(index=False)
    assert row[:3] == (times[0], "trafo", 0)
    assert (row.phase, row.loading_percent) == ("L3", pytest.approx(70 * np.sqrt(3)))


def test_a_low_phase_is_listed_and_shown_although_the_mean_is_within_limits(prepared, field):
    result = prepared.estimate(pd.concat([volts(field, 1), volts(field, 10), flows(field, ["i_ka"])]))
    true, violations = field[0].xs(10, level=1)["vm_b_pu"], result.violations.query("phase != ''")
    assert set(zip(violations["bus"], violations["phase"], strict=True)) == {(10, "L2")}
    assert violations["time"][violations["probability"] > 0.5].tolist() == true.index[true < 0.9].tolist()
    assert "balanced voltages, not on any one phase" in result.certificate.reason
    page = render_estimate(result, None)
    assert f"{true.min():.4f} pu</b>lowest voltage: bus 10 (No. 10), as read on L2, at {true.idxmin()}" in page
    assert "highest branch loading: line 0 (&lt;b&gt;Main&lt;/b&gt;), as read on L2" in page
    assert "<b>Main" not in page


def test_a_blown_fuse_is_a_violation_but_blank_phases_and_error_codes_are_none(prepared):
    read = {1: [1.0, 1.0, 1.0], 4: [0.99, 0.0, 0.99], 6: [0.98, 0.0, 0.0], 8: [0.98, 0.98, 99.0]}
    rows = [(bus, phase, value) for bus, own in read.items() for phase, value in zip(PHASES, own, strict=True)]
    result = prepared.estimate(pd.DataFrame(rows, columns=["bus", "phase", "vm_pu"]))
    assert result.violations[["bus", "phase", "vm_pu"]].to_numpy().tolist() == [[4, "L2", 0.0]]


@pytest.mark.parametrize("in_turn", [True, False], ids=["each on its own phase", "all on the loaded phase"])
def test_single_phase_voltmeters_are_not_blamed(prepared, field, in_turn):
    meters = [volts(field, bus, [f"L{(bus - 2) % 3 + 1}" if in_turn else "L2"]) for bus in HOUSES]
    result = prepared.estimate(pd.concat([volts(field, 1), flows(field, ["p_mw", "q_mvar"]), *meters]))
    mean = field[0][["vm_a_pu", "vm_b_pu", "vm_c_pu"]].mean(axis=1).to_numpy()
    assert result.rejected.empty
    assert result.findings.empty
    assert np.sqrt(np.mean((result.bus["vm_pu"] - mean) ** 2)) < result.certificate.bound_pu


def test_the_spread_of_the_unbalance_is_that_of_houses_on_random_phases(prepared):
    grid = prepared.bound.net
    spread = [unbalance_std(grid, np.array([bus]), np.array(["L1"]))[0] for bus in (0, 1, 5, 10)]
    assert spread[0] < 1e-5
    assert (np.diff(spread) > 0).all()
    net, rng, departures = street(), np.random.default_rng(0), []
    for bus in HOUSES:
        pp.create_asymmetric_load(net, bus)
    for _ in range(12):
        net.asymmetric_load[["p_a_mw", "p_b_mw", "p_c_mw"]] = 0.4 * 0.006 * np.eye(3)[rng.integers(3, size=9)]
        pp.runpp_3ph(net, numba=False)
        departures.append(net.res_bus_3ph.loc[10, ["vm_a_pu", "vm_b_pu", "vm_c_pu"]].var(ddof=0))
    assert spread[-1] == pytest.approx(np.sqrt(np.mean(departures)), rel=0.3)
