"""A pass over spans of rows, in compiled code. No entry of the operator leaves a span.

A stage needs the one before it complete on the whole span. Stage 0 gates the gradient. Then come the terms T_k, up to
the last, which is made a strip at a time and multiplied with the others. In Clenshaw's form that product gives the
K sums b_k = x W_k, and further stages finish them: b_k += 2 L b_{k+1} - b_{k+2}, with L for 2 L at k = 0.
"""

from typing import NamedTuple

import numpy as np

from lightning_gtl.kernels._cpu.arrays import CACHE_LINE
from lightning_gtl.kernels._cpu.compiling import compiled, inlined, merged
from lightning_gtl.kernels._cpu.loops import from_planes, gate, recur, to_planes
from lightning_gtl.kernels._cpu.plan import Call, Plan
from lightning_gtl.kernels._cpu.pointers import Indices, Pointer, address_of, advanced, pointer_to, reader
from lightning_gtl.kernels._cpu.products import collect_sums, lay_out_weights, multiply

CACHED_BYTES = 2**19

Matrix = tuple[Indices, Indices, Pointer, int, int]  # starts, columns, values, real numbers in a value, nodes
_as_plan, _as_call = reader(Plan), reader(Call)


class Span(NamedTuple):
    """Pointers to its first row."""

    origin: int  # that row's number, counting through all signals
    rows: int
    following: int  # the next span's rows
    narrow: int  # real numbers in a row of the recurrence
    given: Pointer  # behind the gate
    left: Pointer
    out: Pointer
    slots: Pointer


@inlined
def _term(plan: Plan, span: Span, order: int) -> Pointer:
    if order == 0:
        return span.left if plan.clenshaw else span.given
    if order == 1 and plan.borrows:
        return span.out
    return advanced(span.slots, (order - 1 - plan.borrows) * span.rows * span.narrow)


@inlined
def _sum(plan: Plan, span: Span, order: int) -> Pointer:
    """The sums overwrite the terms, except the one that other strips still gather from."""
    if order == 0:
        return span.out
    return advanced(span.slots, (order - 1 + (0 < plan.stored <= order)) * span.rows * span.narrow)


@inlined
def _matrix(call: Call, like: Pointer, of_left: bool) -> Matrix:
    starts, columns, values = call.starts, call.columns, call.values
    if of_left:
        starts, columns, values = call.left_starts, call.left_columns, call.left_values
    indices = pointer_to(np.int64(0), starts), pointer_to(np.int32(0), columns)
    return indices[0], indices[1], pointer_to(like, values), call.value_parts, call.nodes


@inlined
def _enqueue(plan: Plan, lines: Indices, count: int, start: int, size: int) -> int:
    """Append the cache lines of ``size`` bytes, as far as there is room."""
    added, end = min(-(-size // CACHE_LINE), plan.queue_lines - count), advanced(lines, count)
    for line in range(added):
        end[line] = start + line * CACHE_LINE
    return count + added


@merged
def _list_next_reads(plan: Plan, call: Call, span: Span, first: int, rows: int, lines: Indices) -> int:
    """List what to prefetch during a strip's products: in a large span the next strip, and otherwise the next span."""
    given, made, narrow = (
        plan.given * plan.parts * plan.size,
        plan.made * plan.parts * plan.size,
        span.narrow * plan.size,
    )
    count, ahead = 0, first + rows
    if span.rows * narrow <= CACHED_BYTES:
        rows = max(min(rows, span.following - first), 0)
        for start, size in ((call.given, given), (call.y, given), (call.left, made), (call.out, made)):
            if start:
                count = _enqueue(plan, lines, count, start + (span.origin + span.rows + first) * size, rows * size)
        return count
    rows = min(rows, span.rows - ahead)
    for start, size in ((address_of(span.given), given), (address_of(span.left), made), (address_of(span.out), made)):
        if start:
            count = _enqueue(plan, lines, count, start + ahead * size, rows * size)
    terms = max(plan.sources, plan.lefts)
    for order in range(1 + plan.borrows, terms - 1):
        count = _enqueue(plan, lines, count, address_of(_term(plan, span, order)) + ahead * narrow, rows * narrow)
    if terms > 1:
        starts, columns, _, _, nodes = _matrix(call, span.out, plan.clenshaw > 0)
        node = (span.origin + ahead) % nodes
        node_zero, last = address_of(_term(plan, span, terms - 2)) + (ahead - node) * narrow, min(node + rows, nodes)
        for entry in range(starts[node], starts[last]):
            if not node <= columns[entry] < last:
                count = _enqueue(plan, lines, count, node_zero + columns[entry] * narrow, narrow)
    return count


@merged
def _multiply_strip(plan: Plan, call: Call, span: Span, scratch: Pointer, first: int, rows: int) -> None:
    for group in range(plan.sources + plan.lefts):
        is_left = group >= plan.sources
        order, groups = (group - plan.sources, plan.lefts) if is_left else (group, plan.sources)
        channels, stride = (plan.made, plan.left_stride) if is_left else (plan.given, plan.source_stride)
        if order == 0:
            source = advanced(span.left if is_left else span.given, first * channels * plan.parts)
        elif order < groups - 1:
            source = advanced(_term(plan, span, order), first * span.narrow)
        else:
            source = advanced(scratch, plan.last_term)
        planes = advanced(scratch, (plan.left_planes if is_left else plan.source_planes) + order * channels)
        to_planes(source, (rows, channels, plan.parts), -1.0 if is_left else 1.0, planes, stride, plan.strip * stride)
    lines = pointer_to(np.int64(0), address_of(advanced(scratch, plan.queue)))
    multiply(plan, scratch, rows, lines, _list_next_reads(plan, call, span, first, rows, lines))
    width, stride, relu = plan.made * plan.parts, plan.target_stride, call.relu > 0 and not plan.clenshaw
    for order in range(plan.targets):
        products = advanced(scratch, plan.target_planes + order * plan.made)
        offsets, out = advanced(scratch, plan.offsets + min(order, 1) * width), _sum(plan, span, order)
        shape = (rows, plan.made, plan.parts)
        from_planes(products, stride, plan.strip * stride, shape, offsets, relu, advanced(out, first * width))


@merged
def _run_strip(plan: Plan, call: Call, span: Span, scratch: Pointer, stage: int, first: int, rows: int) -> None:
    if stage == 0:
        width = plan.given * plan.parts
        at = (span.origin + first) * width
        grad, y = advanced(pointer_to(scratch, call.given), at), advanced(pointer_to(scratch, call.y), at)
        gate(grad, y, call.y != 0, rows, width, advanced(span.given, first * width), advanced(scratch, plan.totals))
        return
    mixing, at = max(plan.orders - 1, 1), first * span.narrow
    descending = stage > mixing
    if descending or max(plan.sources, plan.lefts) > 1:
        order = plan.stages - 1 - stage if descending else stage
        if descending:
            source, minus, out = _sum(plan, span, order + 1), _sum(plan, span, order + 2), _sum(plan, span, order)
            scale, subtract = 2.0 if order else 1.0, order + 2 < plan.orders
        else:
            source, minus, out = _term(plan, span, order - 1), _term(plan, span, order - 2), _term(plan, span, order)
            scale, subtract = 2.0 if order > 1 else 1.0, order > 1
        out = advanced(scratch, plan.last_term) if stage == mixing else advanced(out, at)
        matrix = _matrix(call, scratch, plan.clenshaw > 0 and not descending)
        step = (scale, advanced(minus, at), subtract, descending, call.relu > 0 and order == 0)
        far = span.rows * span.narrow * plan.size > CACHED_BYTES
        recur(matrix, (span.origin + first) % call.nodes, rows, span.narrow, advanced(source, at), step, out, far)
    if stage == mixing:
        _multiply_strip(plan, call, span, scratch, first, rows)


@compiled
def prepare(like: np.floating, planned: np.ndarray, addresses: np.ndarray, scratch: int) -> None:
    """Fill a thread's scratch space. ``like`` is a number in the precision of the pass."""
    plan, call, own = _as_plan(planned), _as_call(addresses), pointer_to(like, scratch)
    lay_out_weights(plan, pointer_to(like, call.weight), call.transposed > 0, own)
    for at in range(plan.made * plan.parts if call.bias else 0):
        own[plan.offsets + at] = pointer_to(like, call.bias)[at]


@compiled
def run(
    like: np.floating,
    planned: np.ndarray,
    addresses: np.ndarray,
    scratch: int,
    terms: int,
    spans: np.ndarray,
    share: tuple[int, ...],
) -> None:
    """Of each span (first row, end), ``share`` is (first stage, end of the stages, which part, of how many parts)."""
    plan, call, (first_stage, end, part, parts) = _as_plan(planned), _as_call(addresses), share
    own, given, made = pointer_to(like, scratch), plan.given * plan.parts, plan.made * plan.parts
    for index in range(len(spans)):
        origin, rows = spans[index, 0], spans[index, 1] - spans[index, 0]
        span = Span(
            origin,
            rows,
            spans[index + 1, 1] - spans[index + 1, 0] if index + 1 < len(spans) else 0,
            min(given, made),
            pointer_to(like, terms if call.y else call.given + origin * given * plan.size),
            pointer_to(like, call.left + origin * made * plan.size if call.left else 0),
            pointer_to(like, call.out + origin * made * plan.size if call.out else 0),
            pointer_to(like, terms + (rows * given * plan.size if call.y else 0)),
        )
        for stage in range(max(first_stage, 0 if plan.lefts else 1), end):
            first, last = rows * part // parts, rows * (part + 1) // parts
            while first < last:
                # Two short strips at the end, rather than a sliver, which would read all the weights for little.
                height = last - first if last - first <= plan.strip else min(plan.strip, (last - first + 11) // 12 * 6)
                _run_strip(plan, call, span, own, stage, first, height)
                first += height


@compiled
def collect(like: np.floating, plan: np.ndarray, scratch: int, threads: int, weight: int, bias: int) -> None:
    own = pointer_to(like, scratch)
    collect_sums(_as_plan(plan), own, threads, pointer_to(like, weight), pointer_to(like, bias))


@compiled
def cut_spans(cuts: np.ndarray, signals: int, most: int) -> tuple[np.ndarray, int]:
    """Join the signals' consecutive tiles while they fit in ``most`` rows. Also gives the longest span's rows."""
    spans = np.empty((signals * (len(cuts) - 1), 2), np.int64)
    count = longest = end = 0
    for _ in range(signals):
        for tile in range(len(cuts) - 1):
            start, end = end, end + cuts[tile + 1] - cuts[tile]
            if count == 0 or end - spans[count - 1, 0] > most:
                spans[count, 0] = start
                count += 1
            spans[count - 1, 1] = end
            longest = max(longest, end - spans[count - 1, 0])
    return spans[:count], longest
