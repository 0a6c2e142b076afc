"""The form "chebyshev": what its estimates do and do not depend on."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from scipy.spatial import Delaunay

import lightning_gtl as gtl
from lightning_gtl.data.batch import collate
from lightning_gtl.data.coarsening import coarsened
from lightning_gtl.data.pyramid import stacked
from lightning_gtl.deploy.model_file import Model, build_network
from lightning_gtl.domains.field.domain import FieldDomain
from lightning_gtl.inference.local_kriging import find_neighbourhoods, krige
from lightning_gtl.inference.matern import Matern
from lightning_gtl.nn.filters import FilterBlock, Waves
from lightning_gtl.nn.losses import loss_terms
from tests.meshes import NARROW, mesh, read
from tests.support import randomised


def batch_of(domain, graphs, rate=0.15):
    readings = [read(graph, rate) for graph in graphs]
    return collate(graphs, [np.arange(graphs[0].snapshots)] * len(graphs), readings, domain._observe)


def network_for(graphs, trained=True, **settings):
    torch.manual_seed(0)
    architecture = FieldDomain._settled_architecture(gtl.Architecture(**NARROW | {"levels": 3} | settings), graphs)
    channels = FieldDomain._channels_of(graphs[0], architecture, ())
    network = build_network(architecture, channels, teacher=True, student=True)
    network.fit_scaling([batch_of(network.domain, graphs)])
    return randomised(network) if trained else network.eval()


def predict(network, *given, **named):
    return gtl.Predictor(Model(network, None)).predict(*given, **named).values


def without_positions(graph, described=False):
    return gtl.Graph(graph.operator, graph.state, descriptors=graph.positions if described else None)


KINDS = {
    "positions": lambda graph: graph,
    "descriptors": lambda graph: without_positions(graph, described=True),
    "distances": without_positions,
    "directed": lambda graph: gtl.Graph(sp.triu(graph.operator), graph.state),
}


@pytest.mark.parametrize("rate", [0.1, 0.5])
@pytest.mark.parametrize("kind", KINDS)
def test_renumbering_only_renumbers(kind, rate):
    graph, order = KINDS[kind](mesh(150, 0)), np.random.default_rng(0).permutation(150)
    network, readings = network_for([graph]), read(graph, rate)
    named = {"positions": graph.positions, "descriptors": graph.descriptors if graph.has_descriptors else None}
    named = {name: each[order] for name, each in named.items() if each is not None}
    found = predict(network, graph.operator[order][:, order], readings[:, order], **named)
    np.testing.assert_allclose(found, predict(network, graph, readings)[:, order], atol=2e-3)


@pytest.mark.parametrize("regular", [False, True])
def test_neither_the_positions_unit_and_origin_nor_the_operators_scale_and_kind_count(regular):
    graph = mesh(144, 0, regular=regular)
    network, readings = network_for([graph]), read(graph, 0.4)
    adjacency = sp.diags_array(graph.operator.diagonal()) - graph.operator
    found = predict(network, 1e-6 * adjacency, readings, positions=304.8 * graph.positions + 5e5)
    np.testing.assert_allclose(found, predict(network, graph, readings), atol=2e-3)


def test_edge_weights_direction_and_phase_count():
    graph, rng = mesh(80, 0), np.random.default_rng(0)
    network, readings, upper = network_for([graph]), read(graph, 0.2), sp.triu(graph.operator, 1).tocsr()
    weighted = upper * rng.lognormal(size=upper.shape)
    operators = [upper + upper.T, weighted + weighted.T, upper, upper.T, 1j**0.5 * upper + 1j**-0.5 * upper.T]
    found = np.stack([predict(network, each, readings, positions=graph.positions) for each in operators])
    gaps = np.abs(found[:, None] - found).mean((2, 3, 4))
    assert gaps[~np.eye(5, dtype=bool)].min() > 1e-3


def test_descriptors_are_axes_only_if_they_are_smooth():
    graph = mesh(200, 0)
    noise = np.random.default_rng(0).standard_normal((200, 1))
    described = gtl.Graph(graph.operator, graph.state, descriptors=np.c_[noise, graph.positions, 0 * noise])
    assert FieldDomain._settled_architecture(gtl.Architecture(), [described]).axes == (1, 2)
    with pytest.raises(gtl.InputError, match="axes names column 4, and the graphs have 4"):
        FieldDomain._settled_architecture(gtl.Architecture(axes=(4,)), [described])


@pytest.mark.parametrize("rate", [0.1, 0.4])
def test_batching_and_padding_change_nothing(rate):
    graphs = [mesh(nodes, nodes) for nodes in (9, 200, 60)]
    network = network_for(graphs)
    with torch.no_grad():
        together = network(batch_of(network.domain, graphs, rate))[1]
        for index, graph in enumerate(graphs):
            alone = network(batch_of(network.domain, [graph], rate))[1]
            for part in ("mean", "std", "residuals"):
                own = getattr(together, part)[index, :, : graph.nodes]
                torch.testing.assert_close(getattr(alone, part)[0], own, atol=1e-3, rtol=1e-3, equal_nan=True)


@pytest.mark.parametrize(
    "operator",
    [np.zeros((1, 1)), np.zeros((5, 5)), np.ones((6, 6)), sp.block_diag([np.ones((3, 3)), [[0]], np.eye(4, k=1)])],
)
def test_graphs_with_few_or_no_edges_get_an_estimate(operator):
    network, readings = network_for([without_positions(mesh(30, 0))]), np.full((2, operator.shape[0], 1), np.nan)
    readings[:, 0] = 1
    assert np.isfinite(predict(network, operator, readings)).all()


def test_a_block_filters_each_channel_on_its_own_magnetic_operator():
    graph = mesh(20, 0)
    hierarchy = coarsened(graph.operator, graph.positions, 1)
    (level,), waves, block = stacked([hierarchy]).levels, Waves(2, 4), FilterBlock(4, 5)
    block.before, block.after, block.perceptron = torch.nn.Identity(), torch.nn.Identity(), torch.nn.Dropout(1)
    x = torch.randn(20, 1, 4)
    found = torch.view_as_complex((block(x, waves(level)) - x).view(20, 2, 2)).detach().numpy()
    adjacency = (graph.operator.toarray() < 0) * 1.0
    shift = adjacency / np.sqrt(np.outer(*[adjacency.sum(1)] * 2))
    step = graph.positions[None] - graph.positions[:, None]
    step /= np.linalg.norm(step, axis=2)[adjacency > 0].mean()
    for channel in range(2):
        values, vectors = np.linalg.eigh(shift * np.exp(1j * step @ waves.vectors[:, channel].numpy()))
        weight = torch.view_as_complex(block.weight)[:, channel].detach().numpy()
        signal = torch.view_as_complex(x.view(20, 2, 2))[:, channel].numpy()
        expected = vectors @ (np.polynomial.chebyshev.chebval(values, weight) * (vectors.conj().T @ signal))
        np.testing.assert_allclose(found[:, channel], expected, atol=1e-4)


def test_the_filters_alone_carry_a_reading_hundreds_of_hops():
    places = np.c_[np.arange(4000) // 4, np.arange(4000) % 4] + np.random.default_rng(0).normal(0, 0.05, (4000, 2))
    cells = Delaunay(places).simplices
    edges = np.concatenate([cells[:, :2], cells[:, 1:], cells[:, ::2]]).T
    edges = edges[:, np.abs(places[edges[0], 0] - places[edges[1], 0]) < 2]
    operator = sp.coo_array((np.ones(edges.shape[1]), edges), (4000, 4000))
    graph = gtl.Graph(operator + operator.T, np.sin(places[None, :, :1] / 99), positions=places)
    network = network_for([graph], levels=6, conditioning=False, form="chebyshev")
    torch.nn.init.zeros_(network.student.token[-1].weight)
    readings = np.full((1, 4000, 1), np.nan)
    readings[0, 0] = 1
    observation = network.domain._observe([graph], [np.arange(1)], [readings])
    observation.readings.requires_grad_()
    network(observation)[1].mean[0, 0, 4 * 300].backward()
    assert observation.readings.grad[0, 0, 0].abs() > 0


def dense_kriging(prior, places, values):
    """Matérn 3/2 with a constant, by the textbook."""
    *lengths, nugget, level, _ = prior.settings.double().exp().numpy()
    r = np.linalg.norm((places[:, None] - places) / lengths, axis=2)
    covariance, known = (1 + r) * np.exp(-r) + level, ~np.isnan(values)
    precision = np.linalg.inv(covariance[known][:, known] + nugget * np.eye(known.sum()))
    gain = covariance[:, known] @ precision
    std = np.sqrt(1 + level + nugget - (gain * covariance[:, known]).sum(1))
    return gain @ values[known], std, precision @ values[known] / np.sqrt(precision.diagonal())


@pytest.mark.parametrize(("rate", "tolerance"), [(0.06, 1e-4), (0.3, 0.05)])
def test_local_kriging_is_exact_for_few_sensors_and_near_it_for_many(rate, tolerance):
    graph, prior = mesh(400, 0, channels=2), Matern(2)
    prior.settings[-1] = 1
    hierarchy, readings = graph.hierarchy(1, ()), read(graph, rate)
    readings[:, :200, 1] = np.nan
    axes, values = (torch.tensor(each[None], dtype=torch.float32) for each in (hierarchy.axes, readings))
    found = krige(prior, axes, values, find_neighbourhoods([hierarchy], [readings]))
    for channel in range(2 if rate < 0.1 else 1):
        mean, std, residuals = dense_kriging(prior, hierarchy.axes, readings[1, :, channel])
        own = [each[0, 1, :, channel].numpy() for each in found]
        assert np.abs(own[0] - mean).mean() < tolerance
        assert np.abs(own[1] - std).mean() < tolerance
        assert np.abs(own[2][~np.isnan(own[2])] - residuals).mean() < 3 * tolerance


@pytest.mark.parametrize(("noise", "most"), [(0.0, 0.01), (0.3, 0.15)])
def test_many_sensors_are_smoothed_only_if_they_are_noisy(noise, most):
    graph, prior = mesh(4000, 0), Matern(2)
    prior.settings[-3] = np.log(0.3)
    readings = gtl.Meters((0.3, 0.3), (noise,)).read(graph.signal, 1, np.random.default_rng(0))
    hierarchy = graph.hierarchy(1, ())
    axes, values = (torch.tensor(each[None], dtype=torch.float32) for each in (hierarchy.axes, readings))
    found = krige(prior, axes, values, find_neighbourhoods([hierarchy], [readings]))
    assert np.abs(found.mean[0].numpy() - graph.signal).mean() < most


def test_an_untrained_network_is_kriging_if_the_target_is_the_signal_and_otherwise_the_mean():
    graph = mesh(120, 0)
    others = [mesh(120, 0, task=lambda state, gain=gain: {"target": gain * state}) for gain in (0.9, 100)]
    for own, baseline in ((graph, "kriging"), *((each, "the training mean") for each in others)):
        network = network_for([own], trained=False)
        batch = batch_of(network.domain, [own])
        torch.testing.assert_close(network(batch)[1].mean, network.domain.baselines(batch)[baseline])


def test_every_parameter_learns_and_the_teacher_trains_on_one_snapshot_that_the_student_never_sees():
    graphs = [mesh(40, 0), mesh(60, 1)]
    network, objective = network_for(graphs).train(), gtl.Objective(lipschitz=0.1, local=0.1)
    batch = batch_of(network.domain, graphs)
    terms = loss_terms(network, objective, batch)[0]
    objective.total(terms).sum().backward()
    assert [name for name, each in network.named_parameters() if not 0 < each.grad.norm() < torch.inf] == []
    blind = loss_terms(network, objective, replace(batch, state=0 * batch.state))[0]
    assert blind["student"].tolist() == terms["student"].tolist()
    assert blind["teacher"].tolist() != terms["teacher"].tolist()
    mean = network.posteriors([network.eval().encode_state(batch)], network.screen(batch))[0].mean
    errors = ((mean - batch.target) / network.domain.target_scaling.std).square().sum(-1)
    torch.testing.assert_close(terms["teacher"], batch.node_mean(errors)[:, 0])


@pytest.mark.parametrize(
    ("positions", "cause"),
    [
        (np.ones((3, 4)), "1 to 3 real coordinates a node, not 4"),
        (np.ones((2, 3)), "is it transposed"),
        (np.ones((3, 2)), "the same for all nodes"),
        ([0, 1, np.nan], "positions holds NaN"),
        ([0, 1, 1j], "real coordinates"),
    ],
)
def test_bad_positions_are_named(positions, cause):
    with pytest.raises(gtl.InputError, match=cause):
        gtl.Graph(np.eye(3), np.ones((1, 3, 1)), positions=positions)


def test_a_graph_must_bring_the_positions_that_training_had():
    graph = mesh(30, 0)
    with pytest.raises(gtl.InputError, match="with positions on 2 axes, and this graph has none"):
        predict(network_for([graph]), graph.operator, read(graph, 0.2))
    with pytest.raises(gtl.InputError, match="without positions, and this graph has them on 2"):
        predict(network_for([without_positions(graph)]), graph, read(graph, 0.2))
    with pytest.raises(gtl.InputError, match="has 0 positions channels, but graph-0 has 2"):
        _ = gtl.GraphDataModule([graph, without_positions(mesh(31, 0))]).splits
