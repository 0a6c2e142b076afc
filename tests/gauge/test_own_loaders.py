"""``forward``, ``predict``, ``validate`` and ``test`` of GAUGE's modules, and plain DataLoaders."""

import numpy as np
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

from lightning_gtl import InputError
from lightning_gtl.cli.main import main
from lightning_gtl.gauge import (
    FinetuneDataModule,
    FinetuneModule,
    Gauge,
    GaugeArchitecture,
    PretrainDataModule,
    PretrainModule,
)
from tests.gauge.graphs import TINY, planted, rings_and_paths
from tests.test_evaluation import printed
from tests.test_own_loaders import trainer_with


def as_data(fields):
    return Data(**{name: torch.as_tensor(each) for name, each in fields.items()})


def test_pretraining_embeds_as_its_file_does(tmp_path):
    graphs, module = [planted(seed=0), planted(nodes=60, seed=1)], PretrainModule(GaugeArchitecture(**TINY))
    data, trainer = PretrainDataModule(graphs[0], validation=graphs[1]), trainer_with(max_epochs=1)
    trainer.fit(module, data)
    module.save_model(tmp_path / "model")
    expected = [Gauge.load(tmp_path / "model").embed(each["x"], each["edge_index"]) for each in graphs]
    for source in (data, DataLoader([*map(as_data, graphs)], batch_size=2)):
        torch.testing.assert_close([each for batch in trainer.predict(module, source) for each in batch], expected)
    z = module.eval()(graphs[0]["x"], graphs[0]["edge_index"])
    torch.testing.assert_close(z, expected[0])
    assert z.requires_grad
    validated, tested = (each(module, data, verbose=False)[0] for each in (trainer.validate, trainer.test))
    assert validated["val/loss"] == tested["test/loss"]
    with pytest.raises(InputError, match="serves only predict"):
        trainer_with().fit(module, DataLoader([as_data(graphs[0])]))


def test_a_fine_tuned_run_predicts_and_tests_as_its_files_say(tmp_path, capsys):
    np.savez(path := tmp_path / "graph.npz", **(graph := planted()))
    assert main(["gauge", "finetune", str(path), "--shots=3", "--out", str(tmp_path), "--trainer.max_epochs=1"]) == 0
    module, data = FinetuneModule.load_from_checkpoint(tmp_path / "final.ckpt"), FinetuneDataModule(path, shots=3)
    expected = Gauge.load(tmp_path / "model.safetensors").predict(graph["x"], graph["edge_index"])
    (found,) = trainer_with().predict(module, data)
    torch.testing.assert_close(found["values"], expected[found["index"]], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(module.eval()(as_data(graph)), expected)
    capsys.readouterr()
    assert main(["test", "--config", str(tmp_path / "config.yaml")]) == 0
    right = expected.argmax(1).numpy() == graph["y"]
    assert printed(capsys, "test/accuracy") == pytest.approx(right[data.split.test].mean())
    with pytest.raises(InputError, match="labels on nodes"):
        trainer_with().fit(FinetuneModule(), DataLoader([as_data(graph)]))


def test_a_collection_is_fine_tuned_from_plain_loaders(tmp_path):
    graphs = [as_data(each | {"y": 3 + 4 * each["y"]}) for each in rings_and_paths(48)]
    torch.manual_seed(0)
    module, trainer = FinetuneModule(), trainer_with(max_epochs=4)
    # A batch of one graph has one class, which it would number 0.
    trainer.fit(module, DataLoader(graphs[:40], batch_size=8, shuffle=True), DataLoader(graphs[40:], batch_size=1))
    assert trainer.callback_metrics["val/accuracy"] == 1
    trainer.save_checkpoint(tmp_path / "run.ckpt")
    loaded = FinetuneModule.load_from_checkpoint(tmp_path / "run.ckpt")
    assert trainer_with().test(loaded, DataLoader(graphs[40:], batch_size=3), verbose=False)[0]["test/accuracy"] == 1
    chances = torch.cat(
        [each for batch in trainer_with().predict(loaded, DataLoader(graphs[40:], batch_size=3)) for each in batch]
    )
    assert chances.argmax(1).tolist() == [0, 1] * 4
