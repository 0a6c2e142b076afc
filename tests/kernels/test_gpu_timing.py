"""The benchmark's use of CUDA events and graphs, against a stand-in for ``torch.cuda`` that keeps a log and a clock."""

from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from lightning_gtl.kernels.bench import ceilings, contenders, correctness, graphs, measuring, replay, report, running
from lightning_gtl.kernels.bench.workloads import Workload, on_graph

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
TINY = Workload("targets", "tiny", partial(graphs.feeders, 3), inputs=4, outputs=6)
EAGER_MS, REPLAY_MS, FLUSH_MS = 2.0, 0.5, 64.0


class Card:
    def __init__(self):
        self.log, self.ms, self.capturing, self.strict, self.writes, self.waits = [], 0.0, None, False, True, False

    def note(self, what, ms=0.0):
        self.log.append(what)
        self.ms += ms

    def Event(self, enable_timing):
        def record():
            self.note("record")
            event.ms = self.ms

        def elapsed_time(end):
            assert enable_timing
            assert self.log[-1] == "wait"
            return end.ms - event.ms

        event = SimpleNamespace(record=record, synchronize=partial(self.note, "wait"), elapsed_time=elapsed_time)
        return event

    def CUDAGraph(self):
        def again():
            self.note("replay", REPLAY_MS)
            for kept, fresh in zip(graph.results, graph.run() if self.writes else (), strict=False):
                kept.copy_(fresh)

        graph = SimpleNamespace(replay=again)
        return graph

    @contextmanager
    def graph(self, graph, stream):
        assert not self.strict
        self.capturing = graph
        self.note(f"capture on {stream}")
        yield
        self.capturing = None

    @contextmanager
    def stream(self, stream):
        self.note(f"enter {stream}")
        try:
            yield
        finally:
            self.note("leave")

    def set_sync_debug_mode(self, mode):
        self.strict = mode == "error"

    def launch(self, run):
        if self.strict and self.waits:
            raise RuntimeError("called a synchronizing CUDA operation")
        self.note("run", EAGER_MS)
        results = run()
        if self.capturing:
            self.capturing.run, self.capturing.results = run, results
        return results


@pytest.fixture
def card(monkeypatch):
    card = Card()
    stand_ins = {name: getattr(card, name) for name in ("Event", "CUDAGraph", "graph", "stream", "set_sync_debug_mode")}
    stand_ins |= {"Stream": lambda: "side", "synchronize": partial(card.note, "synchronize")}
    stand_ins |= {"reset_peak_memory_stats": id, "memory_allocated": lambda _: 10**6}
    for name, stand_in in (stand_ins | {"max_memory_allocated": lambda _: 4 * 10**6}).items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(measuring, "_scratch", lambda: SimpleNamespace(zero_=partial(card.note, "flush", FLUSH_MS)))
    monkeypatch.setattr(measuring, "BURST_SECONDS", 0)
    return card


@pytest.fixture
def bench(card, monkeypatch):
    """The tensors stay on the CPU. A product runs at 1 GFLOP/s, and TF32 at 12."""

    def launching(problem, with_compiled):
        field = contenders.contenders(problem, with_compiled)
        return [replace(each, prepare=partial(partial, card.launch, each.prepare())) for each in field]

    monkeypatch.setattr(running, "pose", lambda workload, _: correctness.pose(workload, CPU))
    monkeypatch.setattr(running, "contenders", launching)
    monkeypatch.setattr(ceilings, "matrix_product", lambda *_: (partial(card.note, "product", 1.0), 10**6))
    monkeypatch.setattr(ceilings, "_tf32_rate", lambda _: 12e9)
    monkeypatch.setattr(ceilings, "bytes_per_second", lambda _: 1e15)
    monkeypatch.setattr(running, "demanded_backend", lambda _: "triton")
    return running.Bench(CUDA, with_compiled=False, rounds=2)


def test_an_eager_call_starts_on_an_idle_card_and_a_replay_behind_the_flush(card):
    assert measuring.eager_clock(CUDA)(partial(card.launch, list)) == EAGER_MS / 1e3
    assert card.log == ["flush", "synchronize", "record", "run", "record", "wait"]
    card.log.clear()
    assert measuring.device_seconds(partial(card.note, "replay", REPLAY_MS)) == REPLAY_MS / 1e3
    assert card.log == ["flush", "record", "replay", "record", "wait"]


def test_a_capture_follows_warm_calls_on_its_own_stream(card):
    again = replay.captured(partial(card.launch, lambda: [torch.ones(2)]))
    assert card.log == ["synchronize", "enter side", *["run"] * 4, "capture on side", "run", "leave", "synchronize"]
    assert again()[0].tolist() == [1, 1]


def test_rows_have_both_times_and_the_roofline_of_the_matrix_units(bench):
    rows = {row["contender"]: row for row in bench.workload(TINY)}
    ours = rows["cheb_conv"]
    assert (ours["median_ms"], ours["replay_median_ms"], ours["peak_mb"]) == (EAGER_MS, REPLAY_MS, 3)
    least_ms = 1e3 * TINY.flops(ours["nodes"], ours["entries"]) / 4e9
    assert ours["roofline_share"] == pytest.approx(least_ms / EAGER_MS)
    assert ours["replay_roofline_share"] == pytest.approx(least_ms / REPLAY_MS)
    assert [name for name, row in rows.items() if "replay_median_ms" not in row] == ["torch CSR"]
    assert "replayed 0.500 ms" in report.line(ours)


def test_pygs_layer_is_not_captured(bench):
    pytest.importorskip("torch_geometric")
    rows = bench.workload(on_graph("small", graphs.sensors(12), 3, 2, 2, 2))
    assert [row["contender"] for row in rows if "replay_median_ms" not in row] == ["torch CSR", "PyG"]


def test_a_replay_that_writes_nothing_is_a_wrong_answer(bench, card):
    card.writes = False
    with pytest.raises(correctness.WrongAnswerError, match="replay: cheb_conv's output"):
        bench.workload(TINY)


def test_a_pass_that_waits_for_the_card_keeps_its_eager_time_and_is_never_captured(bench, card):
    card.waits = True
    ours = bench.workload(TINY)[0]
    assert ours["fault"] == "replay: RuntimeError: called a synchronizing CUDA operation"
    assert ours["median_ms"] == EAGER_MS
    assert "capture on side" not in card.log
    assert not card.strict
