"""``ChebConv`` lays out a graph once, and notices every change to it."""

import copy
import gc
import pickle
import weakref

import pytest
import torch

from lightning_gtl.kernels import ChebConv, _graph_cache, _pattern
from lightning_gtl.kernels._cpu import sorting


@pytest.fixture
def built(monkeypatch):
    """What has been computed so far."""
    calls = []
    for module, name in ((sorting, "find_pattern"), (_graph_cache, "laplacian_values")):
        function = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given, n=name, f=function: calls.append(n) or f(*given))
    gc.collect()
    return calls


@pytest.fixture
def given():
    torch.manual_seed(0)
    edges = torch.cat([torch.randint(5, (2, 12)), torch.randint(5, 9, (2, 12))], dim=1)
    return [torch.randn(9, 3), edges, torch.rand(24), (torch.arange(9) > 4).long(), torch.tensor([2.0, 3.0])]


def assert_right(layer, given):
    uncached = copy.deepcopy(layer)
    uncached.backend = "reference"
    torch.testing.assert_close(layer(*given), uncached(*given))


def test_layers_share_one_operator_for_equal_graphs(built, given):
    layers = [ChebConv(3, 3, 2) for _ in range(3)]
    for layer in layers * 2:
        layer(*given)
        layer(*(tensor.clone() for tensor in given))
    assert built == ["find_pattern", "laplacian_values"]


def test_a_layer_can_alternate_between_two_graphs(built, given):
    layer = ChebConv(3, 3, 2)
    for edges in [given[1], given[1].flip(0)] * 2:
        assert_right(layer, [given[0], edges])
    assert built.count("find_pattern") == 2


def test_learned_weights_keep_the_pattern(built, given):
    layer, weights = ChebConv(3, 3, 2), given[2].requires_grad_()
    for _ in range(3):
        layer(*given).square().sum().backward()
        weights.data += weights.grad.abs()
        assert_right(layer, given)
    assert built.count("find_pattern") == 1


@pytest.mark.parametrize("changed", [1, 2, 3, 4], ids=["edge_index", "edge_weight", "batch", "lambda_max"])
@pytest.mark.parametrize("handle", [lambda tensor: tensor, torch.Tensor.numpy], ids=["torch", "numpy"])
def test_notices_changes_in_place(given, changed, handle):
    layer = ChebConv(3, 3, 3)
    before = layer(*given)
    handle(given[changed])[..., 0] = 1
    assert not torch.allclose(layer(*given), before)
    assert_right(layer, given)


def test_notices_other_nodes_precisions_and_settings(given):
    layer, (x, edges, *_) = ChebConv(3, 3, 3), given
    for arguments in [(x, edges), (x.repeat(2, 1), edges), (x, edges, None, None, 3.0)]:
        assert_right(layer, arguments)
    assert_right(layer.double(), (x.double(), edges))
    layer.normalization = "rw"
    assert_right(layer, (x.double(), edges))


@pytest.mark.parametrize("learned", [False, True])
def test_trains_after_inference_mode(given, learned):
    layer = ChebConv(3, 3, 3)
    with torch.inference_mode():
        expected = layer(*(tensor.clone() for tensor in given))
    given[2].requires_grad_(learned)
    y = layer(*given)
    y.sum().backward()
    torch.testing.assert_close(y, expected)


def test_the_cache_is_not_copied_and_goes_with_the_layer(built, given):
    layer = ChebConv(3, 3, 3)
    size = len(pickle.dumps(layer))
    expected = layer(*given)
    assert abs(len(pickle.dumps(layer)) - size) < 32  # storages are named by their addresses
    assert torch.equal(pickle.loads(pickle.dumps(layer))(*given), expected)
    graph = weakref.ref(_graph_cache.RecentGraphs(1).find(given[1], 9))
    assert graph() is not None
    del layer
    gc.collect()
    assert graph() is None


@pytest.mark.parametrize(("nodes", "edges"), [(0, 0), (3, 0), (9, 40), (400, 60), (3, 900)])
def test_counting_gives_the_pattern_that_sorting_does(nodes, edges):
    sources = torch.randint(max(nodes, 1), (edges,))
    targets = (sources + torch.randint(3, (edges,))).clamp(max=nodes - 1)
    found, expected = (module.find_pattern(sources, targets, nodes).blank for module in (sorting, _pattern))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
