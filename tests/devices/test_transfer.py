"""``to_device`` between cards, on tensors that have a device and no data. Without CUDA torch cannot copy them."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from lightning_gtl.data import transfer


@pytest.mark.parametrize("target", ["cuda:1", "cuda"])
def test_a_tree_leaves_each_other_card_in_one_copy(target, monkeypatch):
    copies = []

    def copy(tensors, device):
        copies.append([str(each.device) for each in tensors])
        return [torch.empty(each.shape, device=f"cuda:{device.index or 1}") for each in tensors]

    monkeypatch.setattr(transfer, "_in_one_copy", copy)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    with FakeTensorMode():
        tree = [torch.ones(size, device=f"cuda:{card}") for size, card in enumerate([0, 1, 2, 0])]
        moved = transfer.to_device(tree, target)
    assert copies == [["cuda:0", "cuda:0"], ["cuda:2"]]
    assert [(len(each), str(each.device)) for each in moved] == [(size, "cuda:1") for size in range(4)]
    assert moved[1] is tree[1]
