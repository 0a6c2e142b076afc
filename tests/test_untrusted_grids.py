"""Grid files that name code or stand for too much, and nets with lacking columns or idle settings."""

import copy
import json
import sys

import numpy as np
import openpyxl
import pandapower as pp
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
from pandapower.control import ConstControl, DiscreteTapControl
from pandapower.timeseries import DFData

import lightning_gtl as gtl
from lightning_gtl.domains.power.grid_files import load_net
from lightning_gtl.domains.power.idle_settings import idle_settings
from lightning_gtl.domains.power.mesh import check_mesh
from lightning_gtl.domains.power.pandapower_net import read_network
from lightning_gtl.io.limits import LIMITS
from tests.support import solved

NAMED = {"_module": "marker", "_class": "X", "_object": "{}"}


@pytest.fixture(scope="module")
def template():
    net = pp.create_empty_network()
    high, low, far, end = pp.create_buses(net, 4, [110, 20, 20, 20])
    pp.create_ext_grid(net, high)
    pp.create_transformer(net, high, low, "25 MVA 110/20 kV", tap_pos=2)
    pp.create_line(net, low, far, 2, "NA2XS2Y 1x95 RM/25 12/20 kV")
    pp.create_switch(net, far, end, "b")
    pp.create_load(net, end, 1.0)
    pp.create_sgen(net, far, 0.2)
    pp.create_shunt(net, far, 0.1)
    return net


@pytest.fixture
def net(template):
    return copy.deepcopy(template)


@pytest.fixture
def marker(tmp_path, monkeypatch):
    (tmp_path / "marker.py").write_text("from pandapower.io_utils import JSONSerializableClass as J\nclass X(J): ...")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("marker", None)


def table(text):
    return {"_module": "pandas.core.frame", "_class": "DataFrame", "_object": text, "orient": "split"}


CELL = json.dumps({"columns": ["object"], "index": [0], "data": [[NAMED]]})
CONTROL = {"_module": "pandapower.control.controller.const_control", "_class": "ConstControl"}


@pytest.mark.parametrize(
    "entry",
    [
        NAMED,
        NAMED | {"_class": "function", "_object": "X"},
        NAMED | {"_module": "pandapower.test.conftest"},
        {"_module": "numpy", "_class": "f2py", "_object": ""},
        table(CELL),
        table(CELL.replace("_module", r"\u005fmodule")),
        table(CELL.replace("_module", r"_mod\ud800ule")),
        table(CELL.replace("[0]", "[0,]")),
        table("/elsewhere/table.json"),
        CONTROL | {"_object": json.dumps({"data": [table(CELL)]})},
        CONTROL | {"_object": json.dumps({"data": NAMED})[:-1] + ", broken"},
        CONTROL | {"_object": '{"data": ' + json.dumps(NAMED) + ', "data": 1}'},
        {"_module": "pandapower.auxiliary", "_class": "pandapowerNet", "_object": json.dumps({"bus": NAMED})},
    ],
)
def test_a_json_file_imports_nothing(tmp_path, marker, entry):
    whole = {"_module": "pandapower.auxiliary", "_class": "pandapowerNet", "_object": {"extra": entry}}
    (tmp_path / "grid.json").write_text(json.dumps(whole))
    with pytest.raises(gtl.InputError, match=r"grid\.json is refused"):
        load_net(tmp_path / "grid.json")
    assert "marker" not in sys.modules


@pytest.mark.parametrize("column", ["object", "geo"])
def test_a_workbook_imports_nothing(tmp_path, marker, column):
    book = openpyxl.Workbook()
    book.active.title = "bus"
    for row in ([None, column], [0, json.dumps(NAMED)]):
        book.active.append(row)
    book.save(tmp_path / "grid.xlsx")
    with pytest.raises(gtl.InputError, match=r"names marker\.X"):
        load_net(tmp_path / "grid.xlsx")
    assert "marker" not in sys.modules


def test_pandapowers_own_controllers_open_and_so_does_a_module_that_the_user_names(tmp_path, marker, net, monkeypatch):
    ConstControl(net, "load", "p_mw", [0], "a", DFData(pd.DataFrame({"a": [1.0]})))
    DiscreteTapControl(net, 0, 0.99, 1.01)
    net.bus.loc[0, "name"] = "the _module of \\users"
    stored = json.loads(pp.to_json(net))
    stored["_object"]["extra"] = NAMED
    (tmp_path / "grid.json").write_text(json.dumps(stored))
    with monkeypatch.context() as environment:
        environment.setenv("LIGHTNING_GTL_IMPORT", "marker")
        assert len(load_net(tmp_path / "grid.json").controller) == 2
    # Now it has been imported.
    assert type(load_net(tmp_path / "grid.json").extra).__module__ == "marker"


def test_a_mat_file_is_measured_before_it_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setitem(LIMITS, "unpacked bytes", 10**6)
    scipy.io.savemat(tmp_path / "case.mat", {"a": np.zeros(10**5), "b": np.zeros(10**5)}, do_compression=True)
    with pytest.raises(gtl.InputError, match="unpacked bytes"):
        load_net(tmp_path / "case.mat")


def test_a_lattice_passes_and_a_random_mesh_of_its_size_does_not(net, monkeypatch):
    path, rng = sp.eye_array(70, k=1), np.random.default_rng(0)
    check_mesh(sp.csr_array(sp.kronsum(path, path)))
    buses = pp.create_buses(net, 4900, 20)
    tails, heads = np.r_[2, buses[:-1], rng.permutation(buses)], np.r_[buses, buses]
    pp.create_lines_from_parameters(net, tails, heads, 1, 0.1, 0.1, 0, 1)
    monkeypatch.setattr("lightning_gtl.domains.power.pandapower_net.splu", None)
    with pytest.raises(gtl.InputError, match="too densely meshed"):
        read_network(net)


def test_lacking_columns_get_pandapowers_defaults_and_a_note(net):
    whole = read_network(net)
    assert whole.notes == []
    kept = "bus$|^(vn|sn|vk|vkr)_|^(pfe_kw|i0_percent|length_km|[rxc]_.*_per_km|max_i_ka|element|et)$|^(tap|shift)_"
    for name, power in {"bus": [], "ext_grid": [], "line": [], "trafo": [], "switch": [], "load": ["p_mw"]}.items():
        net[name] = net[name][[*net[name].filter(regex=kept), *power]]
    net.sgen, net.shunt, net.gen = net.sgen[["bus", "p_mw"]], net.shunt[["bus", "q_mvar"]], pd.DataFrame()
    found = read_network(net)
    np.testing.assert_array_equal(found.grid.admittance.toarray(), whole.grid.admittance.toarray())
    np.testing.assert_array_equal(found.grid.descriptors(), whole.grid.descriptors())
    np.testing.assert_array_equal(found.line.rated_ka, whole.line.rated_ka)
    assert len(found.notes) == 8
    assert "the switch table lacks a column, and gets the default: closed = True, z_ohm = 0.0" in found.notes


def test_no_default_stands_in_for_a_rating_or_a_gap(net):
    net.line["g_us_per_km"], net.load["scaling"] = np.nan, "#N/A"
    with pytest.raises(gtl.InputError, match=r"line 0 has no g_us_per_km.*load 0 has text for scaling"):
        read_network(net)
    net.load = net.load.drop(columns="p_mw")
    with pytest.raises(gtl.InputError, match="load lacks the column p_mw, which has no default"):
        read_network(net)


@pytest.mark.parametrize(
    ("table", "changes", "setting", "other"),
    [
        ("trafo", {"tap_changer_type": None}, "tap_pos", 5),
        ("trafo", {"tap_changer_type": "ratio"}, "tap_pos", 5),
        ("trafo", {"tap_side": None}, "tap_pos", 5),
        ("trafo", {"tap_neutral": np.nan}, "tap_pos", 5),
        ("trafo", {"tap_step_percent": 0.0}, "tap_pos", 5),
        ("trafo", {}, "vector_group", "Dyn11"),
        ("trafo", {}, "id_characteristic_table", 3),
        ("line", {}, "temperature_degree_celsius", 80.0),
    ],
)
def test_a_setting_that_pandapower_ignores_gets_a_note(net, table, changes, setting, other):
    net[table] = net[table].assign(**changes)
    before = solved(net).res_bus.copy()
    net[table][setting] = other
    pd.testing.assert_frame_equal(solved(net).res_bus, before)
    (note,) = idle_settings(net)
    assert note.startswith(f"{setting} of {table} 0 has no effect")


def test_what_an_estimate_leaves_out_gets_a_note(net):
    DiscreteTapControl(net, 0, 0.99, 1.01)
    pp.create_gen(net, 2, 0.1, 1.02)
    pp.set_user_pf_options(net, distributed_slack=True)
    net.load["const_z_p_percent"], net.sgen["scaling"] = 50.0, 0.0
    words = ("scaling of sgen 0", "dependence of load 0", "vm_pu of gen 0", "controller 0", "distributed_slack")
    assert all(word in note for word, note in zip(words, read_network(net).notes, strict=True))
