"""``rank_sensors`` and its command, on fields whose best sensors are known."""

from pathlib import Path

import meshio
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch

import lightning_gtl as gtl
from lightning_gtl.cli.main import main
from tests.mesh_files import plate, save

NODES = 60
PATH = sp.csr_array(np.eye(NODES, k=1) + np.eye(NODES, k=-1))
LINE = np.arange(NODES, dtype=float)[:, None]
IDS = ["007", "<b>x", "=1+1", *(f"s{at}" for at in range(3, NODES))]


@pytest.fixture(scope="module")
def predictor():
    return gtl.Predictor.load()


def bumps(snapshots=400, seed=0):
    """Independent bumps of falling heights, at nodes 50, 10 and 30."""
    rng, shapes = np.random.default_rng(seed), np.exp(-(((LINE - [50, 10, 30]) / 3) ** 2)) * [3, 2, 1]
    return 100 + rng.standard_normal((snapshots, 3)) @ shapes.T + 0.05 * rng.standard_normal((snapshots, NODES))


def error_with(sensors, seen, unseen):
    """Of least squares from the sensors to all nodes."""
    before, after = seen - seen.mean(0), unseen - seen.mean(0)
    weights = np.linalg.lstsq(before[:, sensors], before, rcond=None)[0]
    return np.sqrt(np.mean((after[:, sensors] @ weights - after) ** 2))


def test_sensors_stand_on_the_bumps_and_gain_what_they_promise(predictor):
    table = predictor.rank_sensors(PATH, 3, history=bumps(), positions=LINE)
    assert np.abs(table["node"] - [50, 10, 30]).max() <= 1
    errors = np.array([error_with(table["node"][:count], bumps(), bumps(4000, 1)) for count in range(4)])
    np.testing.assert_allclose(table["error_left"], errors[1:] / errors[0], atol=0.04)
    np.testing.assert_allclose(1 - table["gain"].cumsum(), table["error_left"])


def test_allowed_and_existing_nodes_in_any_form(predictor):
    mask = np.arange(NODES) < 48
    for allowed in (mask, range(48), set(range(48)), torch.arange(48), pd.Series(mask)[::-1], [*map(str, range(48))]):
        table = predictor.rank_sensors(PATH, 2, allowed, existing=10, history=bumps(), positions=LINE)
        assert np.abs(table["node"] - [47, 30]).max() <= 1


def test_no_unit_level_gap_or_code_for_a_gap_moves_them(predictor):
    rng, first, second = np.random.default_rng(2), bumps(), np.roll(bumps(seed=3), 5, axis=1)
    both = np.stack([first, second], axis=2)
    plain = predictor.rank_sensors(PATH, 4, history=both, positions=LINE)
    scaled = predictor.rank_sensors(PATH, 4, history=both * [1e-3, 1e4] + 7, positions=1e3 * LINE + 5e6)
    pd.testing.assert_frame_equal(scaled, plain, atol=1e-3)
    first[rng.random(first.shape) < 0.2] = np.nan
    first[rng.random(len(first)) < 0.1, 20] = -999
    assert np.abs(predictor.rank_sensors(PATH, 3, history=first, positions=LINE)["node"] - [50, 10, 30]).max() <= 1


@pytest.mark.parametrize("positions", [LINE, None])
def test_without_a_history_they_fill_the_gaps_between_the_existing(predictor, positions):
    table = predictor.rank_sensors(PATH, 1, existing=[0, 10, 20, 50, 59], positions=positions)
    assert abs(table["node"][0] - 35) <= 2


def test_a_stretch_without_a_history_gets_the_next_sensor(predictor):
    rng, stations = np.random.default_rng(0), [*range(0, 30, 2), 56, 58]
    history = np.full((300, NODES), np.nan)
    field = rng.multivariate_normal(np.zeros(NODES), np.exp(-np.abs(LINE - LINE.T) / 10), 300, method="cholesky")
    history[:, stations] = field[:, stations]
    table = predictor.rank_sensors(PATH, 1, existing=stations, history=history, positions=LINE)
    assert abs(table["node"][0] - 42) <= 2
    before, after = (error_with(each, field, field) for each in (stations, [*stations, table["node"][0]]))
    assert table["error_left"][0] == pytest.approx(after / before, abs=0.1)


def test_a_graphs_own_positions_count(predictor):
    scattered = np.random.default_rng(0).random((NODES, 2))
    given = predictor.rank_sensors(PATH, 5, positions=scattered)
    pd.testing.assert_frame_equal(predictor.rank_sensors(gtl.Graph(PATH, positions=scattered), 5), given, atol=1e-4)
    assert not given.equals(predictor.rank_sensors(PATH, 5))


@pytest.mark.parametrize(
    ("count", "options", "cause"),
    [
        (0, {}, "count must be a whole number from 1"),
        (3, {"allowed": [1, 2, 3], "existing": [3]}, "only 2 nodes are allowed and have none yet"),
        (1, {"allowed": []}, "only 0 nodes"),
        (1, {"allowed": [-1]}, "lacks the allowed node -1"),
        (1, {"existing": [NODES]}, "lacks the existing node 60"),
        (1, {"allowed": [True, False]}, "a boolean for each of the 60"),
        (1, {"allowed": np.arange(NODES) % 2}, "give a mask as booleans"),
        (1, {"history": bumps(3)}, "too short"),
        (1, {"history": np.ones((20, NODES))}, "never changes"),
    ],
)
def test_bad_input_names_its_cause(predictor, count, options, cause):
    with pytest.raises(gtl.InputError, match=cause):
        predictor.rank_sensors(PATH, count, **options)


def test_a_ranking_past_the_limit_is_refused_at_once(predictor):
    with pytest.raises(gtl.InputError, match="past the limit of 300,000,000"):
        predictor.rank_sensors(sp.eye_array(100_000, k=1, format="csr"), 5000)


@pytest.mark.parametrize(
    "listed",
    [
        "007\ns10\n<b>x\n=1+1\ns30",
        "\ufeff007, s10, <b>x, =1+1, s30\r\n",
        "cost;Station\n1;s10\n2;s30\n3;007\n4;=1+1\n5;<b>x",
    ],
)
def test_the_command_writes_a_table_and_a_page_by_id(tmp_path, monkeypatch, listed):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"id": IDS, "x": LINE[:, 0], "y": 0}).to_csv("stations.csv", index=False)
    pd.DataFrame(bumps(60), pd.date_range("2025-01-01", periods=60, name="time"), IDS).to_csv("past.csv")
    Path("allowed.txt").write_text(listed, encoding="utf-8")
    Path("read.txt").write_text("007\n")
    files = ["--history", "past.csv", "--allowed", "allowed.txt", "--existing", "read.txt"]
    assert main(["rank-sensors", "stations.csv", "--count", "4", "--out", "found", *files]) == 0
    nodes = pd.read_csv("found/sensors.csv")["node"].tolist()
    assert (nodes[:2], set(nodes[2:])) == (["s10", "s30"], {"<b>x", "'=1+1"})
    page = Path("found/sensors.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;x" in page
    assert page.count("data:image/png") == 2


def test_a_folder_of_meshes_is_its_own_history_and_the_ranking_goes_back_onto_the_mesh(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    points, triangles = plate(8)
    points, rng = np.r_[points, [[9.0, 9, 0]]], np.random.default_rng(0)
    places = {"p": [0.25, 0.75, 0], "T": [0.75, 0.25, 0]}
    shapes = {name: np.exp(-50 * np.square(points - place).sum(axis=1)) for name, place in places.items()}
    for step in range(12):
        fields = {name: rng.normal() * shape + 0.05 * rng.normal(size=len(points)) for name, shape in shapes.items()}
        save(Path(f"results/step_{step}.vtu"), points, triangles, fields)
    for name, place in places.items():
        assert main(["rank-sensors", "results", "--fields", name, "--count", "2", "--out", name]) == 0
        table, mesh = pd.read_csv(f"{name}/sensors.csv"), meshio.read(f"{name}/sensors.vtu")
        assert table.loc[0, ["x", "y", "z"]].tolist() == place == points[table["node"][0]].tolist()
        assert mesh.point_data["rank"][table["node"]].tolist() == [1, 2]
        assert mesh.point_data["gain"].sum() == pytest.approx(table["gain"].sum())
    # The last point is in no cell, so it draws no sensor towards it.
    assert gtl.Predictor.load().rank_sensors("results/step_0.vtu", 1)["node"].tolist() == [40]
