"""Run a network over graphs, and keep what the certificate needs."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_gtl.data.batch import Batch
from lightning_gtl.errors import InputError
from lightning_gtl.nn.losses import squared_error
from lightning_gtl.nn.network import DualPathNetwork


@dataclass
class Evidence:
    """For G graphs of n snapshots, on the CPU. A risk is a mean squared error in the target's own units."""

    names: list[str]
    nodes: Tensor  # [G]
    teacher_latents: Tensor  # [G, n, d]
    student_latents: Tensor  # [G, n, d]
    teacher_risk: Tensor  # [G], equation 34
    student_risk: Tensor  # [G], equation 35
    misfit: Tensor  # [G]; 0 without conditioning
    errors: Tensor  # [all nodes and snapshots, Y]: absolute, in predicted standard deviations where there are any


@torch.no_grad()
def collect_evidence(network: DualPathNetwork, batches: Iterable[Batch]) -> Evidence:
    names, parts = [], defaultdict(list)
    for batch in batches:
        batch = batch.to(network.target_scaling.mean.device)
        teacher, student = network.encode_state(batch), network.encode_readings(batch)
        taught, deployed = network.decode(teacher, batch, spread=False), network.decode(student, batch)
        errors = (deployed.mean - batch.target).abs() / (1 if deployed.std is None else deployed.std)
        names += batch.names
        parts["nodes"].append(batch.node_mask.sum(1))
        parts["teacher_latents"].append(teacher)
        parts["student_latents"].append(student)
        parts["teacher_risk"].append(squared_error(taught.mean, batch.target, batch).double())
        parts["student_risk"].append(squared_error(deployed.mean, batch.target, batch).double())
        parts["misfit"].append(student.new_zeros(len(student)) if deployed.misfit is None else deployed.misfit.mean(1))
        parts["errors"].append(errors.flatten(0, 2)[batch.slot])
    tensors = {key: torch.cat(values).cpu() for key, values in parts.items()}
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise InputError("the network gives NaN or infinity, so it cannot be certified: try a lower learning_rate")
    return Evidence(names, **tensors)


@torch.no_grad()
def collect_teacher_latents(network: DualPathNetwork, batches: Iterable[Batch]) -> Tensor:
    device = network.target_scaling.mean.device
    return torch.cat([network.encode_state(batch.to(device)).cpu() for batch in batches])
