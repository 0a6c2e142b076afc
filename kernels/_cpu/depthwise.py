"""The depthwise filter. A strip of one tile's channels goes through all orders at once, in the cache.

The forward pass is Clenshaw's recurrence, which needs no running sum. The backward pass needs the terms themselves.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from lightning_gtl.kernels._cpu import arrays, threads
from lightning_gtl.kernels._cpu.compiling import compiled, inlined
from lightning_gtl.kernels._cpu.depthwise_loops import MOST_VECTORS, adjoint_step, clenshaw_step, copy_rows
from lightning_gtl.kernels._cpu.loops import clear
from lightning_gtl.kernels._cpu.pointers import Pointer, advanced, pointer_to
from lightning_gtl.kernels._layout import Csr, Layout

_SLOTS = 4  # two terms, x, and the backward pass's sum
_FEWEST_NUMBERS_PER_THREAD = 2**16


def filter_forward(x: Tensor, layout: Layout, weight: Tensor) -> Tensor:
    return _run(x, None, layout.matrix, layout.tiles, weight.detach().numpy())[0]


def filter_backward(grad: Tensor, x: Tensor, layout: Layout, weight: Tensor) -> tuple[Tensor, Tensor]:
    grad_x, sums = _run(x, grad, layout.adjoint, layout.tiles, weight.detach().numpy().conj())
    straight, crossed = sums[..., : weight.shape[1] * (1 + x.is_complex())].swapaxes(0, 1)
    if not x.is_complex():
        return grad_x, torch.from_numpy(straight.copy())
    # conj(x) * term, from the products of x's lanes with the term's, and with those swapped.
    parts = np.stack([straight[:, ::2] + straight[:, 1::2], crossed[:, ::2] - crossed[:, 1::2]], axis=2)
    return grad_x, torch.view_as_complex(torch.from_numpy(parts))


def strip_cuts(numbers: int, size: int) -> np.ndarray:
    """Where the strips of a row of real numbers begin and end, in whole vectors that are shared evenly."""
    vectors = -(-numbers * size // arrays.CACHE_LINE)
    strips = -(-vectors // MOST_VECTORS)
    return np.arange(strips + 1) * vectors // strips * (arrays.CACHE_LINE // size)


def _numbers(tensor: Tensor) -> np.ndarray:
    array = tensor.detach().numpy()
    return array.view(array.real.dtype)


def _lane_weights(weight: np.ndarray, width: int) -> np.ndarray:
    """[K, 2, width]: the factors of a term's own lanes, and of the swapped ones."""
    orders, channels = weight.shape
    lanes = np.zeros((orders, 2, width), weight.real.dtype)
    if weight.dtype.kind != "c":
        lanes[:, 0, :channels] = weight
        return lanes
    real, imaginary = slice(0, 2 * channels, 2), slice(1, 2 * channels, 2)
    lanes[:, 0, real] = lanes[:, 0, imaginary] = weight.real
    lanes[:, 1, real], lanes[:, 1, imaginary] = -weight.imag, weight.imag
    return lanes


def _run(x: Tensor, grad: Tensor | None, matrix: Csr, tiles: Tensor, weight: np.ndarray) -> tuple[Tensor, np.ndarray]:
    """x filtered [B, N, C]; or ``grad`` filtered, and the sums [K, 2, whole vectors] of its terms times x."""
    out, given, cuts = arrays.empty(x.shape, x.dtype), _numbers(x), tiles.numpy()
    strips = strip_cuts(given.shape[2], given.itemsize)
    lanes = _lane_weights(weight, strips[-1])
    jobs = len(given) * (len(cuts) - 1) * (len(strips) - 1)
    count = max(1, min(threads.available(), jobs, given.size // _FEWEST_NUMBERS_PER_THREAD))
    slot = int((cuts[1:] - cuts[:-1]).max()) * int(strips[-1] - strips[-2])
    size = count * _SLOTS * slot * given.itemsize
    scratch = arrays.scratch(size).numpy()[:size].view(given.dtype).reshape(count, _SLOTS, slot)
    sums = np.zeros((count, *lanes.shape), given.dtype)
    signals = given, given[:0] if grad is None else _numbers(grad), _numbers(out)
    operator = matrix.starts.data_ptr(), matrix.columns.data_ptr(), matrix.values.data_ptr()
    kind = x.is_complex() + matrix.values.is_complex()
    # The shares are fixed, so the sums come out the same on every run.
    shares = [(jobs * thread // count, jobs * (thread + 1) // count) for thread in range(count)]
    run = partial(_filter, *signals, lanes, cuts, strips, operator, kind)
    threads.run_together([partial(run, *own) for own in zip(scratch, sums, shares, strict=True)])
    return out, sums.sum(0)


@inlined
def _start(array: np.ndarray) -> Pointer:
    return pointer_to(array.dtype.type(0), array.ctypes.data)


@inlined
def _both_parts(lanes: np.ndarray, order: int, lane: int) -> tuple[Pointer, Pointer]:
    own = advanced(_start(lanes), 2 * order * lanes.shape[2] + lane)
    return own, advanced(own, lanes.shape[2])


@compiled
def _filter(
    x: np.ndarray,
    grad: np.ndarray,
    out: np.ndarray,
    weights: np.ndarray,
    cuts: np.ndarray,
    strips: np.ndarray,
    operator: tuple[int, int, int],
    kind: int,
    scratch: np.ndarray,
    sums: np.ndarray,
    jobs: tuple[int, int],
) -> None:
    """A job is one strip of one tile of one signal. ``grad`` is empty in the forward pass."""
    orders, nodes, numbers = len(weights), x.shape[1], x.shape[2]
    starts, columns = pointer_to(np.int64(0), operator[0]), pointer_to(np.int32(0), operator[1])
    values = pointer_to(x.dtype.type(0), operator[2])
    own_x, total = _start(scratch[2]), _start(scratch[3])
    for job in range(*jobs):
        rest, strip = divmod(job, len(strips) - 1)
        signal, place = divmod(rest, len(cuts) - 1)
        first, rows = np.int64(cuts[place]), np.int64(cuts[place + 1] - cuts[place])
        lane, width = strips[strip], strips[strip + 1] - strips[strip]
        used, at = min(width, numbers - lane), (signal * nodes + first) * numbers + lane
        tile, shape = (advanced(starts, first), columns, values, rows), (width * x.itemsize // arrays.CACHE_LINE, kind)
        newer, older = _start(scratch[0]), _start(scratch[1])
        # The term before the first is 0. So is the padding, lest it hold slow numbers.
        clear(newer, 1, rows * width, 0)
        clear(own_x, rows, width, used)
        copy_rows(rows, used, (advanced(_start(x), at), numbers), (own_x, width))
        if len(grad):
            clear(older, rows, width, used)
            copy_rows(rows, used, (advanced(_start(grad), at), numbers), (older, width))
        for step in range(orders):
            source = advanced(newer, -first * width)
            if len(grad):
                slots, own = (source, older, total, own_x), _both_parts(sums, step, lane)
                adjoint_step(tile, shape, slots, _both_parts(weights, step, lane), own, (min(step, 2.0), step == 0))
            else:
                order = orders - 1 - step
                own = _both_parts(weights, order, lane)
                clenshaw_step(tile, shape, (own_x, source, older), own, (2.0 if order else 1.0, step == 0))
            newer, older = older, newer
        copy_rows(rows, used, (total if len(grad) else newer, width), (advanced(_start(out), at), numbers))
