import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import scipy.stats
import torch

import lightning_gtl as gtl
from benchmarks import study
from benchmarks.graphon import __main__ as graphon
from benchmarks.graphon.baselines import without_learning
from benchmarks.power.classical import Classical
from benchmarks.scenes import Scene
from lightning_gtl.domains.field.diffusion_prior import DiffusionPrior
from lightning_gtl.domains.field.graphons import COUPLING, STEPS, draw_graphon
from lightning_gtl.domains.power.feeders import generate_feeders
from tests.support import TINY, fitted, observe, small_feeders


def test_the_spatial_graphon_follows_equation_48_and_the_others_shift():
    rng = np.random.default_rng(0)
    graphs = {family: draw_graphon(family, 500, 1, rng) for family in ("spatial", "spatial_wide", "sbm_spatial")}
    places, edges = graphs["spatial"].descriptors[:, :2], graphs["spatial"].operator.toarray() < 0
    distance = np.linalg.norm(places[:, None] - places, axis=-1)
    for radius in (0.1, 0.2, 0.3):
        assert edges[abs(distance - radius) < 0.01].mean() == pytest.approx(np.exp(-(radius**2) / 0.0512), abs=0.03)
    assert (
        graphs["spatial_wide"].operator.nnz
        > 1.7 * graphs["spatial"].operator.nnz
        > 2 * graphs["sbm_spatial"].operator.nnz
    )


def test_the_posterior_is_that_of_simulated_signals_and_of_the_prior_at_the_true_filter():
    rng = np.random.default_rng(0)
    graph = draw_graphon("spatial", 40, 20000, rng)
    signals, read = graph.state[..., 0].astype(float), np.arange(40) % 3 == 0
    noisy = signals + 0.01 * rng.standard_normal(signals.shape)
    regression = noisy[:, read] @ np.linalg.lstsq(noisy[:, read], signals)[0]
    readings = np.where(read, noisy[:3], np.nan)
    posterior = without_learning(graph, readings, 0.01)["posterior"]
    np.testing.assert_allclose(posterior, regression[:3], atol=0.04)

    prior = DiffusionPrior(STEPS, 1).requires_grad_(False)
    prior.filter[0] = torch.tensor(scipy.stats.binom.logpmf(np.arange(STEPS + 1), STEPS, COUPLING)) / 10
    prior.spreads[:, 0] = torch.tensor([1 / 3, 1e-6, 0.2]).log() / 10
    # Beside a larger graph with more meters, so that padding counts too.
    larger = gtl.Graph(sp.eye_array(50, k=1), np.zeros((3, 50, 1)), descriptors=np.ones((50, 3)))
    observation = observe([graph, larger], [np.arange(3)] * 2, [readings[..., None], larger.state])
    mean, std, _ = (each[0, :, :40, 0] for each in prior(observation.readings, observation))
    np.testing.assert_allclose(mean, posterior, atol=2e-3)
    np.testing.assert_allclose(std[0], (regression - signals).std(0), rtol=0.04)


def test_the_diffusion_prior_learns_deploys_and_is_refused_where_it_cannot_serve(tmp_path):
    architecture, rng = gtl.Architecture(**TINY, diffusion_steps=6), np.random.default_rng(0)
    module = gtl.DualPathModule(architecture, learning_rate=0.02)
    fitted(module, gtl.GraphonDataModule(train=64, sizes=(60,), validation=1, calibration=0), max_epochs=4)
    module.save_model(tmp_path / "model")
    graph = draw_graphon("spatial_wide", 150, 16, rng)
    readings = gtl.Meters((0.3, 0.3)).read(graph.signal, 1, rng)
    found = without_learning(graph, readings[..., 0], 0.01)
    found["ours"] = gtl.Predictor.load(tmp_path / "model").predict(graph, readings).values[..., 0]
    errors = {name: np.std(each - graph.state[..., 0]) for name, each in found.items()}
    assert errors["posterior"] < errors["ours"] < 0.7 * errors["harmonic"]
    with pytest.raises(gtl.InputError, match="diffusion_steps is for"):
        fitted(gtl.DualPathModule(architecture), small_feeders())


@pytest.mark.parametrize("method", ["wls", "distflow", "linear"])
def test_each_classical_estimator_recovers_a_fully_metered_feeder(method):
    (feeder,) = generate_feeders(1, 500, gtl.FeederFamily(), seed=0)
    scene = Scene.of_feeder(feeder)
    found = getattr(Classical(feeder, scene), method)(scene.exact[:1], scene.std((1e-4, 1e-4, 0, 1e-3))[:1] + 1e-6)
    np.testing.assert_allclose(found, feeder.voltage[:1], atol=1e-4)


def test_an_interrupted_study_resumes_and_writes_its_tables(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["graphon", "--size=smoke", f"--out={tmp_path}"])
    monkeypatch.setattr(graphon, "RATES", [0.3])
    monkeypatch.setattr(study.Study, "figure", lambda *_: None)
    monkeypatch.setattr(study, "quieten", lambda: None)
    with monkeypatch.context() as cut:
        cut.setattr(graphon.Graphon, "baseline", lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            graphon.main()
    assert "accuracy-paper:" in capsys.readouterr().out
    graphon.main()
    assert "accuracy-paper:" not in capsys.readouterr().out
    rmse = pd.read_csv(tmp_path / "accuracy.csv").groupby("method").rmse.mean()
    assert len(rmse) == 12
    assert rmse.idxmin() == "posterior"
