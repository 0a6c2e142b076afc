"""The compiled solver and the compiled network against their references in torch, past every cap."""

import numpy as np
import pytest
import torch

from lightning_gtl.domains.power.compiled_network import _short_product
from lightning_gtl.domains.power.dense_update import MOST_NODES, dense_update
from lightning_gtl.domains.power.meters import GridMeters
from lightning_gtl.domains.power.prior import OUTPUTS, prior_columns, shaped
from lightning_gtl.domains.power.screening import MOST_TOKENS
from lightning_gtl.domains.power.serving.snapshots import ByNetwork, ByTwin
from lightning_gtl.domains.power.solver.gross_errors import DEFAULT_STD
from lightning_gtl.domains.power.sparse_update import sparse_update
from lightning_gtl.domains.power.synthetic.operation import operate_grid
from tests.test_networks import domain_of, network_of


def metered(buses, terminals, seed):
    """A grid's structure, with meters on some branches, and its faulty readings [2, nodes + terminals, 4].

    Its transformers are two steps off, and the first has a meter.
    """
    operations = (operate_grid(2, (buses, buses), [seed, index]) for index in range(99))
    simulation, rng = next(each for each in operations if len(each.grid.system.trafo)), np.random.default_rng(seed)
    grid, structure, trafo = simulation.grid, simulation.grid.structure(), simulation.grid.system.trafo.copy()
    values = GridMeters(rate=(0.6, 0.6), faulty=1, substation=1).read_graph(simulation.graph(), np.arange(2), rng)
    values[:, grid.slack, 0] = abs(simulation.voltage / grid.idle_voltage)[:, grid.slack] - 1.02
    ends, admittance = (each[: max(terminals - 1, 0)] for each in simulation.heads[:2])
    if terminals:
        trafo[0, 3] = len(ends)
        ends, admittance = np.r_[ends, trafo[:1, 1::-1]], np.r_[admittance, grid.system.trafo_admittance[:1, [3, 2]]]
    u = (simulation.voltage / grid.idle_voltage)[:, ends]
    current = (admittance * u).sum(-1)
    flow = u[..., 0] * current.conj()
    flows = np.stack([abs(current), np.nan * flow.real, flow.real, flow.imag], axis=-1) * 1.002
    structure.physics = grid.metered(ends, admittance, np.full(len(ends), grid.rating.sum()))._replace(trafo=trafo)
    return structure, np.concatenate([values, flows], axis=1).astype(np.float32).astype(float)


@pytest.mark.parametrize("sizes", [[(30, 0), (12, 4), (45, 2)], [(MOST_NODES + 30, 6)]])
def test_the_sparse_update_is_the_dense_one(sizes, monkeypatch):
    monkeypatch.setattr("lightning_gtl.domains.power.screening.MOST_NODES", 2 * MOST_NODES)
    structures, values = zip(*(metered(*size, seed) for seed, size in enumerate(sizes)), strict=True)
    domain = domain_of("conditioned")
    grids = domain.screen(domain._observe(structures, [np.arange(2)] * len(sizes), values))
    assert grids.sparse.taps[:, 1].any()
    nodes = grids.node_mask.shape[1]
    assert set((grids.dense.reading[grids.dense.reading >= 4 * nodes] % 4).tolist()) >= {0, 2, 3}

    torch.manual_seed(0)
    decoded = torch.randn(2, len(sizes), 2, nodes, len(OUTPUTS), dtype=torch.float64, requires_grad=True)
    push, found = torch.randn(*decoded.shape[:-1], 2), []
    for update, arguments in (
        (dense_update, (grids.dense, grids.physics.slack, grids.node_mask)),
        (sparse_update, (grids.sparse, grids.by_node, False)),
    ):
        means, variance = update(prior_columns(shaped(decoded), grids.physics.rating[:, None]), *arguments, True)
        found.append((means, variance, *torch.autograd.grad((means * push).sum(), decoded)))
    (means, variance, gradient), sparse = found
    torch.testing.assert_close(sparse[0], means, rtol=0, atol=1e-7)
    torch.testing.assert_close(sparse[1], variance, rtol=1e-3, atol=1e-12)
    assert (sparse[2] - gradient).norm() < 1e-4 * gradient.norm()


@pytest.mark.parametrize("sizes", [{}, {"student_layers": 2, "decoder_layers": 3, "heads": 4}])
@pytest.mark.parametrize(("buses", "terminals"), [(15, 0), (50, 3), (MOST_NODES + 200, 5)])
def test_the_compiled_network_is_the_trained_one(sizes, buses, terminals):
    network, (structure, values) = (
        network_of("conditioned", **sizes).requires_grad_(False),
        metered(buses, terminals, 3),
    )
    std = np.where(np.arange(4) == 0, 0.004, np.nan) + 0 * values if terminals else DEFAULT_STD
    (found, update), (expected, reference) = (
        solver(network, structure).solve(structure.physics, values, std, True) for solver in (ByTwin, ByNetwork)
    )
    assert (update[1].any(axis=2).sum(axis=1).min() > 2 * MOST_TOKENS) == (buses > 50)
    np.testing.assert_array_equal(found.reason, expected.reason)
    np.testing.assert_allclose(found.latent, expected.latent, atol=2e-5)
    np.testing.assert_allclose(found.voltage, expected.voltage, atol=1e-6)
    np.testing.assert_allclose(found.std, expected.std, rtol=1e-3)
    np.testing.assert_allclose(found.misfit, expected.misfit, rtol=1e-5)
    for own, other in zip(update[:2], reference[:2], strict=True):
        np.testing.assert_allclose(own, other, rtol=1e-3, atol=1e-6)


def test_the_compiled_network_follows_meters_that_change_between_snapshots():
    network, (structure, values) = network_of("conditioned").requires_grad_(False), metered(15, 0, 3)
    values = np.tile(values, (30, 1, 1))
    values[np.random.default_rng(0).random(values.shape[:2]) < 0.4] = np.nan
    found, expected = (
        solver(network, structure).solve(structure.physics, values, DEFAULT_STD, True)[0]
        for solver in (ByTwin, ByNetwork)
    )
    assert np.ptp(expected.latent, axis=0).max() > 1e-2
    np.testing.assert_allclose(found.latent, expected.latent, atol=2e-5)
    np.testing.assert_allclose(found.voltage, expected.voltage, atol=1e-6)


@pytest.mark.parametrize("inner", [3, 8, 21])
def test_the_short_product_is_exact_whatever_its_blocks_leave_over(inner):
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((5, inner), np.float32), rng.standard_normal((inner, 11), np.float32)
    np.testing.assert_allclose(_short_product(x, w), x.astype(float) @ w, atol=1e-5)
