"""A rerun into the same folder leaves nothing that would pass for its own result, and all that is the user's."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lightning_gtl.cli.main import main
from tests.mesh_files import plate, save

POINTS, TRIANGLES = plate(4)


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(Path("plate.vtu"), POINTS, TRIANGLES, {"T": POINTS[:, 0]})
    readings = np.where(np.arange(len(POINTS)) % 2, np.nan, POINTS[:, 0] + np.arange(3)[:, None])
    for count in (1, 2, 3):
        np.save(f"{count}.npy", readings[:count])
    pd.DataFrame(POINTS[:, :2], columns=["x", "y"]).rename_axis("id").to_csv("stations.csv")
    pd.DataFrame(readings).rename_axis("time").to_csv("readings.csv")


def left_by(*arguments, command="predict"):
    assert main([command, *arguments, "--out", "found"]) == 0
    return {path.name for path in Path("found").iterdir()} - {"certificate.json"}


def test_a_series_and_a_lone_snapshot_replace_each_other():
    left_by("plate.vtu", "3.npy")
    shutil.copy("found/estimates_2.vtu", "found/estimates_7.vtu")
    kept = {"estimates_7.vtu"}
    assert left_by("plate.vtu", "2.npy") == {"estimates.pvd", "estimates_0.vtu", "estimates_1.vtu"} | kept
    assert left_by("plate.vtu", "1.npy") == {"estimates.vtu"} | kept
    assert "estimates.vtu" not in left_by("plate.vtu", "2.npy")


@pytest.mark.slow
def test_points_formats_and_kinds_of_graph_replace_each_other():
    network, reports = ("stations.csv", "readings.csv"), {"windows.csv", "findings.csv", "prediction.html"}
    assert left_by(*network, "--raster=0.5") == {"estimates.csv", "points.csv"} | reports
    assert left_by(*network, "--raster=0.5", "--netcdf") == {"estimates.nc", "points.nc"} | reports
    assert left_by("plate.vtu", "1.npy") == {"estimates.vtu"}
    assert left_by(*network) == {"estimates.csv"} | reports


def test_the_users_files_stay_whatever_their_names():
    own = {"points.csv", "estimates.nc", "estimates.pvd", "findings.csv", "windows.csv", "estimates_0.vtu"}
    Path("found").mkdir()
    for name in own:
        Path("found", name).write_text("x,y\n0,1\n")
    assert left_by("plate.vtu", "1.npy") == own | {"estimates.vtu"}
    shutil.copy("plate.vtu", "found/estimates.vtu")
    assert "estimates.vtu" in left_by("stations.csv", "readings.csv")


def test_an_earlier_result_that_is_now_an_input_stays():
    series = left_by("plate.vtu", "2.npy")
    assert left_by("found/estimates_1.vtu", "1.npy") == series | {"estimates.vtu"}


def test_a_ranking_without_a_mesh_removes_the_earlier_one():
    assert "sensors.vtu" in left_by("plate.vtu", "--count=2", command="rank-sensors")
    assert "sensors.vtu" not in left_by("stations.csv", "--count=2", command="rank-sensors")
