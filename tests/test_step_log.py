import copy
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.loggers import CSVLogger
from torch.utils.flop_counter import FlopCounterMode

import lightning_gtl as gtl
from lightning_gtl.gauge import GaugeArchitecture, PretrainDataModule, PretrainModule
from lightning_gtl.kernels import _cpu, _reference, timing
from lightning_gtl.report.curves import Curves
from lightning_gtl.training import path_module
from lightning_gtl.training.utilisation import peak_flops
from tests.devices import on_gpu, watching
from tests.gauge import graphs as gauge
from tests.meshes import NARROW, meshes
from tests.support import TINY, fitted
from tests.test_domains import fields


class Witness(Callback):
    """Reads each step's values as it happens."""

    def __init__(self):
        self.rows, self.losses = [], []

    def on_before_backward(self, trainer, module, loss):
        self.losses.append(loss.item())

    def on_before_optimizer_step(self, trainer, module, optimizer):
        gradient = torch.cat([each.grad.flatten() for each in module.parameters() if each.grad is not None])
        self.rows.append([sum(self.losses), optimizer.param_groups[0]["lr"], float(gradient.norm())])
        self.losses = []


def dual_path(**options):
    return gtl.DualPathModule(gtl.Architecture(**TINY), **options), fields(graphs_per_batch=2)


def pretraining():
    return PretrainModule(GaugeArchitecture(**gauge.TINY)), PretrainDataModule([gauge.planted()], batch_size=32)


def logged(folder, module, data, **options):
    fitted(module, data, logger=(logger := CSVLogger(folder)), num_sanity_val_steps=0, **options)
    return pd.read_csv(f"{logger.log_dir}/metrics.csv").dropna(subset="step/loss").set_index("step")


@pytest.mark.parametrize(("build", "batches"), [(dual_path, 1), (dual_path, 2), (pretraining, 1)])
def test_each_steps_loss_rate_and_unclipped_norm_are_logged(tmp_path, build, batches):
    options = {"accumulate_grad_batches": batches, "gradient_clip_val": 1e-3, "log_every_n_steps": 1}
    rows = logged(tmp_path, *build(), callbacks=(witness := Witness()), **options)
    assert list(rows.index) == list(range(len(witness.rows)))
    np.testing.assert_allclose(rows[["step/loss", "step/learning_rate", "step/gradient_norm"]], witness.rows, rtol=1e-4)
    assert ("speed/cheb_conv_ms" in rows) == (build is dual_path)
    assert rows["speed/host_memory_mb"].min() > 50
    assert "speed/share_of_peak" not in rows


def test_the_share_of_the_peak_counts_both_passes_and_no_padding(tmp_path, monkeypatch):
    monkeypatch.setattr(path_module, "peak_flops", lambda _: 1e9)
    module, data = gtl.DualPathModule(gtl.Architecture(**NARROW)), meshes(train=6, graphs_per_batch=4, shapes=1)
    rows = logged(tmp_path, module, data, log_every_n_steps=1, max_epochs=1, limit_val_batches=0)
    expected = []
    for batch in data._shaped(data._training_batches(data.splits["train"], 0)):
        with FlopCounterMode(display=False) as counter:
            path_module._losses(module.network.train(), module.objective, batch, False)["loss"].mean().backward()
        expected.append(
            counter.get_total_flops() * int(batch.node_mask[: batch.counted].sum()) / batch.node_mask.numel()
        )
    np.testing.assert_allclose(1e9 * rows["speed/share_of_peak"] * rows["speed/step_ms"] / 1000, expected)


def test_a_compiled_run_logs_no_time_in_cheb_conv_after_its_counted_step(tmp_path, monkeypatch):
    monkeypatch.setattr(path_module, "peak_flops", lambda _: 1e9)

    def untimed(*given):
        """As compiled code is."""
        timing.Stopwatch.running = None
        return path_module._losses(*given)

    monkeypatch.setattr(path_module, "_compiled_losses", lambda *_: untimed)
    rows = logged(tmp_path, *dual_path(compile=True), log_every_n_steps=1, max_epochs=1, limit_val_batches=0)
    assert "speed/share_of_peak" in rows
    assert "speed/cheb_conv_ms" not in rows


@pytest.mark.parametrize(
    ("name", "peak"),
    [
        ("NVIDIA H100 80GB HBM3", 989e12),
        ("NVIDIA H100 PCIe", 756e12),
        ("NVIDIA A100-SXM4-80GB", 312e12),
        ("NVIDIA A100-SXM4-80GB MIG 1g.10gb", None),
        ("NVIDIA RTX A1000", None),
    ],
)
def test_only_known_cards_have_a_peak(name, peak, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: name)
    assert peak_flops(torch.device("cuda")) == peak


@pytest.mark.parametrize(("backend", "passes"), [("cpu", _cpu), ("reference", _reference)])
def test_delays_show_where_they_are_and_validation_is_no_wait(tmp_path, monkeypatch, backend, passes):
    """On a clock that only the test moves."""
    now = [0.0]

    def delayed(function, seconds):
        def slow(*arguments, **options):
            now[0] += seconds
            return function(*arguments, **options)

        return slow

    def forward(*arguments, original=passes.forward):
        now[0] += 1
        # Within the backward pass of plain PyTorch.
        if torch.is_grad_enabled():
            y = original(*arguments)
            y.grad_fn.register_hook(delayed(lambda *_: None, 2))
            return y
        return original(*arguments)

    clock = SimpleNamespace(perf_counter=lambda: now[0])
    for name in ("lightning_gtl.kernels.timing.time", "lightning_gtl.training.step_log.time"):
        monkeypatch.setattr(name, clock)
    monkeypatch.setattr(passes, "forward", forward)
    monkeypatch.setattr(_cpu, "backward", delayed(_cpu.backward, 2))
    module, data = dual_path(backend=backend)
    data.meters = SimpleNamespace(read_graph=delayed(data.meters.read_graph, 5))
    rows = logged(tmp_path, module, data, log_every_n_steps=5, val_check_interval=4, max_epochs=1)
    assert list(rows.index) == [0, 4, 9, 11]
    in_layers = 3000 * module.network.architecture.teacher_layers
    assert rows.loc[11, "speed/cheb_conv_ms"] == in_layers
    assert rows.loc[11, "speed/data_wait_ms"] == 10_000
    assert rows.loc[11, "speed/step_ms"] == 10_000 + in_layers
    assert rows.loc[11, "speed/samples_per_second"] == pytest.approx(2 * 4 / (10 + in_layers / 1000))
    assert module.step_log.curves.backend == backend
    assert timing.Stopwatch.running is None
    assert not copy.deepcopy(module.step_log).curves.steps


def test_cudas_events_are_read_only_once_they_are_done(monkeypatch):
    done, count = set(), iter(range(9))

    def event(_):
        number = next(count)
        return SimpleNamespace(query=lambda: number in done, elapsed_time=lambda last: 250 * last.query())

    monkeypatch.setattr(timing, "_event", event)
    watch, x = timing.Stopwatch(), SimpleNamespace(is_cuda=True)
    for _ in range(2):
        watch.start(x)
        watch.stop(x)
    assert watch.take() == 0
    done |= {0, 1, 2}
    assert watch.take() == 0.25
    done.add(3)
    assert (watch.take(), watch.take()) == (0.25, 0)


def test_a_capture_holds_no_event(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    monkeypatch.delattr(torch.cuda, "Event")
    watch, x = timing.Stopwatch(), SimpleNamespace(is_cuda=True)
    watch.start(x)
    watch.stop(x)
    assert watch.take() == 0


@pytest.mark.parametrize("build", [dual_path, pretraining])
@on_gpu
def test_logging_every_step_adds_no_wait_for_the_device(tmp_path, build, monkeypatch):
    monkeypatch.setattr(path_module, "peak_flops", lambda _: 1e9)
    with watching() as seen:
        rows = logged(tmp_path, *build(), accelerator="gpu", log_every_n_steps=1, max_epochs=1)
    assert len(rows) == len(seen.steps) > 2
    # GAUGE's own loss waits once. The watchdog reads an epoch's first and last step.
    waits = [sum(count for (_, line), count in step.items() if "gauge/losses" not in line) for step in seen.steps]
    assert waits == [1, *[0] * (len(rows) - 2), 1], seen


def test_a_long_runs_curves_stay_short_and_even():
    curves = Curves()
    for first in range(0, 50_000, 16):
        curves.add([{"step": step} for step in range(first, first + 16)], {"step": first})
    for rows in (curves.steps, curves.speed):
        assert 400 < len(rows) <= 1000
        assert np.diff([0, *(row["step"] for row in rows), 50_000]).max() < 250
