import json
import logging
from pathlib import Path

import pandas as pd
import pytest
import wandb
import yaml
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger, WandbLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html
from wandb.proto.wandb_internal_pb2 import Record

import lightning_gtl as gtl
from lightning_gtl.cli.fit import configure
from lightning_gtl.report import dashboard
from lightning_gtl.report.figures import PICTURES
from lightning_gtl.report.metrics import BY_STEP, LOSSES, METRICS
from tests.support import TINY, fitted, gtl_fit, small_feeders
from tests.test_domains import fields

ROOT = Path(__file__).parent.parent
SCALARS = {*METRICS, *(f"{stage}/{name}" for stage in ("train", "val") for name in LOSSES)}
SCALARS |= set(BY_STEP)
ON_SENSORS = {"train/error", "val/error", "train/interval", "val/interval", "certificate/w_r"}
ON_A_CARD = {"speed/device_memory_mb", "speed/share_of_peak"}


@pytest.fixture(autouse=True)
def private_wandb_folders(tmp_path, monkeypatch):
    for name in ("DATA", "CACHE", "CONFIG"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "wandb-home"))
    yield
    wandb.finish()
    wandb.teardown()


def tiny(**options):
    return gtl.DualPathModule(gtl.Architecture(**TINY), **options)


def wandb_records(folder):
    """An offline run's log: a LevelDB journal of 32 KiB blocks after a 7-byte header."""
    wandb.finish()
    *_, path = sorted(folder.glob("wandb/offline-run-*/*.wandb"))
    data, position, parts = path.read_bytes(), 7, b""
    while position < len(data):
        if (left := -position % 32768) and left < 7:
            position += left
            continue
        size, kind = int.from_bytes(data[position + 4 : position + 6], "little"), data[position + 6]
        parts, position = parts + data[position + 7 : position + 7 + size], position + 7 + size
        if kind in (1, 4):
            yield Record.FromString(parts)
            parts = b""


def wandb_history(records):
    """Each name's values; of a table, the fields of its entry."""
    found = {}
    for item in (item for record in records for item in record.history.item):
        found.setdefault(item.key or "|".join(item.nested_key), []).append(json.loads(item.value_json))
    return found


def wandb_table(folder, key):
    (path,) = folder.glob(f"wandb/offline-run-*/files/media/table/{key}_*")
    table = json.loads(path.read_text())
    return pd.DataFrame(table["data"], columns=table["columns"])


@pytest.mark.slow
def test_wandb_gets_the_metrics_the_model_and_all_that_the_workspace_shows(tmp_path):
    options = ["--config=wandb", f"--trainer.logger.save_dir={tmp_path}", "--trainer.max_epochs=3", "--data.pool=20"]
    assert gtl_fit(tmp_path, *options) == 0
    records, report = list(wandb_records(tmp_path)), json.loads((tmp_path / "certificate.json").read_text())
    history = wandb_history(records)
    for name in ("certificate/w_x", "answer/unread_error"):
        assert history[name] == pytest.approx([entry[name] for entry in report["history"]], rel=1e-5)
    assert not list(tmp_path.glob("wandb/**/*.png"))
    assert list(wandb_table(tmp_path, "tables/graphs")["risk"]) == report["graphs"]["risk"]
    worst = wandb_table(tmp_path, "answer/worst_graph_table").groupby("series")["value"].agg(list)
    assert worst.to_dict() == {name: report["worst"][name] for name in ("truth", "estimate", "error")}
    (model,) = [record.artifact for record in records if record.artifact.type == "model"]
    assert {entry.path for entry in model.manifest.contents} == {"model.safetensors", "certificate.json"}

    panels = [panel for section in gtl.wandb_workspace("team", "grids").sections for panel in section.panels]
    assert panels[0].table_name == "answer/verdict_table"
    assert {key for panel in panels for key in getattr(panel, "y", [])} - set(history) == ON_A_CARD | {"val/error"}
    tables = {panel.table_name: [] for panel in panels if hasattr(panel, "table_name")}
    tables |= {
        each.query["summaryTable"]["tableKey"]: each.chart_fields.values() for each in panels if hasattr(each, "query")
    }
    assert set(tables) == {name.removesuffix("|path") for name in history if name.endswith("|path")}
    for key, columns in tables.items():
        assert set(columns) <= set(wandb_table(tmp_path, key))

    assert gtl_fit(tmp_path, *options, "--ckpt_path=last") == 0
    first, second = (path.name for path in tmp_path.glob("wandb/offline-run-*/*.wandb"))
    assert first == second


def test_a_baseline_that_wins_is_named_in_every_place_even_without_a_validation(tmp_path, caplog):
    loggers = [WandbLogger(save_dir=tmp_path), TensorBoardLogger(tmp_path)]
    logging.getLogger("lightning.pytorch").addHandler(caplog.handler)
    fitted(tiny(), fields(), callbacks=(callback := gtl.CertificateCallback()), logger=loggers, max_steps=1)
    logging.getLogger("lightning.pytorch").removeHandler(caplog.handler)
    words = "A baseline wins: harmonic interpolation is more accurate than this model."
    assert words in caplog.text
    records = list(wandb_records(tmp_path))
    assert [record.alert.title for record in records if words in record.alert.text] == ["A baseline wins"]
    assert wandb_history(records)["answer/unread_error"] == [callback.report["answer"]["error"]]
    assert list(wandb_table(tmp_path, "answer/verdict_table")["verdict"]) == [words]
    (text,) = EventAccumulator(loggers[1].log_dir).Reload().Tensors("answer/verdict/text_summary")
    assert words in markdown_to_safe_html(text.tensor_proto.string_val[0])


def test_a_resumed_fit_continues_its_wandb_run_unless_another_is_named(tmp_path):
    def run_of(ckpt_path, epochs, **named):
        logger = WandbLogger(save_dir=tmp_path, **named)
        trainer = fitted(tiny(), fields(), ckpt_path, logger=logger, max_epochs=epochs, limit_val_batches=0)
        trainer.save_checkpoint(tmp_path / f"{epochs}.ckpt")
        found = wandb.run.id
        wandb.finish()
        return found

    first = run_of(None, 1)
    assert run_of(tmp_path / "1.ckpt", 2) == first
    assert run_of(tmp_path / "1.ckpt", 2, id="mine") == "mine"


def test_an_alert_goes_out_once_when_the_pass_rate_falls(tmp_path):
    data = small_feeders(validation=30)
    # The validation graphs' truth moves, and nothing that the student reads tells of it.
    for graph in data.splits["validation"]:
        graph.target = graph.target + 0.05
    fitted(
        tiny(),
        data,
        callbacks=gtl.CertificateCallback(),
        logger=WandbLogger(save_dir=tmp_path),
        default_root_dir=tmp_path,
    )
    (alert,) = [record.alert.text for record in wandb_records(tmp_path) if "fell" in record.alert.title]
    assert "fell to 0% in epoch 0" in alert


def test_tensorboard_gets_the_figures_and_exactly_the_defined_metrics(tmp_path):
    logger, callback = (
        TensorBoardLogger(tmp_path, default_hp_metric=False),
        gtl.CertificateCallback(local_geometry=True),
    )
    module = tiny(objective=gtl.Objective(local=0.01, lipschitz=1e-4))
    fitted(module, small_feeders(pool=4), callbacks=callback, logger=logger)
    tags = EventAccumulator(logger.log_dir).Reload().Tags()
    assert set(tags["scalars"]) - {"epoch"} == SCALARS - ON_A_CARD - ON_SENSORS - {"certificate/seconds"}
    assert set(tags["images"]) == {each.key for each in PICTURES}


def test_early_stopping_can_monitor_a_certificate():
    stopping = EarlyStopping("certificate/conformal_pass_rate", mode="max", stopping_threshold=0.1)
    assert (
        fitted(tiny(), small_feeders(), callbacks=[gtl.CertificateCallback(), stopping], max_epochs=5).current_epoch
        == 1
    )


def test_a_failing_logger_does_not_end_the_run(tmp_path, monkeypatch):
    def fail(*_, **__):
        raise ConnectionError("the server is gone")

    monkeypatch.setattr(CSVLogger, "log_metrics", fail)
    monkeypatch.setattr(dashboard, "media", fail)
    loggers = [CSVLogger(tmp_path), WandbLogger(save_dir=tmp_path)]
    with pytest.warns(UserWarning, match="the server is gone"):
        trainer = fitted(tiny(), small_feeders(), callbacks=gtl.CertificateCallback(), logger=loggers)
    assert trainer.current_epoch == 2


def test_the_sweep_sets_real_options_and_watches_a_real_metric():
    sweep = yaml.safe_load((ROOT / "configs/sweeps/quick.yaml").read_text())
    values = {name: law.get("max") or law["values"][-1] for name, law in sweep["parameters"].items()}
    config = configure(["--config=quick", *(f"--{name}={value}" for name, value in values.items())]).config
    assert {name: config[name] for name in values} == values
    assert sweep["metric"]["name"] == "answer/unread_error" in SCALARS
