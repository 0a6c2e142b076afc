"""Grid files and awkward networks, against pandapower's power flow and known values."""

import copy
import itertools
import json
import pickle

import numpy as np
import openpyxl
import pandapower as pp
import pandapower.networks
import pandas as pd
import pytest
import scipy.io
from pandapower.toolbox import reindex_buses

import lightning_gtl as gtl
from lightning_gtl.domains.power.grid_files import load_net
from lightning_gtl.io.limits import LIMITS
from tests.support import awkward_net, exact_readings, in_use, phasors, solved

RADIAL = """function mpc = feeder
% Ohms and kW; it's converted below.
mpc.version = '2';
mpc.baseMVA = 10;
mpc.bus = [ %% bus type Pd Qd ...
    1 3 0 0 0 0 1 1 0 12.5 1 1 1;
    7 1 2000 0 0 0 1 1 0 12.5 1 1.1 0.9
];
mpc.gen = [1, 0, 0, 10, -10, 1, 100, 1, 10, 0];
mpc.branch = [1 7 3 4 0 0 0 0 0 0 1 -360 360];
mpc.bus_name = {'Head; 50%'; 'King''s Road'};
[PQ, PV, REF, NONE, BUS_I, BUS_TYPE, PD, QD, GS, BS, BUS_AREA, VM, ...
    VA, BASE_KV] = idx_bus;
[F_BUS, T_BUS, BR_R, BR_X] = idx_brch;
volts = mpc.bus(1, BASE_KV) * 1e3;  % in V
mpc.branch(:, [BR_R BR_X]) = mpc.branch(:, [BR_R BR_X]) / (volts^2 / (mpc.baseMVA * 1e6));
mpc.bus(:, [PD, QD]) = mpc.bus(:, [PD, QD]) / 1e3;
mpc.bus(:, QD) = mpc.bus(:, PD) * sin(acos(0.8));
mpc.bus(:, PD) = mpc.bus(:, PD) * 0.8;
"""


@pytest.fixture(scope="module")
def estimator():
    return gtl.Estimator.load()


@pytest.fixture(scope="module")
def original():
    return awkward_net()


@pytest.fixture
def net(original):
    return copy.deepcopy(original)


@pytest.fixture(scope="module")
def readings(original):
    return exact_readings(in_use(original), [50, 8, 22])


@pytest.fixture(scope="module")
def prepared(estimator, original):
    return estimator.prepare(original)


def voltages(result):
    return phasors(result.bus.sort_values("bus"))


def test_json_and_excel_give_the_nets_own_answer_from_its_own_measurements(estimator, net, prepared, tmp_path):
    rows = pd.DataFrame({"bus": [8], "vm_pu": 1.03, "vm_pu_std": 0.001})
    pp.create_measurement(net, "v", "bus", 1.03, 0.001, 8)
    (tmp_path / "grid.json").write_text(pp.to_json(net), encoding="utf-16")
    pp.to_excel(net, str(tmp_path / "grid.xlsx"))
    book = openpyxl.load_workbook(tmp_path / "grid.xlsx")
    for cell in itertools.chain(*book["line"]):
        cell.value = "false " if cell.value is False else " Length_km" if cell.value == "length_km" else cell.value
    book["bus"].insert_rows(4)
    book.save(tmp_path / "edited.xlsx")
    for name in ("grid.json", "grid.xlsx", "edited.xlsx"):
        found = estimator.estimate(tmp_path / name)
        np.testing.assert_allclose(voltages(found), voltages(prepared.estimate(rows)), atol=1e-9)
    with pytest.raises(gtl.InputError, match="measurement table is empty"):
        prepared.estimate()


def test_json_of_pandapower_2(estimator, net, readings, prepared, tmp_path):
    old = copy.deepcopy(net)
    old.version = old.format_version = "2.4.0"
    old.trafo = old.trafo.drop(columns=["tap_changer_type", "tap_dependency_table"], errors="ignore")
    old.trafo["tap_phase_shifter"] = False
    old.load = old.load.drop(columns=old.load.filter(like="const_")).assign(const_z_percent=0.0, const_i_percent=0.0)
    old.bus, old["bus_geodata"] = old.bus.drop(columns="geo"), pd.DataFrame({"x": 1.0, "y": 2.0}, old.bus.index)
    pp.to_json(old, str(tmp_path / "old.json"))
    found = estimator.estimate(tmp_path / "old.json", readings)
    np.testing.assert_allclose(voltages(found), voltages(prepared.estimate(readings)), atol=1e-9)


def test_no_file_runs_code(estimator, tmp_path):
    (tmp_path / "grid.json").write_bytes(pickle.dumps({"bus": 1}))
    with pytest.raises(gtl.InputError, match="pickle"):
        estimator.prepare(tmp_path / "grid.json")
    marker = tmp_path / "made"
    (tmp_path / "grid.json").write_text(json.dumps({"_module": "os", "_class": "mkdir", "_object": str(marker)}))
    with pytest.raises(gtl.InputError, match="not allowed"):
        estimator.prepare(tmp_path / "grid.json")
    assert not marker.exists()


def test_a_radial_case_gets_its_conversion_and_keeps_its_bus_numbers(estimator, tmp_path):
    (tmp_path / "feeder.m").write_text(RADIAL, newline="\r\n")
    # One load of 1.6 MW and 1.2 Mvar behind 3 + 4j ohms has a closed form.
    half = 12.5**2 / 2 - (1.6 * 3 + 1.2 * 4)
    expected = np.sqrt(half + np.sqrt(half**2 - (2 * 5) ** 2)) / 12.5
    assert solved(load_net(tmp_path / "feeder.m")).res_bus.vm_pu[7] == pytest.approx(expected, abs=1e-9)
    rows = pd.DataFrame({"bus": ["1", "King's Road"], "vm_pu": [1, None], "p_mw": [None, 1.6], "q_mvar": [None, 1.2]})
    bus = estimator.estimate(tmp_path / "feeder.m", rows).bus
    assert bus["bus"].tolist() == [1, 7]
    assert bus["vm_pu"][1] == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (RADIAL + "mpc = scale_load(2, mpc);", "cannot be applied, 'mpc = scale_load"),
        (RADIAL + "if 0\nmpc.bus(:, PD) = 0;\nend", "cannot be applied, 'if 0'"),
        (RADIAL + "mpc.note = 1, mpc.baseMVA = 5", "cannot be applied, 'mpc.note"),
        (RADIAL.replace("1.1 0.9", "1.1"), "cannot be applied, 'mpc.bus = "),
        (RADIAL.replace("[1 7 3", "[1 8 3"), "mpc.branch names a bus that does not exist in row 1"),
        (RADIAL.partition("[PQ")[0], "are they in kW"),
        ("function mpc = empty", "needs a table mpc.bus"),
    ],
    ids=range(7),
)
def test_a_case_that_cannot_be_read_faithfully_is_refused(estimator, tmp_path, text, cause):
    (tmp_path / "case.m").write_text(text)
    with pytest.raises(gtl.InputError, match=cause):
        estimator.prepare(tmp_path / "case.m")


def test_a_mat_case_with_taps_shifts_and_charging_obeys_matpowers_branch_model(tmp_path):
    bus = np.zeros((4, 13))
    bus[:, [0, 1, 2, 3, 5, 9]] = [
        [1, 3, 0, 0, 0, 20],
        [2, 1, 3, 1, 0, 110],
        [3, 1, 2, 1, 0.5, 110],
        [4, 1, 1, 0, 0, 10],
    ]
    rows = [[1, 2, 0.01, 0.1, 0.02, 30, 0.97, 5, 1], [2, 3, 0.02, 0.05, 0.03, 0, 0, 0, 1]]
    rows += [[3, 4, 0.01, 0.2, 0.01, 0, 1.04, -3, 1], [1, 4, 0.01, 0.1, 0.05, 0, 0, 0, 0]]
    branch = np.insert(rows, [6, 6], 0, axis=1)
    case = {"baseMVA": 10, "bus": bus, "branch": branch, "gen": [[1, 0, 0, 9, -9, 1.02, 10, 1, 9, 0]]}
    scipy.io.savemat(tmp_path / "case.mat", {"mpc": case})
    voltage = phasors(solved(load_net(tmp_path / "case.mat")).res_bus)
    current = 1j * bus[:, 5] / 10 * voltage
    for tail, head, r, x, b, _, tap, shift, _ in rows[:3]:
        ratio = (tap or 1) * np.exp(1j * np.deg2rad(shift))
        near, far = voltage[tail - 1] / ratio, voltage[head - 1]
        current[tail - 1] += ((near - far) / (r + 1j * x) + 0.5j * b * near) / ratio.conjugate()
        current[head - 1] += (far - near) / (r + 1j * x) + 0.5j * b * far
    np.testing.assert_allclose(-10 * (voltage * current.conj())[1:], (bus[:, 2] + 1j * bus[:, 3])[1:], atol=1e-7)


def with_rare_elements():
    net = awkward_net()
    middle, low, far = pp.create_buses(net, 3, [20, 10, 10])
    pp.create_transformer3w(net, 50, middle, low, "63/25/38 MVA 110/20/10 kV", tap_pos=2)
    pp.create_impedance(net, low, far, 0.01, 0.03, 10, rtf_pu=0.012)
    pp.create_load(net, middle, 6, 2)
    pp.create_ward(net, far, 3, 1, 0.5, -0.4)
    pp.create_xward(net, 41, 0.5, 0.1, 0.1, 0.1, 1, 12, 1.03)
    pp.create_asymmetric_load(net, low, 0.5, 0.2, 0.3)
    return net


@pytest.mark.parametrize(
    "build",
    [
        with_rare_elements,
        pandapower.networks.create_kerber_landnetz_freileitung_1,
        pandapower.networks.simple_mv_open_ring_net,
        pandapower.networks.example_simple,
    ],
)
def test_precise_voltages_give_pandapowers_flows(estimator, build):
    net = build()
    truth = in_use(net)
    rows = exact_readings(truth, truth.res_bus.dropna().index)[["bus", "vm_pu", "va_degree"]]
    result = estimator.estimate(net, rows.assign(vm_pu_std=1e-6, va_degree_std=1e-4))
    assert result.rejected.empty
    np.testing.assert_allclose(phasors(result.bus), phasors(truth.res_bus), atol=1e-5)
    flows = truth.res_line["p_from_mw"].fillna(0)
    np.testing.assert_allclose(result.line["p_from_mw"], flows, atol=0.01 * flows.abs().max())


def test_huge_labels_scaling_and_idle_elements_change_nothing(estimator, net, readings, prepared):
    other = copy.deepcopy(net)
    other.load[["p_mw", "q_mvar"]] *= 4
    other.load["scaling"] = 0.25
    pp.create_sgen(other, 41, 9.0, in_service=False)
    pp.create_shunt(other, 41, 2.0, in_service=False)
    labels = {bus: 10**12 + bus for bus in net.bus.index}
    reindex_buses(other, labels)
    found = estimator.estimate(other, readings.assign(bus=readings["bus"].map(labels)))
    np.testing.assert_allclose(voltages(found), voltages(prepared.estimate(readings)), atol=1e-9)
    assert found.notes[0].startswith(f"bus {labels[90]}, {labels[91]} is out of service or cut off")


def test_a_change_of_taps_and_switches_is_seen(estimator, net):
    for tap, closed in [(-2, True), (6, False)]:
        net.trafo["tap_pos"], net.switch.loc[1, "closed"] = tap, closed
        truth = in_use(net)
        found = estimator.estimate(net, exact_readings(truth, [50, 7, 20]))
        np.testing.assert_allclose(phasors(found.bus), phasors(truth.res_bus), atol=4e-3)


def test_a_grid_that_diverges_at_its_ratings(estimator):
    net = pandapower.networks.case33bw()
    truth = in_use(net, level=1.0)
    net.load[["p_mw", "q_mvar"]] *= 8
    with pytest.raises(pp.LoadflowNotConverged):
        solved(net)
    found = estimator.estimate(net, exact_readings(truth, [0, 5, 12, 17, 24, 31]))
    np.testing.assert_allclose(phasors(found.bus), phasors(truth.res_bus), atol=0.01)


def test_lines_without_reactance_or_nearly_without_impedance(estimator, net):
    nets = [copy.deepcopy(net), copy.deepcopy(net)]
    for own, (ohms, length) in zip(nets, [(0, 1e-7), (1e-4, 1e-3)], strict=True):
        own.line.loc[11, "x_ohm_per_km"], own.line.loc[10, "length_km"] = ohms, length
    truth = in_use(nets[1])
    found = estimator.estimate(nets[0], exact_readings(truth, [50, 7, 8, 9, 20, 22]))
    np.testing.assert_allclose(phasors(found.bus), phasors(truth.res_bus), atol=1e-3)


def test_a_transformer_between_the_wrong_voltages_is_refused(estimator, net):
    net.trafo["vn_lv_kv"] = 0.4
    with pytest.raises(gtl.InputError, match=r"bus 3, 41, 7 and 5 more is at 0\.021 pu"):
        estimator.prepare(net)


def test_a_faulty_grid_gets_one_error_with_every_fault(estimator, net):
    net.line.loc[[10, 12], "length_km"], net.line.loc[11, "r_ohm_per_km"] = 0, np.nan
    net.trafo["vk_percent"], net.bus.loc[50, "in_service"], net.load["in_service"] = 0.0, False, False
    pp.create_dcline(net, 7, 9, 0.1, 0, 0, 1, 1)
    faults = "dcline 0 cannot.*line 11 has no r_ohm.*line 10, 12 has zero impedance"
    with pytest.raises(gtl.InputError, match=faults + ".*trafo 4 has zero impedance.*no slack"):
        estimator.prepare(net)


def test_too_many_buses_are_refused(estimator, net, monkeypatch):
    monkeypatch.setitem(LIMITS, "buses", 10)
    with pytest.raises(gtl.InputError, match="11 buses, past the limit of 10"):
        estimator.prepare(net)
