"""A model of many graphs on a new one: with dense snapshots of it, and at another level or scale."""

from functools import cache

import numpy as np
import pytest

import lightning_gtl as gtl
from lightning_gtl.deploy.model_file import Model
from tests.meshes import field, mesh, meshes, read
from tests.one_graph import rmse
from tests.support import fitted
from tests.test_node_training import narrow
from tests.test_one_graph import conditioned

GRAPH, SENSORS = mesh(43, 300), np.arange(43)[:, None] < 9


@cache
def predictor(task=None):
    module, callback = narrow(), gtl.CertificateCallback(reference_graphs=8)
    fitted(module, meshes(task=task), callbacks=callback, check_val_every_n_epoch=2)
    return gtl.Predictor(Model(module.network.eval(), module.calibration))


def own_states(count, seed):
    """Rough, as pressures over uneven ground are, but with only a few causes."""
    ground, *modes = np.random.default_rng(0).standard_normal((4, 43))
    return (ground + 0.2 * np.random.default_rng(seed).standard_normal((count, 3)) @ modes)[..., None]


def predicted(truth, history=None):
    readings = np.where(SENSORS, truth + 0.01 * np.random.default_rng(1).standard_normal(truth.shape), np.nan)
    return predictor().predict(GRAPH, readings, history), readings


def is_honest(found, truth):
    covered = ((found.low <= truth) & (truth <= found.high)).mean()
    return (found.certificate.bound or np.inf) > rmse(found.values, truth) and covered > 0.88


@pytest.mark.parametrize(("count", "most"), [(3, 0.5), (8, 0.05), (30, 0.05), (200, 0.05)])
def test_a_history_lowers_the_error_and_its_bound_holds(count, most):
    truth, history = own_states(32, 1), own_states(count, 2)
    found, readings = predicted(truth, history)
    assert rmse(found.values, truth) < most * rmse(predicted(truth)[0].values, truth)
    assert is_honest(found, truth)
    if count >= 30:
        assert rmse(found.values, truth) < 1.2 * rmse(conditioned(history, readings), truth)
        assert found.certificate.bound < 2 * rmse(found.values, truth)


@pytest.mark.parametrize("kind", ["one", "few", "another unit", "another graph", "noise", "constant"])
def test_a_poor_history_does_no_harm(kind):
    truth, earlier = field(GRAPH.positions, 1, 32), field(GRAPH.positions, 2, 40)
    history = {
        "one": earlier[:1],
        "few": earlier[:4],
        "another unit": 100 + 30 * earlier,
        "another graph": own_states(40, 2),
        "noise": np.random.default_rng(0).standard_normal(earlier.shape),
        "constant": earlier[:1].repeat(20, axis=0),
    }[kind]
    found = predicted(truth, history)[0]
    assert rmse(found.values, truth) < 1.05 * rmse(predicted(truth)[0].values, truth)
    assert is_honest(found, truth)


def test_a_history_and_the_readings_may_have_gaps():
    truth, history, rng = own_states(12, 1), own_states(40, 2), np.random.default_rng(0)
    history[rng.random(history.shape) < 0.1] = history[:, 40:] = np.nan
    readings = np.where(SENSORS & (rng.random(truth.shape) < 0.9), truth, np.nan)
    found, alone = predictor().predict(GRAPH, readings, history), predictor().predict(GRAPH, readings)
    assert rmse(found.values[:, :40], truth[:, :40]) < 0.1 * rmse(alone.values[:, :40], truth[:, :40])
    np.testing.assert_array_equal(found.values[:, 40:], alone.values[:, 40:])
    assert (found.certificate.bound or np.inf) > rmse(found.values, truth)


def test_a_level_that_was_never_trained_on_is_estimated_but_gets_no_bound():
    truth = field(GRAPH.positions, 1, 8)
    error = rmse(predicted(truth)[0].values, truth)
    for level, scale in ((500, 1), (1e5, 300)):
        found = predicted(level + scale * truth)[0]
        assert rmse(found.values, level + scale * truth) < 1.6 * scale * error
        assert found.certificate.code == "unlike_calibration"


@pytest.mark.slow
@pytest.mark.parametrize("relative", ["level", "scale"])
def test_graphs_at_different_levels_or_scales_train_as_they_are(relative):
    def moved(state):
        rng = np.random.default_rng(int(1e6 * abs(state[0, 0, 0])))
        scale = 10 ** rng.uniform(-1, 2) if relative == "scale" else 1
        return {"state": rng.uniform(0, 900) + scale * state, "unit": np.full((state.shape[1], 1), scale)}

    own, readings = predictor(moved), read(GRAPH, 0.2)
    assert [each._model.network.architecture.relative for each in (own, predictor())] == [relative, None]
    scale = 50 if relative == "scale" else 1
    plain, far = own.predict(GRAPH, readings), own.predict(GRAPH, 2000 + scale * readings)
    np.testing.assert_allclose((far.values - 2000) / scale, plain.values, atol=0.01)
    assert rmse(plain.values, GRAPH.state) < 0.7 * GRAPH.state.std()
    assert far.certificate.bound > scale * rmse(plain.values, GRAPH.state)
