"""Whether the config "cluster" can load a GPU, from counts and from the host's own speed. It needs none.

Flops are those of ``FlopCounterMode`` for both passes over a full batch, on meta tensors: matrix products and filters,
padding included. The optimizer's are left out.

An operator is any call that reaches torch's dispatcher below autograd, from the end of one of Lightning's steps to the
end of the next. Views, casts, the batch's construction, clipping, the optimizer and logging all count. A custom op or a
``foreach`` counts once. "Compiled" is the same count with the whole graph run by ``aot_eager``, which fuses nothing.
"""

import os
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from lightning.pytorch import Callback
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: PLC2701 (it has no public name)
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.gpu_check import cluster
from lightning_gtl.cli.fit import FitCLI
from lightning_gtl.cli.runs import quietly
from lightning_gtl.data import cache
from lightning_gtl.data.transfer import to_device
from lightning_gtl.deploy.model_file import build_network
from lightning_gtl.nn.architecture import Architecture

_ON_THE_HOST = "--trainer.accelerator=cpu"
_BATCHES, _FLOPS_A_SECOND = 16, 100e12
_LEAST_PARAMETERS, _LEAST_FLOPS_AN_OPERATOR = 10**7, 1e9


class _Operators(TorchDispatchMode):
    count = 0

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise nothing is compiled under it."""
        return True

    def __torch_dispatch__(self, operator: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += 1
        return operator(*args, **kwargs or {})


class _ThirdStep(Callback):
    """By then all is compiled, and the optimizer has its state."""

    def __init__(self, operators: _Operators) -> None:
        self._operators = operators

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Any, index: int) -> None:
        if index == 1:
            self._operators.__enter__()
        elif index == 2:
            self._operators.__exit__(None, None, None)


def operators_a_step(settings: Sequence[str], compiled: bool) -> int:
    cli = cluster.configured(4, [*cluster.NARROW, "--data.num_workers=0", f"--model.compile={compiled}", *settings])
    cli.trainer.callbacks.append(_ThirdStep(operators := _Operators()))  # type: ignore[attr-defined]
    with patch.object(torch, "compile", partial(torch.compile, backend="aot_eager", fullgraph=True)):
        cluster.fit_uncertified(cli)
    return operators.count


def parameters_and_flops(cli: FitCLI) -> tuple[int, int]:
    host = cli.datamodule._bind(Architecture(**cli.model.hparams["architecture"]))
    network = build_network(host.architecture, host.channels, teacher=True, student=True).to("meta")
    batch, objective = to_device(next(iter(cli.datamodule.train_dataloader())), "meta"), cli.model.objective
    with FlopCounterMode(display=False) as counter, patch.object(torch, "autocast"):  # meta has no autocast
        objective.total(network.loss_terms(objective, batch, False)[0]).mean().backward()
    return sum(each.numel() for each in network.parameters()), counter.get_total_flops()


def _seconds_a_batch(cli: FitCLI) -> tuple[float, float, float]:
    """CPU time in the workers, their start included; in this process, which receives and packs; and padding's share."""
    loader, rows, own_rows = cli.datamodule.train_dataloader(), 0, 0
    workers, own = sum(os.times()[2:4]), time.process_time()
    for batch in loader:
        to_device(batch, "meta")
        rows, own_rows = rows + batch.node_mask.numel(), own_rows + int(batch.node_mask.sum())
    workers, own = sum(os.times()[2:4]) - workers, time.process_time() - own
    return workers / len(loader), own / len(loader), 1 - own_rows / rows


def main() -> None:
    # The config's own set is too large for memory, so each graph is read and coarsened at each visit.
    with patch.object(cache, "IN_MEMORY", 0):
        cli = cluster.configured(_BATCHES, [_ON_THE_HOST])
        parameters, flops = parameters_and_flops(cli)
    (building, receiving, padding), workers = _seconds_a_batch(cli), cli.config["data.init_args.num_workers"]
    eager, compiled = (operators_a_step([_ON_THE_HOST], each) for each in (False, True))
    step = flops / _FLOPS_A_SECOND
    print(
        f"{parameters / 1e6:.1f} million parameters, {flops / 1e12:.2f} TFLOP a step, {padding:.0%} padding; "
        f"{eager} operators eager and {compiled} compiled: {flops / eager / 1e9:.2f} and {flops / compiled / 1e9:.2f} "
        f"GFLOP each; a batch takes {1000 * building:.0f} ms in one of {workers} workers and {1000 * receiving:.0f} ms "
        f"to receive, and a step {1000 * step:.0f} ms at 100 TFLOP/s"
    )
    is_large = parameters >= _LEAST_PARAMETERS and flops / max(eager, compiled) >= _LEAST_FLOPS_AN_OPERATOR
    raise SystemExit(0 if is_large and max(building / workers, receiving) < step else 1)


if __name__ == "__main__":
    with quietly():
        main()
