"""``gtl predict GRAPH READINGS``."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import lightning_gtl as gtl
from lightning_gtl.cli.main import main
from lightning_gtl.report.sensor_map import _places

FIXTURES = Path(__file__).parent / "fixtures" / "format-1"
IDS = ["007", "1e5", "<b>$x^$", "=1+1", *(f"s{at}" for at in range(26))]


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A wave over 30 stations: a dense past, and a present in which 20 are read and one is stuck."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    places = pd.DataFrame(rng.random((30, 2)), pd.Index(IDS, name="id"), ["x", "y"])
    wave = np.sin(np.arange(160)[:, None] / 5 + places.to_numpy() @ [2, 1]) + 0.05 * rng.standard_normal((160, 30))
    truth = pd.DataFrame(50 + 10 * wave.round(3), pd.date_range("2025-03-01", periods=160, freq="h", name="time"), IDS)
    now = truth.iloc[112:, :20].assign(**{"<b>$x^$": 0.0})
    places.to_csv("stations.csv")
    truth[:112].to_csv("past.csv")
    now.drop(now.index[5]).rename_axis(columns="sensor").stack().rename("value").to_csv("now.csv")
    return truth[112:], now


def test_files_give_tables_and_a_page(site):
    truth, now = site
    assert main(["predict", "--out", "found", "stations.csv", "now.csv", "--history", "past.csv"]) == 0
    table = pd.read_csv(
        "found/estimates.csv", dtype={"sensor": str}, parse_dates=["time"], float_precision="round_trip"
    )
    assert table["sensor"][:4].tolist() == ["007", "1e5", "<b>$x^$", "'=1+1"]
    assert table["time"][::30].tolist() == truth.index.tolist()
    value, low, high, read = (table[name].to_numpy().reshape(48, 30) for name in ("value", "low", "high", "read"))
    np.testing.assert_array_equal(read, (np.arange(48) != 5)[:, None] & (np.arange(30) < 20))
    np.testing.assert_array_equal(value[6:, 0], now["007"][6:])
    assert ((low <= value) & (value <= high)).all()
    assert np.sqrt(np.mean((value - truth.to_numpy())[:, 20:] ** 2)) < 0.3 * truth.to_numpy().std()

    findings, windows = pd.read_csv("found/findings.csv"), pd.read_csv("found/windows.csv", parse_dates=[0, 1])
    assert findings.loc[findings["kind"] == "stuck", "index"].unique().tolist() == ["<b>$x^$"]
    assert (windows["start"].min(), windows["end"].max()) == (truth.index[0], truth.index[-1])
    page, verdict = (
        Path("found/prediction.html").read_text("utf-8"),
        json.loads(Path("found/certificate.json").read_text()),
    )
    assert f"{verdict['verdict'].capitalize()}:" in page
    assert "Sensor &lt;b&gt;$x^$: has a finding" in page
    assert "<b>$" not in page


def test_a_released_model_of_own_graphs_gives_its_own_values(tmp_path):
    model, stored = FIXTURES / "any-graph.safetensors", dict(np.load(FIXTURES / "any-graph.npz"))
    np.savez(graph := tmp_path / "graph.npz", **stored | {"values": stored["readings"]})
    assert main(["predict", str(graph), str(graph), "--model", str(model), "--out", str(tmp_path)]) == 0
    expected = gtl.Predictor.load(model).predict(
        stored["operator"], stored["readings"], descriptors=stored["descriptors"]
    )
    np.testing.assert_allclose(pd.read_csv(tmp_path / "estimates.csv")["value"], expected.values.ravel(), atol=1e-3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--column", "value=pm25"], "no table has a column for value=pm25"),
        (["--column", "colour=x"], "role must be one of"),
        (["--history", "found/estimates.csv"], "would overwrite the input"),
        (["--history", "stations.csv"], "stations.csv: "),
    ],
)
def test_bad_input_writes_nothing(site, capsys, options, cause):
    assert main(["predict", "stations.csv", "now.csv", "--out", "found", *options]) == 2
    assert cause in capsys.readouterr().err
    assert not Path("found").exists()


def test_the_help_shows_both_forms_without_torch():
    command = [sys.executable, "-X", "importtime", "-m", "lightning_gtl", "predict", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "GRAPH READINGS" in done.stdout
    assert "--config RUN/config.yaml" in done.stdout
    assert "torch" not in done.stderr


def test_a_large_graph_is_laid_out_with_neighbours_together():
    path = sp.eye_array(30, k=1) + sp.eye_array(30, k=-1)
    links = sp.block_diag([sp.kronsum(path, path), sp.csr_array((5, 5))], format="csr")
    places = _places(None, links)
    assert np.linalg.norm(np.subtract(*places[np.array(links.nonzero())]), axis=1).max() < 0.1
    assert len(np.unique(places.round(6), axis=0)) == 905
