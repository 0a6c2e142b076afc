"""From simulators' files to a certified model and its estimates."""

import json
from pathlib import Path

import meshio
import numpy as np
import pandas as pd
import pytest

import lightning_gtl as gtl
from lightning_gtl.cli.main import main
from tests.mesh_files import flow, plate, save

QUIET = ["--trainer.accelerator=cpu", "--trainer.enable_progress_bar=false"]


@pytest.mark.slow
def test_from_a_folder_of_vtu_files_to_a_model_a_ranking_and_estimates_by_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    points, triangles = plate(7)
    # Point 0 is in no cell.
    points, triangles = np.r_[[[3.0, 3, 0]], points], triangles + 1
    for seed in range(120):
        save(Path(f"results/case_{seed}.vtu"), points, triangles, flow(points, seed) | {"other": points[:, 0]})
    fit = ["fit", "--data.graphs", "results", "--data.fields", "U,p", "--trainer.default_root_dir=run", *QUIET]
    assert main([*fit, "--data.meters.rate=[0.08,0.12]", "--trainer.max_epochs=1"]) == 0
    model = ["--model", "run/model.safetensors"]

    assert main(["rank-sensors", "results/case_0.vtu", "--count", "6", *model, "--out", "ranking"]) == 0
    ranking = pd.read_csv("ranking/sensors.csv")
    sensors = ranking["node"].to_numpy()
    assert meshio.read("ranking/sensors.vtu").point_data["rank"][sensors].tolist() == [1, 2, 3, 4, 5, 6]
    assert len({*sensors} - {0}) == 6

    truth = flow(points, 1000)
    read = np.c_[ranking[["x", "y"]], truth["U"][sensors], truth["p"][sensors]]
    read[:, 2:] += np.random.default_rng(0).normal(0, 0.01, (6, 4))
    pd.DataFrame(read, columns=["x", "y", "U_x", "U_y", "U_z", "p"]).to_csv("readings.csv", index=False)
    assert main(["predict", "results/case_0.vtu", "readings.csv", *model, "--out", "found"]) == 0
    found, verdict = meshio.read("found/estimates.vtu"), json.loads(Path("found/certificate.json").read_text())
    np.testing.assert_array_equal(found.points, points)
    np.testing.assert_array_equal(found.cells_dict["triangle"], triangles)
    assert np.flatnonzero(found.point_data["read"]).tolist() == sorted(sensors)
    assert np.isnan(found.point_data["p"][0])
    true = np.c_[truth["U"], truth["p"]][1:]
    arrays = found.point_data
    value, low, high = (np.c_[arrays[f"U{end}"], arrays[f"p{end}"]][1:] for end in ("", "_low", "_high"))
    error = np.sqrt(np.square(value - true).sum(axis=1).mean())
    assert verdict["verdict"] == "certified"
    assert error <= verdict["bound"] < 0.1 * np.linalg.norm(true.std(axis=0))
    assert ((low <= true) & (true <= high)).mean() > 0.8

    assert main(["predict", "--config", "run/config.yaml", "--out", "held", *QUIET]) == 0
    assert "p_high" in meshio.read(next(Path("held").glob("*.vtu"))).point_data
    assert main(["fit", "--config=run/config.yaml", "--data.fields=p,U", "--ckpt_path=run/final.ckpt"]) == 2
    assert "has the channels p, U_x, U_y, U_z on points, and should have U_x" in capsys.readouterr().err
    with pytest.raises(gtl.InputError, match="reads the fields in the order U, p"):
        gtl.Predictor.load(model[1]).predict(gtl.Graph.from_mesh("results/case_0.vtu", "p,U"), np.ones((1, 65, 4)))


@pytest.mark.slow
def test_the_epanet_example_builds_its_graph_and_beats_each_nodes_mean(tmp_path):
    from examples import epanet_network

    graph = epanet_network.graph_of(epanet_network.TOWN, 3, 0)
    assert graph.edge_features[:, :3].sum(axis=0).tolist() == [2 * 24, 2, 2]
    # The valve holds J33, the 15th junction, at its setting.
    np.testing.assert_allclose(graph.state[:, 14, 0], 35, atol=0.01)
    found = epanet_network.main(epanet_network.TOWN, tmp_path, hours=200, epochs=1)
    assert found["RMSE in metres"] <= found["certified bound"] < 0.5 * found["RMSE of each node's mean"]
