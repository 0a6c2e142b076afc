"""Edge weights, from arrays and from files."""

import numpy as np
import pandas as pd
import pytest
import torch

import lightning_gtl as gtl
from lightning_gtl.cli.main import main
from lightning_gtl.gauge import Gauge
from lightning_gtl.gauge.graph import feature_graph
from lightning_gtl.gauge.sources import read_graph
from tests.gauge.graphs import planted

GRAPH = planted(240, within=1 / 3, signal=0.1, degree=24)
X, EDGES, Y = GRAPH.values()
# Only the weights tell which edges stay in their class.
INSIDE = Y[EDGES[0]] == Y[EDGES[1]]
LABELS = np.where(np.arange(240) < 9, Y, -1)


@pytest.fixture(scope="module")
def model():
    return Gauge.load()


def results(model, edges, weights):
    given = {"x": X, "edge_index": edges, "edge_weight": weights}
    return model.embed(**given), model.errors(**given), model.classify(**given, labels=LABELS)


def test_an_edge_has_its_largest_weight_and_the_mean_is_one():
    found = feature_graph(None, [[0, 1, 1, 2, 2], [1, 0, 2, 2, 3]], None, [1, 6, 2, 9, 0]).adjacency
    assert found.toarray().tolist() == [[0, 1.5, 0, 0], [1.5, 0, 0.5, 0], [0, 0.5, 0, 0], [0, 0, 0, 0]]
    assert found.nnz == 4
    assert feature_graph(None, [[0], [1]], None, [0]).adjacency.nnz == 0


def test_units_do_not_matter_and_a_weight_of_zero_is_no_edge(model):
    torch.testing.assert_close(results(model, EDGES, 7.0 * INSIDE), results(model, EDGES[:, INSIDE], None))
    weights = torch.from_numpy(np.random.default_rng(0).uniform(1, 9, len(INSIDE)))
    torch.testing.assert_close(
        results(model, EDGES, 1e-30 * weights), results(model, EDGES, weights), atol=1e-3, rtol=0
    )


def test_faint_edges_hardly_count(model):
    weights = np.where(INSIDE, 1, 1e-6)
    faint, none = model.errors(X, EDGES, edge_weight=weights), model.errors(X, EDGES[:, INSIDE])
    alike = model.errors(X, EDGES)
    assert (faint - none).abs().mean() < 0.01 < 0.1 < (alike - none).abs().mean()
    for given, (least, most) in ((weights, (0.95, 1)), (None, (0, 0.6))):
        assert least <= np.mean(model.classify(X, EDGES, LABELS, edge_weight=given).argmax(1).numpy() == Y) <= most


@pytest.mark.parametrize(
    ("weights", "cause"),
    [([1], "each of the 2 edges"), ([1, -1], "is -1.0 at edge 1"), ([np.nan, 1], "is nan"), (["a", "b"], "a real")],
)
def test_bad_weights_are_refused(model, weights, cause):
    with pytest.raises(gtl.InputError, match=cause):
        model.embed(None, [[0, 1], [1, 2]], edge_weight=weights)


def test_files_give_their_weights(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    weights = np.where(INSIDE, 2.5, 0.25)
    np.savez("graph.npz", edge_index=EDGES, edge_weight=weights)
    table = pd.DataFrame({"source": EDGES[0], "target": EDGES[1], "Weight": weights})
    table.to_csv("plain.csv", index=False)
    table.rename(columns={"Weight": "km"}).to_csv("named.csv", index=False, sep=";", decimal=",")
    for source in (["graph.npz"], ["plain.csv"], ["named.csv", "--column=weight=km"]):
        assert main(["gauge", "embed", *source, "--out=z.npz"]) == 0
        np.testing.assert_allclose(np.load("z.npz")["z"], model.embed(None, EDGES, edge_weight=weights), atol=1e-5)
    with pytest.warns(UserWarning, match="edge_weight is ignored"):
        assert (read_graph("graph.npz").adjacency.data == 1).all()
    table.assign(Weight=np.where(table.index == 3, -1, 1)).to_csv("plain.csv", index=False)
    assert main(["gauge", "embed", "plain.csv", "--out=z.npz"]) == 2
    assert "Weight in line 5 is '-1', not 0 or more" in capsys.readouterr().err


def test_weights_alone_part_a_complete_graph(model):
    edges, group = np.array(np.triu_indices(90, 1)), np.arange(90) % 3
    weights = np.random.default_rng(0).uniform(0.5, 1, edges.shape[1]) * np.where(np.ptp(group[edges], axis=0), 0.01, 1)
    z = torch.nn.functional.normalize(model.embed(None, edges, edge_weight=weights))
    cosines, together = (z @ z.T).numpy(), group[:, None] == group
    assert cosines[together].min() > cosines[~together].max() + 0.5
