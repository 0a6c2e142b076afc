"""One graph or a few: the splits, the estimates against dense conditioning, and the verdicts."""

import re

import numpy as np
import pytest
import torch
import yaml
from lightning.pytorch import Trainer
from torch_geometric.data import Data

import lightning_gtl as gtl
from lightning_gtl.cli.main import main
from lightning_gtl.inference.snapshot_fit import SnapshotFit
from lightning_gtl.report.page import render_report
from tests.golden import QUIET
from tests.one_graph import NODES, NOISE, SENSORS, data_of, front, path, read, rmse, served, waves
from tests.support import TINY, fitted, random_graph
from tests.test_distributed import finish, start


def conditioned(snapshots, readings, noise=NOISE):
    """The textbook's, for each snapshot's own sensors."""
    rows, found = snapshots.reshape(len(snapshots), -1), []
    mean, covariance = rows.mean(0), np.cov(rows.T, bias=True)
    for own in readings.reshape(len(readings), -1):
        at = ~np.isnan(own)
        among = covariance[at][:, at] + noise**2 * np.eye(at.sum())
        found.append(mean + covariance[:, at] @ np.linalg.solve(among, own[at] - mean[at]))
    return np.reshape(found, readings.shape)


def rows_of(data):
    return {name: np.concatenate([each.usable for each in own]) for name, own in data.splits.items() if own}


@pytest.fixture(scope="module")
def gaussian(tmp_path_factory):
    return served(data_of(waves(400)), tmp_path_factory.mktemp("gaussian"))


def test_meters_stand_at_their_nodes_and_refuse_others():
    readings = gtl.Meters(nodes=np.array([7, 2]), noise=(0,)).read(waves(3), 1, np.random.default_rng(0))
    np.testing.assert_array_equal(readings, read(waves(3), [2, 7], 0))
    assert gtl.Meters(nodes=np.arange(9) % 4 == 0).nodes == (0, 4, 8)
    for nodes, cause in (([], "one or more"), ([-1], "from 0"), ([1.5], "whole"), ([4, 2, 4], "node 4 more than")):
        with pytest.raises(gtl.InputError, match=cause):
            gtl.Meters(nodes=nodes)
    with pytest.raises(gtl.InputError, match="not both"):
        gtl.Meters((0.1, 0.2), nodes=[1])
    with pytest.raises(gtl.InputError, match="node 35, and a graph has only the nodes 0 to 29"):
        data_of(waves(80, nodes=30)).splits  # noqa: B018


def test_snapshots_are_split_one_by_one_and_a_series_in_blocks_with_gaps():
    def distance(rows, name):
        return np.abs(rows[name][:, None] - rows["train"]).min()

    series = waves(600, memory=0.97)
    for data, in_blocks in (
        (data_of(waves(600), test=30), False),
        (data_of(series, test=30), True),
        (data_of(series, test=30, ordered=False), False),
    ):
        rows = rows_of(data)
        together = np.concatenate([*rows.values()])
        assert len(set(together)) == len(together)
        assert len(rows["test"]) == 30
        assert {distance(rows, name) > 3 for name in ("calibration", "validation", "tuning", "test")} == {in_blocks}
    assert distance(rows_of(data_of(waves(600), ordered=True)), "calibration") == 2
    with pytest.raises(gtl.InputError, match="25 snapshots of graph-0 leave too few to train on"):
        rows_of(data_of(waves(25)))
    with pytest.raises(gtl.InputError, match=r"leave none to train on.*20 snapshots or more"):
        rows_of(data_of(waves(16)))
    with pytest.raises(gtl.InputError, match="leave none to train on"):
        rows_of(data_of(waves(600), split="graph"))


def test_a_group_never_lands_in_two_splits():
    def splits_by_group(data, group_of):
        pairs = {(group_of(graph), name) for name, own in data.splits.items() for graph in own}
        return len(pairs) - len(dict(pairs))

    patches = [random_graph(8 + seed, seed, name=str(seed), group=seed % 9) for seed in range(36)]
    assert splits_by_group(gtl.GraphDataModule(patches, validation=5, calibration=5), lambda each: each.group) == 0
    for groups in (3, 12):
        rows = rows_of(data_of(*(gtl.Graph(path(), waves(15, seed), group=seed // 2) for seed in range(2 * groups))))
        rows["train"] = np.r_[rows["train"], rows.pop("tuning")]
        assert sum(len(set(own // 30)) for own in rows.values()) == groups
    assert rows_of(data_of(gtl.Graph(path(), waves(200), group="one"), split="snapshot"))
    with pytest.raises(gtl.InputError, match="a group never lands in two splits"):
        rows_of(data_of(gtl.Graph(path(), waves(200), group="one")))


@pytest.mark.parametrize("nodes", [SENSORS, SENSORS[1:], [0, 8, 16, 24, 32, 36], range(0, NODES, 2), "gaps"])
def test_any_sensors_get_the_conditional_mean_and_an_honest_verdict(gaussian, nodes):
    truth = waves(160, 1)
    readings = read(truth, SENSORS if nodes == "gaps" else [*nodes])
    if nodes == "gaps":
        readings[::3, SENSORS[0]] = readings[::4, SENSORS[2]] = np.nan
    found, expected = gaussian[0].predict(path(), readings), conditioned(waves(400), readings)
    assert rmse(found.values, expected) < 0.15 * rmse(expected, truth)
    assert 0.91 < ((found.low <= truth) & (truth <= found.high)).mean() < 0.99
    assert 1 < found.certificate.bound / rmse(found.values, truth) < 1.8


def test_one_snapshot_has_a_verdict_and_a_repeated_one_counts_once(gaussian):
    truth = waves(60, 2)
    found = [gaussian[0].predict(path(), each[None]) for each in read(truth)]
    bounds = np.array([each.certificate.bound or np.nan for each in found])
    errors = np.array([rmse(each.values, own) for each, own in zip(found, truth, strict=True)])
    assert np.isnan(bounds).mean() < 0.1
    assert (bounds < errors).mean() < 0.1
    repeated = gaussian[0].predict(path(), read(truth)[:1].repeat(16, axis=0)).certificate
    assert repeated.bound == pytest.approx(bounds[0], rel=1e-4)
    assert "not for other graphs" in repeated.reason


def test_another_graph_or_other_readings_are_never_certified(gaussian):
    predictor, readings, order = gaussian[0], read(waves(16, 3)), np.random.default_rng(0).permutation(NODES)
    heavier = path().tolil()
    heavier[4, 5] = 1.5
    for graph, cause in ((path()[order][:, order], "other edges"), (heavier, "other values in its operator")):
        with pytest.raises(gtl.InputError, match=f"snapshots of one graph.*{cause}"):
            predictor.predict(graph, readings)
    with pytest.raises(gtl.InputError, match="has 41 nodes, not 40"):
        predictor.predict(path(41), read(waves(2, nodes=41)))
    assert predictor.predict(path().toarray().astype(np.float32), readings).certificate.verdict == "certified"
    assert {predictor.predict(path(), each).certificate.code for each in (2 * readings, readings + 3)} == {"misfit"}


def test_the_report_has_the_gaussian_and_says_what_it_tests(gaussian):
    report = gaussian[2]
    assert report["answer"]["error"] == pytest.approx(
        report["answer"]["baselines"]["the snapshots' Gaussian"], rel=0.02
    )
    assert "new states of the graph that was trained on, not new graphs" in render_report(report)
    assert not re.search("unseen graphs|transfers", report["answer"]["headline"] + report["answer"]["detail"])


@pytest.mark.slow
def test_the_gaussian_is_a_baseline_of_any_domain(gaussian, tmp_path):
    module = gtl.DualPathModule(gtl.Architecture(**TINY, conditioning=False))
    found, own = served(data_of(waves(400)), tmp_path, module, max_steps=1)[2]["answer"], gaussian[2]["answer"]
    assert found["baselines"]["the snapshots' Gaussian"] == pytest.approx(own["baselines"]["the snapshots' Gaussian"])
    assert found["code"] == "baseline_wins"


def test_sensors_are_ranked_by_the_models_own_snapshots(gaussian):
    ranked, truth = gaussian[0].rank_sensors(path(), 5), waves(300, 4)
    error = rmse(conditioned(waves(400), read(truth, ranked["node"].to_numpy())), truth)
    assert ranked["error_left"].iloc[-1] == pytest.approx(error / truth.std(), rel=0.1)


@pytest.mark.slow
def test_80_snapshots_of_a_front_beat_the_gaussian_at_any_level_and_a_wild_network_does_no_harm(tmp_path):
    snapshots, truth = 1e5 + 50 * front(80), 1e5 + 50 * front(100, 1)
    module, readings = gtl.DualPathModule(learning_rate=1.0), read(truth, noise=0.5)
    found = served(data_of(snapshots, noise=0.5), tmp_path, module, max_steps=40)[0].predict(path(), readings)
    assert rmse(found.values, truth) < 0.7 * rmse(conditioned(snapshots, readings, 0.5), truth)
    assert found.certificate.bound > rmse(found.values, truth)
    assert module.network.domain.shares.item() == 0


def test_a_held_out_snapshot_does_not_help_its_own_estimate():
    """With as many modes as snapshots, a fit that had seen it would find it from all its nodes but one."""
    noise = np.random.default_rng(0).standard_normal((40, 200, 1))
    data = gtl.GraphDataModule([gtl.Graph(path(200), noise)], gtl.Meters(nodes=range(0, 200, 2), noise=(1e-3,)))
    callback, module = gtl.CertificateCallback(), gtl.DualPathModule()
    fitted(module, data, callbacks=callback, max_steps=1)
    assert callback.report["answer"]["error"] > 0.9
    for found in (each for batch in Trainer(**QUIET).predict(module, datamodule=data) for each in batch):
        seen = np.abs(noise[:, None, ::2] - found["readings"].numpy()[:, ::2]).sum((2, 3)).argmin(0)
        assert found["bound"] > rmse(found["values"].numpy(), noise[seen]) > 0.6


@pytest.mark.slow
def test_a_window_of_earlier_readings_helps_a_series_and_a_history_stands_in_for_it(tmp_path):
    series, truth = np.split(waves(700, memory=0.99), [600])
    predictor, readings = served(data_of(series, window=3), tmp_path)[0], read(truth)
    found = predictor.predict(path(), readings)
    assert rmse(found.values, truth) < 0.8 * rmse(conditioned(series, readings), truth)
    later = predictor.predict(path(), readings[10:11], history=readings[:10])
    np.testing.assert_allclose(later.values, found.values[10:11], atol=1e-5)
    assert later.certificate.bound < predictor.predict(path(), readings[10:11]).certificate.bound


@pytest.mark.slow
def test_the_network_adds_what_is_nonlinear_and_a_run_resumes_exactly(tmp_path, monkeypatch):
    def run(epochs, **options):
        module = gtl.DualPathModule()
        module.configure_optimizers = lambda: torch.optim.Adam(module.trainable(), 5e-3)
        return fitted(module, data_of(front(300)), max_epochs=epochs, limit_val_batches=0, **options), module

    monkeypatch.setattr(SnapshotFit, "add", lambda *_: None)  # no kernel regression
    run(6)[0].save_checkpoint(tmp_path / "half.ckpt")
    whole, resumed = run(8)[1], run(8, ckpt_path=tmp_path / "half.ckpt")[1]
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    truth = front(100, 1)
    found = whole(path(), read(truth)).mean[0].detach().numpy()
    assert rmse(found, truth) < 0.8 * rmse(conditioned(front(300), read(truth)), truth)
    with pytest.raises(gtl.InputError, match="other snapshots, splits or meters"):
        fitted(whole, data_of(front(300, 1)))


@pytest.mark.slow
def test_sensors_may_move(tmp_path):
    meters, truth = gtl.Meters((0.15, 0.3)), waves(32, 1)
    predictor = served(gtl.GraphDataModule([gtl.Graph(path(), waves(150))], meters), tmp_path, max_steps=1)[0]
    readings = meters.read(truth, 1, np.random.default_rng(0))
    found = predictor.predict(path(), readings)
    assert rmse(found.values, truth) < 1.1 * rmse(conditioned(waves(150), readings), truth)
    assert 1 < found.certificate.bound / rmse(found.values, truth) < 2.5


@pytest.mark.slow
def test_a_few_graphs_at_their_own_levels_with_a_target_of_their_own(tmp_path):
    def graph(count, seed, nodes, level, scale):
        signal = level + scale * waves(count, seed, nodes)
        return gtl.Graph(path(nodes), signal, target=np.concatenate([-signal, 2 * signal], axis=2))

    kinds = (40, 0, 1), (50, 300, 20)
    predictor, _, report = served(data_of(*(graph(150, 0, *each) for each in kinds)), tmp_path)
    assert "the 2 graphs that were trained on" in report["answer"]["detail"]
    for kind in kinds:
        new = graph(64, 1, *kind)
        found, expected = (
            predictor.predict(new, read(new.signal)),
            conditioned(graph(150, 0, *kind).signal, read(new.signal)),
        )
        assert rmse(found.values, new.target) < 1.05 * 5**0.5 * rmse(expected, new.signal)
        assert 1 < found.certificate.bound / rmse(found.values, new.target) < 2


@pytest.mark.slow
@pytest.mark.parametrize("task", ["chebyshev", "anchored", "labels"])
def test_other_networks_and_classes_train_on_one_graph_too(task, tmp_path):
    states = front(60)
    graph = gtl.Graph(path(), states, labels=(states[..., 0] > 0).astype(int) if task == "labels" else None)
    module = gtl.DualPathModule(gtl.Architecture(None if task == "labels" else task, latent=8, width=16))
    predictor, readings = served(data_of(graph), tmp_path, module, max_steps=2)[0], read(front(1, 3))
    assert predictor.predict(path(), readings).certificate.verdict == "certified"
    with pytest.raises(gtl.InputError, match="snapshots of one graph"):
        predictor.predict(2 * path(), readings)


@pytest.mark.slow
def test_snapshots_may_have_gaps_constants_and_no_noise(tmp_path):
    def two_channels(count, seed):
        return np.concatenate([waves(count, seed), np.full((count, NODES, 1), 5.0)], axis=2)

    snapshots, truth = two_channels(100, 0), two_channels(32, 1)
    snapshots[::7, SENSORS] = snapshots[:, 30] = snapshots[5] = snapshots[::3, 8] = np.nan
    found = served(data_of(snapshots, noise=0), tmp_path)[0].predict(path(), readings := read(truth, noise=0))
    error, expected = rmse(found.values, truth), conditioned(two_channels(100, 0), readings, 1e-4)
    assert error < min(found.certificate.bound, 1.15 * rmse(expected, truth))


def test_snapshots_are_read_from_a_mapped_file_and_changes_to_its_copy_stay(tmp_path):
    np.save(tmp_path / "states.npy", waves(80))
    for mode, first in (("r", waves(80)[0]), ("c", 1 + waves(80)[0])):
        states = np.load(tmp_path / "states.npy", mmap_mode=mode)
        if mode == "c":
            states[0] += 1
        (graph,) = data_of(states).splits["train"]
        np.testing.assert_array_equal(graph.target[np.array([0, 0])], [first, first])


def test_weights_for_many_graphs_are_not_taken_for_one(tmp_path):
    module = gtl.DualPathModule(gtl.Architecture(**TINY))
    many = [gtl.Graph(path(nodes), waves(4, nodes, nodes)) for nodes in range(40, 44)]
    fitted(module, gtl.GraphDataModule(many, validation=1, calibration=0), max_steps=1)
    with pytest.raises(gtl.InputError, match="as the history"):
        fitted(module, data_of(waves(80)))


@pytest.mark.slow
def test_a_config_trains_on_one_graph_and_predicts(tmp_path):
    np.savez(tmp_path / "one.npz", operator=path().toarray(), state=front(80))
    arguments = {"graphs": str(tmp_path), "meters": {"nodes": SENSORS}, "test": 5}
    config = {
        "model": "lightning_gtl.DualPathModule",
        "data": {"class_path": "GraphDataModule", "init_args": arguments},
    }
    (tmp_path / "own.yaml").write_text(yaml.safe_dump(config))
    settings = [f"--trainer.default_root_dir={tmp_path}", "--trainer.max_steps=2", "--trainer.accelerator=cpu"]
    assert main(["fit", f"--config={tmp_path / 'own.yaml'}", *settings]) == 0
    assert main(["predict", f"--config={tmp_path / 'config.yaml'}"]) == 0
    (file,) = (tmp_path / "predictions").glob("*.npz")
    found = np.load(file)
    again = gtl.Predictor.load(tmp_path / "model.safetensors").predict(path(), found["readings"])
    np.testing.assert_allclose(found["values"], again.values, atol=1e-5)
    assert len(again.values) == 5


@pytest.mark.slow
def test_two_ranks_end_with_one_model(tmp_path):
    codes, output = finish(start("-m", "tests.one_graph", tmp_path))
    assert codes == [0], output
    (first, some), (second, others) = (torch.load(tmp_path / f"rank-{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert sorted(some + others) == ["graph-0", "graph-1"]
    truth = front(32, 7)
    found = gtl.Predictor.load(tmp_path / "model").predict(path(), read(truth))
    assert found.certificate.bound > rmse(found.values, truth)


def verdicts(predictor, readings, size):
    parts = np.split(readings, len(readings) // size)
    return [predictor.predict(path(), each).certificate.verdict == "certified" for each in parts]


def test_readings_off_a_curved_field_are_refused(tmp_path):
    predictor, readings = served(data_of(front(200)), tmp_path)[0], read(front(16, 1))
    assert verdicts(predictor, readings, 16) == [True]
    readings[:, [11, 19]] = readings[:, [19, 11]]
    assert sum(verdicts(predictor, readings, 1)) <= 2


def test_readings_that_move_too_little_are_refused(tmp_path):
    predictor, readings = served(data_of(waves(200)), tmp_path)[0], read(waves(32, 1))
    assert verdicts(predictor, readings, 16) == [True, True]
    assert verdicts(predictor, readings[[0] * 16], 16) == [True]
    assert "vary far less" in predictor.predict(path(), readings / 1000).certificate.reason
    assert predictor.predict(path(), 0 * readings[:1]).certificate.code == "faulty_sensors"
    readings[:, 19] = 0.3
    assert "at node 19 repeat one value" in predictor.predict(path(), readings).certificate.reason


def test_a_few_runs_and_exact_copies_stay_in_one_split():
    for data, units in (
        (data_of(*(waves(30, seed) for seed in range(5))), np.arange(150) // 30),
        (data_of(np.tile(waves(50), (3, 1, 1))), np.arange(150) % 50),
    ):
        assert data.splits["calibration"]
        split = data._layouts[0].split
        is_trained = np.isin(split, ("train", "tuning", "gap"))
        assert all(len({*np.where(is_trained, "", split)[units == each]}) == 1 for each in np.unique(units))


def test_the_default_noise_drowns_no_small_channel_and_a_stated_one_stays():
    states = np.concatenate([waves(100), 1e-3 * waves(100, 1)], axis=2)
    for noise, expected in ((None, [0.01, 0.01 * states[..., 1].std()]), ((0.01,), [0.01])):
        data = gtl.GraphDataModule(gtl.Graph(path(), states), gtl.Meters(nodes=SENSORS, noise=noise), validation=20)
        assert len(data.splits["validation"]) == 20
        np.testing.assert_allclose(data.meters.noise, expected, rtol=0.2)


def test_a_mask_of_meters_must_fit_the_graph():
    with pytest.raises(gtl.InputError, match="25 booleans, and a graph has 40 nodes"):
        gtl.Meters(nodes=np.arange(25) % 5 == 0).nodes_among(40)


def test_a_ranking_allows_for_the_meters_noise(tmp_path):
    predictor, truth = served(data_of(waves(300), noise=0.5), tmp_path)[0], waves(200, 1)
    table = predictor.rank_sensors(path(), 12)
    left = rmse(predictor.predict(path(), read(truth, table["node"], 0.5)).values, truth) / truth.std()
    assert table["error_left"].iloc[-1] == pytest.approx(left, rel=0.15)


def test_a_pos_and_positions_are_the_same_graph(tmp_path):
    places, readings = np.arange(NODES, dtype=float)[:, None], read(waves(2, 1))
    edges = torch.from_numpy(np.array(path().nonzero())).long()
    given = Data(x=torch.from_numpy(waves(60)), edge_index=edges, pos=torch.from_numpy(places))
    predictor = served(gtl.GraphDataModule(given, gtl.Meters(nodes=SENSORS)), tmp_path)[0]
    found = predictor.predict(path(), readings, positions=places)
    np.testing.assert_array_equal(found.values, predictor.predict(given, readings).values)
