from dataclasses import make_dataclass

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
import torch

import lightning_gtl as gtl
from lightning_gtl.data.batch import collate
from lightning_gtl.data.operators import bounded_shift, eigenvector_features, topology_key
from lightning_gtl.data.sampling import Batches
from lightning_gtl.data.scaling import Standardizer
from lightning_gtl.data.splits import split_by_topology
from lightning_gtl.data.transfer import to_device
from lightning_gtl.domains.power.feeders import generate_feeders
from lightning_gtl.kernels import cheb_conv
from tests.support import observe, random_graph


def chebyshev_norms(shift, order):
    terms = [np.eye(len(shift)), shift]
    while len(terms) < order:
        terms.append(2 * shift @ terms[-1] - terms[-2])
    return np.array([np.linalg.norm(term, np.inf) for term in terms])


@pytest.mark.parametrize("seed", range(5))
def test_chebyshev_terms_stay_bounded_on_any_operator(seed):
    rng = np.random.default_rng(seed)
    matrix = sp.random_array((20, 20), density=0.2, dtype=complex, rng=rng).toarray() * 10 ** rng.uniform(
        -3, 6, (20, 1)
    )
    matrix[3] = 0
    norms = chebyshev_norms(bounded_shift(sp.csr_array(matrix)).toarray(), 6)
    assert (norms <= (1 + 2**0.5) ** np.arange(6) + 1e-9).all()


def test_chebyshev_terms_stay_small_on_admittances():
    for feeder in generate_feeders(20, 1, gtl.FeederFamily(), seed=0):
        assert chebyshev_norms(bounded_shift(feeder.grid.admittance).toarray(), 6).max() < 8


def test_laplacian_becomes_minus_its_random_walk():
    graph = nx.karate_club_graph()
    adjacency = nx.to_numpy_array(graph)
    shift = bounded_shift(sp.csr_array(nx.laplacian_matrix(graph)).astype(float))
    np.testing.assert_allclose(shift.toarray(), -adjacency / adjacency.sum(1, keepdims=True))


def test_eigenvectors_of_a_path_are_cosines():
    features = eigenvector_features(sp.csr_array(nx.laplacian_matrix(nx.path_graph(9))).astype(float))
    cosines = np.sqrt(2) * np.cos(np.pi * np.outer(np.arange(9) + 0.5, [1, 2]) / 9)
    np.testing.assert_allclose(np.abs(features), np.c_[np.abs(cosines), np.zeros((9, 2))], atol=1e-9)


def test_topology_key_tells_trees_apart_but_not_numberings():
    trees = [sp.csr_array(nx.adjacency_matrix(tree)) for tree in nx.nonisomorphic_trees(10)]
    assert len({topology_key(tree) for tree in trees}) == 106
    order = np.random.default_rng(0).permutation(10)
    assert all(topology_key(tree[order][:, order] * 3j) == topology_key(tree) for tree in trees)


def test_splits_are_seeded_and_keep_a_topology_together():
    graphs = [random_graph(8 + seed % 12, seed % 12, name=str(seed)) for seed in range(36)]

    def names(seed):
        splits = split_by_topology(graphs, {"validation": 5, "test": 3}, seed)
        return {split: {int(graph.name) for graph in members} for split, members in splits.items()}

    assert names(0) == names(0) != names(1)
    assert sorted(map(len, names(0).values())) == [3, 6, 27]
    assert sum(len({name % 12 for name in members}) for members in names(0).values()) == 12
    with pytest.raises(gtl.InputError, match="leave none to train on"):
        split_by_topology(graphs, {"validation": 36}, 0)


@pytest.mark.parametrize("dtype", [float, complex])
def test_batch_of_mixed_sizes_applies_each_graphs_own_operator(dtype):
    graphs = [random_graph(nodes, nodes, dtype) for nodes in (5, 11, 1)]
    chosen = [np.array([3, 0])] * 3
    batch = collate(graphs, chosen, [graph.signal[[3, 0]] for graph in graphs], observe=observe)
    first_order = torch.stack([torch.zeros(2, 2), torch.eye(2)]).to(torch.complex64)
    shifted = cheb_conv(batch.state, batch.state_operator, first_order, activation=False, backend="reference")
    expected = np.concatenate([graph.shift.toarray() @ graph.state[index] for graph in graphs for index in (3, 0)])
    np.testing.assert_allclose(shifted, expected, atol=1e-5)
    padded = cheb_conv(batch.target[:, 0, :, :2].flatten(0, 1), batch.operator, first_order, activation=False)
    for graph, own in zip(graphs, padded.unflatten(0, (3, 11)), strict=True):
        np.testing.assert_allclose(own[: graph.nodes], graph.shift @ graph.target[3, :, :2], atol=1e-5)
    assert batch.times.tolist() == [[3, 0]] * 3
    assert batch.node_mask.sum(1).tolist() == [5, 11, 1]
    targets = np.concatenate([graph.target[index] for graph in graphs for index in (3, 0)])
    np.testing.assert_allclose(batch.target.flatten(0, 2)[batch.slot], targets, atol=1e-6)


def test_meters_follow_their_rate_noise_and_channels():
    signal, unit = np.ones((400, 20, 3)), np.tile([1.0, 1.0, 10.0], (20, 1))
    signal[:, 0] = np.nan
    meters = gtl.Meters(rate=(0.3, 0.3), noise=(0.1, 0.1, 0.2), availability=(1, 0, 1))
    readings = meters.read(signal, unit, np.random.default_rng(0))
    read = ~np.isnan(readings)
    assert (read.sum(1) == [6, 0, 6]).all()
    assert read[:, :, 0].any(0).tolist() == [False] + [True] * 19
    np.testing.assert_allclose(np.nanstd(readings[..., ::2], axis=(0, 1)), [0.1, 2.0], rtol=0.05)


def test_evaluation_readings_ignore_the_batching_and_training_ones_change_by_epoch():
    graphs = [random_graph(9, seed, name=str(seed)) for seed in range(4)]

    def readings(size, epoch=None):
        batches = Batches(graphs, gtl.Meters(), size, 3, observe=observe, seed=0, epoch=epoch)
        return torch.cat([batch.readings for batch in batches]).nan_to_num()

    assert torch.equal(readings(1), readings(3))
    assert torch.equal(readings(2, epoch=0), readings(2, epoch=0))
    assert not torch.equal(readings(2, epoch=0), readings(2, epoch=1))


def test_standardizer_matches_numpy_and_survives_constant_and_unread_channels():
    values = np.random.default_rng(0).normal([5, -2, 7, 0], [0.01, 3, 0, 1], (100, 4))
    values[::3, 1] = values[:, 3] = np.nan
    scaling = Standardizer(4)
    for part in torch.from_numpy(values).split(30):
        scaling.update(part)
    np.testing.assert_allclose(scaling.mean, [*np.nanmean(values[:, :3], axis=0), 0], rtol=1e-6)
    np.testing.assert_allclose(scaling.std, [*np.nanstd(values[:, :2], axis=0), 1, 1], rtol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"operator": np.ones((2, 3))}, "square"),
        ({"operator": np.full((3, 3), np.nan)}, "operator holds NaN"),
        ({"state": np.ones((2, 4, 1))}, "state must be .* with 3 nodes"),
        ({"state": np.full((2, 3, 1), np.nan)}, "state holds NaN"),
        ({"descriptors": np.ones(3)}, "descriptors must be"),
        ({"unit": np.zeros((3, 1))}, "unit must be positive"),
    ],
)
def test_a_faulty_graph_is_refused_by_name(arguments, cause):
    with pytest.raises(gtl.InputError, match=f"graph mesh: .*{cause}"):
        gtl.Graph(**{"operator": np.eye(3), "state": np.ones((2, 3, 1)), "name": "mesh"} | arguments)


def test_tensors_in_any_dataclass_are_moved_and_the_original_stays():
    for options in ({}, {"slots": True}, {"frozen": True}):
        own = make_dataclass("Own", ["tensors", "array"], **options)([torch.ones(2, 3).T], np.ones(2))
        moved = to_device({"physics": own}, "meta")["physics"]
        assert (moved.tensors[0].is_meta, moved.tensors[0].shape, own.tensors[0].is_cpu) == (True, (3, 2), True)
        assert moved.array is own.array
