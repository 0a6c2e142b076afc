"""Batches of a few fixed shapes: they change no result, and a step on them compiles whole."""

import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
import torch

import lightning_gtl as gtl
from lightning_gtl.data.shapes import Room
from lightning_gtl.data.transfer import tensors_of
from lightning_gtl.kernels import SparseOperator, cheb_filter
from lightning_gtl.kernels.fixed_shapes import of_fixed_shape
from lightning_gtl.training import path_module
from tests.meshes import NARROW, mesh
from tests.support import fitted, randomised
from tests.test_training import Recorder


def with_gaps(state):
    return {"state": np.where(np.random.default_rng(0).random(state.shape) < 0.1, np.nan, state)}


def data_of(rate=(0.1, 0.2), train=11, task=None, **options):
    graphs = [mesh(70 + 9 * seed, seed, task=task, channels=2) for seed in range(train + 1)]
    settings = {"validation": 1, "calibration": 0, "graphs_per_batch": 4, "snapshots_per_graph": 2, "shapes": 2}
    return gtl.GraphDataModule(graphs, gtl.Meters(rate), **settings | options)


def planned(data, epoch=0, **architecture):
    data._bind(gtl.Architecture(**NARROW | {"levels": 3} | architecture))
    return data._shaped(data._training_batches(data.splits["train"], epoch))


def signature(batch):
    found = [(each.shape, each.dtype) for each in tensors_of(batch)]
    operators = [batch.operator, *(level.operator for level in batch.pyramid.levels)]
    return *found, *((each.layout.small_graphs, each.packing.rows) for each in operators)


def losses_and_gradients(network, batch):
    objective = gtl.Objective(local=0.1, local_radius=9, lipschitz=0.1)
    losses = {
        name: each[: len(batch.names)] for name, each in path_module._losses(network, objective, batch, False).items()
    }
    return losses, torch.autograd.grad(losses["loss"].mean(), list(network.parameters()))


@pytest.mark.parametrize(
    ("rate", "task"),
    [((0.1, 0.15), None), ((0.1, 0.6), with_gaps), ((0.1, 0.3), lambda state: {"target": state.mean(1)})],
)
def test_padding_changes_no_loss_and_no_gradient(rate, task):
    data, module = data_of(rate, task=task), gtl.DualPathModule(backend="reference")
    plan = planned(data)
    module._build(data._host.architecture, data._host.channels)
    network = randomised(module.network).train()
    for members in plan.members:
        graphs = [plan.graphs[each] for each in members]
        padded, plain = plan.collated(graphs), replace(plan, shapes={}).collated(graphs)
        assert len(padded.node_mask) == 4
        torch.testing.assert_close(
            *(losses_and_gradients(network, each) for each in (padded, plain)), rtol=1e-4, atol=1e-4
        )
    assert min(map(len, plan.members)) < 4


@pytest.mark.parametrize("ranks", [1, 5])
def test_each_graph_is_taken_once_in_one_of_the_shapes(ranks):
    data, signatures = data_of((0.1, 0.6), nodes_per_batch=500), set()
    for epoch in range(2):
        plan = planned(data, epoch)
        batches = [batch for rank in range(ranks) for batch in replace(plan, rank=rank, ranks=ranks)]
        names = [name for batch in batches if batch.counted for name in batch.names]
        assert sorted(names) == sorted(graph.name for graph in plan.graphs)
        assert max(batch.node_mask.numel() for batch in batches) <= 500
        signatures |= set(map(signature, batches))
    assert len(signatures) == 2


def test_a_batch_that_outgrows_its_shape_loses_nothing():
    data = data_of((0.3, 0.3), shapes=1)
    plan = planned(data)
    tight = next(iter(plan.shapes))._replace(meters=3, operator=Room(9, 9), levels=(Room(1, 1),) * 3)
    found, expected = replace(plan, shapes={tight: partial(data._host._observe_in, tight)})[0], plan[0]
    assert found.present.sum() == expected.present.sum()
    for own, other in zip(found.pyramid.levels, expected.pyramid.levels, strict=True):
        torch.testing.assert_close(
            *(values[values != 0] for values in (each.operator.layout.matrix.values for each in (own, other)))
        )


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_operators_with_hubs_and_large_graphs_share_a_shape(backend):
    def star(nodes):
        spokes = sp.csr_array(
            (np.full(nodes - 1, nodes**-0.5, np.float32), (np.zeros(nodes - 1), np.arange(1, nodes))), (nodes, nodes)
        )
        return spokes + spokes.T

    shapes = set()
    for sizes in ((1100, 100), (400, 70, 730), (100, *[10] * 110)):
        matrix = sp.csr_array(sp.block_diag([star(each) for each in sizes]))
        fixed, plain = of_fixed_shape(matrix, 4000, 1100), SparseOperator.from_scipy(matrix)
        shapes.add(
            (
                *(each.shape for each in fixed.layout.tensors()),
                fixed.packing.cuts.shape,
                fixed.packing.rows,
                fixed.layout.small_graphs,
            )
        )
        leaves = torch.randn(1200, 3, requires_grad=True), torch.randn(4, 3, requires_grad=True)
        outputs = [cheb_filter(leaves[0], op, leaves[1], backend=backend) for op in (fixed, plain)]
        found = [(each, torch.autograd.grad(each.square().mean(), leaves)) for each in outputs]
        torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)
    assert len(shapes) == 1


def test_a_pooled_form_refuses_shapes():
    with pytest.raises(gtl.InputError, match="'anchored' takes no fixed shapes"):
        planned(data_of(), form="anchored", levels=0)


def trained(data, compile=False, **options):
    architecture = gtl.Architecture(**NARROW, levels=2, student_layers=1)
    module = gtl.DualPathModule(architecture, compile=compile)
    fitted(module, data, callbacks=(recorder := Recorder()), limit_val_batches=0, **options)
    return recorder.losses


def test_a_fit_takes_the_same_steps():
    padded, plain = (trained(data_of(train=3, shapes=shapes, num_workers=shapes), max_epochs=3) for shapes in (1, 0))
    np.testing.assert_allclose(padded, plain, rtol=1e-3)


def compiled_graphs():
    """Of a fit on two shapes, with batches that are full and batches that are not."""
    graphs = []

    def counting(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    torch.compile = partial(torch.compile, backend=counting, fullgraph=True)
    np.testing.assert_allclose(
        trained(data_of((0.1, 0.3), num_workers=1), compile=True), trained(data_of((0.1, 0.3))), rtol=1e-3
    )
    return len(graphs)


@pytest.mark.slow
def test_a_step_compiles_whole_and_once_for_each_shape():
    # In a process without the checks of shapes, which cannot be traced.
    command = [sys.executable, "-c", "from tests.test_fixed_shapes import compiled_graphs; print(compiled_graphs())"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.stdout.split()[-1:] == ["2"], done.stderr
