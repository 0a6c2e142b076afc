import json
import re
from pathlib import Path

import pytest
import wandb
import yaml
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger, WandbLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from wandb.proto.wandb_internal_pb2 import Record

import lightning_gtl as gtl
from lightning_gtl.cli.fit import configure
from lightning_gtl.report import dashboard
from lightning_gtl.report.figures import CAPTIONS
from lightning_gtl.report.metrics import (
    BY_STEP,
    EXPANSION_TABLE,
    GAUGE_METRICS,
    GRAPH_TABLE,
    LOSSES,
    METRICS,
    figure_key,
)
from tests.support import TINY, fitted, gtl_fit, small_feeders

ROOT = Path(__file__).parent.parent
SCALARS = {*METRICS, *(f"{stage}/{name}" for stage in ("train", "val") for name in LOSSES)}
FIGURES = {figure_key(caption) for caption in CAPTIONS}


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
    (path,) = folder.glob("wandb/offline-run-*/*.wandb")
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


def test_wandb_gets_the_metrics_figures_tables_and_model(tmp_path):
    options = ["--config=wandb", f"--trainer.logger.save_dir={tmp_path}", "--trainer.max_epochs=3", "--data.pool=20"]
    assert gtl_fit(tmp_path, *options) == 0
    records, report = list(wandb_records(tmp_path)), json.loads((tmp_path / "certificate.json").read_text())
    items = [item for record in records for item in record.history.item]
    names = [item.key or item.nested_key[0] for item in items]
    logged = [json.loads(item.value_json) for name, item in zip(names, items, strict=True) if name == "certificate/w_x"]
    assert logged == pytest.approx([entry["certificate/w_x"] for entry in report["history"]], rel=1e-5)
    assert FIGURES | {GRAPH_TABLE, EXPANSION_TABLE, "train/samples_per_second", "expansion/added"} <= set(names)

    tables = [
        json.loads(path.read_text()) for path in tmp_path.glob("wandb/offline-run-*/files/media/table/tables/graphs*")
    ]
    assert report["graphs"]["risk"] in [
        [row[table["columns"].index("risk")] for row in table["data"]] for table in tables
    ]
    (model,) = [record.artifact for record in records if record.artifact.type == "model"]
    assert {entry.path for entry in model.manifest.contents} == {"model.safetensors", "certificate.json"}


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
    (alert,) = [record.alert.text for record in wandb_records(tmp_path) if record.HasField("alert")]
    assert "fell to 0% in epoch 0" in alert


def test_tensorboard_gets_the_figures_and_exactly_the_defined_metrics(tmp_path):
    logger, callback = (
        TensorBoardLogger(tmp_path, default_hp_metric=False),
        gtl.CertificateCallback(local_geometry=True),
    )
    module = tiny(objective=gtl.Objective(local=0.01, lipschitz=1e-4))
    fitted(module, small_feeders(pool=4), callbacks=callback, logger=logger)
    tags = EventAccumulator(logger.log_dir).Reload().Tags()
    assert set(tags["scalars"]) - {"epoch"} == SCALARS | set(BY_STEP) - {"speed/device_memory_mb"}
    assert set(tags["images"]) == FIGURES


def test_the_docs_list_exactly_the_defined_metrics():
    rows = re.findall(r"^\| `([a-z0-9_/]+)` \| (.*) \|$", (ROOT / "docs/metrics.md").read_text(), re.MULTILINE)
    assert rows == [*LOSSES.items(), *METRICS.items(), *GAUGE_METRICS.items()]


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


def test_the_workspace_shows_only_what_is_logged():
    panels = [panel for section in gtl.wandb_workspace("team", "grids").sections for panel in section.panels]
    assert {key for panel in panels for key in getattr(panel, "y", [])} <= SCALARS
    assert {key for panel in panels for key in getattr(panel, "media_keys", [])} == FIGURES


def test_the_sweep_sets_real_options_and_watches_a_real_metric():
    sweep = yaml.safe_load((ROOT / "configs/sweeps/quick.yaml").read_text())
    values = {name: law.get("max") or law["values"][-1] for name, law in sweep["parameters"].items()}
    config = configure(["--config=quick", *(f"--{name}={value}" for name, value in values.items())]).config
    assert {name: config[name] for name in values} == values
    assert sweep["metric"]["name"] in SCALARS
