"""For ``gtl bench``: a whole training step of the network "chebyshev", with each contender as its filter."""

import copy
import logging
import warnings
from collections.abc import Callable
from functools import partial
from itertools import cycle
from unittest.mock import patch

import numpy as np
import torch
from lightning.pytorch import Trainer
from torch import Tensor

import lightning_gtl as gtl
from lightning_gtl.data.transfer import to_device
from lightning_gtl.kernels import SparseOperator, cheb_filter
from lightning_gtl.kernels.bench.batches import Step
from lightning_gtl.kernels.bench.contenders import FILTER, filter_builders
from lightning_gtl.kernels.bench.depthwise import Filter
from lightning_gtl.kernels.bench.graphs import Matrix, Meshes
from lightning_gtl.nn import filters
from lightning_gtl.nn.losses import loss_terms

# The default, and one at which the filters are most of a step.
ORDERS = (6, 32)
UNFILTERED = "no filter"
_GRAPHS, _SNAPSHOTS, _CHANNELS = 14, 12, 2
_METERS = gtl.Meters((0.03, 0.055), (0.01,))


def steps(meshes: Meshes, orders: int, device: torch.device, backend: str) -> tuple[dict[str, Callable[[], Step]], int]:
    """Each contender's step, and how many batches it goes round. They are built beforehand.

    A step is both passes and the optimizer, and gives the filters' gradients.
    """
    module, data, optimizer = _after_one_step(meshes, orders)
    moved = [to_device(batch, device) for batch in data.train_dataloader()]

    def step_of(filtered: Callable[[Tensor, SparseOperator, Tensor], Tensor]) -> Step:
        network, own = copy.deepcopy((module.network.train(), optimizer))
        network.to(device)
        own.load_state_dict(own.state_dict())  # moves its state to the weights
        weights = [part.weight for part in network.modules() if isinstance(part, filters.FilterBlock)]
        waiting = cycle(moved)

        def step() -> list[Tensor]:
            own.zero_grad()
            with patch.object(filters, "cheb_filter", lambda x, op, weight, **_: filtered(x, op, weight)):
                terms = loss_terms(network, module.objective, next(waiting))[0]
            module.objective.total(terms).mean().backward()
            gradients = [weight.grad.clone() for weight in weights if weight.grad is not None]
            own.step()
            return gradients

        return step

    field = {FILTER: partial(step_of, partial(cheb_filter, backend=backend))}
    for name, build in list(filter_builders(device).items())[1:]:
        field[name] = partial(step_of, _on_operators(build, device))
    return field | {UNFILTERED: partial(step_of, lambda x, *_: x)}, len(moved)


def _on_operators(
    build: Callable[[Matrix, torch.device], Filter], device: torch.device
) -> Callable[[Tensor, SparseOperator, Tensor], Tensor]:
    """Each operator becomes a CSR tensor once."""
    built: dict[SparseOperator, Filter] = {}

    def filtered(x: Tensor, op: SparseOperator, weight: Tensor) -> Tensor:
        if op not in built:
            matrix = op.layout.matrix
            arrays = tuple(each.cpu().numpy() for each in (matrix.values, matrix.columns, matrix.starts))
            built[op] = build(Matrix(arrays, shape=op.shape), device)
        return built[op](x, weight)

    return filtered


def _after_one_step(
    meshes: Meshes, orders: int
) -> tuple[gtl.DualPathModule, gtl.GraphDataModule, torch.optim.Optimizer]:
    """A fit builds the network and its optimizer. The fields are noise, which costs what any others do."""
    rng = np.random.default_rng(0)
    graphs = [gtl.Graph(mesh, rng.normal(size=(_SNAPSHOTS, mesh.shape[0], _CHANNELS))) for mesh in meshes(_GRAPHS)]
    data = gtl.GraphDataModule(graphs, _METERS, validation=1, calibration=1)
    module = gtl.DualPathModule(gtl.Architecture(form="chebyshev", order=orders))
    torch.manual_seed(0)
    logging.disable(logging.INFO)
    try:
        with warnings.catch_warnings(action="ignore"):
            trainer = Trainer(accelerator="cpu", max_steps=1, limit_val_batches=0, barebones=True)
            trainer.fit(module, datamodule=data)
    finally:
        logging.disable(logging.NOTSET)
    # It starts at 0, which would leave the filters no gradient to compare.
    torch.nn.init.normal_(module.network.get_parameter("decoder.weight"), std=0.1)
    return module, data, trainer.optimizers[0]
