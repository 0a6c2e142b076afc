"""Features of the edges, and PyTorch Geometric's ``pos`` and ``edge_attr``."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from torch_geometric.data import Data

import lightning_gtl as gtl
from lightning_gtl.data import cache
from lightning_gtl.data.sources import read_graphs
from tests.meshes import NARROW, mesh, read
from tests.support import TINY, fitted


def pipeline(seed, kinds=True):
    """The head rises by 1 across each pump, and falls by 1 across each valve."""
    rng, nodes = np.random.default_rng(seed), 16 + seed % 40
    kind = rng.choice(3, nodes - 1, p=(0.7, 0.15, 0.15))
    head = np.r_[0, np.array([0, 1, -1])[kind].cumsum()] + rng.standard_normal((2, 1))
    links = torch.stack([torch.arange(nodes - 1), torch.arange(1, nodes)])
    attr = torch.eye(3)[kind] if kinds else None
    return Data(torch.tensor(head[..., None]), links, attr, pos=torch.arange(1.0 * nodes)[:, None])


def test_features_follow_their_edges_through_any_order_and_the_cache(tmp_path, monkeypatch):
    links = torch.tensor([[2, 0, 1, 0], [1, 1, 0, 1]])
    attr = torch.tensor([[5.0, 1], [2, 0], [7, 0], [4, 1]])
    (graph,) = read_graphs(Data(torch.ones(3, 1), links, attr, edge_weight=torch.tensor([0.0, 1, 1, 1])))
    monkeypatch.setattr(cache, "IN_MEMORY", 0)
    (stored,) = cache.SimulatedSet(tmp_path, {"kind": "pipes"}, lambda _: graph).graphs(1)
    for each in (graph, stored, gtl.Graph(graph.operator, edge_features=graph.edge_features)):
        entries = each.operator.tocoo()
        found = dict(zip(zip(entries.col, entries.row, strict=True), each.edge_features.tolist(), strict=True))
        assert found == {(2, 1): [5, 1], (0, 1): [3, 0.5], (1, 0): [7, 0]}


def test_a_node_knows_on_which_side_an_edge_lies():
    path = sp.diags_array([np.ones(3), np.ones(3)], offsets=[1, -1]).toarray()
    rows, columns = path.nonzero()
    graph = gtl.Graph(path, positions=10.0 * np.arange(4), edge_features=rows + columns == 3)
    expected = [[0, 0, 0], [0.5, 0.5, 0.5], [0.5, 0.5, -0.5], [0, 0, 0]]
    np.testing.assert_allclose(graph.described(False, (), by_node=True)[:, -3:], expected)


@pytest.mark.slow
def test_a_field_that_depends_on_the_kinds_of_edges_is_learned_better_with_them(tmp_path):
    errors, meters = {}, gtl.Meters((0.15, 0.25))
    for kinds in (False, True):
        data = gtl.GraphDataModule([pipeline(seed, kinds) for seed in range(160)], meters, validation=1, calibration=0)
        module = gtl.DualPathModule(gtl.Architecture(**NARROW))
        fitted(module, data, max_epochs=3, limit_val_batches=0)
        module.save_model(tmp_path / "model")
        predictor, rng = gtl.Predictor.load(tmp_path / "model"), np.random.default_rng(0)
        unseen = [pipeline(seed) for seed in range(1000, 1040, 4)]
        found = [predictor.predict(each, meters.read(each.x.numpy(), 1, rng)).values for each in unseen]
        errors[kinds] = (np.hstack(found) - np.hstack([each.x for each in unseen])).std()
    assert errors[True] < 0.8 * errors[False]
    with pytest.raises(gtl.InputError, match="trained with 3 features on each edge, and this graph has 0"):
        predictor.predict(pipeline(0, kinds=False), np.ones((1, 16)))


def as_data(graph):
    links = torch.tensor(np.array(graph.operator.nonzero()))
    return Data(torch.tensor(graph.state), links, pos=torch.tensor(graph.positions))


@pytest.mark.parametrize(("settings", "widths"), [(NARROW, (2, False)), (TINY, (0, True))])
def test_pos_gives_the_positions_and_describes_nodes_to_a_form_that_reads_none(tmp_path, settings, widths):
    module = gtl.DualPathModule(gtl.Architecture(**settings))
    data = gtl.GraphDataModule([as_data(mesh(20 + seed, seed)) for seed in range(3)], validation=1, calibration=0)
    fitted(module, data, max_epochs=2, limit_val_batches=0).lightning_module.save_model(tmp_path / "model")
    assert (module.network.channels.positions, module.network.channels.described) == widths
    predictor, graph = gtl.Predictor.load(tmp_path / "model"), mesh(30, 9)
    given, readings = as_data(graph), read(graph, 0.3)
    (own,) = read_graphs(given)
    np.testing.assert_array_equal(own.positions, graph.positions)
    expected = predictor.predict(own.operator, readings, descriptors=graph.positions).values
    for each in (given, own):
        np.testing.assert_array_equal(predictor.predict(each, readings).values, expected)
