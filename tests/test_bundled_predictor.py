"""``Predictor.load().predict``, on networks that it was not trained on."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import laplacian

import lightning_gtl as gtl
from benchmarks.sensors.speed import cloud, harmonic
from lightning_gtl.deploy.model_file import BUNDLED, load_model
from lightning_gtl.domains.sensors import filling
from lightning_gtl.kernels import _layers
from tests.sites import site

SITE = site()
with_and_without = pytest.mark.parametrize("history", [None, SITE.history], ids=["alone", "history"])


@pytest.fixture(scope="module")
def predict():
    return gtl.Predictor.load().predict


def test_the_file_is_small_and_keeps_its_teacher():
    assert Path(BUNDLED["predictor"]).stat().st_size < 3e6
    assert any(name.startswith("teacher.") for name in load_model(BUNDLED["predictor"]).network.state_dict())


def test_it_beats_harmonic_interpolation_and_with_a_history_nears_the_best_possible(predict):
    read, covariance = SITE.read, SITE.covariance
    gains = np.linalg.solve(covariance[read][:, read], covariance[read])
    best = SITE.error(SITE.levels + (SITE.truth - SITE.levels)[:, read] @ gains)
    alone, taught = (predict(SITE.graph, SITE.readings, each, SITE.positions) for each in (None, SITE.history))
    assert SITE.error(alone.values) < SITE.error(np.array([harmonic(SITE.graph, each) for each in SITE.readings]))
    assert SITE.error(taught.values) < 1.06 * best < 0.7 * SITE.error(alone.values)


@pytest.mark.parametrize("with_history", [False, True])
def test_bounds_hold_and_intervals_cover(predict, with_history):
    slack, covered = [], []
    for each in map(site, range(8)):
        found = predict(each.graph, each.readings, each.history if with_history else None)
        np.testing.assert_array_equal(found.values[:, each.read], each.truth[:, each.read])
        assert found.findings.empty
        covered.append(((found.low <= each.truth) & (each.truth <= found.high))[:, ~each.read].mean())
        if found.certificate.verdict == "certified":
            slack.append(found.certificate.bound_unread / each.error(found.values))
            assert found.certificate.bound == pytest.approx(found.certificate.bound_unread * 0.6**0.5)
    assert np.sum(np.array(slack) >= 1) >= 7
    assert np.median(slack) < 2
    assert 0.91 < np.mean(covered) < 0.99


@with_and_without
@pytest.mark.parametrize(("unit", "offset"), [(1e-9, 0), (1.8, 32), (1e6, -1e13)])
def test_any_unit_and_offset(predict, history, unit, offset):
    plain = predict(SITE.graph, SITE.readings, history, SITE.positions)
    moved = (each if each is None else each * unit + offset for each in (SITE.readings, history))
    found = predict(SITE.graph * 40, *moved, SITE.positions * 1e3 + 5e6)
    for name in ("values", "low", "high"):
        np.testing.assert_allclose((getattr(found, name) - offset) / unit, getattr(plain, name), atol=0.01)
    assert found.certificate.bound_unread / unit == pytest.approx(plain.certificate.bound_unread, rel=1e-3)


@with_and_without
def test_any_numbering_of_a_directed_graph(predict, history):
    order, graph = np.random.default_rng(0).permutation(50), sp.csr_array(sp.triu(SITE.graph))
    plain = predict(graph, SITE.readings, history, SITE.positions)
    past = None if history is None else history[:, order]
    found = predict(graph[order][:, order], SITE.readings[:, order], past, SITE.positions[order])
    np.testing.assert_allclose(found.values, plain.values[:, order], atol=0.01)
    assert found.certificate.bound_unread == pytest.approx(plain.certificate.bound_unread, rel=1e-3)
    assert np.abs(predict(graph.T, SITE.readings, history, SITE.positions).values - plain.values).max() > 0.02


def test_a_laplacian_gives_what_its_adjacency_does(predict):
    found, plain = (predict(each, SITE.readings).values for each in (laplacian(SITE.graph), SITE.graph))
    np.testing.assert_allclose(found, plain, atol=1e-4)


def test_the_student_and_the_teacher_run_the_kernel(predict, monkeypatch):
    inputs, plain = [], _layers.cheb_conv
    monkeypatch.setattr(_layers, "cheb_conv", lambda x, *args, **kwargs: inputs.append(x) or plain(x, *args, **kwargs))
    predict(SITE.graph, SITE.readings)
    assert {each.is_complex() for each in inputs} == {False}
    predict(SITE.graph, SITE.readings, SITE.history)
    assert {each.is_complex() for each in inputs} == {False, True}


@pytest.mark.parametrize("with_history", [False, True])
@pytest.mark.parametrize("kind", ["counts", "concentrations", "light pollution"])
@pytest.mark.parametrize("sign", [1, -1])
def test_values_that_crowd_against_a_limit_are_not_estimated_past_it(predict, kind, with_history, sign):
    values = np.exp((np.concatenate([SITE.history, SITE.truth]) - 50) / (12 if kind == "light pollution" else 6))
    values = sign * (np.random.default_rng(0).poisson(values) if kind == "counts" else values)
    found = predict(SITE.graph, np.where(SITE.read, values[300:], np.nan), values[:300] if with_history else None)
    assert min((sign * found.low).min(), (sign * found.high).min()) >= 0
    assert ((found.low <= values[300:]) & (values[300:] <= found.high))[:, ~SITE.read].mean() > 0.88


def test_masks_frames_and_channels_are_read_as_such(predict):
    plain = predict(SITE.graph, SITE.readings, SITE.history)
    masked = np.ma.array(np.where(SITE.read, SITE.truth, 1e9), mask=np.isnan(SITE.readings))
    np.testing.assert_array_equal(predict(SITE.graph, masked, SITE.history).values, plain.values)
    frame = pd.DataFrame(SITE.readings, pd.date_range("2025-01-01", periods=64, freq="h")).dropna(axis=1).iloc[:, ::-1]
    found = predict(SITE.graph, frame, pd.DataFrame(SITE.history))
    np.testing.assert_allclose(found.values, plain.values, atol=1e-4)
    assert found.windows["end"].tolist() == frame.index[[31, 63]].tolist()
    both = predict(SITE.graph, *(np.stack([each, 100 * each], 2) for each in (SITE.readings, SITE.history)))
    np.testing.assert_allclose(both.values / [1, 100], np.stack([plain.values] * 2, 2), atol=0.01)
    assert both.windows["channel"].tolist() == [0, 0, 1, 1]


def _gappy(values, share):
    return np.where(np.random.default_rng(0).random(values.shape) < share, np.nan, values)


AWKWARD = {
    "one snapshot": (SITE.graph, SITE.readings[:1], SITE.history),
    "three sensors": (SITE.graph, np.where(np.arange(50) < 3, SITE.truth, np.nan), None),
    "every node read": (SITE.graph, SITE.truth, SITE.history),
    "gaps anywhere": (SITE.graph, _gappy(SITE.truth, 0.8), _gappy(SITE.history, 0.6)),
    "empty snapshots": (SITE.graph, np.where(np.arange(64)[:, None] % 9 < 3, np.nan, SITE.readings), None),
    "a past of the sensors alone": (SITE.graph, SITE.readings, np.where(SITE.read, SITE.history, np.nan)),
    "a past of the other nodes alone": (SITE.graph, SITE.readings, np.where(SITE.read, np.nan, SITE.history)),
    "the shortest past": (SITE.graph, SITE.readings, SITE.history[:8]),
    "no edges": (sp.csr_array((50, 50)), SITE.readings, SITE.history),
    "islands": (sp.block_diag([SITE.graph[:30, :30], SITE.graph[30:48, 30:48], np.zeros((2, 2))]), SITE.readings, None),
    "a complex operator": (SITE.graph * (1 - 2j), SITE.readings, SITE.history),
    "constant readings": (SITE.graph, 0 * SITE.readings + 50, None),
    "a constant past": (SITE.graph, SITE.readings, 0 * SITE.history + 50),
}


@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_inputs_give_sensible_values(predict, case):
    found = predict(*AWKWARD[case])
    assert ((found.low <= found.values) & (found.values <= found.high)).all()
    assert np.sqrt(np.mean((found.values - SITE.truth[: len(found.values)]) ** 2)) < 1.2 * SITE.truth.std()


@pytest.mark.parametrize(
    ("readings", "options", "cause"),
    [
        (SITE.readings.T, {}, "transpose"),
        (SITE.readings[:, :49], {}, "49"),
        (SITE.readings, {"history": SITE.history[:, :49]}, "history"),
        (SITE.readings, {"history": np.stack([SITE.history] * 2, 2)}, "history.*channel"),
        (SITE.readings, {"history": SITE.history[:7]}, "history is too short"),
        (SITE.readings, {"positions": SITE.positions[:49]}, "positions"),
        (np.where(np.arange(50) < 2, SITE.truth, np.nan), {}, "too few readings"),
        (pd.DataFrame(SITE.readings).rename(columns={0: 77}), {}, "77"),
        (SITE.readings, {"descriptors": SITE.positions}, "takes no descriptors"),
    ],
)
def test_bad_input_names_its_cause(predict, readings, options, cause):
    with pytest.raises(gtl.InputError, match=cause):
        predict(SITE.graph, readings, **options)


def test_a_long_series_is_filled_span_by_span(predict, monkeypatch):
    whole = predict(SITE.graph, SITE.readings, SITE.history)
    monkeypatch.setattr(filling, "_LONGEST_SPAN", 16)
    found = predict(SITE.graph, SITE.readings, SITE.history)
    assert found.windows["start"].tolist() == [0, 16, 32, 48]
    assert SITE.error(found.values) == pytest.approx(SITE.error(whole.values), rel=0.03)


@pytest.mark.parametrize("placed", [False, True])
def test_a_graph_of_many_tiles_beats_harmonic_interpolation(predict, placed):
    graph, positions, truth = cloud(3000)
    readings = _gappy(truth, 0.8)
    found, unread = predict(graph, readings[None], positions=positions if placed else None), np.isnan(readings)
    error, rival = (
        np.sqrt(np.mean((each - truth)[unread] ** 2)) for each in (found.values[0], harmonic(graph, readings))
    )
    assert error < min(rival, found.certificate.bound_unread)


def test_prediction_imports_no_lightning():
    program = (
        "import sys, numpy, lightning_gtl as gtl; gtl.Predictor.load().predict(numpy.ones((4, 4)), [[1, 2, 4, None]])"
    )
    subprocess.run([sys.executable, "-c", f"{program}; assert 'lightning' not in sys.modules"], check=True)
