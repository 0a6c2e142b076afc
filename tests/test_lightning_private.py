"""Each private name of Lightning's that the package uses still does what it did, and only one file uses any."""

import ast
import os
import re
import signal
import sys
from pathlib import Path

import lightning.pytorch
import pytest
import torch
import wandb
from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.demos.boring_classes import BoringDataModule, BoringModel
from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.plugins.environments import SLURMEnvironment
from lightning.pytorch.tuner import Tuner
from matplotlib.figure import Figure
from torch.utils.data import DataLoader

from lightning_gtl.gauge import PretrainModule
from lightning_gtl.training import lightning_private as private
from lightning_gtl.training import spawn_results

PACKAGE = Path(__file__).parents[1] / "lightning_gtl"


def trainer_with(*callbacks, **options):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}
    return Trainer(**quiet | {"enable_model_summary": False, "max_steps": 2} | options, callbacks=list(callbacks))


class Probe(Callback):
    """Keeps what ``look(trainer)`` gives, each time that the hook runs."""

    def __init__(self, hook, look):
        self.seen = []
        setattr(self, hook, lambda trainer, *_, **__: self.seen.append(look(trainer)))


def test_a_checkpoint_is_not_loaded_through_an_instance():
    with pytest.raises(TypeError, match="cannot be called on an instance"):
        PretrainModule().load_from_checkpoint("any.ckpt")


def test_the_rate_search_takes_another_curve_and_recorder_for_a_while(tmp_path):
    class Recorder(private.RateRecorder):
        def on_train_batch_end(self, *arguments):
            super().on_train_batch_end(*arguments)
            self.losses[-1] = len(self.lrs)

    class Curve(private.RateCurve):
        def suggestion(self):
            self.mark(2)
            return 0.5

    def search():
        return Tuner(trainer_with(default_root_dir=tmp_path)).lr_find(module, num_training=3, early_stop_threshold=None)

    (module := BoringModel()).lr = 0.1
    with private.rate_search_with(Curve, Recorder):
        found = search()
    assert (module.lr, found.results["loss"]) == (0.5, [1, 2, 3])
    axes = Figure().add_subplot()
    found.plot(suggest=True, ax=axes)
    assert axes.lines[-1].get_xydata().tolist() == [[found.results["lr"][2], 3]]
    assert not isinstance(search(), Curve)


def test_each_stages_data_is_known_at_setup():
    def sources(trainer):
        stages = ["fit", "validation"] if trainer.state.fn == "fit" else [trainer.state.fn.value]
        return [private.data_source(trainer, stage) for stage in stages]

    probe = Probe("setup", lambda trainer: [source.dataloader() for source in sources(trainer)])
    trainer, loaders = trainer_with(probe), [DataLoader(torch.zeros(2, 32)) for _ in range(5)]
    trainer.fit(BoringModel(), *loaders[:2])
    for run, loader in zip((trainer.validate, trainer.test, trainer.predict), loaders[2:], strict=True):
        run(BoringModel(), loader)
    assert [loader for found in probe.seen for loader in found] == loaders

    class OnlyTraining(LightningDataModule):
        train_dataloader = BoringModel.train_dataloader

    probe = Probe("setup", lambda trainer: [(source.instance, source.is_defined()) for source in sources(trainer)])
    trainer_with(probe, limit_val_batches=0).fit(BoringModel(), data := OnlyTraining())
    assert probe.seen == [[(data, True), (data, False)]]


def test_lightning_installs_its_sigterm_handler_unless_that_is_disabled():
    probe = Probe("on_test_start", lambda _: signal.getsignal(signal.SIGTERM))
    trainer, before = trainer_with(probe, limit_test_batches=1), signal.getsignal(signal.SIGTERM)
    with private.disable_sigterm_handling(trainer):
        trainer.test(BoringModel(), verbose=False)
    trainer.test(BoringModel(), verbose=False)
    assert [handler == before for handler in probe.seen] == [True, False]


def test_lightning_broadcasts_at_each_step_unless_that_is_disabled(monkeypatch):
    def pretend_two_ranks(trainer):
        monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
        monkeypatch.setattr(torch.distributed, "broadcast", lambda flag, src: broadcasts.append(flag))
        monkeypatch.setattr(Trainer, "world_size", 2)

    def fit(trainer):
        trainer.fit(BoringModel())
        return len(broadcasts)

    hooks = Probe("on_train_epoch_start", pretend_two_ranks), Probe("on_train_epoch_end", lambda _: monkeypatch.undo())
    broadcasts, trainer = [], trainer_with(*hooks, limit_val_batches=0)
    with private.disable_sigterm_handling(trainer):
        assert fit(trainer) == 0
    assert fit(trainer_with(*hooks, limit_val_batches=0)) == 2


def test_the_cluster_of_a_single_device_is_found():
    cluster = SLURMEnvironment(requeue_signal=signal.SIGHUP)
    assert private.cluster_environment(trainer_with(plugins=cluster)) is cluster


def test_a_job_under_slurm_resumes_from_the_last_requeue_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "1")
    probe = Probe("on_train_start", lambda trainer: trainer.global_step)
    for steps in (1, 2, 3):
        trainer = trainer_with(probe, default_root_dir=tmp_path, max_steps=steps)
        trainer.fit(BoringModel())
        trainer.save_checkpoint(private.requeue_checkpoint_path(trainer))
    assert probe.seen == [0, 1, 2]


def test_the_checkpoint_in_memory_is_the_one_that_is_saved(tmp_path):
    trainer = trainer_with()
    trainer.fit(BoringModel())
    trainer.save_checkpoint(tmp_path / "saved.ckpt", weights_only=False)
    saved, found = torch.load(tmp_path / "saved.ckpt"), private.checkpoint_in_memory(trainer)
    assert found.keys() == saved.keys() > {"callbacks"}
    torch.testing.assert_close(found["state_dict"], saved["state_dict"])


class Counting(BoringDataModule):
    setups = 0

    def setup(self, stage):
        super().setup(stage)
        self.setups += 1

    def state_dict(self):
        return {"setups": self.setups}

    def load_state_dict(self, state):
        self.setups = state["setups"]


@pytest.mark.skipif(sys.platform != "linux", reason="forks, and names the loopback interface")
@pytest.mark.parametrize("sends_back", [True, False])
def test_a_forking_trainer_is_surrounded_and_lists_its_processes(sends_back, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setattr(os, "environ", os.environ.copy())  # Lightning leaves its port there
    sender = Probe("teardown", spawn_results.send_back if sends_back else lambda _: None)
    trainer, data = trainer_with(sender, strategy="ddp_fork", devices=1), Counting()
    trainer.test(BoringModel(), datamodule=data, verbose=False)
    assert data.setups == sends_back
    assert [process.exitcode for process in private.launched_processes(trainer)] == [0]


def test_a_script_that_starts_its_ranks_lists_them(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr("subprocess.Popen", lambda command, env, **_: env["LOCAL_RANK"])
    monkeypatch.setattr("threading.Thread.start", lambda _: None)  # which would watch the processes
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    trainer = trainer_with(strategy="ddp", devices=3)
    trainer.strategy.launcher.launch(lambda: None)
    assert private.launched_processes(trainer) == ["1", "2"]


def test_a_started_wandb_logger_switches_its_run(tmp_path):
    logger = WandbLogger(save_dir=tmp_path)
    logger.experiment.finish()
    private.switch_wandb_run(logger, "earlier")
    try:
        assert logger.version == "earlier"
        assert logger.experiment.id == "earlier"
    finally:
        wandb.finish()


@pytest.fixture(scope="module")
def lightnings_names():
    """The private names that Lightning defines anywhere, and those that a subclass of its modules inherits."""
    sources = (path.read_text() for path in Path(lightning.pytorch.__file__).parent.rglob("*.py"))
    anywhere = {name for text in sources for name in re.findall(r"(?:self\.|def )(_[a-z]\w*)", text)}
    inherited = {*dir(LightningModule()), *dir(LightningDataModule())} - {*dir(torch.nn.Module())}
    return anywhere, anywhere & inherited


def private_uses(text, anywhere, inherited):
    tree = ast.parse(text)
    subclasses = [node for node in ast.walk(tree) if isinstance(node, ast.ClassDef) and node.bases]
    in_subclass = {node for subclass in subclasses for node in ast.walk(subclass)}
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(ast.Name("inspect" | "sys"), "stack" | "currentframe" | "_getframe"):
                used = True
            case ast.Attribute(ast.Name("self"), name):
                used = name in inherited and node in in_subclass
            case ast.Attribute(_, name) | ast.Call(ast.Name("getattr" | "setattr"), [_, ast.Constant(name), *_]):
                used = name in anywhere
            case ast.Call(ast.Name("vars"), [owner]):
                used = re.search("trainer|strategy|launcher|logger|loop", ast.unparse(owner))
            case ast.ImportFrom(str(module), names):
                used = module.startswith("lightning.") and any(each.name.startswith("_") for each in names)
            case _:
                used = False
        if used:
            yield ast.unparse(node)


@pytest.mark.parametrize(
    "code",
    [
        "trainer._signal_connector",
        "vars(self.trainer)['callbacks']",
        "getattr(launcher, '_start_method', None)",
        "class Module(LightningModule):\n    def attached(self): return self._trainer",
        "from lightning.pytorch.loops import _FitLoop",
        "inspect.stack()",
    ],
)
def test_a_private_use_is_recognised(code, lightnings_names):
    assert len(list(private_uses(code, *lightnings_names))) == 1


def test_no_other_file_uses_lightnings_private_state(lightnings_names):
    # import-linter keeps Lightning out of the other folders.
    paths = [path for folder in ("training", "cli") for path in (PACKAGE / folder).rglob("*.py")]
    uses = {
        path.relative_to(PACKAGE).as_posix(): [*private_uses(path.read_text(), *lightnings_names)] for path in paths
    }
    assert uses.pop("training/lightning_private.py")
    assert {name: found for name, found in uses.items() if found} == {}
