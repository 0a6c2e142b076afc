"""Other fields' graphs, tasks, parts and modules."""

import sys

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
import torch
import yaml
from torch_geometric.data import Batch, Data

import lightning_gtl as gtl
from examples import pipe_network
from lightning_gtl.cli.main import main
from lightning_gtl.data.sources import read_graphs
from lightning_gtl.deploy.model_file import load_model
from lightning_gtl.report.page import render_report
from tests import own_parts
from tests.support import TINY, awkward_net, exact_readings, fitted, gtl_fit, in_use, random_graph

EDGES = torch.tensor([[0, 1, 1], [1, 0, 2]])
PARTS = {name.lower(): {"class_path": f"tests.own_parts.{name}"} for name in ("Teacher", "Student", "Decoder")}


@pytest.mark.slow
def test_the_worked_example_beats_harmonic_interpolation_and_its_bounds_hold(tmp_path):
    found = pipe_network.main(tmp_path, networks=250, epochs=10)
    assert found["RMSE"] < 0.9 * found["RMSE of harmonic interpolation"]
    assert 0.92 < found["within their interval"] < 0.985
    assert min(found["certified"], found["bound holds if certified"]) > 0.85


def test_every_source_gives_the_same_graph(tmp_path):
    operator, state = (
        np.array([[0, 2, 0, 0], [1j, 0, 0, 0], [0, 3, 0, 0], [0, 0, 0, 0]]),
        np.arange(8.0).reshape(1, 4, 2),
    )
    weights = torch.tensor([1j, 2, 3])
    np.savez(tmp_path / "dense.npz", operator=operator, state=state)
    np.savez(tmp_path / "edges.npz", edge_index=EDGES, edge_weight=weights, x=state[0])
    for kind in ("csr", "csc", "coo"):
        sp.save_npz(tmp_path / f"{kind}.npz", sp.csr_array(operator).asformat(kind))
        np.savez(tmp_path / f"{kind}.npz", **dict(np.load(tmp_path / f"{kind}.npz")), state=state)
    graphs = list(read_graphs([tmp_path, Data(torch.tensor(state[0], requires_grad=True), EDGES, weights[:, None])]))
    assert [graph.name.rpartition("/")[2] for graph in graphs] == ["coo", "csc", "csr", "dense", "edges", ""]
    for graph in graphs:
        np.testing.assert_array_equal(graph.operator.toarray(), operator)
        np.testing.assert_array_equal(graph.state, state)


@pytest.mark.parametrize(
    ("y", "labelled", "pooled", "channels"),
    [([0, 2, 1], True, False, 3), ([[0], [2], [1]], True, False, 3), ([1], True, True, 2), (1, True, True, 2),
     ([0.5, 1, 2], False, False, 1), ([[0.5, 1]] * 3, False, False, 2),
     ([0.5], False, True, 1), ([[0.5, 1, 2]], False, True, 3)],
)  # fmt: skip
def test_the_shape_and_type_of_y_choose_the_task(y, labelled, pooled, channels):
    (graph,) = read_graphs(Data(torch.ones(3, 1), EDGES, y=torch.tensor(y)))
    assert (graph.labelled, graph.pooled, graph.target.shape) == (labelled, pooled, (1, 3, channels))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"edge_index": EDGES + 1}, "names node 3, outside 0 to 2"),
        ({"edge_index": EDGES.T}, r"shape \[2, edges\]"),
        ({"edge_weight": np.ones((3, 2))}, "one number an edge"),
        ({"edge_attr": np.arange(3)}, "a weight of 0 would cut edges"),
        ({"edge_attr": np.ones((2, 2))}, "a row for each of the operator's 3 entries"),
        ({"edge_index": None}, "needs an operator"),
        ({"x": None}, "neither state nor x"),
        ({"x": np.full((3, 1), "a")}, "must hold numbers"),
        ({"x": np.full((3, 1), None)}, "not an .npz file of plain arrays"),
        ({"y": np.array([0, -1, 1])}, "labels must be whole numbers from 0"),
    ],
)
def test_a_faulty_file_is_refused_by_name(tmp_path, fields, cause):
    fields = {"edge_index": EDGES, "x": np.ones((3, 1))} | fields
    np.savez(tmp_path / "mesh.npz", **{name: value for name, value in fields.items() if value is not None})
    with pytest.raises(gtl.InputError, match=f"mesh.*{cause}"):
        list(read_graphs(tmp_path))


def smooth_field(seed, task):
    mesh, rng = nx.random_geometric_graph(15 + seed % 9, 0.45, seed=seed), np.random.default_rng(seed)
    places = np.array([mesh.nodes[node]["pos"] for node in mesh])
    x = rng.standard_normal((8, 1)) + 3 * rng.standard_normal((8, 2)) @ (places.T - 0.5)
    y = {"nodes": x > 0, "graphs": x.mean(1) > 0, "pooled regression": x.mean(1)}[task]
    return Data(torch.tensor(x[..., None]), torch.tensor(nx.adjacency_matrix(mesh).nonzero()), y=torch.tensor(y))


@pytest.mark.filterwarnings("ignore:Creating a tensor from a list")
@pytest.mark.parametrize("task", ["nodes", "graphs", "pooled regression"])
def test_each_task_trains_certifies_and_deploys(tmp_path, task):
    module = gtl.DualPathModule(gtl.Architecture(**TINY, descriptors=["random_walk", "diffusion"]), learning_rate=0.02)
    data = gtl.GraphDataModule([smooth_field(seed, task) for seed in range(90)], validation=5)
    fitted(module, data, callbacks=gtl.CertificateCallback(), max_epochs=8, check_val_every_n_epoch=8)
    module.save_model(tmp_path / "model")
    predictor, rng, misses, verdicts = gtl.Predictor.load(tmp_path / "model"), np.random.default_rng(0), [], []
    for graph in (smooth_field(seed, task) for seed in range(100, 120)):
        found = predictor.predict(graph, gtl.Meters((0.4, 0.4)).read(graph.x.numpy(), 1, rng))
        guess = found.values[:, 0] if found.labels is None else found.labels
        assert guess.shape == graph.y.shape
        misses.append(np.mean((guess - graph.y.double().numpy()) ** 2))
        verdicts.append(found.certificate.verdict)
    # A constant misses by 0.5 on the classes, and by over 1 on the regression.
    assert np.mean(misses) < 0.2
    assert verdicts.count("certified") >= 15


def test_complex_graphs_train_from_files_by_the_command_line_and_deploy(tmp_path):
    for seed in range(45):
        graph = random_graph(8 + seed % 5, seed)
        np.savez(tmp_path / f"{seed}.npz", operator=graph.operator.toarray(), state=graph.state)
    config = {
        "trainer": {"max_epochs": 1, "default_root_dir": str(tmp_path), "accelerator": "cpu"},
        "model": {
            "class_path": "lightning_gtl.DualPathModule",
            "init_args": {"architecture": TINY | {"descriptors": ["eigenvectors"]}},
        },
        "data": {"class_path": "lightning_gtl.GraphDataModule", "init_args": {"graphs": str(tmp_path)}},
    }
    (tmp_path / "own.yaml").write_text(yaml.safe_dump(config))
    assert main(["fit", "--config", str(tmp_path / "own.yaml")]) == 0
    predictor, readings = gtl.Predictor.load(tmp_path / "model.safetensors"), graph.state.copy()
    readings[:, 3:] = np.nan
    found, order = predictor.predict(tmp_path / "44.npz", readings), np.random.default_rng(0).permutation(graph.nodes)
    assert found.values.shape == (6, graph.nodes, 4)
    assert found.values.std(axis=1).min() > 0
    renumbered = predictor.predict(graph.operator[order][:, order], readings[:, order])
    np.testing.assert_allclose(renumbered.values, found.values[:, order], atol=1e-5)
    for wrong, cause in (
        (readings.real, "2 real channels"),
        (readings[0], "must be"),
        (readings * np.nan, "no reading"),
    ):
        with pytest.raises(gtl.InputError, match=cause):
            predictor.predict(graph, wrong)


def test_a_batch_is_taken_apart_and_a_complex_gap_keeps_meters_away():
    both = Batch.from_data_list([Data(torch.ones(3, 1, dtype=torch.bfloat16), EDGES)] * 2)
    assert [graph.nodes for graph in read_graphs(both)] == [3, 3]
    graph = gtl.Graph(np.eye(2), np.ones((1, 2, 1)), signal=np.array([[[np.nan], [1j]]]))
    np.testing.assert_array_equal(graph.signal, [[[np.nan, np.nan], [0, 1]]])


def test_a_unit_only_scales_the_noise_and_missing_descriptors_are_noticed(tmp_path):
    def weights(unit):
        graphs = [random_graph(8, k, descriptors=np.eye(8, 4), unit=np.full((8, 1), unit**k)) for k in range(6)]
        module = gtl.DualPathModule(gtl.Architecture(**TINY))
        fitted(module, gtl.GraphDataModule(graphs, gtl.Meters(noise=(0,)), validation=1, calibration=0))
        module.save_model(tmp_path / "model")
        return module.state_dict()

    torch.testing.assert_close(weights(1), weights(3), rtol=0, atol=0)
    with pytest.raises(gtl.InputError, match="trained with the graphs' own descriptors"):
        gtl.Predictor.load(tmp_path / "model").predict(np.eye(8), np.ones((1, 8, 4)))


def test_another_student_learns_from_an_own_teacher_that_stays_frozen(tmp_path):
    data = gtl.GraphDataModule([random_graph(8, seed) for seed in range(30)], validation=1)
    teacher = gtl.DualPathModule(gtl.Architecture(**TINY, teacher=PARTS["teacher"]))
    fitted(teacher, data).save_checkpoint(tmp_path / "teacher.ckpt")
    student = gtl.StudentModule(tmp_path / "teacher.ckpt", student=PARTS["student"])
    fitted(student, data, callbacks=gtl.CertificateCallback())
    assert type(student.network.student.own).__name__ == "Student"
    torch.testing.assert_close(*(each.network.teacher.state_dict() for each in (teacher, student)), rtol=0, atol=0)


def test_own_parts_train_and_estimate_and_a_file_never_imports_them(tmp_path, monkeypatch):
    parts = PARTS | {"student": PARTS["student"] | {"init_args": {"hidden": 5}}}
    (tmp_path / "parts.yaml").write_text(yaml.safe_dump({"model": {"init_args": {"architecture": parts}}}))
    assert gtl_fit(tmp_path, "--config", str(tmp_path / "parts.yaml")) == 0
    network, net = load_model(tmp_path / "model.safetensors")[0], awkward_net()
    assert network.student.own.mlp[0].out_features == 5
    truth = in_use(net)
    result = gtl.Estimator.load(tmp_path / "model.safetensors").estimate(net, exact_readings(truth, [50, 3, 8, 9]))
    assert np.nanmax(abs(result.bus["vm_pu"].to_numpy() - truth.res_bus["vm_pu"].to_numpy())) < 0.005

    monkeypatch.delitem(sys.modules, "tests.own_parts")
    with pytest.raises(gtl.InputError, match=r"files never import code: import tests\.own_parts"):
        gtl.Estimator.load(tmp_path / "model.safetensors")
    monkeypatch.setenv("LIGHTNING_GTL_IMPORT", "tests.own_parts")
    gtl.Estimator.load(tmp_path / "model.safetensors")


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("Student", "such as"),
        ("no_such.Student", "cannot be imported"),
        ("os.system", "not a subclass"),
        ("tests.own_parts.Decoder", "must take inputs, latent"),
    ],
)
def test_a_wrong_class_path_is_refused(path, cause):
    data = gtl.GraphDataModule([random_graph(8, seed) for seed in range(9)], validation=1, calibration=1)
    with pytest.raises(gtl.InputError, match=cause):
        fitted(gtl.DualPathModule(gtl.Architecture(student={"class_path": path})), data)


def test_the_callback_certifies_and_expands_a_users_own_module(tmp_path):
    module, callback = own_parts.Denoiser(), gtl.CertificateCallback(expansion_budget=5)
    trainer = fitted(module, None, callbacks=callback)
    assert sorted(module.graphs["reference"][40:]) == [190, 191, 192, 193, 194]
    assert [entry["expansion/training_graphs"] for entry in callback.report["history"]] == [40, 45]
    unseen = module.certificate_step(torch.arange(100, 180))
    assert trainer.callback_metrics["certificate/risk"] == pytest.approx(unseen["student_risk"].mean().item())
    assert callback.report["summary"]["conformal_pass_rate"] > 0.85
    assert "RMSE is" in render_report(callback.report)

    latents = unseen["student_latents"][0]
    assert [callback.certify(each).verdict for each in (latents, latents[:3], latents + 100)] == [
        "certified",
        "undecided",
        "refused",
    ]
    trainer.save_checkpoint(tmp_path / "own.ckpt")
    restored = gtl.CertificateCallback()
    fitted(own_parts.Denoiser(), None, tmp_path / "own.ckpt", callbacks=restored)
    assert restored.certify(latents) == callback.certify(latents)


def test_a_module_that_breaks_the_protocol_is_told_how():
    module = own_parts.Denoiser()
    module.certificate_step = lambda batch: own_parts.Denoiser.certificate_step(module, batch) | {"nodes": 6}
    with pytest.raises(gtl.InputError, match=r"nodes must be \[graphs\]"):
        fitted(module, None, callbacks=gtl.CertificateCallback())
