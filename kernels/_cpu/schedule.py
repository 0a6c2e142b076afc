"""Cuts a call's rows into spans, and shares them among threads.

One thread takes a short span from input to output, in its cache. All the threads work together on a long one, stage
by stage. The shares are fixed, so sums come out the same on every run.
"""

from functools import lru_cache, partial

import numpy as np
from torch import Tensor

from lightning_gtl.kernels._cpu import arrays, stages, threads
from lightning_gtl.kernels._cpu.plan import Call, Plan

SPAN_BYTES = 2**19
FEWEST_BYTES_PER_THREAD = 2**19
Job = tuple[np.floating, np.ndarray, np.ndarray]  # a number in the precision of the pass, its Plan and its Call


def run_pass(plan: Plan, call: Call, tiles: Tensor, signals: int, sums: tuple[Tensor, Tensor] | None = None) -> None:
    """``sums`` receive the gradients of the weight and the bias."""
    like, planned, row_bytes, term_bytes, gated_bytes = _prepared(plan)
    rows, most = signals * call.nodes, max(SPAN_BYTES // row_bytes, plan.strip)
    spans, longest = (_one_span(rows), rows) if rows <= most else stages.cut_spans(tiles.numpy(), signals, most)
    count = min(rows * row_bytes // FEWEST_BYTES_PER_THREAD, rows // plan.strip)
    count = min(count, threads.available()) if count > 1 else 1
    own, per_row = plan.end * plan.size, term_bytes + (gated_bytes if call.y else 0)
    job = (like, planned, np.array(call, np.int64))
    if count == 1:
        scratch = arrays.scratch(own + longest * per_row)
        start = scratch.data_ptr()
        stages.prepare(*job, start)
        stages.run(*job, start, start + own, spans, (0, plan.stages, 0, 1))
    else:
        lengths = spans[:, 1] - spans[:, 0]
        is_long = lengths > max(rows // (4 * count), most)
        short_bytes = -(-int(lengths[~is_long].max(initial=0)) * per_row // arrays.CACHE_LINE) * arrays.CACHE_LINE
        scratch = arrays.scratch(count * own + max(count * short_bytes, longest * per_row))
        start = scratch.data_ptr()
        _share(plan, job, [start + thread * own for thread in range(count)], short_bytes, spans, is_long)
    if sums is not None:
        stages.collect(like, planned, start, count, sums[0].data_ptr(), sums[1].data_ptr())


@lru_cache(maxsize=256)
def _prepared(plan: Plan) -> tuple[np.floating, np.ndarray, int, int, int]:
    """The plan for compiled code. Then a row's bytes: in all, in a span's slots, and behind the gate."""
    number = plan.parts * plan.size
    narrow, wide = sorted((plan.given * number, plan.made * number))
    like = np.float32(0) if plan.size == 4 else np.float64(0)
    return like, np.array(plan, np.int64), plan.orders * narrow + wide, plan.slots * narrow, plan.given * number


@lru_cache(maxsize=256)
def _one_span(rows: int) -> np.ndarray:
    return np.array([[0, rows]], np.int64)


def _share(plan: Plan, job: Job, owns: list[int], short_bytes: int, spans: np.ndarray, is_long: np.ndarray) -> None:
    """The spans' terms lie behind the threads' own spaces."""
    count, terms, short = len(owns), owns[-1] + plan.end * plan.size, spans[~is_long]
    lengths = short[:, 1] - short[:, 0]
    owners = (lengths.cumsum() - lengths / 2) * count // max(lengths.sum(), 1)

    def begin(thread: int) -> None:
        stages.prepare(*job, owns[thread])
        share = short[owners == thread]
        stages.run(*job, owns[thread], terms + thread * short_bytes, share, (0, plan.stages, 0, 1))

    threads.run_together([partial(begin, thread) for thread in range(count)])
    for span in spans[is_long]:
        for stage in range(0 if plan.lefts else 1, plan.stages):
            run = partial(stages.run, *job)
            threads.run_together(
                [partial(run, own, terms, span[None], (stage, stage + 1, part, count)) for part, own in enumerate(owns)]
            )
