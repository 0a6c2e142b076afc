"""``gtl validate``, ``test`` and ``predict``, and evaluation on two ranks."""

import json
import re
import sys

import numpy as np
import pandas as pd
import pytest
import torch

import lightning_gtl as gtl
from lightning_gtl.cli.main import main
from tests.loader_ranks import GRAPHS
from tests.test_distributed import finish, start
from tests.test_own_loaders import Own, loader, rings, trainer_with


class Named(Own):
    def test_dataloader(self):
        return loader(GRAPHS, self.collate)

    def predict_dataloader(self):
        graphs = rings(range(40, 43))
        graphs[0].name = "=../../up"
        return loader(graphs, self.collate)


@pytest.fixture(scope="module")
def own_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    model = ["--model=DualPathModule", "--model.architecture={width: 8, heads: 1, latent: 4, teacher_channels: 4}"]
    callback = "--trainer.callbacks=[{class_path: lightning_gtl.CertificateCallback, init_args: {level: 0.8}}]"
    trainer = [f"--trainer.default_root_dir={folder / 'first'}", "--trainer.max_epochs=1", "--trainer.accelerator=cpu"]
    assert main(["fit", *model, f"--data={__name__}.Named", callback, *trainer]) == 0
    return (folder / "first").rename(folder / "moved")


def printed(capsys, metric):
    return float(re.search(rf"{metric}\W+(\d[\d.e-]+)", capsys.readouterr().out)[1])


def test_the_commands_score_and_predict_with_the_runs_weights(own_run, capsys):
    config = ["--config", str(own_run / "config.yaml")]
    module = gtl.DualPathModule.load_from_checkpoint(own_run / "final.ckpt")
    assert main(["test", *config]) == 0
    expected = trainer_with().test(module, datamodule=Named(), verbose=False)[0]["test/rmse"]
    assert printed(capsys, "test/rmse") == pytest.approx(expected)
    assert main(["predict", *config, "--ckpt_path=last"]) == 0
    table = pd.read_csv(own_run / "predictions/predictions.csv")
    assert table["name"].tolist() == ["41", "42", "'=../../up"]
    assert {path.name for path in (own_run / "predictions").glob("*.npz")} == set(table["file"])
    found = np.load(own_run / "predictions" / table["file"][0])
    expected = gtl.Predictor.load(own_run / "model.safetensors").predict(GRAPHS[1], found["readings"])
    np.testing.assert_allclose(found["high"], expected.high, rtol=1e-5)
    assert table["verdict"][0] == expected.certificate.verdict
    # A graph that only an earlier run had loses its arrays, and a file that no table names stays.
    gone, own = (own_run / "predictions" / f"{name}-0123456789.npz" for name in ("gone", "own"))
    gone.touch()
    own.touch()
    table.assign(file=gone.name).to_csv(own_run / "predictions/predictions.csv", index=False)
    assert main(["predict", *config]) == 0
    assert {path.name for path in (own_run / "predictions").glob("*.npz")} == {*table["file"], own.name}
    for arguments, cause in ((["predict"], "name a run's config"), (["test", *config, "--ckpt_path=no"], "not exist")):
        assert main(arguments) == 2
        assert cause in capsys.readouterr().err


def test_validate_repeats_a_runs_last_certificate(tmp_path, capsys):
    data = ["--data.train=4", "--data.validation=3", "--data.calibration=19", "--data.sizes=[20]", "--data.snapshots=4"]
    trainer = [f"--trainer.default_root_dir={tmp_path}", "--trainer.max_epochs=1", "--trainer.accelerator=cpu"]
    assert (
        main(["fit", "--model=DualPathModule", "--model.teacher=false", "--data=GraphonDataModule", *data, *trainer])
        == 0
    )
    capsys.readouterr()
    assert main(["validate", "--config", str(tmp_path / "config.yaml")]) == 0
    risk = json.loads((tmp_path / "certificate.json").read_text())["summary"]["risk"]
    assert printed(capsys, "certificate/risk") == pytest.approx(risk, rel=1e-5)
    assert main(["test", "--config", str(tmp_path / "config.yaml")]) == 2
    assert "no test graphs" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
@pytest.mark.slow
def test_two_ranks_share_plain_loaders_and_give_each_result_once(own_run, tmp_path):
    codes, output = finish(start("-m", "tests.loader_ranks", own_run, tmp_path))
    assert codes == [0], output
    ranks = [torch.load(tmp_path / f"rank-{rank}.pt") for rank in range(2)]
    for name in ("alone", "unweighted"):
        first, second = (each[name] for each in ranks)
        assert len(first["seen"]) == 10
        assert len({*first["seen"][:5], *second["seen"][:5]}) == 9
        assert first["margin"] == second["margin"]
        assert len(torch.load(tmp_path / f"{name}.ckpt")["lightning_gtl"]["trained_on"]) == 9
    module = gtl.DualPathModule.load_from_checkpoint(tmp_path / "unweighted.ckpt")
    assert ranks[0]["test"] == pytest.approx(trainer_with().test(module, loader(GRAPHS), verbose=False)[0], rel=1e-4)
    assert [each["predicted"] for each in ranks] == [["40", "42", "44"], ["41", "43"]]
    assert torch.cat([part["index"] for each in ranks for part in each["nodes"]]).sort().values.tolist() == [*range(31)]
    assert [each["exit"] for each in ranks] == [0, 0]
    assert len(pd.read_csv(tmp_path / "predictions/predictions.csv")) == len([*tmp_path.rglob("*.npz")]) == 3
    assert output.count("Wrote predictions.csv") == 1
