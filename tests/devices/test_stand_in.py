"""Each of the stand-in's checks can fail, and passes what CUDA would."""

import copy
import os

import pytest
import torch
import torch.distributed as dist
from lightning.pytorch import LightningModule, Trainer
from torch.nn import functional

from tests.devices import DEVICE, on_gpu, on_mac, watching

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


def test_a_failure_or_a_death_in_the_child_fails_the_test_and_the_parent_stays_as_it_was():
    with pytest.raises(pytest.fail.Exception, match="ZeroDivisionError"):
        on_gpu(lambda: 1 / 0)()
    with pytest.raises(pytest.fail.Exception, match="died with code 3"):
        on_gpu(lambda: os._exit(3))()
    assert not hasattr(torch, DEVICE)


@on_gpu
def test_values_and_gradients_are_the_cpus():
    def result(device):
        torch.manual_seed(0)
        layer = copy.deepcopy(torch.nn.TransformerEncoderLayer(4, 2, 8, dropout=0).to(device))
        x = torch.randn(3, 2, 4, dtype=torch.complex64).to(device).requires_grad_()
        y = layer((x.conj() @ x.mT @ x).imag) * torch.arange(4, device=device) + torch.tensor([1.0], device=device)
        y[0].mul_(2)
        y.square().sum().backward()
        assert y.device.type == x.grad.device.type == device
        with torch.inference_mode():
            return [each.cpu() for each in (y, x.grad, layer.linear1.weight.grad, layer(x.real))]

    torch.testing.assert_close(result(DEVICE), result("cpu"), rtol=1e-3, atol=1e-3)


@on_gpu
def test_devices_do_not_mix():
    x, host, index = torch.ones(3, device=DEVICE), torch.ones(3), torch.tensor([0])
    for mixing in (
        lambda: x + host,
        lambda: host.add_(x),
        lambda: host[0].add_(x[0]),
        lambda: torch.stack([x[0], host[0]]),
        lambda: host[index.to(DEVICE)],
        lambda: x.index_select(0, index),
    ):
        with pytest.raises(RuntimeError, match=r"same device.*test_stand_in\.py"):
            mixing()
    with pytest.raises(TypeError, match="numpy"):
        x.numpy()
    assert (x * host[0] + x[index]).tolist() == [2, 2, 2]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@on_gpu
def test_each_wait_is_counted_once_with_its_line(mode):
    x, counts, host = torch.eye(3, device=DEVICE), torch.ones(3, dtype=torch.long, device=DEVICE), torch.ones(3)
    waiting = [
        lambda: x[0, 0].item(),
        lambda: x.tolist(),
        lambda: bool(x.any()),
        lambda: f"{x.sum():.1f}",
        lambda: x.nonzero(),
        lambda: torch.where(x > 0),
        lambda: x[x > 0],
        lambda: x.clone().index_put_([x > 0], x[0]),
        lambda: x[[0, 1]],
        lambda: x[torch.tensor([0, 1])],
        lambda: counts.unique(),
        lambda: counts.bincount(),
        lambda: x.repeat_interleave(counts, dim=0),
        lambda: torch.linalg.inv(x),
        lambda: torch.linalg.cholesky(x),
        lambda: torch.linalg.eigvalsh(x),
        lambda: x.cpu(),
        lambda: host.copy_(x[0], non_blocking=True),
        lambda: host.to(DEVICE),
        lambda: host.pin_memory().to(DEVICE),
        lambda: host.to(DEVICE, non_blocking=True),
        lambda: x.new_tensor([1.0]),
    ]
    for each in waiting:
        with mode(), watching() as seen:
            each()
        assert [line for _, line in seen.waits.elements()] == [
            f"tests/devices/test_stand_in.py:{each.__code__.co_firstlineno}"
        ]
    with mode(), watching() as seen:
        host.pin_memory()[1:].to(DEVICE, non_blocking=True)
        torch.empty(8, dtype=torch.uint8, pin_memory=True).view(torch.float32).to(DEVICE, non_blocking=True)
        x.to("cpu", non_blocking=True)
        x.repeat_interleave(counts, dim=0, output_size=3)
        torch.linalg.cholesky_ex(x.double())
        x.clone()[x > 0] = 2.0
        x[counts].where(x > 0, 0)
    assert not seen.waits


@on_gpu
def test_autocast_follows_cudas_lists():
    x = torch.ones(2, 2, device=DEVICE, requires_grad=True)
    with torch.autocast(DEVICE, torch.bfloat16):
        y = functional.linear(x, x)
        assert y.dtype == y.relu().dtype == torch.bfloat16
        # A CPU would leave the first three in bfloat16.
        assert y.softmax(0).dtype == y.exp().dtype == y.sum().dtype == (x + y).dtype == torch.float32
        assert (x.double() @ x.double()).dtype == torch.float64
    y.sum().backward()
    assert x.grad.tolist() == [[4, 4], [4, 4]]


@on_mac
def test_a_mac_has_no_float64():
    assert type(Trainer(**QUIET).accelerator).__name__ == "MPSAccelerator"
    for double in (lambda: torch.ones(1, device=DEVICE).double(), lambda: torch.ones(1).cdouble().to(DEVICE)):
        with pytest.raises(TypeError, match="MPS does not support"):
            double()


class Logging(LightningModule):
    def __init__(self, logged):
        super().__init__()
        self.layer, self.logged = torch.nn.Linear(1, 1), logged

    def training_step(self, batch):
        loss = self.layer(torch.ones(1, device=self.device))[0]
        self.dtypes = loss.dtype
        for _ in range(batch):
            loss.item()
        if self.logged:
            self.log("value", self.logged(loss), sync_dist=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), foreach=True)


@on_gpu
def test_a_trainer_uses_it_and_waits_are_counted_by_the_step():
    module = Logging(None)
    before = module.layer.bias.item()
    with watching() as seen:
        Trainer(max_epochs=1, precision="bf16-mixed", **QUIET).fit(module, [0, 5, 2])
    assert [step.total() for step in seen.steps] == [0, 5, 2]
    assert seen.most_in_a_step == 5
    assert module.dtypes == torch.bfloat16
    assert module.layer.bias.item() < before


@on_gpu
def test_collectives_refuse_cpu_tensors():
    Trainer(max_epochs=1, **QUIET).fit(Logging(lambda loss: loss), [0])
    with pytest.raises(RuntimeError, match="NCCL takes no CPU tensor"):
        Trainer(max_epochs=1, **QUIET).fit(Logging(lambda loss: loss.cpu()), [0])
    with pytest.raises(RuntimeError, match="NCCL takes no CPU tensor"):
        dist.all_reduce(torch.ones(1))
