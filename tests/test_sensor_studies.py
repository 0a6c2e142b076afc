"""The benchmarks of sensor networks, at sizes that show only that they run and count rightly."""

import sys

import numpy as np
import pandas as pd
import pytest

from benchmarks.sensors import ablations, certificate, expansion, finetuning
from benchmarks.sensors.tasks import real_networks
from tests.sites import site

SITE = site(nodes=20, past=200)


@pytest.fixture
def signals(tmp_path):
    np.savez(tmp_path / "site.npz", operator=SITE.graph.toarray(), values=SITE.history)
    return tmp_path


def run(monkeypatch, study, *options):
    monkeypatch.setattr(sys, "argv", ["study", *map(str, options)])
    # The real one changes the logging of the whole process.
    monkeypatch.setattr(study, "quieten", lambda: None, raising=False)
    study.main()


def test_real_networks_are_scored_after_their_past(signals):
    (network,) = real_networks(signals)
    np.testing.assert_array_equal(network.past, SITE.history[:140])
    assert [(~np.isnan(task.readings[0])).sum() for task in network.tasks] == [4, 4, 10, 10]
    for task in network.tasks:
        np.testing.assert_array_equal(np.fmax(task.readings, task.truth), SITE.history[140:])


def test_the_auc_is_the_share_of_pairs_in_order():
    assert certificate.auc(pd.Series([1, 2, 3, 4]), pd.Series([False, True, False, True])) == 0.75


def test_failing_runs_of_each_fault_are_set_against_all_that_hold():
    runs = pd.DataFrame({"fault": ["none"] * 3 + ["sensors", "unit"], "rmse": [1, 1, 1, 5, 5], "predicted": 1.0})
    runs[list(certificate.SCORES)] = np.array([1, 2, 3, 0, 4])[:, None].repeat(3, 1)
    found = pd.DataFrame(certificate.separation(runs)).set_index("fault")
    assert found["failing"].to_dict() == {"any": 2, "none": 0, "sensors": 1, "unit": 1}
    assert found["AUC of W_r"].dropna().to_dict() == {"any": 0.5, "sensors": 0.0, "unit": 1.0}


@pytest.mark.slow
def test_fine_tuning_stands_beside_a_peer_that_learns(signals, monkeypatch):
    sizes = "--data.train=8", "--data.calibration=19", "--data.validation=2", "--trainer.max_epochs=1"
    run(monkeypatch, finetuning, signals, f"--out={signals / 'out'}", *sizes)
    errors = pd.read_csv(signals / "out/runs.csv").query("condition == 'history'").set_index("model")["rmse"]
    assert errors.index.tolist() == ["bundled", "fine-tuned", "IGNNK"]
    assert errors.max() < 1.2 * SITE.history.std()


@pytest.mark.parametrize(
    ("study", "options", "rows"),
    [(ablations, [], 5), (expansion, ["--pool=4", "--budget=2"], 4)],
    ids=["parts", "pool"],
)
@pytest.mark.slow
def test_a_study_writes_a_row_for_each_rival(tmp_path, monkeypatch, study, options, rows):
    run(monkeypatch, study, f"--out={tmp_path}", "--train=4", "--epochs=1", "--seeds=1", "--tasks=2", *options)
    table = pd.read_csv(tmp_path / f"{study.__name__.rpartition('.')[2]}.csv", index_col=0)
    assert len(table) == rows
    assert table.map(lambda cell: 0.3 < float(cell.split()[0]) < 2).all(axis=None)
