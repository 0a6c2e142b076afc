"""``ChebConv`` on a second device."""

import copy
import gc
from types import SimpleNamespace

import pytest
import torch

from lightning_gtl.kernels import ChebConv, _drop_in, _graph_cache
from tests.devices import DEVICE, on_gpu, watching

NODES = 1200


class Card:
    """Lets the cache take the stand-in for CUDA, and lists the layouts that the kernels get."""

    def __init__(self, monkeypatch):
        self.capturing, self.idle, self.layouts = False, True, []
        convolve = _drop_in.convolve
        monkeypatch.setattr(_drop_in, "convolve", lambda *given: self.layouts.append(given[1]) or convolve(*given))
        monkeypatch.setattr(_graph_cache, "_on_cuda", lambda tensor: not tensor.is_cpu)
        monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: self.capturing)
        monkeypatch.setattr(torch.cuda, "current_stream", lambda _: None)
        monkeypatch.setattr(torch.cuda, "Event", self.event)

    def event(self):
        def query():
            assert not self.capturing
            return self.idle

        assert not self.capturing
        return SimpleNamespace(record=id, query=query, synchronize=lambda: setattr(self, "idle", True))


@pytest.fixture
def card(monkeypatch):
    return Card(monkeypatch)


def layers():
    torch.manual_seed(0)
    plain = ChebConv(3, 4, 3, backend="reference")
    layer = copy.deepcopy(plain).to(DEVICE)
    layer.backend = "auto"
    return layer, plain


def batch():
    """Two graphs, and node 0 is a hub."""
    edges = torch.cat([torch.randint(600, (2, 900)), torch.randint(600, NODES, (2, 900))], dim=1)
    edges[1, :100] = 0
    given = [torch.randn(NODES, 3), edges, torch.rand(1800) + 0.5, torch.arange(NODES) // 600]
    return given, [tensor.to(DEVICE) for tensor in given]


@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize("lambda_max", [None, 3.0, torch.tensor([3.0]), torch.tensor([2.0, 3.0])], ids=str)
@on_gpu
def test_no_call_waits_and_a_changed_graph_is_noticed(card, learned, lambda_max):
    layer, plain = layers()
    for_each_graph = torch.is_tensor(lambda_max) and len(lambda_max) > 1
    own_lambda = lambda_max.to(DEVICE) if for_each_graph else lambda_max
    for given, moved in (batch(), batch()):
        moved[2].requires_grad_(learned)
        with watching() as seen:
            for _ in range(3):
                layer(*moved, own_lambda).sum().backward()
            for edges in (given[1], moved[1]):
                edges[1].fill_(2)
            y = layer(*moved, own_lambda)
        assert not seen.waits, seen
        torch.testing.assert_close(y.cpu(), plain(*given, lambda_max))


@on_gpu
def test_edges_from_inference_mode_cost_no_wait_and_may_change(card):
    layer, plain = layers()
    with torch.inference_mode():
        given, moved = batch()
        with watching() as seen:
            layer(*moved)
            for edges in (given[1], moved[1]):
                edges[1].fill_(2)
            y = layer(*moved)
        assert not seen.waits, seen
        torch.testing.assert_close(y.cpu(), plain(*given))


@pytest.mark.parametrize("deterministic", [False, True])
@on_gpu
def test_tiles_and_hubs_come_once_the_counts_have_arrived(card, deterministic):
    (layer, _), (_, moved) = layers(), batch()
    torch.use_deterministic_algorithms(deterministic)
    found = []
    for card.idle in (False, False, True):
        found.append(layer(*moved).cpu())
    assert [len(layout.matrix.pieces) for layout in card.layouts] == [0, deterministic, 1]
    assert card.layouts[0].tiles.tolist() == [0, NODES]
    assert len(card.layouts[-1].matrix.schedule) == NODES
    assert all(tensor.device == moved[0].device for layout in card.layouts for tensor in layout.tensors())
    assert 600 in card.layouts[-1].tiles.tolist()
    torch.testing.assert_close(found[0], found[-1])


@pytest.mark.parametrize("learned", [False, True])
@on_gpu
def test_a_capture_shares_no_memory_with_the_cache(card, learned):
    (layer, plain), (given, moved) = layers(), batch()
    moved[2].requires_grad_(learned)
    for card.capturing in (False, True, False):
        with watching() as seen:
            y = layer(*moved)
        assert not seen.waits, seen
        torch.testing.assert_close(y.cpu(), plain(*given))
    before, captured, after = (
        {tensor.held.data_ptr() for tensor in layout.tensors() if tensor.numel()} for layout in card.layouts
    )
    assert before & after
    assert not captured & (before | after)
    gc.collect()
    assert sum(graph.edges.matches(moved[1]) for graph in _graph_cache._held_by_any) == 1


@on_gpu
def test_the_device_itself_refuses_a_bad_index():
    (layer, _), (_, (x, edges, _, graphs)) = layers(), batch()
    with pytest.raises(RuntimeError, match="edge_index must lie in 0 to 1199"):
        layer(x, edges + 600)
    with pytest.raises(RuntimeError, match="batch must number the graphs from 0 to 1"):
        layer(x, edges, None, graphs + 1, x.new_ones(2))
