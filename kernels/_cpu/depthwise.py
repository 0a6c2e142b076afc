"""The depthwise filter. A few channels of one graph go through all orders at once, in the cache.

Complex numbers stay (real, imaginary) pairs of lanes. Times ``i`` is then a swap of neighbouring lanes and a sign.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from lightning_gtl.kernels._cpu import arrays, threads
from lightning_gtl.kernels._cpu.compiling import compiled, inlined
from lightning_gtl.kernels._cpu.pointers import pointer_to
from lightning_gtl.kernels._cpu.simd import Value, Variable, both_ways, each, emitted, when
from lightning_gtl.kernels._layout import Csr, Layout

# Real numbers of a row that go through the recurrence together.
STRIP = 32
_SWAPPED = [lane ^ 1 for lane in range(STRIP)]
_SLOTS = 4  # two terms, the sum, and the signal that the weight's gradient pairs the terms with
_FEWEST_NUMBERS_PER_THREAD = 2**16


def filter_forward(x: Tensor, layout: Layout, weight: Tensor) -> Tensor:
    return _run(x, None, layout.matrix, layout.tiles, weight)[0]


def filter_backward(grad: Tensor, x: Tensor, layout: Layout, weight: Tensor) -> tuple[Tensor, Tensor]:
    grad_x, sums = _run(grad, x, layout.adjoint, layout.tiles, weight.conj().resolve_conj())
    straight, crossed = sums[..., : weight.shape[1] * (1 + x.is_complex())].unbind(1)
    if not x.is_complex():
        return grad_x, straight.contiguous()
    # conj(x) * term, from the lanes' products with x and with x swapped.
    return grad_x, torch.complex(straight[:, ::2] + straight[:, 1::2], crossed[:, 1::2] - crossed[:, ::2])


def _numbers(tensor: Tensor) -> np.ndarray:
    array = tensor.detach().numpy()
    return array.view(array.real.dtype)


def _lane_weights(weight: Tensor) -> np.ndarray:
    """[K, 2, whole strips]: the factors of a term's own lanes, and of the swapped ones."""
    array = weight.detach().numpy()
    lanes = np.stack([array.real, array.imag], axis=1)
    if weight.is_complex():
        lanes = lanes.repeat(2, axis=2)
        lanes[:, 1, ::2] *= -1
    whole = np.zeros((len(lanes), 2, lanes.shape[2] + -lanes.shape[2] % STRIP), lanes.dtype)
    whole[..., : lanes.shape[2]] = lanes
    return whole


def _run(signal: Tensor, paired: Tensor | None, matrix: Csr, tiles: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The filtered signal [B, N, C], and the sums [K, 2, whole strips] of its terms times ``paired``."""
    out, lanes, cuts = arrays.empty(signal.shape, signal.dtype), _lane_weights(weight), tiles.numpy()
    given, made = _numbers(signal), _numbers(out)
    jobs = len(given) * (len(cuts) - 1) * (lanes.shape[2] // STRIP)
    count = max(1, min(threads.available(), jobs, given.size // _FEWEST_NUMBERS_PER_THREAD))
    rows = int(np.diff(cuts).max())
    size = count * _SLOTS * rows * STRIP * given.itemsize
    scratch = arrays.scratch(size)[:size].numpy().view(given.dtype).reshape(count, _SLOTS, rows, STRIP)
    sums = np.zeros((count, *lanes.shape), given.dtype)
    operator = matrix.starts.numpy(), matrix.columns.numpy(), _numbers(matrix.values), matrix.values.is_complex()
    shared = given, given[:0] if paired is None else _numbers(paired), made, signal.is_complex(), lanes, cuts, *operator
    # The shares are fixed, so the sums come out the same on every run.
    shares = [(jobs * thread // count, jobs * (thread + 1) // count) for thread in range(count)]
    threads.run_together([partial(_filter, *shared, *own) for own in zip(scratch, sums, shares, strict=True)])
    return out, torch.from_numpy(sums.sum(0))


@emitted
def _sweep(operator: list[Value], span: list[Value], slots: list[Value], lanes: list[Value], step: list[Value]) -> None:
    """One order on one graph: the next term replaces the older one, and joins the sum and the weight's gradient."""
    starts, columns, values, is_complex = operator
    first, rows = span
    newer, older, total, paired = slots
    factor, has_pair, complex_signal = step
    zero = total.zeros(STRIP)
    signs = zero.wrap(zero.raw.type([(-1.0, 1.0)[lane % 2] for lane in range(STRIP)]))
    for complex_values in both_ways(is_complex):
        for pairing in both_ways(has_pair):
            for row in each(rows):
                real, imaginary = Variable(zero), Variable(zero)
                for entry in each(starts[first + row + 1], starts[first + row]):
                    neighbour = (newer + (columns[entry] - first) * STRIP).load(STRIP)
                    real.now += neighbour * values[entry * (1 + complex_values)]
                    if complex_values:
                        imaginary.now += neighbour * values[entry * 2 + 1]
                product = real.now + imaginary.now.lanes(_SWAPPED) * signs if complex_values else real.now
                place = row * STRIP
                term = product * factor - (older + place).load(STRIP)
                (older + place).store(term)
                (total + place).store(_weighed(term, (total + place).load(STRIP), lanes, complex_signal))
                if pairing:
                    _pair(term, (paired + place).load(STRIP), lanes)


@emitted
def _begin(rows: Value, slots: list[Value], lanes: list[Value], has_pair: Value, complex_signal: Value) -> None:
    """Order 0, whose term is the signal itself. The term before it is 0."""
    newer, older, total, paired = slots
    for row in each(rows):
        place = row * STRIP
        term = (newer + place).load(STRIP)
        (older + place).store(total.zeros(STRIP))
        (total + place).store(_weighed(term, total.zeros(STRIP), lanes, complex_signal))
        with when(has_pair):
            _pair(term, (paired + place).load(STRIP), lanes)


def _weighed(term: Value, total: Value, lanes: list[Value], complex_signal: Value) -> Value:
    """``total + term * weight``. A real channel skips the swap: even times 0, its neighbour's infinity is NaN."""
    own_weight, swapped_weight, _, _ = lanes
    summed = Variable(total + term * own_weight.load(STRIP))
    with when(complex_signal):
        summed.now += term.lanes(_SWAPPED) * swapped_weight.load(STRIP)
    return summed.now


def _pair(term: Value, pair: Value, lanes: list[Value]) -> None:
    _, _, straight, crossed = lanes
    straight.store(straight.load(STRIP) + term * pair)
    crossed.store(crossed.load(STRIP) + term * pair.lanes(_SWAPPED))


@emitted
def _copy_strips(rows: Value, source: Value, source_step: Value, target: Value, target_step: Value) -> None:
    for row in each(rows):
        (target + row * target_step).store((source + row * source_step).load(STRIP))


@inlined
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    """Rows of up to a strip. A wider target is filled with zeros."""
    like, size = source.dtype.type(0), source.itemsize
    if source.shape[1] == target.shape[1]:
        start, end = pointer_to(like, source.ctypes.data), pointer_to(like, target.ctypes.data)
        _copy_strips(len(source), start, source.strides[0] // size, end, target.strides[0] // size)
        return
    for row in range(len(source)):
        for lane in range(target.shape[1]):
            target[row, lane] = source[row, lane] if lane < source.shape[1] else 0


@compiled
def _filter(
    signal: np.ndarray,
    paired: np.ndarray,
    out: np.ndarray,
    complex_signal: bool,
    weights: np.ndarray,
    cuts: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    is_complex: bool,
    scratch: np.ndarray,
    sums: np.ndarray,
    jobs: tuple[int, int],
) -> None:
    """A job is one strip of one tile of one signal. ``paired`` is empty in the forward pass."""
    like, strips, has_pair = signal.dtype.type(0), weights.shape[2] // STRIP, len(paired) > 0
    operator = (
        pointer_to(np.int64(0), starts.ctypes.data),
        pointer_to(np.int32(0), columns.ctypes.data),
        pointer_to(like, values.ctypes.data),
        is_complex,
    )
    for job in range(*jobs):
        index, tile = divmod(job // strips, len(cuts) - 1)
        first, last = np.int64(cuts[tile]), np.int64(cuts[tile + 1])
        lane, rows = job % strips * STRIP, last - first
        _copy(signal[index, first:last, lane : lane + STRIP], scratch[0, :rows])
        if has_pair:
            _copy(paired[index, first:last, lane : lane + STRIP], scratch[3, :rows])
        for order in range(len(weights)):
            newer = max(order - 1, 0) % 2
            slots = (
                pointer_to(like, scratch[newer].ctypes.data),
                pointer_to(like, scratch[1 - newer].ctypes.data),
                pointer_to(like, scratch[2].ctypes.data),
                pointer_to(like, scratch[3].ctypes.data),
            )
            lanes = (
                pointer_to(like, weights[order, 0, lane:].ctypes.data),
                pointer_to(like, weights[order, 1, lane:].ctypes.data),
                pointer_to(like, sums[order, 0, lane:].ctypes.data),
                pointer_to(like, sums[order, 1, lane:].ctypes.data),
            )
            if order:
                factor = signal.dtype.type(min(order, 2))
                _sweep(operator, (first, rows), slots, lanes, (factor, has_pair, complex_signal))
            else:
                _begin(rows, slots, lanes, has_pair, complex_signal)
        _copy(scratch[2, :rows], out[index, first:last, lane : lane + STRIP])
