import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
import torch

import lightning_gtl as gtl
from lightning_gtl.data import descriptors
from lightning_gtl.data.descriptors import ENCODINGS, encode
from lightning_gtl.domains.field.spreading import spread_readings
from tests.support import observe

GRAPHS = {
    "path": nx.path_graph(9),
    "cycle, with double eigenvalues": nx.cycle_graph(30),
    "star": nx.star_graph(40),
    "grid": nx.grid_2d_graph(6, 6),
    "pieces and lone nodes": nx.disjoint_union_all([nx.karate_club_graph(), nx.empty_graph(2), nx.path_graph(2)]),
    "no edges": nx.empty_graph(3),
    "large tree": nx.random_labeled_tree(900, seed=0),
    "large grid": nx.grid_2d_graph(20, 20),
    "large expander": nx.random_regular_graph(4, 400, seed=0),
}


def matrix(graph):
    return sp.csr_array(nx.adjacency_matrix(graph), dtype=float)


@pytest.mark.parametrize("name", GRAPHS)
def test_descriptors_follow_a_renumbering_and_the_sparse_solvers_match_the_dense(name, monkeypatch):
    operator = matrix(GRAPHS[name])
    order, found = np.random.default_rng(0).permutation(operator.shape[0]), encode(operator, ENCODINGS)
    assert np.isfinite(found).all()
    monkeypatch.setattr(descriptors, "_MOST_DENSE", 1000)
    np.testing.assert_allclose(encode(-3j * operator[order][:, order], ENCODINGS), found[order], atol=1e-5)


def test_a_component_is_described_as_if_it_were_alone():
    together = encode(matrix(GRAPHS["pieces and lone nodes"]), ENCODINGS)
    np.testing.assert_allclose(together[:34], encode(matrix(nx.karate_club_graph()), ENCODINGS), atol=1e-9)


def test_return_probabilities_are_those_of_the_dense_walk(monkeypatch):
    monkeypatch.setattr(descriptors, "_BLOCK_ENTRIES", 100)
    operator = matrix(nx.karate_club_graph())
    walk = operator.toarray() / operator.sum(1)[:, None]
    expected = np.stack([np.linalg.matrix_power(walk, steps).diagonal() for steps in range(2, 7)], axis=1)
    np.testing.assert_allclose(encode(operator, ["random_walk"]), expected, atol=1e-12)


def test_a_paths_spectral_descriptors_come_from_cosines():
    modes = np.arange(1, 9)
    cosines = np.cos(np.pi * np.outer(np.arange(9), modes) / 8) * np.where(modes < 8, 2**0.5, 1)
    found, values = encode(matrix(GRAPHS["path"]), ["eigenvectors", "diffusion"]), 1 - np.cos(np.pi * modes / 8)
    np.testing.assert_allclose(found[:, :8:2], abs(cosines[:, :4]), atol=1e-7)
    np.testing.assert_allclose(found[:, 9], np.linalg.norm(cosines * np.exp(1 - values / values[0]), axis=1), atol=1e-7)


def test_spread_readings_tend_to_the_harmonic_interpolation():
    readings = np.array([1.0, np.nan, np.nan, 4.0, np.nan])[None, :, None]
    graph = gtl.Graph(matrix(nx.disjoint_union(nx.path_graph(4), nx.empty_graph(1))), np.zeros((1, 5, 1)))
    observation = observe([graph], [np.arange(1)], [readings])
    clues = spread_readings(observation.readings, observation.physics)[0, 0, :, -2:]
    torch.testing.assert_close(clues[[1, 2, 4]], torch.tensor([[2.0, 1], [3, 1], [0, 0]]), rtol=2e-3, atol=0)
