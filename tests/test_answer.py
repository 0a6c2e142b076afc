"""The dashboard's first answer: the error at unread nodes, beside the untrained model's and the baselines'."""

import json
from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from matplotlib.figure import Figure

import lightning_gtl as gtl
from lightning_gtl.certificate.answer import compare
from lightning_gtl.certificate.scores import Scores, joined_scores, score
from lightning_gtl.nn.architecture import Channels
from lightning_gtl.report.page import render_report
from tests import own_parts
from tests.support import TINY, fitted, observe
from tests.test_domains import fields
from tests.toy_domain import Rings, ring

PLAIN = Channels("graph", 1, 1, 1, 1, ())


def tiny(**options):
    torch.manual_seed(0)
    return gtl.DualPathModule(gtl.Architecture(**TINY), **options)


def certified(module, data, *others, **options):
    callback = gtl.CertificateCallback(reference_graphs=8)
    trainer = fitted(module, data, callbacks=[callback, *others], num_sanity_val_steps=0, **options)
    return callback, trainer


def text_of(report):
    """The figures are built, but not rendered."""
    with mock.patch.object(Figure, "savefig"):
        return " ".join(render_report(report).split())


def by_hand(module, data):
    """Graph by graph, through the deployed network."""
    found = {}
    for graph in data.splits["validation"]:
        (batch,) = data._evaluation_batches([graph])
        with torch.no_grad():
            estimate = module.network.eval()(batch)[1].mean[0].numpy()
        found[graph.name] = estimate, graph.target, batch.readings[0, ..., 0].isnan().numpy()
    return found


def unread_rmse(found):
    return np.sqrt(np.mean([np.mean((estimate - truth)[unread] ** 2) for estimate, truth, unread in found.values()]))


def test_one_step_is_no_success_and_every_figure_is_the_one_found_by_hand():
    data = fields()
    for graph in data.splits["validation"]:
        graph.name = f"<script>$\\frac$ {graph.name}"
    callback, _ = certified(module := tiny(), data, max_steps=1)
    answer, found = callback.report["answer"], by_hand(module, data)
    assert answer["error"] == pytest.approx(unread_rmse(found), rel=1e-4)
    # The untrained decoder gives the training mean.
    mean = float(module.network.domain.target_scaling.mean)
    flat = unread_rmse({name: (mean, *rest) for name, (_, *rest) in found.items()})
    assert answer["untrained_error"] == pytest.approx(flat, rel=1e-4)
    assert answer["baselines"]["the training mean"] == pytest.approx(flat, rel=1e-4)
    assert answer["code"] == "baseline_wins"

    case = callback.report["worst"]
    assert case["name"] == max(found, key=lambda name: unread_rmse({name: found[name]}))
    estimate, truth, unread = (each[case["snapshot"], case["place"]].squeeze() for each in found[case["name"]])
    assert sorted(case["place"]) == list(range(len(found[case["name"]][0][0])))
    np.testing.assert_allclose(
        [case["truth"], case["estimate"], case["error"]], [truth, estimate, estimate - truth], 1e-3
    )
    assert case["read"] == list(~unread)

    page = text_of(callback.report)
    assert page.index(f"A baseline wins: {next(iter(answer['baselines']))}") < page.index("within their bound")
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    json.dumps(callback.report, allow_nan=False)


def test_the_untrained_error_survives_a_resume_but_not_other_data(tmp_path):
    saving = ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)
    first, _ = certified(module := tiny(), fields(), saving, enable_checkpointing=True)
    resumed, _ = certified(tiny(), fields(), ckpt_path=tmp_path / "epoch=0.ckpt")
    assert resumed.report["answer"] == first.report["answer"]
    assert resumed.report["answer"]["untrained_error"] > resumed.report["answer"]["error"]
    assert [row["step"] for row in resumed.curves.steps] == list(range(6))

    other = fields()
    other.meters = gtl.Meters((0.1, 0.1))
    Trainer(callbacks=resumed, logger=False, accelerator="cpu").validate(module, other, verbose=False)
    assert resumed.report["answer"]["untrained_error"] is None


def test_scoring_the_untrained_model_draws_no_random_number():
    states = []
    for callbacks in ([], [gtl.CertificateCallback()]):
        module = own_parts.Denoiser()
        module.teacher.eval()
        module.on_train_start = lambda module=module: states.append((torch.rand(1), module.teacher.training))
        fitted(module, None, callbacks=callbacks, max_epochs=1)
    assert states[0] == states[1]
    answer = callbacks[0].report["answer"]
    assert (answer["baselines"], answer["measure"], answer["code"] != "worth_it") == ({}, "RMSE", True)
    assert answer["untrained_error"] > answer["error"] == pytest.approx(callbacks[0].report["summary"]["risk"] ** 0.5)


def task(rate=0.5, **target):
    graphs = []
    for nodes in range(12, 40):
        state = (graph := ring(nodes, nodes)).state
        graphs.append(gtl.Graph(graph.operator, state, **{name: make(state) for name, make in target.items()}))
    return gtl.GraphDataModule(graphs, gtl.Meters((rate, rate)), validation=4, calibration=19)


def test_classes_are_scored_by_the_share_that_is_wrong():
    data = task(labels=lambda state: (state[..., 0] > 26).astype(int))
    callback, _ = certified(module := tiny(), data, max_epochs=1)
    answer, found = callback.report["answer"], by_hand(module, data).values()
    wrong = np.mean([(estimate.argmax(-1) != truth.argmax(-1))[unread].mean() for estimate, truth, unread in found])
    assert answer["error"] == pytest.approx(wrong)
    commonest = np.mean([truth[unread][:, 1].mean() for _, truth, unread in found])
    assert answer["baselines"] == {"the commonest class": pytest.approx(commonest)}
    assert "share of wrong classes at unread nodes" in text_of(callback.report)


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        (lambda: task(target=lambda state: state.mean(1)), {}, "There is no other baseline"),
        (lambda: task(rate=1), {"teacher": False}, "Every node was read"),
    ],
)
def test_without_unread_targets_the_error_is_over_everything(data, options, words):
    report = certified(tiny(**options), data(), max_epochs=1)[0].report
    assert report["answer"]["measure"] == "RMSE"
    assert report["answer"]["error"] == pytest.approx(report["summary"]["risk"] ** 0.5, rel=1e-5)
    assert words in (page := text_of(report))
    assert ("teacher's risk" in page) == report["teacher"] == (not options)


def test_a_domains_words_and_faulty_baselines(monkeypatch):
    monkeypatch.setattr(Rings, "baselines", lambda _, observation: {"the readings": observation.readings})
    with pytest.warns(UserWarning, match="'the readings' gives NaN"):
        answer = certified(tiny(), fields(domain=Rings), max_steps=1)[0].report["answer"]
    assert (answer["code"], answer["units"]) == ("no_clear_gain", "kelvin")
    assert answer["detail"].startswith("On 5 unseen rings")
    monkeypatch.setattr(Rings, "baselines", lambda _, observation: {"flat": observation.readings[:, :1]})
    with pytest.raises(gtl.InputError, match="the baseline 'flat' must be"):
        certified(tiny(), fields(domain=Rings), max_steps=1)


STEADY, ERRATIC = torch.tensor([1.0, 1.1, 0.9, 1.0]), torch.tensor([0.9, 0.9, 0.9, 3.0])


@pytest.mark.parametrize(
    ("baseline", "untrained", "code", "words"),
    [
        (2 * STEADY, 4 * STEADY, "worth_it", "50% less error than best"),
        (2 * STEADY, None, "worth_it", "50% less"),
        (0.99 * STEADY, 4 * STEADY, "baseline_wins", "best is more accurate"),
        (1.02 * STEADY, 4 * STEADY, "no_clear_gain", "not clearly better than best"),
        (ERRATIC, 4 * STEADY, "no_clear_gain", "not clearly better than best"),
        (2 * STEADY, 0.9 * STEADY, "no_clear_gain", "worse than the model before training"),
        (None, 4 * STEADY, "no_baseline", "lowered the error by 75%"),
    ],
)
def test_only_a_large_and_steady_gain_over_every_rival_is_a_success(baseline, untrained, code, words):
    scores = Scores(STEADY**2, torch.ones(4, dtype=bool))
    baselines = {} if baseline is None else {"weak": 81 * STEADY, "best": baseline**2}
    answer = compare(scores, scores, None if untrained is None else untrained**2, baselines, None)
    assert answer["code"] == code
    assert words in answer["headline"]


def test_a_fully_read_graph_counts_only_among_its_like_and_a_large_one_is_thinned():
    estimate, unread = torch.ones(1, 1, 2000, 1), torch.ones(1, 1, 2000, dtype=bool)
    estimate[0, 0, 777] = 9
    parts = [
        score(scale * estimate, 0 * estimate, unread & partly, torch.tensor([2000]), [name], PLAIN)
        for name, scale, partly in (("read", 5, False), ("sparse", 1, True))
    ]
    whole = joined_scores(parts)
    assert whole.counted.tolist() == [False, True]
    assert (whole.worst["name"], len(whole.worst["place"]), max(whole.worst["error"])) == ("sparse", 501, 9)


def test_the_field_baselines_are_the_exact_harmonic_interpolation_and_the_neighbours_mean():
    rng = np.random.default_rng(0)
    # A path too long for any short walk, a random graph, and a pair without a reading.
    dense = np.triu(rng.uniform(size=(30, 30)) * (rng.random((30, 30)) < 0.2), 1) + np.eye(30, k=1)
    weights = sp.block_diag([sp.eye_array(200, k=1), dense, sp.eye_array(2, k=1)]).toarray()
    weights, state = weights + weights.T, 10 + rng.standard_normal((2, 232, 2)) * [1e-3, 1]
    readings = np.where(rng.random(state.shape) < 0.05, state, np.nan)
    readings[:, [0, 200]], readings[:, 230:] = state[:, [0, 200]], np.nan
    graphs = [gtl.Graph(weights, state), gtl.Graph(weights[:9, :9], state[:, :9])]
    observation = observe(graphs, [np.arange(2)] * 2, [readings, readings[:, :9]])
    domain = gtl.GraphDataModule([]).domain(gtl.Architecture(), Channels("graph", 2, 2, 4, 2, ()))
    found = domain.baselines(observation)
    for snapshot, channel in np.ndindex(2, 2):
        values = readings[snapshot, :, channel]
        read, level, tolerance = ~np.isnan(values), np.nanmean(values), (5e-6, 1e-3)[channel]
        free, exact = ~read & (np.arange(232) < 230), np.nan_to_num(values, nan=level)
        near = exact.copy()
        laplacian = np.diag(weights.sum(1)) - weights
        exact[free] = np.linalg.solve(laplacian[np.ix_(free, free)], weights[np.ix_(free, read)] @ values[read])
        for node in np.flatnonzero(~read & (weights @ read > 0)):
            near[node] = np.average(values[read], weights=weights[node, read])
        for name, expected in (("harmonic interpolation", exact), ("a mean of the neighbours", near)):
            np.testing.assert_allclose(found[name][0, snapshot, :, channel], expected, rtol=0, atol=tolerance)
