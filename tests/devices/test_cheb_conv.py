"""``ChebConv`` on a second device."""

import copy

import pytest
import torch

from lightning_gtl.kernels import ChebConv
from tests.devices import DEVICE, on_gpu, watching


@pytest.mark.parametrize("learned", [False, True])
@on_gpu
def test_an_untouched_graph_costs_no_wait_and_a_changed_one_is_noticed(learned):
    torch.manual_seed(0)
    plain = ChebConv(3, 4, 3, backend="reference")
    layer, given = copy.deepcopy(plain).to(DEVICE), [torch.randn(9, 3), torch.randint(9, (2, 30)), torch.rand(30)]
    layer.backend = "auto"
    x, edges, weights = (tensor.to(DEVICE) for tensor in given)
    with watching() as first:
        layer(x, edges, weights.requires_grad_(learned))
    with watching() as second:
        layer(x, edges, weights).sum().backward()
    assert first.waits
    assert not second.waits, second
    for changed in (edges, given[1]):
        changed[1].fill_(2)
    torch.testing.assert_close(layer(x, edges, weights).cpu(), plain(*given))
