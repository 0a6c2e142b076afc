"""Complex matrix products as three real ones, on a block of rows at a time.

With planes (re, im, re + im) of both factors and their products (p, q, r), the result is (p - q) + i (r - p - q).
Real factors have one plane.
"""

import numpy as np
import torch
from torch import Tensor

from lightning_gtl.kernels._cpu import arrays, loops


class Planes:
    """Room for a block of up to ``rows`` rows, each of ``slots`` groups of ``channels`` numbers."""

    def __init__(self, rows: int, slots: int, channels: int, like: Tensor) -> None:
        self.array = arrays.empty((3 if like.is_complex() else 1, rows, slots, channels), like.numpy().real.dtype)
        self._whole = torch.from_numpy(self.array).flatten(2)

    def fill(self, slot: int, source: np.ndarray, conjugate: bool = False) -> None:
        if len(self.array) == 1:
            self.array[0, : len(source), slot] = source
        else:
            loops.split(source, -1.0 if conjugate else 1.0, self.array, slot)

    def first(self, rows: int) -> Tensor:
        """[planes, rows, slots * channels]"""
        return self._whole if rows == self.array.shape[1] else self._whole[:, :rows]


class Mixer:
    """Multiplies blocks by one matrix, whose columns are ``slots`` groups of channels."""

    def __init__(self, matrix: Tensor, rows: int, slots: int = 1) -> None:
        self._matrix = _planes_of(matrix)
        channels = matrix.shape[1] // slots
        dtype = self._matrix.numpy().dtype
        self._room = arrays.empty((len(self._matrix) * rows * slots * channels,), dtype)
        self._groups = (slots, channels)
        self._no_bias = np.zeros(channels * (2 if matrix.is_complex() else 1), dtype)

    def multiply(self, block: Tensor) -> None:
        planes, rows, _ = block.shape
        # Contiguous for any number of rows: torch.bmm leaves BLAS's batched product when its output is not.
        products = self._room[: planes * rows * self._matrix.shape[2]].reshape(planes, rows, -1)
        torch.bmm(block, self._matrix, out=torch.from_numpy(products))
        self._products = products.reshape(planes, rows, *self._groups)

    def write(self, out: np.ndarray, slot: int = 0, bias: np.ndarray | None = None, activation: bool = False) -> None:
        """Store one group of the last product."""
        loops.merge(self._products, slot, self._no_bias if bias is None else bias, activation, out)


class CrossProduct:
    """Sums left^H right over blocks of rows."""

    def __init__(self, rows: int, left_channels: int, right_channels: int, like: Tensor) -> None:
        self._left = Planes(rows, 1, left_channels, like)
        self._sums = like.real.new_zeros(len(self._left.array), left_channels, right_channels)

    def add(self, left: np.ndarray, right: Tensor) -> None:
        self._left.fill(0, left, conjugate=True)
        self._sums.baddbmm_(self._left.first(len(left)).mT, right)

    def total(self) -> Tensor:
        if len(self._sums) == 1:
            return self._sums[0]
        re, im, both = self._sums
        return torch.complex(re - im, both - re - im)


def _planes_of(matrix: Tensor) -> Tensor:
    if not matrix.is_complex():
        return matrix[None].contiguous()
    matrix = matrix.resolve_conj()
    return torch.stack([matrix.real, matrix.imag, matrix.real + matrix.imag])
