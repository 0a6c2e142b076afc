"""Plain DataLoaders and a user's own DataModule, and ``forward`` and ``predict``."""

from functools import cache

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback, LightningDataModule, Trainer
from torch.utils.data import DataLoader, IterableDataset, SubsetRandomSampler
from torch_geometric.data import Data

import lightning_gtl as gtl
from lightning_gtl.training.datamodules import attached_data
from tests.support import TINY, small_feeders
from tests.test_domains import fields
from tests.toy_domain import Rings, ring

METERS = gtl.Meters((0.4, 0.6))


def rings(sizes):
    graphs = [ring(nodes, nodes) for nodes in sizes]
    for graph in graphs:
        graph.name = str(graph.nodes)
    return graphs


def loader(graphs, collate=None, **options):
    return DataLoader(graphs, **{"batch_size": 4} | options, collate_fn=collate or gtl.Collate(METERS))


def tiny(**settings):
    torch.manual_seed(0)
    return gtl.DualPathModule(gtl.Architecture(**TINY | settings))


def trainer_with(*callbacks, **options):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}
    return Trainer(**quiet | {"enable_model_summary": False, "max_epochs": 2} | options, callbacks=list(callbacks))


def certificate():
    return gtl.CertificateCallback(level=0.8)


class Seen(Callback):
    def __init__(self):
        self.train, self.val = [], []

    def on_train_batch_start(self, trainer, module, batch, index):
        self.train += [(name, each) for name, each in zip(batch.names[: batch.counted], batch.readings, strict=False)]

    def on_validation_batch_start(self, trainer, module, batch, *_):
        self.val += [(name, each) for name, each in zip(batch.names[: batch.counted], batch.readings, strict=False)]


def names(graphs):
    return {each.name if isinstance(each, gtl.Graph) else each[0] for each in graphs}


@cache
def trained():
    module, seen, callback, graphs = tiny(descriptors=["random_walk"]), Seen(), certificate(), rings(range(8, 32))
    # Both loaders share a data set, and the graphs of 20 and 21 nodes.
    train, unseen = (loader(graphs, sampler=SubsetRandomSampler(each)) for each in (range(14), range(12, 24)))
    trainer = trainer_with(seen, callback, num_sanity_val_steps=0)
    with pytest.warns(UserWarning, match="training skips graphs"):
        trainer.fit(module, train, unseen)
    return module, seen, callback, attached_data(trainer).splits


def test_half_the_validation_graphs_calibrate_and_serve_nothing_else():
    module, seen, callback, splits = trained()
    assert names(seen.train) == set(map(str, range(8, 20)))
    assert len(splits["calibration"]) == len(splits["validation"]) == 6
    assert (
        names(seen.val)
        == set(callback.report["graphs"]["name"])
        == set(map(str, range(20, 32))) - names(splits["calibration"])
    )
    assert module.calibration is not None
    for stage, repeats in ((seen.train, False), (seen.val, True)):
        first, second = (each[:, : int(name)].nan_to_num() for name, each in stage if name == stage[0][0])
        assert first.equal(second) == repeats


def test_forward_and_predict_give_what_the_model_file_does(tmp_path):
    module, graphs = trained()[0].eval(), rings([40, 9, 33])
    module.save_model(tmp_path / "model")
    found = [
        each for batch in trainer_with(certificate()).predict(module, loader(graphs, batch_size=2)) for each in batch
    ]
    assert [each["name"] for each in found] == ["40", "9", "33"]
    for graph, each in zip(graphs, found, strict=True):
        expected = gtl.Predictor.load(tmp_path / "model").predict(graph, each["readings"])
        for key in ("values", "low", "high"):
            np.testing.assert_allclose(each[key], getattr(expected, key), rtol=1e-5)
        assert (each["verdict"], each["bound"]) == (
            expected.certificate.verdict,
            pytest.approx(expected.certificate.bound),
        )
        torch.testing.assert_close(module(graph.operator, each["readings"]).mean[0], each["values"])
    posterior = module(next(iter(loader(graphs))))
    assert posterior.mean.requires_grad
    torch.testing.assert_close(posterior.mean[1, :, :9], found[1]["values"])
    rmse = np.mean(
        [np.sqrt(((each["values"].numpy() - g.target) ** 2).mean()) for g, each in zip(graphs, found, strict=True)]
    )
    assert trainer_with().test(module, loader(graphs, batch_size=2), verbose=False)[0]["test/rmse"] == pytest.approx(
        rmse, 1e-4
    )
    both = trainer_with(certificate()).validate(module, [loader(graphs), loader(graphs[:1])], verbose=False)
    assert both[0]["val/rmse/dataloader_idx_0"] == pytest.approx(rmse, 1e-4)


def test_a_datamodule_predicts_its_test_graphs():
    data = fields(test=3)
    found = [each["name"] for batch in trainer_with().predict(trained()[0], datamodule=data) for each in batch]
    assert sorted(found) == sorted(names(data.splits["test"]))


def test_workers_and_resuming_change_nothing(tmp_path):
    class Save(Callback):
        def on_train_epoch_end(self, trainer, module):
            trainer.save_checkpoint(tmp_path / f"{trainer.current_epoch}.ckpt")

    modules, graphs = [tiny(form="paper") for _ in range(2)], rings(range(8, 16))
    trainer_with(Save()).fit(modules[0], loader(graphs))
    trainer_with().fit(modules[1], loader(graphs, num_workers=2, pin_memory=True), ckpt_path=tmp_path / "0.ckpt")
    torch.testing.assert_close(*(each.state_dict() for each in modules), rtol=0, atol=0)


class Stream(IterableDataset):
    def __init__(self, sizes):
        self.sizes = sizes

    def __iter__(self):
        return (ring(nodes, nodes) for nodes in self.sizes)


class Own(LightningDataModule):
    collate = gtl.Collate(METERS, domain=Rings)

    def train_dataloader(self):
        return loader(Stream(range(20, 30)), self.collate)

    def val_dataloader(self):
        return loader(rings(range(8, 12)), self.collate)

    def calibration_dataloader(self):
        return loader(Stream(range(11, 16)), self.collate)


def test_an_own_datamodule_streams_into_an_own_domain_and_names_its_calibration_graphs():
    module, callback = tiny(), certificate()
    trainer = trainer_with(callback)
    trainer.fit(module, datamodule=Own())
    assert isinstance(module.network.domain, Rings)
    assert module.network.domain.log_scatter != -2
    assert (callback.report["calibration_graphs"], callback.report["graphs"]["name"]) == (5, ["8", "9", "10"])
    assert trainer.callback_metrics["expansion/training_graphs"] == 10
    assert "train/loss" in trainer.callback_metrics


def test_pyg_graphs_need_not_each_have_every_class():
    def labelled(nodes, classes):
        edges = torch.stack([torch.arange(nodes), torch.arange(nodes).roll(1)])
        return Data(torch.randn(nodes, 2), edges, y=torch.arange(nodes) % classes)

    module = tiny()
    trainer_with(max_epochs=1).fit(module, loader([labelled(8, 2), labelled(9, 3)], shuffle=True))
    assert trainer_with().predict(module, loader([labelled(7, 1)]))[0][0]["values"].shape == (1, 7, 3)
    with pytest.raises(gtl.InputError, match="past the model's 3 classes"):
        trainer_with().test(module, loader([labelled(7, 4)]))


def test_grids_train_through_a_loader_as_their_datamodule_scores_them():
    data, module = small_feeders(), tiny()
    collate = gtl.Collate(data.meters, domain=data.domain)
    trainer_with(max_epochs=1).fit(module, loader(data.splits["train"], collate))
    own = trainer_with().validate(module, loader(data.splits["validation"], collate), verbose=False)
    assert own[0] == pytest.approx(trainer_with().validate(module, datamodule=data, verbose=False)[0], rel=1e-3)
    assert trainer_with().predict(module, datamodule=data)[0][0]["values"].isfinite().all()


@pytest.mark.parametrize(
    ("train", "unseen", "cause"),
    [
        (loader(rings(range(8, 12))), None, "needs a validation loader with more than 4 topologies"),
        (loader(rings(range(8, 14))), loader(rings(range(8, 14))), "no train graphs are left"),
        (DataLoader(rings([8])), None, "collate_fn=gtl.Collate"),
        (DataLoader(torch.zeros(4, 2)), None, "collate_fn=gtl.Collate"),
        (loader([]), None, "there are no graphs"),
        (loader([ring(8, 0), gtl.Graph(np.ones((3, 3)), np.ones((2, 3, 2)))]), None, "state 2, not 1"),
    ],
)
def test_what_cannot_be_trained_or_certified_is_refused_before_the_first_step(train, unseen, cause):
    trainer = trainer_with(certificate())
    with pytest.raises(gtl.InputError, match=cause):
        trainer.fit(tiny(), train, unseen)
    assert trainer.global_step == 0
