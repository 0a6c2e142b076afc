"""The peers on simulated fields must be right and must learn, or our lead over them would be false."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from scipy.spatial.distance import cdist
from scipy.special import gamma, kv

from benchmarks.simulations import classical, networks
from benchmarks.simulations.classical import CLASSICAL, Kriging, Raster, matern
from benchmarks.simulations.networks import NETWORKS, RECIPES, Inputs, Sizes
from lightning_gtl.data.graph import Graph
from lightning_gtl.data.meters import Meters
from lightning_gtl.domains.field.simulators import draw_geometry, solve
from lightning_gtl.errors import InputError

METERS = Meters(rate=(0.08, 0.12))
PEERS = CLASSICAL | NETWORKS


@pytest.fixture(autouse=True)
def counted_time(monkeypatch):
    """A second passes at each look at the clock, so that a budget is a number of steps on any machine."""
    for module in (classical, networks):
        monkeypatch.setattr(module, "time", SimpleNamespace(process_time=itertools.count().__next__))
    monkeypatch.setattr(classical, "_TRIALS", 20)
    monkeypatch.setattr(classical, "_RASTER_POINTS", 300)


def cloud(rng, field, nodes=60, snapshots=6):
    positions = rng.random((nodes, 2))
    adjacency = sp.csr_array(cdist(positions, positions) < 0.25, dtype=float)
    state = np.stack([field(positions, rng) for _ in range(snapshots)])
    return Graph(adjacency, state, positions=positions, descriptors=positions)


def ripple(positions, rng):
    """One shape of any height, too fine for kriging from six sensors. The second channel follows the first."""
    shape = (1 + 0.3 * rng.normal()) * np.sin(9 * positions[:, :1])
    return np.hstack([5 + shape, -2 * shape])


def clouds(count, seed, field=ripple):
    rng = np.random.default_rng(seed)
    return [cloud(rng, field) for _ in range(count)]


def error(estimate, graphs, meters=METERS):
    rng = np.random.default_rng(0)
    errors = [estimate(graph, meters.read(graph.signal, graph.unit, rng)) - graph.target for graph in graphs]
    return np.sqrt(np.mean(np.square(errors)))


@pytest.mark.parametrize("smoothness", [0.5, 1.5, 2.5])
def test_matern_is_the_bessel_formula(smoothness):
    distances = np.linspace(0.01, 4, 30)
    scaled = np.sqrt(2 * smoothness) * distances
    expected = 2 ** (1 - smoothness) / gamma(smoothness) * scaled**smoothness * kv(smoothness, scaled)
    np.testing.assert_allclose(matern(distances, smoothness), expected)


def test_kriging_by_chunks_solves_the_ordinary_kriging_system(monkeypatch):
    monkeypatch.setattr(classical, "_CHUNK", 50)
    rng = np.random.default_rng(0)
    positions, sensors, values = rng.random((23, 2)), rng.random((7, 2)), rng.normal(3, 1, 7)
    lengths = np.array([0.5, 0.2])
    system = np.ones((8, 8))
    system[:7, :7] = np.exp(-cdist(sensors / lengths, sensors / lengths)) + 0.01 * np.eye(7)
    system[7, 7] = 0
    right = np.vstack([np.exp(-cdist(sensors / lengths, positions / lengths)), np.ones(23)])
    predicted = Kriging(0.5, lengths, nugget=0.01, mean=0.0, level=1e7).predict(positions, sensors, values)
    np.testing.assert_allclose(predicted, values @ np.linalg.solve(system, right)[:7], atol=1e-5)


def test_tuned_kriging_nears_the_process_that_drew_the_fields():
    true = Kriging(2.5, np.array([1.5, 0.15]), nugget=1e-4, mean=2.0, level=0.0)

    def drawn(positions, rng):
        covariance = matern(cdist(positions / true.lengths, positions / true.lengths), true.smoothness)
        return true.mean + np.linalg.cholesky(covariance + 1e-9 * np.eye(60)) @ rng.normal(size=(60, 1))

    def best(graph, readings):
        masks = ~np.isnan(readings[:, :, 0])
        pairs = zip(readings[:, :, 0], masks, strict=True)
        return np.stack([true.predict(graph.positions, graph.positions[read], row[read]) for row, read in pairs])[
            ..., None
        ]

    tuned = CLASSICAL["kriging"](clouds(10, 0, drawn), METERS, 100, 0)
    unseen = clouds(10, 1, drawn)
    assert error(tuned, unseen) < 1.08 * error(best, unseen)


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_the_raster_interpolates_linear_fields_exactly(axes):
    positions = np.random.default_rng(0).random((50, axes)) * [3, 1, 2][:axes]
    raster = Raster.around(positions, 200)
    points = raster.low + raster.steps * np.array(list(np.ndindex(raster.counts)))
    slope = np.arange(1, axes + 1)
    np.testing.assert_allclose(raster.interpolation(positions) @ (points @ slope), positions @ slope)


def test_the_gaussian_infers_an_unread_channel_from_the_other():
    estimate = CLASSICAL["Gaussian"](clouds(20, 0), METERS, 100, 0)
    graph = clouds(1, 1)[0]
    readings = graph.signal.copy()
    readings[:, 10:] = readings[:, :, 1] = np.nan
    errors = (estimate(graph, readings) - graph.target)[:, :, 1]
    assert errors.std() < 0.5 * graph.target[:, :, 1].std(axis=0).mean()


@pytest.mark.parametrize("name", ["Gaussian", *NETWORKS])
@pytest.mark.slow
def test_a_peer_learns_what_kriging_cannot(name):
    training, unseen = clouds(20, 0), clouds(4, 1)
    kriging = CLASSICAL["kriging"](training, METERS, 30, 0)
    steps = 100 if name == "Senseiver" else 400  # it takes eight snapshots a step
    assert error(PEERS[name](training, METERS, steps, 0), unseen) < 0.7 * error(kriging, unseen)


@pytest.mark.parametrize("name", PEERS)
@pytest.mark.parametrize("family", ["helmholtz", "heat"])
def test_a_peer_is_seeded_and_serves_complex_fields_three_axes_and_few_readings(name, family):
    rng = np.random.default_rng(0)
    *training, graph = (solve(draw_geometry(family, 150, rng), 3, rng) for _ in range(3))
    readings = METERS.read(graph.signal, graph.unit, rng)
    readings[:2] = np.nan
    readings[1, 0, 0] = 0.5
    first, second = (PEERS[name](training, METERS, 4, 0)(graph, readings) for _ in range(2))
    assert first.shape == graph.target.shape
    assert np.isfinite(first).all()
    np.testing.assert_allclose(first, second, atol=1e-5)


@pytest.mark.parametrize("name", RECIPES)
def test_snapshots_in_a_batch_do_not_see_each_other(name):
    rng = np.random.default_rng(0)
    graphs = [cloud(rng, ripple, nodes) for nodes in (40, 90)]
    inputs = Inputs(graphs, CLASSICAL["kriging"](graphs, METERS, 1, 0))
    examples = [
        inputs.example(inputs.mesh(graph), METERS.read(graph.signal, graph.unit, rng)[0], np.arange(graph.nodes))
        for graph in graphs
    ]
    torch.manual_seed(0)
    network = RECIPES[name].build(Sizes(examples[0].features.shape[1], axes=2, channels=2))
    torch.nn.init.normal_(network.head[-1].weight)
    torch.testing.assert_close(network(examples), torch.cat([network([each]) for each in examples]), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", PEERS)
def test_graphs_that_a_peer_cannot_use_are_refused(name):
    graph = clouds(1, 0)[0]
    faults = {
        "at least one": [],
        "positions": [Graph(graph.operator, graph.state)] * 2,
        "target that is the signal": [Graph(graph.operator, graph.state, target=-graph.state)] * 2,
    }
    for cause, graphs in faults.items():
        with pytest.raises(InputError, match=cause):
            PEERS[name](graphs, METERS, 1, 0)
