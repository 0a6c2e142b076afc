"""Macs, refused strategies, and runs that were trained on other hardware."""

import shutil
from pathlib import Path

import numpy as np
import pandapower as pp
import pandapower.networks
import pytest
import torch
import yaml
from lightning.pytorch import Trainer
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.strategies import ModelParallelStrategy

import lightning_gtl as gtl
from lightning_gtl.cli.fit import configure
from lightning_gtl.cli.gauge.running import configured
from lightning_gtl.cli.main import main
from lightning_gtl.cli.runs import OVERLAYS, on_one_device
from lightning_gtl.data.transfer import tensors_of
from lightning_gtl.gauge import (
    FinetuneDataModule,
    FinetuneModule,
    Gauge,
    LinkDataModule,
    LinkModule,
    PretrainDataModule,
    PretrainModule,
)
from lightning_gtl.training.gauge.episodes import EpisodeDataModule, EpisodeModule
from lightning_gtl.training.gauge.trials import finetuned_score
from lightning_gtl.training.hardware import check_trainer
from tests.devices import on_gpu, on_mac
from tests.gauge.graphs import planted, rings_and_paths
from tests.support import gtl_fit, small_feeders

CLUSTER = {"accelerator": "gpu", "devices": 8, "num_nodes": 4, "strategy": "ddp", "precision": "bf16-mixed"}
SHORT = ["--trainer.max_epochs=1", "--data.steps_per_epoch=1", "--model.architecture.width=16"]


def run_of(*arguments):
    return main([*map(str, arguments)])


def as_from_a_cluster(run, monkeypatch, **model):
    config = yaml.safe_load((run / "config.yaml").read_text())
    config["trainer"] |= CLUSTER | {"plugins": [{"class_path": "lightning.pytorch.plugins.TorchSyncBatchNorm"}]}
    config["model"].get("init_args", {}).update(model)
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    checkpoint = torch.load(run / "final.ckpt")
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:3")
        torch.save(checkpoint, run / "final.ckpt")
    if not torch.cuda.is_available():
        with pytest.raises(RuntimeError, match="CUDA device"):
            torch.load(run / "final.ckpt")


GAUGE_COMMANDS = {
    "pretrain": (PretrainModule, PretrainDataModule),
    "pretrain-head": (EpisodeModule, EpisodeDataModule),
    "finetune": (FinetuneModule, FinetuneDataModule),
}


@pytest.mark.filterwarnings("ignore:.*args parameter is intended")
def test_every_config_takes_every_overlay(monkeypatch):
    # Parsed and checked, but not built: there are no eight cards.
    monkeypatch.setattr(LightningCLI, "instantiate_classes", lambda _: None)
    monkeypatch.setattr("lightning_gtl.cli.runs.RunCLI.after_instantiate_classes", lambda _: None)
    folder = Path(__file__).parents[1] / "configs"
    configs = [each for each in (*folder.glob("*.yaml"), *folder.glob("gauge/*/*.yaml")) if each.stem not in OVERLAYS]
    assert len(configs) >= 17
    # Each is checked as it is read, and no later one hides all that an earlier one sets.
    overlays = [f"--config={name}" for name in OVERLAYS]
    for config in configs:
        arguments = [f"--config={config.stem}", *overlays]
        if (command := config.parent.name) in GAUGE_COMMANDS:
            found = configured(command, *GAUGE_COMMANDS[command], arguments, {}).config
        else:
            found = configure(arguments).config
        assert found.data.get("init_args", found.data).num_workers == 4, config
        assert (found.ckpt_path, found.trainer.accelerator) == ("last", "cpu"), config
        assert found.trainer.logger.class_path.endswith("WandbLogger"), config


def test_workers_make_the_same_episodes():
    found = []
    for workers in (0, 2):
        data = EpisodeDataModule(tasks=2, batch_size=2, steps_per_epoch=1, num_workers=workers)
        data.bind(Gauge.load(), with_inputs=False)
        found.append(tensors_of(list(data.train_dataloader())))
    assert found[0]
    torch.testing.assert_close(*found)


@on_mac
def test_on_a_mac_the_commands_train_on_the_cpu(tmp_path, monkeypatch):
    assert gtl_fit(tmp_path / "fit", "--trainer.accelerator=auto") == 0
    assert yaml.safe_load((tmp_path / "fit/config.yaml").read_text())["trainer"]["accelerator"] == "auto"
    as_from_a_cluster(tmp_path / "fit", monkeypatch)
    # As gtl expand opens it.
    assert configure(on_one_device(tmp_path / "fit/config.yaml")).trainer.strategy.root_device.type == "cpu"


@on_mac
def test_on_a_mac_gauges_commands_train_on_the_cpu(tmp_path):
    np.savez(graph := tmp_path / "graph.npz", **planted())
    assert run_of("gauge", "pretrain", graph, "--out", tmp_path / "pre", *SHORT) == 0
    assert run_of("gauge", "finetune", graph, "--out", tmp_path / "tuned", SHORT[0]) == 0
    # As gtl gauge evaluate does it.
    assert 0 <= finetuned_score(FinetuneModule(), FinetuneDataModule(rings_and_paths(20)), epochs=1) <= 100


@on_mac
def test_mps_is_refused_with_what_to_pass(tmp_path, capsys):
    for start, module, data in (
        (Trainer.fit, gtl.DualPathModule(), small_feeders()),
        (Trainer.fit, PretrainModule(), PretrainDataModule(planted())),
        (Trainer.test, LinkModule(), LinkDataModule(planted())),
    ):
        with pytest.raises(gtl.InputError, match=r"MPS.*accelerator='cpu'"):
            start(Trainer(logger=False, default_root_dir=tmp_path), module, datamodule=data)
    for name in ("mps", "gpu"):
        assert gtl_fit(tmp_path, f"--trainer.accelerator={name}") == 2
        assert "--trainer.accelerator cpu" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("strategy", "name"),
    [
        ("fsdp", "FSDP"),
        ("deepspeed_stage_2", "DeepSpeed"),
        ("ModelParallelStrategy", "ModelParallelStrategy"),
        ("xla", "XLA"),
    ],
)
def test_the_command_refuses_a_strategy_by_name(tmp_path, capsys, strategy, name):
    assert gtl_fit(tmp_path, f"--trainer.strategy={strategy}") == 2
    assert f"the strategy {name} is not supported" in capsys.readouterr().err


@on_gpu
def test_a_trainers_strategy_is_refused_by_name():
    for strategy, name in (("fsdp", "FSDP"), (ModelParallelStrategy(), "ModelParallel")):
        with pytest.raises(gtl.InputError, match=f"the strategy {name}"):
            check_trainer(Trainer(strategy=strategy, logger=False))
    check_trainer(Trainer(strategy="ddp_find_unused_parameters_true", logger=False))


@pytest.mark.slow
def test_a_run_from_a_cluster_opens_on_one_device(run, tmp_path, monkeypatch):
    shutil.copytree(run, copy := tmp_path / "run")
    as_from_a_cluster(copy, monkeypatch, backend="triton")
    pp.to_json(pandapower.networks.create_cigre_network_mv("pv_wind"), str(tmp_path / "grid.json"))
    assert run_of("expand", copy, tmp_path / "grid.json", "--out", tmp_path / "expanded", "--epochs=1") == 0
    assert (tmp_path / "expanded/model.safetensors").exists()
    sizes = ["--data.train=200", "--data.pool=40"]  # the teacher's, so that the splits are too
    distilling = [f"--model.teacher_checkpoint={copy / 'final.ckpt'}", *sizes, "--trainer.max_steps=1"]
    assert gtl_fit(tmp_path / "student", *distilling, config="student") == 0


def test_a_gauge_run_from_a_cluster_goes_on_on_a_cpu(tmp_path, monkeypatch):
    np.savez(graph := tmp_path / "graph.npz", **planted())
    run = tmp_path / "pre"
    assert run_of("gauge", "pretrain", graph, "--out", run, *SHORT) == 0
    as_from_a_cluster(run, monkeypatch)
    again = ["--config", run / "config.yaml", "--config", "one-cpu", "--ckpt_path", run / "final.ckpt"]
    assert run_of("gauge", "pretrain", *again, "--trainer.max_epochs=2") == 0
    assert torch.load(run / "final.ckpt")["global_step"] == 2
