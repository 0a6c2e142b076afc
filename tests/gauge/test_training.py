"""Pre-training, fine-tuning and links under a Trainer, and GAUGE as the dual path's teacher."""

import json
import sys

import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

import lightning_gtl as gtl
from lightning_gtl.gauge import (
    FinetuneDataModule,
    FinetuneModule,
    Gauge,
    GaugeArchitecture,
    LinkDataModule,
    LinkModule,
    PretrainDataModule,
    PretrainModule,
)
from lightning_gtl.gauge.graph import adjacency_of
from lightning_gtl.report.metrics import GAUGE_METRICS
from tests import support
from tests.gauge import ranks
from tests.gauge.graphs import TINY, planted, ring, rings_and_paths
from tests.support import fitted, small_feeders
from tests.test_distributed import finish, free_port, start


def two_graphs(**options):
    return PretrainDataModule([planted(), planted(60, features=7, seed=1)], batch_size=32, **options)


def names(logged):
    return {key.split("/")[1] for key in logged} - {"samples_per_second"}


@pytest.fixture(scope="module", params=["residual", "published"])
def backbone(request, tmp_path_factory):
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("gauge") / "model.safetensors"
    PretrainModule(GaugeArchitecture(request.param, 32, 2)).save_model(path)
    return path


@pytest.mark.parametrize("form", ["residual", "published"])
def test_pretraining_lowers_the_loss(form):
    torch.manual_seed(0)
    module = PretrainModule(GaugeArchitecture(form, **TINY), float(form == "residual"), learning_rate=0.02)
    data = two_graphs(validation=planted(seed=2), steps_per_epoch=100)
    before = Trainer(logger=False, accelerator="cpu").validate(module, datamodule=data, verbose=False)[0]
    after = fitted(module, data, max_epochs=1).callback_metrics
    assert after["val/dirichlet"] < 0.9 * before["val/dirichlet"]
    assert names(after) == {"loss", "dirichlet", "variance", "effective_rank"} <= GAUGE_METRICS.keys()
    # The published loss rewards a collapse, and the logged rank shows it.
    assert (after["val/effective_rank"] < 0.9 * before["val/effective_rank"]) == (form == "published")


def test_a_resumed_run_ends_on_the_same_weights(tmp_path):
    modules = [PretrainModule(GaugeArchitecture(**TINY, dropout=0.2)) for _ in range(2)]
    fitted(
        modules[0],
        two_graphs(),
        callbacks=ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=3),
        enable_checkpointing=True,
    )
    fitted(modules[1], two_graphs(num_workers=1), ckpt_path=tmp_path / "step=6.ckpt")
    torch.testing.assert_close(modules[0].state_dict(), modules[1].state_dict(), atol=0, rtol=0)
    with pytest.raises(gtl.InputError, match="another architecture"):
        fitted(PretrainModule(), two_graphs(), ckpt_path=tmp_path / "step=6.ckpt")
    with pytest.raises(gtl.InputError, match="is GAUGE's"):
        fitted(gtl.StudentModule(tmp_path / "step=6.ckpt"), small_feeders())


def test_few_shots_classify_nodes_and_leave_the_backbone_alone(backbone, tmp_path):
    graph, module = planted(300), FinetuneModule(backbone, learning_rate=0.01)
    data = FinetuneDataModule(graph, shots=3)
    trainer = fitted(module, data, max_epochs=100)
    tested = trainer.test(module, datamodule=data, verbose=False)[0]
    module.save_model(tmp_path / "model")
    model = Gauge.load(tmp_path / "model")
    right = model.predict(graph["x"], graph["edge_index"]).argmax(1).numpy() == graph["y"]
    assert tested["test/accuracy"] == pytest.approx(right[data.split.test].mean())
    assert tested["test/accuracy"] > 0.8
    assert names(tested) <= GAUGE_METRICS.keys()
    assert tested["test/loss"] == pytest.approx(tested["test/task"] + 0.1 * tested["test/dirichlet"])
    torch.testing.assert_close(model.backbone.state_dict(), Gauge.load(backbone).backbone.state_dict(), atol=0, rtol=0)
    with pytest.raises(gtl.InputError, match="fine-tuned on 40 features, and x has 5"):
        model.predict(graph["x"][:, :5], graph["edge_index"])


def test_no_label_but_the_shots_is_read(backbone):
    graph, weights = planted(), []
    shots = FinetuneDataModule(graph, shots=2).split
    for y in (graph["y"], np.where(np.isin(np.arange(120), shots.train), graph["y"], 0)):
        torch.manual_seed(0)
        module, data = FinetuneModule(backbone), FinetuneDataModule(graph | {"y": y}, shots=2)
        data.split = shots
        fitted(module, data)
        weights.append(module.state_dict())
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_a_node_model_serves_a_part_of_its_graph_but_no_other_graph_without_features(tmp_path):
    graph = planted(300, within=1)
    for name, source in (("with", graph), ("without", {key: graph[key] for key in ("edge_index", "y")})):
        fitted(module := FinetuneModule(), FinetuneDataModule(source, shots=3))
        module.save_model(tmp_path / name)
    edges = graph["edge_index"]
    part = Gauge.load(tmp_path / "with").predict(graph["x"][1::3], edges[:, edges[0] % 3 == 1] // 3)
    assert (part.argmax(1) == 1).all()
    assert (Gauge.load(tmp_path / "without").predict(None, edges).argmax(1).numpy() == graph["y"]).mean() > 0.9
    with pytest.raises(gtl.InputError, match="only that very graph"):
        Gauge.load(tmp_path / "without").predict(None, edges[:, 5:])


def test_finetuning_resumes_only_on_its_own_labels_graph_and_backbone(tmp_path):
    graph, path = planted(), tmp_path / "last.ckpt"
    fitted(FinetuneModule(), FinetuneDataModule(graph, shots=2), max_epochs=1).save_checkpoint(path)
    assert fitted(FinetuneModule(), FinetuneDataModule(graph, shots=2), path).global_step == 2
    PretrainModule().save_model(tmp_path / "other")
    for model, source, seed, cause in (
        (None, graph, 1, "other labels"),
        (None, planted(seed=1), 0, "another graph"),
        (tmp_path / "other", graph, 0, "another backbone"),
    ):
        with pytest.raises(gtl.InputError, match=cause):
            fitted(FinetuneModule(model), FinetuneDataModule(source, shots=2, seed=seed), path)


def test_graphs_are_classified(backbone):
    torch.manual_seed(0)
    graphs = [
        each | {"x": np.diff(adjacency_of(each["edge_index"], len(each["x"])).indptr)[:, None] == [1, 2]}
        for each in rings_and_paths()
    ]
    module, data = FinetuneModule(backbone, learning_rate=0.02), FinetuneDataModule(graphs, batch_size=8)
    trainer = fitted(module, data, max_epochs=12, limit_val_batches=0)
    assert trainer.test(module, datamodule=data)[0]["test/accuracy"] == 1


def test_a_graphs_size_is_regressed_on(tmp_path):
    torch.manual_seed(0)
    graphs = [each | {"y": np.array([1000 + len(each["x"])])} for each in rings_and_paths()]
    module = FinetuneModule(learning_rate=0.005)
    fitted(module, FinetuneDataModule(graphs, regression=True, batch_size=8), max_epochs=15, limit_val_batches=0)
    module.save_model(tmp_path / "model")
    sizes = Gauge.load(tmp_path / "model").predict(None, np.c_[ring(6), ring(10) + 6], [0] * 6 + [1] * 10)
    np.testing.assert_allclose(sizes, [[1006], [1010]], atol=0.8)


def test_eigenvectors_tell_apart_graphs_that_message_passing_cannot():
    torch.manual_seed(0)
    edges = [
        np.random.default_rng(index).permutation(13)[np.c_[ring(13), ring(13, 2 + 3 * (index % 2))]]
        for index in range(40)
    ]
    graphs = [{"edge_index": each, "y": np.array([index % 2])} for index, each in enumerate(edges)]
    module, data = (
        FinetuneModule(),
        FinetuneDataModule(graphs, shots=10, descriptors=False, eigenvectors=4, batch_size=4),
    )
    assert fitted(module, data, max_epochs=10).test(module, datamodule=data)[0]["test/accuracy"] == 1


def test_links_are_predicted_without_training():
    data, trainer = LinkDataModule(planted(600, classes=10, within=1)), Trainer(logger=False, accelerator="cpu")
    found = trainer.test(LinkModule(), datamodule=data)[0]
    assert found["test/auc"] > 0.9
    assert found["test/average_precision"] > 0.8
    assert names(found) <= GAUGE_METRICS.keys()
    with pytest.raises(gtl.InputError, match="zero-shot"):
        trainer.fit(LinkModule(), datamodule=data)


@pytest.mark.parametrize("options", [{}, {"pretrained": "bundled"}])
def test_gauge_teaches_the_dual_path(tmp_path, options):
    torch.manual_seed(0)
    teacher = {"class_path": "lightning_gtl.gauge.GaugeTeacher", "init_args": options}
    module = gtl.DualPathModule(
        gtl.Architecture(**support.TINY, teacher=teacher, conditioning=False), learning_rate=0.01
    )
    data = small_feeders(snapshots_per_graph=2, graphs_per_batch=4)
    before = Trainer(logger=False, accelerator="cpu").validate(module, datamodule=data, verbose=False)[0]
    assert fitted(module, data, max_epochs=5).callback_metrics["val/teacher"] < 0.8 * before["val/teacher"]
    batch = next(iter(data.val_dataloader()))
    latents = module.network.teacher(batch, batch.descriptors)
    assert (latents[:, 0] - latents[:, 1]).abs().amax(1).min() > 1e-3  # it tells a graph's snapshots apart
    assert {each.requires_grad for each in module.network.teacher.own.backbone.parameters()} == {not options}
    module.save_model(tmp_path / "model")
    assert gtl.Estimator.load(tmp_path / "model").model.network.teacher is None


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
@pytest.mark.slow
def test_two_processes_train_as_one(tmp_path):
    shared = {"MASTER_PORT": free_port(), "WORLD_SIZE": "2", "LOCAL_RANK": "0"}
    codes, output = finish(*(start("-m", "tests.gauge.ranks", tmp_path, NODE_RANK=rank, **shared) for rank in "01"))
    assert codes == [0, 0], output
    first, second = (json.loads((tmp_path / f"rank-{rank}.json").read_text()) for rank in range(2))
    assert first == second
    alone = ranks.runs(1)
    np.testing.assert_allclose(first["weights"], alone["weights"], atol=1e-5)
    assert first["accuracy"] == pytest.approx(alone["accuracy"])
    assert first["pretrained"] != alone["untouched"]
    np.testing.assert_allclose(first["PretrainModule"], first["AllAtOnce"], atol=1e-5 * max(first["AllAtOnce"]))
