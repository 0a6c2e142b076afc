"""Readings on a mesh, and estimates that go back as VTU."""

import json
from pathlib import Path
from xml.etree import ElementTree

import meshio
import numpy as np
import pandas as pd
import pytest

import lightning_gtl as gtl
from lightning_gtl.cli.main import main
from lightning_gtl.data.mesh_fields import MeshFields
from lightning_gtl.data.mesh_graphs import on_mesh
from lightning_gtl.data.mesh_readings import readings_on
from lightning_gtl.data.mesh_tables import TableOptions
from tests.mesh_files import flow, plate, save, save_series, states
from tests.meshes import NARROW
from tests.support import fitted

POINTS, TRIANGLES = plate()
FIELDS = MeshFields(("U", "p"), (3, 1))
SENSORS = [3, 7, 24]
TRUTH = states(POINTS, [0, 1])
READ = np.where(np.isin(np.arange(25), SENSORS)[:, None], TRUTH, np.nan)


@pytest.fixture
def case(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return save(Path("case.vtu"), POINTS, TRIANGLES, flow(POINTS, 0))


def long_table():
    rows = [(time, node, *POINTS[node], *TRUTH[at, node]) for at, time in ((1, 10), (0, 9.5)) for node in SENSORS]
    return pd.DataFrame(rows, columns=["time", "node", "x", "y", "z", "U_x", "U_y", "U_z", "p"])


def saved(table, **options):
    table.to_csv("readings.csv", **{"index": False} | options)
    return "readings.csv"


def saved_fields():
    for at, values in enumerate(READ):
        save(Path(f"readings/t{9 + at}.vtu"), POINTS, TRIANGLES, {"p": values[:, 3], "U": values[:, :3]})
    return "readings"


PARAVIEW = {"node": "Point ID", "U_x": "U:0", "U_y": "U:1", "U_z": "U:2", "x": "Points:0", "y": "Points:1"}
DATES = {9.5: "2025-01-31 23:00", 10: "2025-02-01 00:00"}
DAYS = {9.5: "2025-01-31", 10: "2025-02-01"}
FORMS = {
    "numbers": lambda: saved(long_table().drop(columns=["x", "y", "z"]), index=True),
    "coordinates": lambda: saved(long_table().eval("x = x + 0.04").drop(columns="node").assign(sensor=1)),
    "ParaView's names": lambda: saved(long_table().rename(columns=PARAVIEW)),
    "units and commas": lambda: saved(long_table().rename(columns={"p": "P [Pa]", "U_x": "Ux"}), sep=";", decimal=","),
    "dates in a DataFrame": lambda: long_table().replace({"time": DATES}),
    "dates beside times": lambda: saved(long_table().assign(date=lambda rows: rows["time"].map(DAYS), time="12:00")),
    "npy": lambda: np.save("a.npy", READ) or "a.npy",
    "npz": lambda: np.savez("a.npz", READ) or "a.npz",
    "fields with NaN": saved_fields,
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_readings(case, form):
    found = readings_on(on_mesh(case, FIELDS), FORMS[form](), TableOptions())
    np.testing.assert_allclose(found.values, READ)


def test_readings_keep_the_times_of_their_series(case):
    def times(source):
        return readings_on(on_mesh(case, FIELDS), source, TableOptions()).times.tolist()

    assert times(save_series(Path("runs/a.pvd"), [25, 5])) == [0.5, 2.5]
    save_series(Path("runs/b.pvd"), [5, 25])
    assert times("runs") == [0, 1, 2, 3]
    with meshio.xdmf.TimeSeriesWriter("c.xdmf", "XML") as writer:
        writer.write_points_cells(POINTS, [("triangle", TRIANGLES)])
        for time in (7.5, 9):
            writer.write_data(time, flow(POINTS, 0))
    assert times("c.xdmf") == [7.5, 9]


def test_a_channel_may_be_unread_and_a_single_one_may_be_wide(case):
    found = readings_on(on_mesh(case, FIELDS), long_table()[["time", "node", "p"]], TableOptions())
    np.testing.assert_array_equal(found.values, READ * [np.nan, np.nan, np.nan, 1])
    assert found.times.tolist() == [9.5, 10]
    wide = saved(long_table().pivot(index="time", columns="node", values="p").replace(TRUTH[0, 7, 3], -999), index=True)
    found = readings_on(on_mesh(case, MeshFields(("T",), (1,))), wide, TableOptions(missing=[-999]))
    np.testing.assert_allclose(found.values, np.where(TRUTH[0, 7, 3] == READ, np.nan, READ)[..., 3:])
    found = readings_on(on_mesh(case, MeshFields()), saved(pd.DataFrame({24: [1, 2], 3: [5, 6]})), TableOptions())
    assert found.values[:, [3, 24], 0].tolist() == [[5, 1], [6, 2]]


def test_two_readings_at_a_node_are_averaged_with_a_warning(case):
    with pytest.warns(UserWarning, match="node 3 has several readings"):
        found = readings_on(on_mesh(case, FIELDS), pd.DataFrame({"node": [3, 3], "p": [1, 2]}), TableOptions())
    assert found.values[0, 3, 3] == 1.5


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("node,p\n25,1", "node in line 2 is '25', not a node's number from 0 to 24"),
        ("node,x,y,p\n1,0,0,1", "not the node at that row's coordinates"),
        ("x,y,p\n500,250,1", "line 2 lies outside the mesh"),
        ("x,p\n0.5,1", "or the coordinate y too"),
        ("node,pressure\n1,1", "a column for one or more of U_x, U_y, U_z, p"),
        ("node,U_1,U_2,U_3\n1,1,1,1", "U_3 is past the last component"),
        ("node,p\n1,inf", "not a finite number"),
        ("node,p\n1,", "no reading"),
        ("time,node,p\n0,1,1\n,2,1", "time in line 3 is empty"),
    ],
)
def test_a_faulty_table_is_refused_with_its_line(case, text, cause):
    Path("readings.csv").write_text(text)
    with pytest.raises(gtl.InputError, match=f"readings.csv: .*{cause}"):
        readings_on(on_mesh(case, FIELDS), "readings.csv", TableOptions())


def test_the_bundled_model_writes_a_series_on_the_users_own_cells(case, capsys):
    blocks = [("line", np.array([[0, 1], [1, 2]])), ("triangle", TRIANGLES)]
    x = POINTS[TRIANGLES].mean(1)[:, 0]
    for step in range(2):
        field = np.where(np.arange(32) % 2, np.nan, step + x)
        save(Path(f"now/{step}.vtu"), POINTS, blocks, None, {"T": [np.zeros(2), field]})
    assert main(["predict", "now/0.vtu", "now", "--out", "found"]) == 0
    files = [each.get("file") for each in ElementTree.parse("found/estimates.pvd").iter("DataSet")]
    assert files == ["estimates_0.vtu", "estimates_1.vtu"]
    written = meshio.read("found/estimates_1.vtu")
    value, low, high, read = (np.concatenate(written.cell_data[name]) for name in ("T", "T_low", "T_high", "read"))
    assert read.tolist() == [0, 0] + [1, 0] * 16
    assert np.isnan(value[:2]).all()
    assert ((low <= value) & (value <= high))[2:].all()
    assert np.abs(value[2:] - 1 - x).max() < 0.5 * x.std()
    assert json.loads(Path("found/certificate.json").read_text())["verdict"] in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["other.vtu", "--out", "found"], "other.vtu has other points than case.vtu"),
        (["short.npy", "--out", "found"], "with 25 points, not float64 of shape (24,)"),
        (["case.vtu", "--out", "found", "--raster", "1"], "--raster is for sensor networks"),
        ([".", "--out", "found"], "would be read as a part of"),
    ],
)
def test_the_command_refuses_and_writes_nothing(case, capsys, arguments, cause):
    save(Path("other.vtu"), 2 * POINTS, TRIANGLES, flow(POINTS, 0))
    np.save("short.npy", np.ones(24))
    assert main(["predict", "case.vtu", *arguments]) == 2
    assert cause in capsys.readouterr().err
    assert not Path("found").exists()


def test_python_writes_one_snapshot_to_the_named_file_and_never_over_the_mesh(case):
    readings = np.where(np.arange(25) % 2, np.nan, TRUTH[:1, :, 3])
    predictor, graph = gtl.Predictor.load(), gtl.Graph.from_mesh(case, "p")
    found = predictor.prepare(graph).predict(readings)
    assert found.to_vtu("out.vtu") == [Path("out.vtu")]
    np.testing.assert_array_equal(meshio.read("out.vtu").point_data["p"], found.values[0])
    with pytest.raises(gtl.InputError, match="would overwrite the mesh"):
        found.to_vtu(case)
    with pytest.raises(gtl.InputError, match="needs a prediction for the nodes of a mesh"):
        predictor.predict(graph.operator, readings).to_vtu("out.vtu")


def test_a_slow_planar_flow_gets_no_third_component_on_an_unseen_mesh(case):
    for design in range(4):
        points, triangles = plate(stretch=1 + design / 10)
        for seed in range(2):
            save(Path(f"designs/{design}_{seed}.vtu"), points, triangles, {"U": 1e-3 * flow(points, seed)["U"]})
    meters, module = gtl.Meters((0.3, 0.3), noise=(1e-5,)), gtl.DualPathModule(gtl.Architecture(**NARROW))
    fitted(module, gtl.GraphDataModule("designs", meters, validation=1, calibration=0), limit_val_batches=0)
    module.save_model("model")
    found = gtl.Predictor.load("model").predict(case, 1e-3 * READ[..., :3])
    assert np.abs(found.values[..., 2]).max() < 1e-4
