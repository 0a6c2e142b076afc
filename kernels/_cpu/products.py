"""The channel products of a block of rows. A complex product is done as three real ones.

With planes (re, im, re + im) of both factors and their products (p, q, r), the result is (p - q) + i (r - p - q).
A real factor is its own single plane.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from lightning_gtl.kernels._cpu import arrays, blas, loops
from lightning_gtl.kernels._cpu.schedule import Worker

# Few enough that a strip's planes stay in a core's own cache, and enough to pay for BLAS's packing of the matrix.
STRIP_ROWS = 96
# The largest matrix that the register kernel takes from BLAS. It is laid out for AVX2 and single precision.
THIN_ENTRIES = 2**15 if torch.backends.cpu.get_cpu_capability() == "AVX2" else 0


class Products:
    """Products of blocks with one matrix [depth, columns], followed by a bias and perhaps the ReLU."""

    def __init__(self, matrix: Tensor, bias: ndarray | None = None, relu: bool = False) -> None:
        given = matrix.resolve_conj().numpy()
        parts = [given.real, given.imag, given.real + given.imag] if matrix.is_complex() else [given]
        self._planes = np.stack(parts, out=arrays.empty((len(parts), *given.shape), given.real.dtype))
        self._gemm, self._relu = blas.gemm_address(self._planes.dtype), relu
        self._thin = self._planes.dtype == np.float32 and given.size <= THIN_ENTRIES
        self._bias = np.zeros((2, 2 * given.shape[1]), self._planes.dtype)
        if bias is not None:
            self._bias[0, : len(bias)] = bias

    def run(
        self, worker: Worker, groups: Sequence[ndarray], outs: Sequence[ndarray], left: ndarray | None = None
    ) -> None:
        """Multiply ``groups``, side by side, into ``outs``, side by side. The bias goes to the first of those.

        With ``left``, also add the planes of left^H groups to the worker's sum "cross".
        """
        count, _, columns = self._planes.shape
        reals = 1 if count == 1 else 2
        rows, width = groups[0].shape
        if left is None:
            left, cross = groups[0][:0], self._planes[:0]
        else:
            cross = worker.total("cross", count, left.shape[1] // reals, len(groups) * width // reals)
        strip = min(rows, STRIP_ROWS)
        planes = worker.room("planes", count, strip, len(groups), width // reals)
        products = worker.room("products", count, strip, len(outs), columns // max(len(outs), 1))
        left_planes = worker.room("left planes", count, strip, 1, left.shape[1] // reals)
        sources, targets = (np.array([array.ctypes.data for array in side], np.intp) for side in (groups, outs))
        mixing = (self._planes, products, self._bias, self._relu, targets)
        loops.multiply(self._gemm, self._thin, rows, sources, planes, *mixing, left, left_planes, cross)


def from_planes(products: ndarray) -> ndarray:
    if len(products) == 1:
        return products[0]
    re, im, both = products
    return (re - im) + 1j * (both - re - im)
