"""The training step under Lightning's options, and when it goes wrong."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import scipy.stats
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import lightning_gtl as gtl
from lightning_gtl.cli.fit import configure
from lightning_gtl.data.sampling import Batches
from lightning_gtl.data.transfer import to_device
from lightning_gtl.nn import pooling
from lightning_gtl.nn.losses import loss_terms
from lightning_gtl.nn.noise import seeded_normal
from tests.support import fitted, observe, random_graph, small_feeders
from tests.test_networks import FORMS, batch_of, network_of
from tests.test_training import Recorder, tiny


def trained(module=None, data=None, **options):
    module, recorder = tiny() if module is None else module, Recorder()
    fitted(module, data or small_feeders(), callbacks=recorder, limit_val_batches=0, **options)
    return module.state_dict(), recorder.losses


def test_workers_change_nothing():
    torch.testing.assert_close(trained(data=small_feeders(num_workers=2))[0], trained()[0], rtol=0, atol=0)


def test_accumulated_and_clipped_half_batches_make_a_whole_one():
    # One step at the floor of the schedule, on a plain sum of gradients.
    def gradient(graphs, **options):
        module = tiny(learning_rate=1e-12)
        trainer = fitted(
            module, small_feeders(graphs_per_batch=graphs), max_epochs=1, gradient_clip_val=0.01, **options
        )
        return torch.cat([state["exp_avg"].flatten() for state in trainer.optimizers[0].state.values()]) / 0.1

    whole = gradient(16)
    assert whole.norm() == pytest.approx(0.01, rel=1e-3)
    assert (gradient(8, accumulate_grad_batches=2) - whole).norm() < 1e-3 * whole.norm()


@pytest.mark.parametrize("form", ["anchored", "paper"])
def test_bf16_tracks_full_precision(form):
    half, full = trained(tiny(form=form), precision="bf16-mixed")[1], trained(tiny(form=form))[1]
    assert half != full
    np.testing.assert_allclose(half, full, rtol=0.05, atol=0.03)


def test_the_physics_keeps_its_precision_under_autocast():
    network = network_of("conditioned")
    batch, decoded = network.domain._on_host(batch_of("conditioned")), torch.randn(3, 2, 1, 16)
    decoded = decoded.expand(-1, -1, batch.node_mask.shape[1], -1)
    with torch.autocast("cpu", torch.bfloat16):
        found = network.domain.condition(decoded, batch.screened)
        loss = network.domain._prior_loss(found, batch)
    expected = network.domain.condition(decoded, batch.screened)
    torch.testing.assert_close(
        (found.mean, found.std, loss),
        (expected.mean, expected.std, network.domain._prior_loss(expected, batch)),
        rtol=0,
        atol=0,
    )


def test_a_precision_that_would_lose_imaginary_parts_is_refused():
    with pytest.raises(gtl.InputError, match="use 32-true or bf16-mixed"):
        trained(precision="bf16-true")


@pytest.mark.usefixtures("unchecked_shapes")
@pytest.mark.slow
def test_a_compiled_module_tracks_the_plain_one(monkeypatch):
    # Traced as usual, but not lowered: that takes minutes on a CPU.
    graphs = []
    monkeypatch.setattr(
        torch, "compile", partial(torch.compile, backend=lambda graph, _: graphs.append(graph) or graph)
    )
    compiled = tiny(compile=True)
    np.testing.assert_allclose(trained(compiled, max_epochs=1)[1], trained(max_epochs=1)[1], rtol=1e-4)
    assert graphs


@pytest.mark.parametrize("form", FORMS)
def test_the_step_never_reads_a_value_from_the_device(form, monkeypatch):
    # Meta tensors have no values, so anything that would make the host wait for them raises.
    monkeypatch.setattr(pooling, "SEGMENT_CSR", None)
    network, objective = network_of(form).train(), gtl.Objective(local=0.1, lipschitz=0.1)
    batch = to_device(network.domain._on_host(batch_of(form)), "meta")
    objective.total(loss_terms(network.to("meta"), objective, batch)[0]).mean().backward()
    assert all(parameter.grad.is_meta for parameter in network.parameters())


def test_pooling_is_the_same_with_torch_scatter(monkeypatch):
    segment_csr = pytest.importorskip("torch_scatter").segment_csr
    batch, found = batch_of("anchored"), []
    rows, scores = (torch.randn(len(batch.slot), size, requires_grad=True) for size in (5, 3))
    for function in (segment_csr, None):
        monkeypatch.setattr(pooling, "SEGMENT_CSR", function)
        pooled = pooling.attention_pool(rows, 30 * scores, batch)
        found.append((pooled, *torch.autograd.grad(pooled.square().sum(), (rows, scores))))
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)


def test_seeded_noise_is_normal_and_independent():
    noise = seeded_normal(torch.arange(4), torch.arange(5000)[None], 2).transpose(1, 2).flatten(0, 1).numpy()
    assert scipy.stats.kstest(noise.ravel(), "norm").pvalue > 0.01
    assert np.abs(np.corrcoef(noise) - np.eye(8)).max() < 0.05


@pytest.mark.parametrize("ranks", [1, 3])
def test_batches_keep_to_the_node_budget_and_take_each_graph_once(ranks):
    graphs = [random_graph(nodes, nodes, name=str(nodes)) for nodes in (*range(2, 30), 90)]
    plan = Batches(graphs, gtl.Meters(), 10, 1, observe, seed=0, epoch=0, nodes_per_batch=60, ranks=ranks)
    batches = [batch for rank in range(ranks) for batch in replace(plan, rank=rank) if batch.counted]
    assert sorted(name for batch in batches for name in batch.names) == sorted(graph.name for graph in graphs)
    assert all(
        (len(batch.names) - (ranks > 1)) * batch.node_mask.shape[1] <= 60 or batch.names == ["90"] for batch in batches
    )
    assert max(len(batch.names) for batch in batches) >= 4


def test_a_non_finite_loss_names_its_graph_and_leaves_the_last_good_checkpoint(tmp_path):
    data = small_feeders(graphs_per_batch=4)
    graph = data.splits["train"][5]

    class Poison(Recorder):
        def on_train_epoch_start(self, trainer, module):
            if trainer.current_epoch == 1:
                graph.target = graph.target * np.inf

    saving = ModelCheckpoint(tmp_path, every_n_train_steps=1)
    with pytest.raises(gtl.InputError, match=f"loss is NaN or infinite at step [4-7], on {graph.name}:"):
        fitted(tiny(), data, callbacks=[Poison(), saving], enable_checkpointing=True)
    (checkpoint,) = map(torch.load, tmp_path.glob("*.ckpt"))
    assert checkpoint["global_step"] >= 4
    assert all(value.isfinite().all() for value in checkpoint["state_dict"].values())


def test_a_non_finite_gradient_never_reaches_the_weights():
    module = tiny()

    class Poison(Recorder):
        def on_after_backward(self, trainer, module):
            module.network.decoder.output.bias.grad[0] = np.nan

    with pytest.raises(gtl.InputError, match="gradient is NaN or infinite at step 0, on feeder-"):
        fitted(module, small_feeders(), callbacks=Poison())
    assert module.network.decoder.output.bias.isfinite().all()


@pytest.mark.parametrize(
    ("when", "name"),
    [
        ({"every_n_train_steps": 1}, "step=6"),
        ({"every_n_train_steps": 1}, "step=4"),
        ({"save_on_train_epoch_end": False}, "step=4"),
    ],
)
def test_a_run_resumed_within_an_epoch_reaches_the_same_weights(tmp_path, when, name):
    def weights(ckpt_path):
        module, saving = tiny(), ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **when)
        fitted(
            module,
            small_feeders(graphs_per_batch=4),
            ckpt_path,
            callbacks=saving,
            enable_checkpointing=True,
            max_epochs=3,
        )
        return module.state_dict()

    torch.testing.assert_close(weights(None), weights(tmp_path / f"{name}.ckpt"), rtol=0, atol=0)


@pytest.mark.parametrize("config", ["eight-gpus", "multi-node"])
def test_the_cluster_configs_lie_on_top_of_the_others(config):
    one_cpu = ["--trainer.accelerator=cpu", "--trainer.devices=1", "--trainer.num_nodes=1", "--trainer.strategy=auto"]
    cli = configure(["--config=estimator", f"--config={config}", *one_cpu])
    assert (cli.trainer.precision, cli.datamodule._num_workers, cli.datamodule._count) == ("bf16-mixed", 4, 18000)
