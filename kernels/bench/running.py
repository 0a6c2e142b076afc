"""Checks the contenders on a workload, and times those that ran."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from statistics import median

import torch

from lightning_gtl.kernels.bench import batches, ceilings, measuring
from lightning_gtl.kernels.bench.batches import Step
from lightning_gtl.kernels.bench.contenders import OP, Contender, Pass, builders, contenders, demanded_backend
from lightning_gtl.kernels.bench.correctness import Problem, WrongAnswerError, pose, require_close
from lightning_gtl.kernels.bench.graphs import Meshes
from lightning_gtl.kernels.bench.measuring import Run
from lightning_gtl.kernels.bench.replay import captured
from lightning_gtl.kernels.bench.rows import Row, time_columns
from lightning_gtl.kernels.bench.traffic import traffic_columns
from lightning_gtl.kernels.bench.training import ORDERS, training_batch, training_step
from lightning_gtl.kernels.bench.workloads import Workload

_YARDSTICK = "matrix product"
_CHECKED_STEPS = 2


@dataclass(frozen=True)
class Bench:
    device: torch.device
    with_compiled: bool = True
    rounds: int | None = None
    timed: bool = True

    def workload(self, workload: Workload) -> list[Row]:
        problem = pose(workload, self.device)
        field = contenders(problem, self.with_compiled)
        rows = self._new_rows(workload.sweep, workload.name, [contender.name for contender in field])
        runs = _checked_passes(problem, field, rows)
        if not self.timed:
            self._replays(problem, field, runs, rows)
            return list(rows.values())
        product, product_flops = ceilings.matrix_product(self.device, problem.x.dtype)
        seconds = self._time(runs, rows, {_YARDSTICK: product})
        replayed = measuring.time_in_turns(
            self._replays(problem, field, runs, rows), measuring.device_seconds, self.rounds
        )
        nodes, entries = problem.operator.shape[0], problem.operator.nnz
        flops, rate = workload.flops(nodes, entries), product_flops / median(seconds[_YARDSTICK])
        peak_rate, bandwidth = max(rate, ceilings.matrix_unit_rate(self.device)), ceilings.bytes_per_second(self.device)
        least_bytes = workload.least_bytes(nodes, entries)
        least_seconds = max(flops / peak_rate, least_bytes / bandwidth)
        for name in runs:
            taken = median(seconds[name])
            rows[name] |= {"nodes": nodes, "entries": entries, "signals": workload.signals or 1}
            rows[name] |= {"K": workload.orders, "Cin": workload.inputs, "Cout": workload.outputs}
            rows[name] |= {
                "edges_per_s": (workload.signals or 1) * entries / taken,
                "gflops": flops / taken / 1e9,
                "roofline_share": least_seconds / taken,
                "product_share": workload.product_flops(nodes) / taken / rate,
                "product_gflops": rate / 1e9,
                "roofline_gflops": peak_rate / 1e9,
                "copy_gb_per_s": bandwidth / 1e9,
                "least_mb": least_bytes / 1e6,
            }
        rows[field[0].name] |= traffic_columns(problem)
        for name in replayed:
            rows[name] |= time_columns(replayed, name, field[0].name, "replay_")
            rows[name]["replay_roofline_share"] = least_seconds / median(replayed[name])
        return list(rows.values())

    def training(self) -> list[Row]:
        """Each step builds its operator on the host, so none is replayed."""
        matrix = training_batch()
        field = builders(matrix, ORDERS, self.device, self.with_compiled)
        rows, losses = self._new_rows("training", "256 feeders", list(field)), {}
        runs: dict[str, Run] = {}
        for name, build in field.items():
            with _noting_faults(rows[name], name != OP):
                step = training_step(build, matrix, self.device)
                losses[name] = torch.stack([step() for _ in range(_CHECKED_STEPS)])
                runs[name] = step
        for name in list(losses)[1:]:
            require_close(f"{OP}'s training loss, beside that of {name},", losses[OP], losses[name])
        if self.timed:
            self._time(runs, rows, {})
        return list(rows.values())

    def new_graphs(self, meshes: Meshes) -> list[Row]:
        return self.steps("batches", f"{batches.GRAPHS} meshes", batches.steps(meshes, self.device), batches.BATCHES)

    def steps(
        self,
        sweep: str,
        name: str,
        field: Mapping[str, Callable[[], Step]],
        warm_steps: int,
        unchecked: str | None = None,
    ) -> list[Row]:
        """Ours comes first. Each contender's first step must give what ours does, and the next ones warm it up."""
        rows, runs = self._new_rows(sweep, name, list(field)), dict[str, Run]()
        ours, answers = next(iter(field)), {}
        for contender, make in field.items():
            with _noting_faults(rows[contender], contender != ours):
                step = make()
                answers[contender], *_ = (step() for _ in range(warm_steps))
                runs[contender] = step
        for contender in answers.keys() - {ours, unchecked}:
            for own, other in zip(answers[ours], answers[contender], strict=True):
                require_close(f"{ours}'s step on {sweep} {name}, beside that of {contender},", own, other)
        if self.timed:
            self._time(runs, rows, {})
        return list(rows.values())

    def trace(self, workloads: Sequence[Workload]) -> torch.profiler.profile:
        runs: dict[str, Run] = {}
        for workload in workloads:
            problem = pose(workload, self.device)
            field = contenders(problem, self.with_compiled)
            checked = _checked_passes(problem, field, {contender.name: {} for contender in field})
            runs |= {f"{name}: {workload.name}": run for name, run in checked.items()}
        with torch.profiler.profile() as profiler:
            for label, run in runs.items():
                with torch.profiler.record_function(label):
                    run()
        return profiler

    def _new_rows(self, sweep: str, workload: str, names: list[str]) -> dict[str, Row]:
        rows: dict[str, Row] = {name: {"sweep": sweep, "workload": workload, "contender": name} for name in names}
        rows[names[0]]["backend"] = demanded_backend(self.device)
        return rows

    def _time(
        self, runs: Mapping[str, Run], rows: dict[str, Row], yardsticks: Mapping[str, Run]
    ) -> dict[str, list[float]]:
        seconds = measuring.time_in_turns({**runs, **yardsticks}, measuring.eager_clock(self.device), self.rounds)
        for name, run in runs.items():
            rows[name] |= time_columns(seconds, name, next(iter(runs)))
            rows[name]["peak_mb"] = measuring.peak_bytes(run, self.device) / 1e6
        return seconds

    def _replays(
        self, problem: Problem, field: list[Contender], runs: dict[str, Pass], rows: dict[str, Row]
    ) -> dict[str, Pass]:
        if self.device.type != "cuda":
            return {}
        replayable = [each.name for each in field if each.replayable and each.name in runs]
        makers = {name: partial(captured, runs[name]) for name in replayable}
        return _checked(problem, makers, rows, excused=replayable, doing="replay: ")


def _checked_passes(problem: Problem, field: list[Contender], rows: dict[str, Row]) -> dict[str, Pass]:
    makers = {contender.name: contender.prepare for contender in field}
    return _checked(problem, makers, rows, excused=list(makers)[1:])


def _checked(
    problem: Problem,
    makers: Mapping[str, Callable[[], Pass]],
    rows: dict[str, Row],
    excused: list[str],
    doing: str = "",
) -> dict[str, Pass]:
    passes = {}
    for name, make in makers.items():
        with _noting_faults(rows[name], name in excused, doing):
            run = make()
            problem.check(doing + name, run())
            passes[name] = run
    return passes


@contextmanager
def _noting_faults(row: Row, excused: bool, doing: str = "") -> Iterator[None]:
    """A baseline may run out of memory or lack its compiler. Its row then says so, and the others go on."""
    try:
        yield
    except WrongAnswerError:
        raise
    except Exception as error:
        if not excused:
            raise
        row["fault"] = f"{doing}{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
