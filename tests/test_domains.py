"""One conformance suite, over the package's domains and over one that it has never heard of."""

import copy
import json
import pickle
import re
from dataclasses import asdict, replace
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import WeightAveraging

import lightning_gtl as gtl
from lightning_gtl.certificate.calibration import Calibration
from lightning_gtl.certificate.reasons import REASONS
from lightning_gtl.cli.main import main
from lightning_gtl.data.batch import collate
from lightning_gtl.deploy.model_file import load_model
from lightning_gtl.domains.power.feeders import generate_feeders
from lightning_gtl.nn.registry import DOMAINS, NETWORKS
from lightning_gtl.report import dashboard
from lightning_gtl.report.figures import PICTURES
from lightning_gtl.report.metrics import GRAPH_TABLE
from lightning_gtl.report.page import render_report
from lightning_gtl.training import loggers
from tests.conformance import MODELS, each_model, fields, manuals, run_of, stations, trained
from tests.devices import on_gpu
from tests.golden import QUIET
from tests.support import TINY, feeder_readings, fitted, randomised
from tests.toy_domain import Rings, ring


def sensor_batch(tasks):
    graphs, times = [each.loaded() for each in tasks], np.arange(4)
    graphs = [
        gtl.Graph(
            each.operator, np.nan_to_num(each.history[-4:], nan=np.nanmean(each.history)), history=each.history[:-4]
        )
        for each in graphs
    ]
    readings = [np.where(np.arange(each.nodes)[:, None] % 3, each.state, np.nan) for each in graphs]
    return collate(graphs, [times] * len(graphs), readings, trained("sensors")[0].network.domain._observe)


def batch_of(name, chosen=slice(None)):
    module, _, graphs = trained(name)
    if name == "sensors":
        return sensor_batch(graphs[chosen])
    readings = [
        gtl.Meters((0.7, 0.7), (1e-3,)).read(each.signal[:4], each.unit, np.random.default_rng(0)) for each in graphs
    ]
    return collate(
        graphs[chosen], [np.arange(4)] * len(graphs[chosen]), readings[chosen], module.network.domain._observe
    )


@torch.no_grad()
def posterior_of(name, batch):
    return trained(name)[0].network.eval()(batch)[1]


@each_model
def test_a_posterior_is_finite_and_neither_padding_nor_the_truth_changes_it(name):
    batch = batch_of(name)
    together = posterior_of(name, replace(batch, state=0 * batch.state, target=0 * batch.target))
    assert together.mean.shape == batch.target.shape
    assert together.residuals[batch.readings.isnan()].isnan().all()
    assert not batch.node_mask.all()
    for index, nodes in enumerate(batch.node_mask.sum(1)):
        alone = posterior_of(name, batch_of(name, slice(index, index + 1)))
        assert alone.mean.isfinite().all()
        assert alone.std is None or (alone.std > 0).all()
        for part in filter(lambda part: getattr(alone, part) is not None, ("mean", "std", "residuals")):
            own = getattr(together, part)[index, :, :nodes]
            torch.testing.assert_close(
                getattr(alone, part)[0], own, rtol=1e-3, atol=2e-3 if part == "residuals" else 1e-5, equal_nan=True
            )


@pytest.mark.parametrize("name", [name for name in MODELS if "direct" not in name])
@pytest.mark.parametrize("sign", [-1, 1])
def test_a_wrong_reading_has_the_largest_residual_with_its_sign(name, sign):
    batch = batch_of(name, slice(1))
    node = batch.metered[0, 0, 3]
    batch.readings[0, 0, node, 0] += (
        sign * 8 * batch.readings[0, :, :, 0].nan_to_num(batch.readings[0, 0, node, 0]).std()
    )
    residuals = posterior_of(name, batch).residuals[0, 0, :, 0]
    assert (sign * residuals).nan_to_num().argmax() == node
    assert residuals.isnan().sum() == batch.readings[0, 0, :, 0].isnan().sum()


@each_model
def test_baselines_are_estimates_and_the_domains_own_beat_the_mean(name):
    batch, domain = batch_of(name), trained(name)[0].network.domain
    errors = [
        batch.node_mean((each - batch.target).square().sum(-1)).mean() for each in domain.baselines(batch).values()
    ]
    assert errors[0] > 0
    if name == "sensors":
        assert min(errors[1:]) < errors[0] / 2
    else:
        assert len(errors) == 1 if "toy" in name else errors[1] < errors[0] / 3


@each_model
def test_a_model_certifies_in_its_own_words_and_deploys_as_it_was_trained(name, tmp_path):
    (module, report, graphs), batch = trained(name), batch_of(name, slice(1))
    module.save_model(tmp_path / "model")
    network, calibration = load_model(tmp_path / "model")
    torch.testing.assert_close(network(batch)[1].mean, posterior_of(name, batch).mean)
    assert calibration.paper.lipschitz == report["summary"]["lipschitz"]
    if "grids" in name:
        (feeder,) = generate_feeders(1, 4, gtl.FeederFamily(), seed=9)
        certificate = (
            gtl.Estimator.load(tmp_path / "model").estimate(feeder.to_pandapower(), feeder_readings(feeder)).certificate
        )
        assert report["tolerance"] == 0.004
    elif name in ("sensors", "toy, with a history"):
        graph = graphs[0].loaded()
        readings = gtl.Meters((0.5, 0.5), (0,)).read(graph.signal, 1, np.random.default_rng(0))
        readings = graph.signal if name == "sensors" else readings
        certificate = gtl.Predictor.load(tmp_path / "model").predict(graph, readings).certificate
    else:
        readings = gtl.Meters((0.5, 0.5)).read(graphs[0].signal, 1, np.random.default_rng(0))
        found = gtl.Predictor.load(tmp_path / "model").predict(graphs[0].operator, readings)
        certificate = found.certificate
        assert (found.low < found.values).all()
        assert report["tolerance"] == pytest.approx(0.1 * np.std([ring(40, seed).state for seed in range(50)]), rel=0.2)
        assert not re.search(
            r"\bpu\b|_pu|grid |switch", repr(certificate) + re.sub('data:image[^"]*', "", render_report(report))
        )
    assert (certificate.verdict, certificate.code) == ("certified", "like_calibration")
    assert ("the residuals" if name == "sensors" else f"the {network.domain.noun} and readings") in certificate.reason
    assert certificate.bound == certificate.bound_pu > 0


def test_the_toy_domain_learns_its_own_parameter_and_its_residuals_refuse_a_fault(tmp_path):
    module, graph = trained("toy")[0], ring(33, 0)
    module.save_model(tmp_path / "model")
    assert load_model(tmp_path / "model").network.domain.log_scatter == module.network.domain.log_scatter != -2
    predictor, readings = (
        gtl.Predictor.load(tmp_path / "model"),
        np.where(np.arange(33)[:, None] % 2, graph.state, np.nan),
    )
    assert np.std(predictor.predict(graph, readings).values - graph.state) < 0.2
    readings[:, 5] += 4
    certificate = predictor.predict(graph, readings).certificate
    assert certificate.code == "misfit"
    assert re.match(
        "the readings do not fit the ring .*: check whether a thermometer is in the sun", certificate.reason
    )


def test_a_file_never_imports_its_domain_and_a_domain_needs_its_own_name(tmp_path, monkeypatch):
    trained("toy")[0].save_model(tmp_path / "model")
    monkeypatch.delitem(DOMAINS.classes, "rings")
    with pytest.raises(gtl.InputError, match="domain 'rings', and files never import code"):
        gtl.Predictor.load(tmp_path / "model")
    (tmp_path / "own_rings.py").write_text("from tests.toy_domain import Rings\nclass Own(Rings): name = 'rings'")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("LIGHTNING_GTL_IMPORT", "own_rings")
    assert type(load_model(tmp_path / "model").network.domain).__name__ == "Own"
    for domain, cause in (
        (type("Unnamed", (Rings,), {}), "name of its own"),
        (gtl.Domain, "has a name"),
        (int, "subclass"),
    ):
        with pytest.raises(gtl.InputError, match=cause):
            fields(domain=domain)


def changing(method, change, **attributes):
    """``Rings``, with ``change`` of what one method returns."""
    changed = {method: lambda self, *arguments: change(getattr(Rings, method)(self, *arguments))}
    return type("Faulty", (Rings,), {"name": "faulty"} | changed | attributes)


def describing(function):
    return type(
        "Faulty", (Rings,), {"name": "faulty", "describe": classmethod(lambda _, each, __: function(each.nodes))}
    )


MISTAKES = {
    r"screen must return Screened.of.*NoneType": lambda: changing("screen", lambda found: None),
    r"clues must be a tensor \[G, S, N, clue_channels\], here .*, 0\], not .*, 1\]": lambda: changing(
        "screen", lambda found: found, clue_channels=0
    ),
    r"clue_channels\], here .*, 1\], not .*, 0\]": lambda: changing("screen", gtl.Screened.of),
    "clues must be finite": lambda: changing("screen", lambda found: replace(found, clues=found.readings)),
    "float64": lambda: changing("screen", lambda found: replace(found, clues=found.clues.double())),
    "screen's readings must": lambda: changing("screen", lambda found: replace(found, readings=found.readings[..., 0])),
    "must return a Posterior, not a Tensor": lambda: changing("condition", lambda found: found.mean),
    "mean must be a tensor": lambda: changing("condition", lambda found: replace(found, mean=found.mean[..., 0])),
    "mean must be finite": lambda: changing("condition", lambda found: replace(found, mean=found.residuals)),
    "std must be a tensor.*float": lambda: changing("condition", lambda found: replace(found, std=0.1)),
    "std must be above 0": lambda: changing("condition", lambda found: replace(found, std=0 * found.std)),
    "misfit must be a tensor": lambda: changing("condition", lambda found: replace(found, misfit=found.misfit[0])),
    r"describe must return \[nodes, P\]": lambda: describing(np.ones),
    "one P for all graphs": lambda: describing(np.eye),
    "describe's result must be finite": lambda: describing(lambda nodes: np.full((nodes, 1), np.nan)),
    "needs @classmethod": lambda: changing("describe", None),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_in_a_domain_is_named_before_training(cause, unchecked_shapes):
    with pytest.raises(gtl.InputError, match=f"^Faulty\\..*{cause}"):
        fitted(gtl.DualPathModule(gtl.Architecture(**TINY)), fields(domain=MISTAKES[cause]()))


def test_the_manuals_domain_and_one_that_gives_a_mean_alone_train_and_deploy(tmp_path):
    class Bare(gtl.Domain):
        name, outputs = "bare", 3

        def condition(self, decoded, screened):
            assert decoded.shape[-1] == 3
            return gtl.Posterior(self.target_scaling.inverse(decoded.sum(-1, keepdim=True)))

    graph = ring(30, 0)
    readings, errors = np.where(np.arange(30)[:, None] % 2, graph.state, np.nan), []
    for domain in (manuals["Weather"], Bare):
        module = gtl.DualPathModule(gtl.Architecture(**TINY))
        fitted(module, fields(domain=domain), callbacks=gtl.CertificateCallback(), max_epochs=1)
        module.save_model(tmp_path / "model")
        found = copy.deepcopy(gtl.Predictor.load(tmp_path / "model")).predict(graph, readings)
        assert (found.low < found.high).all()
        errors.append(np.mean((found.values - graph.state) ** 2))
    assert errors[0] < errors[1]


def test_a_batch_moves_itself_and_a_domains_sparse_tensors_too():
    batch = batch_of("toy")
    moved = replace(batch, physics={"links": torch.eye(3).to_sparse()}).to("meta")
    assert all(each.is_meta for each in (moved.readings, moved.state, moved.physics["links"]))
    assert moved.physics["links"].is_sparse


def test_a_certificate_shows_its_bound_and_documents_every_code():
    documented = set(re.findall(r"\| ``(\w+)`` (?=\|)", gtl.Certificate.__doc__)) - {"verdict", "code"}
    assert documented == {each.code for each in REASONS.values()}
    certificate = gtl.Certificate("certified", "", 0.25)
    assert asdict(pickle.loads(pickle.dumps(certificate)))["bound"] == 0.25
    assert "bound=0.25" in repr(certificate)


def test_a_config_names_a_domain(tmp_path):
    for nodes in range(12, 60):
        np.savez(tmp_path / f"{nodes}.npz", operator=ring(nodes, 0).operator.toarray(), state=ring(nodes, nodes).state)
    arguments = {"graphs": str(tmp_path), "domain": "tests.toy_domain.Rings"}
    data = {"class_path": "lightning_gtl.GraphDataModule", "init_args": arguments}
    (tmp_path / "own.yaml").write_text(f"model: lightning_gtl.DualPathModule\ndata: {data}")
    settings = [f"--trainer.default_root_dir={tmp_path}", "--trainer.max_epochs=1", "--trainer.accelerator=cpu"]
    assert main(["fit", f"--config={tmp_path / 'own.yaml'}", *settings]) == 0
    assert "kelvin" in (tmp_path / "report.html").read_text()
    assert "tests.toy_domain.Rings" in (tmp_path / "config.yaml").read_text()


def test_the_network_exists_when_callbacks_are_set_up():
    weights = []
    for callbacks in ([], [WeightAveraging()]):
        torch.manual_seed(0)
        fitted(module := gtl.DualPathModule(gtl.Architecture(**TINY)), fields(), callbacks=callbacks)
        weights.append(module.network.decoder.output.weight)
    assert 0 < weights[1].norm() < 0.9 * weights[0].norm()


@pytest.mark.parametrize("package", ["nn", "inference", "certificate", "deploy", "training"])
def test_the_method_holds_no_branch_on_a_domain(package):
    text = "".join(path.read_text() for path in (Path(gtl.__file__).parent / package).rglob("*.py"))
    assert not re.findall(
        r"(?:==|!=|\bis|\bis not|isinstance\(.*,) *(?:\w+Domain|\"grid\"|\"graph\")|\.(?:domain|form) *[=!]=",
        text,
    )


def test_the_gaussian_update_is_the_textbooks():
    rng = np.random.default_rng(0)
    root, readings = rng.standard_normal((9, 9)), rng.standard_normal(5)
    prior = root @ root.T
    among = prior[:5, :5] + 0.1 * np.eye(5)
    update, cross = gtl.GaussianUpdate(torch.tensor(among), torch.tensor(readings)), torch.tensor(prior[:5])
    np.testing.assert_allclose(update.shift(cross), prior[:, :5] @ np.linalg.solve(among, readings))
    np.testing.assert_allclose(update.explained(cross), np.diag(prior[:, :5] @ np.linalg.solve(among, prior[:5])))
    for left_out, rest in enumerate(~np.eye(5, dtype=bool)):
        gain = np.linalg.solve(among[rest][:, rest], among[rest, left_out])
        deviation = np.sqrt(among[left_out, left_out] - gain @ among[rest, left_out])
        assert update.residuals()[left_out] == pytest.approx((readings[left_out] - gain @ readings[rest]) / deviation)


def test_shapes_are_checked_under_test():
    with pytest.raises(TypeError, match="residuals"):
        gtl.Posterior(torch.zeros(1, 2, 3, 1), None, torch.zeros(1, 2, 4, 1))


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_prepared_grids_results_and_modules_can_be_copied(copied):
    (feeder,), module = generate_feeders(1, 4, gtl.FeederFamily(), seed=9), trained("grids")[0]
    prepared, readings = gtl.Estimator.load().prepare(feeder.to_pandapower()), feeder_readings(feeder)
    result = prepared.estimate(readings)
    for other in (copied(result), copied(prepared).estimate(readings)):
        assert other.bus.equals(result.bus)
        assert other.certificate == result.certificate
    twin = copied(module)
    twin.load_state_dict(module.state_dict())
    assert twin.calibration is not None


@each_model
def test_every_model_gets_the_same_charts_and_callbacks(name, tmp_path):
    _, callback, _, trainer = run_of(name)
    _, first_callback, _, first_trainer = run_of("fields")
    assert [*map(type, trainer.callbacks)] == [*map(type, first_trainer.callbacks)]
    assert callback.report.keys() == first_callback.report.keys()
    assert set(dashboard.media(callback.report)) >= {*dashboard.CHARTS, GRAPH_TABLE}
    stored = gtl.CertificateCallback()
    stored.load_state_dict({"report": json.loads(json.dumps(callback.report, allow_nan=False))})
    stored.write_report(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text().count("<img") >= len(PICTURES) + 4


@each_model
def test_every_model_raises_the_same_alerts(name, monkeypatch):
    module, data, alerts = copy.deepcopy(trained(name)[0]), run_of(name)[2], []
    monkeypatch.setattr(loggers, "alert", lambda trainer, title, text: alerts.append(title))
    # A perfect baseline, and a bound that is far too low.
    monkeypatch.setattr(type(module.network.domain), "baselines", lambda _, batch: {"the truth": batch.target})
    monkeypatch.setattr(Calibration, "bound", lambda *_: 1e-9)
    Trainer(callbacks=gtl.CertificateCallback(), **QUIET).validate(module, datamodule=data, verbose=False)
    assert alerts == ["The certificate's pass rate fell", "A baseline wins"]


@each_model
def test_the_trainer_predicts_what_the_model_file_does(name, tmp_path):
    module, _, data, _ = run_of(name)
    found = [each for batch in Trainer(**QUIET).predict(module, datamodule=data) for each in batch]
    graphs = {graph.name: graph for graph in data.splits["test"] or data.splits["validation"]}
    assert sorted(each["name"] for each in found) == sorted(graphs)
    assert all((each["low"] <= each["values"]).all() and each["verdict"] != "undecided" for each in found[:1])
    if "grids" not in name:
        module.save_model(tmp_path / "model")
        served = gtl.Predictor.load(tmp_path / "model").predict(graphs[found[0]["name"]].loaded(), found[0]["readings"])
        np.testing.assert_allclose(found[0]["values"], served.values, rtol=1e-3, atol=1e-3)
        assert found[0]["bound"] == pytest.approx(served.certificate.bound, rel=1e-2)


@each_model
def test_the_gradient_is_the_same_on_any_number_of_ranks(name):
    module, gradients = copy.deepcopy(trained(name)[0]), {}
    network, data = randomised(module.network).train(), MODELS[name][1](graphs_per_batch=6)
    data._bind(network.architecture, network.channels)
    # A global batch of five: uneven shares, and an empty one.
    plan = data._training_batches(data.splits["train"][:5], epoch=1)
    for ranks in (1, 2, 6):
        network.zero_grad()
        for rank in range(ranks):
            (batch,) = replace(plan, graphs_per_batch=6 // ranks, rank=rank, ranks=ranks)
            terms, _ = network.loss_terms(module.objective, data._host._on_host(batch), False)
            (module.objective.total(terms).mean() * batch.weight / ranks).backward()
        gradients[ranks] = torch.cat([each.grad.flatten() for each in network.parameters()])
    for ranks in (2, 6):
        assert (gradients[ranks] - gradients[1]).norm() < 1e-3 * gradients[1].norm()


@each_model
@on_gpu
@pytest.mark.slow
def test_every_model_trains_under_the_hardware_configs_settings(name):
    overlay = yaml.safe_load((files("lightning_gtl.configs") / "eight-gpus.yaml").read_text())
    module, data = MODELS[name][0](), MODELS[name][1](**dict.fromkeys(overlay["data"], 0))
    settings = {key: overlay["trainer"][key] for key in ("accelerator", "precision")}
    assert fitted(module, data, max_epochs=1, **settings).callback_metrics["val/loss"].isfinite()


def test_a_newcomers_domain_reads_a_history_from_training_to_serving(tmp_path):
    (module, _, _), graph = trained("toy, with a history"), stations(41)
    module.save_model(tmp_path / "model")
    predictor, readings = (
        gtl.Predictor.load(tmp_path / "model"),
        np.where(np.arange(41) % 2, graph.state[..., 0], np.nan),
    )
    found = [
        predictor.predict(graph.operator, readings, history, descriptors=graph.descriptors)
        for history in (graph.history[..., 0], None)
    ]
    errors = [np.std(each.values - graph.state[..., 0]) for each in found]
    assert errors[0] < errors[1] / 2
    assert [each.certificate.verdict for each in found] == ["certified", "refused"]
    with pytest.raises(gtl.InputError, match="history have 2 real channels"):
        predictor.predict(graph, readings, graph.history.repeat(2, axis=2))
    trained("toy")[0].save_model(tmp_path / "other")
    with pytest.raises(gtl.InputError, match="reads no history"):
        gtl.Predictor.load(tmp_path / "other").predict(graph.operator, readings, graph.history)


def test_a_newcomers_network_keeps_its_options_and_is_never_imported_by_a_file(tmp_path, monkeypatch):
    trained("fields, own network")[0].save_model(tmp_path / "model")
    network = load_model(tmp_path / "model").network
    assert (type(network), len(network.filters), network.teacher) == (manuals["Diffusion"], 6, None)
    with pytest.raises(gtl.InputError, match="takes no option hop"):
        gtl.Architecture("diffusion", options={"hop": 2})
    monkeypatch.delitem(NETWORKS.classes, "diffusion")
    with pytest.raises(gtl.InputError, match=r"not 'diffusion'.*import the module that defines it"):
        gtl.Predictor.load(tmp_path / "model")
