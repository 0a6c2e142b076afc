"""Captures both passes of a narrowed "cluster" network as a CUDA graph, and replays it on other batches."""

import argparse
import copy
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from benchmarks.gpu_check import cluster
from lightning_gtl.cli.runs import quietly
from lightning_gtl.data.batch import Batch
from lightning_gtl.data.transfer import tensors_of, to_device
from lightning_gtl.kernels.bench.replay import captured
from lightning_gtl.nn.losses import Objective
from lightning_gtl.nn.network import DualPathNetwork

_BATCHES, _TOLERANCE = 3, 1e-3


def _both_passes(network: DualPathNetwork, batch: Batch) -> Sequence[Tensor]:
    objective = Objective()
    losses = objective.total(network.loss_terms(objective, batch, False)[0])
    gradients = torch.autograd.grad(losses.mean(), list(network.parameters()))
    return losses.detach(), torch.cat([each.flatten() for each in gradients])


def largest_gap(device: torch.device) -> float:
    """From the CPU's losses and gradients, relative to their norms. Off CUDA the step runs again on the same memory."""
    plain = ["--model.compile=false", "--model.backend=reference", "--trainer.precision=32-true"]
    cli = cluster.configured(_BATCHES, [*cluster.NARROW, *plain, "--data.num_workers=0", "--trainer.accelerator=cpu"])
    # A new decoder is 0, which would leave the filters no gradient from it.
    cluster.fit_uncertified(cli)
    on_host, (first, *others) = cli.model.network.train(), cli.datamodule.train_dataloader()
    network, held = copy.deepcopy(on_host).to(device), to_device(first, device)
    network.use_backend("triton" if device.type == "cuda" else "auto")
    step = partial(_both_passes, network, held)
    replay, gaps = captured(step) if device.type == "cuda" else step, []
    for batch in others:
        for place, values in zip(tensors_of(held), tensors_of(to_device(batch, device)), strict=True):
            place.copy_(values)
        pairs = zip(replay(), _both_passes(on_host, batch), strict=True)
        gaps += [(found.cpu() - expected).norm() / expected.norm() for found, expected in pairs]
    return float(torch.stack(gaps).max())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", type=torch.device)
    with quietly():
        gap = largest_gap(parser.parse_args().device)
    print(f"losses and gradients of {_BATCHES - 1} other batches lie within {gap:.1e} of the CPU's")
    raise SystemExit(0 if gap <= _TOLERANCE else 1)
