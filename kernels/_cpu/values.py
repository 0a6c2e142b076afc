"""The gradient of the operator's values: the reference's formula, with no array that has a row for each entry."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from lightning_gtl.kernels._cpu import threads
from lightning_gtl.kernels._cpu.compiling import compiled
from lightning_gtl.kernels._cpu.loops import add_inner_product, recur
from lightning_gtl.kernels._cpu.pointers import advanced, pointer_to
from lightning_gtl.kernels._cpu.schedule import FEWEST_BYTES_PER_THREAD
from lightning_gtl.kernels._cpu.stages import CACHED_BYTES
from lightning_gtl.kernels._layout import Csr, Layout
from lightning_gtl.kernels._reference import gate

Addresses = tuple[int, int, int]
Sizes = tuple[int, int, int, int]  # signals, nodes, real numbers in a row, and in a value


def values_gradient(grad: Tensor, y: Tensor | None, x: Tensor, layout: Layout, weight: Tensor) -> Tensor:
    """Both recurrences run on the narrower side. On the output's, x and the gradient change places."""
    grad, orders, total = gate(grad, y), len(weight), torch.zeros_like(layout.matrix.values)
    on_input = weight.shape[1] <= weight.shape[2]
    narrow, wide, mixing = (x, grad, weight.mH) if on_input else (grad, x, weight)
    rising, falling = (layout.matrix, layout.adjoint) if on_input else (layout.adjoint, layout.matrix)
    terms = [narrow]
    for order in range(1, orders - 1):
        terms.append(torch.empty_like(narrow))
        _sweep(_step, rising, terms[-2], terms[-3] if order > 1 else None, terms[-1], min(order, 2), False)
    later: list[Tensor] = []
    for order in range(orders - 1, 0, -1):
        b = wide @ mixing[order]
        if later:
            _sweep(_step, falling, later[0], later[1] if len(later) > 1 else None, b, 2, True)
        of_columns, of_rows = (terms.pop(), b) if on_input else (b, terms.pop())
        _sweep(_add_products, layout.matrix, of_columns, of_rows, total, min(order, 2))
        later = [b, *later[:1]]
    return total


def _sweep(
    loop: Callable[..., None], matrix: Csr, source: Tensor, other: Tensor | None, out: Tensor, scale: int, *rest: bool
) -> None:
    """Each thread takes a range of nodes, in every signal."""
    signals, nodes, channels = source.shape
    like = np.float32(0) if source.dtype.to_real() == torch.float32 else np.float64(0)
    sizes = (signals, nodes, channels * (1 + source.is_complex()), 1 + matrix.values.is_complex())
    entries = matrix.starts.data_ptr(), matrix.columns.data_ptr(), matrix.values.data_ptr()
    arrays = source.data_ptr(), 0 if other is None else other.data_ptr(), out.data_ptr()
    count = max(1, min(threads.available(), source.nbytes // FEWEST_BYTES_PER_THREAD))
    shares = pairwise(nodes * part // count for part in range(count + 1))
    threads.run_together([partial(loop, like, sizes, entries, arrays, *share, float(scale), *rest) for share in shares])


@compiled
def _step(
    like: np.floating,
    sizes: Sizes,
    entries: Addresses,
    arrays: Addresses,
    first: int,
    end: int,
    scale: float,
    keep: bool,
) -> None:
    """With arrays (source, minus, out), as ``recur``."""
    signals, nodes, width, parts = sizes
    starts, columns = pointer_to(np.int64(0), entries[0]), pointer_to(np.int32(0), entries[1])
    matrix, far = (starts, columns, pointer_to(like, entries[2]), parts, nodes), 4 * nodes * width > CACHED_BYTES
    for signal in range(signals):
        at = (signal * nodes + first) * width
        source, out = advanced(pointer_to(like, arrays[0]), at), advanced(pointer_to(like, arrays[2]), at)
        step = (scale, advanced(pointer_to(like, arrays[1]), at), arrays[1] != 0, keep, False)
        recur(matrix, first, end - first, width, source, step, out, far)


@compiled
def _add_products(
    like: np.floating, sizes: Sizes, entries: Addresses, arrays: Addresses, first: int, end: int, scale: float
) -> None:
    """With arrays (term, b, total), each entry [i, j] of the total gains scale b_i term_j^H."""
    signals, nodes, width, parts = sizes
    starts, columns = pointer_to(np.int64(0), entries[0]), pointer_to(np.int32(0), entries[1])
    for signal in range(signals):
        term = advanced(pointer_to(like, arrays[0]), signal * nodes * width)
        for row in range(first, end):
            own = advanced(pointer_to(like, arrays[1]), (signal * nodes + row) * width)
            for entry in range(starts[row], starts[row + 1]):
                total = advanced(pointer_to(like, arrays[2]), entry * parts)
                add_inner_product(own, advanced(term, columns[entry] * width), width, parts, scale, total)
