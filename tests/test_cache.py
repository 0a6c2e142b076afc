import json
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import lightning_gtl as gtl
from lightning_gtl.data import cache, shards
from lightning_gtl.data.cache import SimulatedSet
from lightning_gtl.domains.power.solver.system import System
from tests.support import fitted, random_graph, small_feeders
from tests.test_training import tiny


class Draws:
    def __init__(self, fail_at=None):
        self.indices, self.fail_at = [], fail_at

    def __call__(self, index):
        if index == self.fail_at:
            raise KeyboardInterrupt
        self.indices.append(index)
        return random_graph(10 + index % 7, index, complex if index % 2 else float, name=str(index))


def built(root, draws, count=40, **config):
    return SimulatedSet(root, {"kind": "toys"} | config, draws).graphs(count)


def assert_whole(graphs, count=40):
    assert [graph.name for graph in graphs] == list(map(str, range(count)))
    for index, graph in enumerate(graphs):
        np.testing.assert_array_equal(graph.state, Draws()(index).state)
        assert (graph.operator != Draws()(index).operator).nnz == 0


def test_a_set_is_simulated_once_for_its_config_and_grows(tmp_path):
    draws = Draws()
    built(tmp_path, draws)
    assert_whole(built(tmp_path, draws))
    assert_whole(built(tmp_path, draws, count=70), 70)
    assert draws.indices == list(range(96))
    built(tmp_path, draws, seed=1)
    assert len(draws.indices) == 96 + 64


@pytest.mark.parametrize(
    "change", [{"seed": 1}, {"snapshots": 5}, {"meter_slack": True}, {"family": gtl.FeederFamily(moves=2)}]
)
def test_whatever_changes_the_feeders_changes_the_key(tmp_path, change):
    for options in ({}, change):
        assert small_feeders(train=1, calibration=1, cache_dir=tmp_path, **options).splits
    assert len(list(tmp_path.iterdir())) == 2


def test_an_interrupted_or_truncated_build_is_finished_by_the_next(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        built(tmp_path, Draws(fail_at=35))
    (first,) = tmp_path.glob("*/*")
    assert_whole(built(tmp_path, draws := Draws()))
    assert draws.indices[0] == 32
    first.write_bytes(first.read_bytes()[:-1])
    assert_whole(built(tmp_path, Draws()))


def test_concurrent_builds_agree(tmp_path):
    found = []
    threads = [threading.Thread(target=lambda: found.append(built(tmp_path, Draws()))) for _ in range(3)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert len(found) == 3
    assert len(list(tmp_path.glob("*/*"))) == 2
    for graphs in found:
        assert_whole(graphs)


def test_a_changed_byte_a_newer_format_and_a_narrow_family_are_refused(tmp_path):
    built(tmp_path, Draws())
    first = min(tmp_path.glob("*/*"))
    data = bytearray(first.read_bytes())
    data[-100] ^= 1
    first.write_bytes(data)
    with pytest.raises(gtl.InputError, match="is damaged: delete it"):
        built(tmp_path, Draws())
    with safe_open(first, "numpy") as file:
        metadata = json.loads(file.metadata()["lightning_gtl"]) | {"format": shards.FORMAT + 1}
    save_file(load_file(first), first, {"lightning_gtl": json.dumps(metadata)})
    with pytest.raises(gtl.InputError, match=f"has format {shards.FORMAT + 1}"):
        built(tmp_path, Draws())
    few = [Draws()(index) for index in range(3)]
    with pytest.raises(gtl.InputError, match="only 3 of 40 distinct toys"):
        built(tmp_path, lambda index: few[index % 3], narrow=True)


def test_graphs_left_on_disk_train_as_those_in_memory(monkeypatch):
    def weights(kind):
        module, data = tiny(), small_feeders(pool=4)
        fitted(module, data, callbacks=gtl.CertificateCallback(coverage_threshold=0))
        assert type(data.splits["train"][0]) is kind
        return module.state_dict()

    in_memory = weights(gtl.Graph)
    monkeypatch.setattr(cache, "IN_MEMORY", 0)
    torch.testing.assert_close(weights(shards.StoredGraph), in_memory, rtol=0, atol=0)


def test_a_format_1_shard_opens_and_the_simulators_still_give_it():
    """If only the second half fails, raise SIMULATORS, or users' caches would go stale."""
    stored = shards.read_shard(Path(__file__).parent / "fixtures/format-1/shard.safetensors", System)
    fresh = [
        gtl.FeederDataModule(snapshots=2)._simulate(0),
        gtl.GridDataModule(buses=(10, 14), snapshots=2)._simulate(0),
    ]
    for old, new in zip(stored, fresh, strict=True):
        assert (old.name, old.nodes, old.snapshots) == (new.name, new.nodes, 2)
        for part in ("state", "descriptors"):
            np.testing.assert_allclose(getattr(old, part), getattr(new, part), rtol=1e-4, atol=1e-6)
        np.testing.assert_allclose(old.physics.coupling, new.physics.coupling)


def test_a_format_2_shard_opens_and_the_simulators_still_give_it():
    (old,) = shards.read_shard(Path(__file__).parent / "fixtures/format-2/shard.safetensors", System)
    new = gtl.GridDataModule(buses=(10, 14), snapshots=2, in_operation=True)._simulate(0)
    assert len(old.physics.trafo)
    assert len(old.physics.terminal)
    np.testing.assert_allclose(old.state, new.state, rtol=1e-4, atol=1e-6)
    for stored, fresh in zip(old.physics, new.physics, strict=True):
        np.testing.assert_allclose(stored, fresh, atol=1e-12)


def test_a_format_4_shard_holds_what_format_2_did_and_no_field_twice(tmp_path):
    old, new = (Path(__file__).parent / f"fixtures/format-{number}/shard.safetensors" for number in (2, 4))
    (expected,), (found,) = shards.read_shard(old, System), shards.read_shard(new, System)
    np.testing.assert_equal((found.state, *found.physics), (expected.state, *expected.physics))
    shards.write_shard(tmp_path / "shard", [expected.loaded()])
    assert (tmp_path / "shard").read_bytes() == new.read_bytes()
    assert b"physics." in old.read_bytes()
    assert b"physics." not in new.read_bytes()
