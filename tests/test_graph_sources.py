"""What a graph carries beside its states, from every source to the disk and back."""

import numpy as np
import pytest
import torch
from torch_geometric.data import Batch, Data

import lightning_gtl as gtl
from lightning_gtl.data import cache
from lightning_gtl.data.sources import read_graphs


def ring(nodes, **options):
    return gtl.Graph(np.roll(np.eye(nodes), 1, axis=1), np.ones((2, nodes, 1)), **options)


def pyg_ring(nodes, **fields):
    tails = torch.arange(nodes)
    return Data(x=torch.rand(nodes, 1), edge_index=torch.stack([tails, tails.roll(1)]), **fields)


@pytest.mark.parametrize(
    ("given", "kept"),
    [(None, None), ("", None), ("007", "007"), ("Süd", "Süd"), (0, "0"), (np.int8(3), "3"), (torch.tensor([3.0]), "3")],
)
def test_a_group_is_kept_as_text(given, kept):
    assert ring(4, group=given).group == kept


@pytest.mark.parametrize("group", [[1, 2, 3, 4], 1.5, np.nan, object()])
def test_a_group_that_is_not_one_name_is_refused(group):
    with pytest.raises(gtl.InputError, match="graph a: group must be one text or whole number"):
        ring(4, name="a", group=group)


def test_groups_come_from_data_objects_batches_and_files(tmp_path):
    np.savez(tmp_path / "a.npz", operator=np.eye(3), state=np.ones((1, 3, 1)), group="north")
    batch = Batch.from_data_list([pyg_ring(4, group=0), pyg_ring(5, group=7)])
    found = read_graphs([tmp_path, batch, pyg_ring(4, group="south"), pyg_ring(4)])
    assert [graph.group for graph in found] == ["north", "0", "7", "south", None]


@pytest.mark.parametrize("in_memory", [0, cache.IN_MEMORY])
def test_groups_survive_the_cache(tmp_path, monkeypatch, in_memory):
    monkeypatch.setattr(cache, "IN_MEMORY", in_memory)
    groups = [None, "a", "0"]
    simulated = cache.SimulatedSet(tmp_path, {"kind": "rings"}, lambda index: ring(3 + index, group=groups[index % 3]))
    graphs = simulated.graphs(3)
    assert [graph.group for graph in graphs] == [graph.loaded().group for graph in graphs] == groups
