"""A complex matrix product as three real ones.

With planes (re, im, re + im) of both factors and their products (p, q, r), the result is (p - q) + i (r - p - q).
A real factor is its own single plane.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lightning_gtl.kernels._cpu import loops
from lightning_gtl.kernels._cpu.schedule import Worker


class Mixer:
    """Multiplies blocks of rows by one matrix, whose columns are ``groups`` equal groups of channels."""

    def __init__(self, matrix: Tensor, groups: int = 1, bias: np.ndarray | None = None, relu: bool = False) -> None:
        matrix = matrix.resolve_conj()
        parts = [matrix.real, matrix.imag, matrix.real + matrix.imag] if matrix.is_complex() else [matrix]
        self._planes, self._relu = torch.stack(parts), relu
        self._channels = matrix.shape[1] // groups
        self._zeros = np.zeros(2 * self._channels, self._planes.numpy().dtype)
        self._bias = self._zeros if bias is None else bias

    def apply(self, worker: Worker, planes: Tensor, outs: Sequence[np.ndarray]) -> None:
        """Write each group of the product to its array in ``outs``. The bias goes to the first."""
        products = worker.room("products", *planes.shape[:2], len(outs), self._channels)
        torch.bmm(planes, self._planes, out=_side_by_side(products))
        for group, out in enumerate(outs):
            loops.merge(products, group, self._zeros if group else self._bias, self._relu, out)


def to_planes(worker: Worker, name: str, groups: Sequence[np.ndarray], is_complex: bool, sign: float = 1.0) -> Tensor:
    """Blocks of rows, side by side, as [planes, rows, columns]. A ``sign`` of -1 conjugates them."""
    rows, width = groups[0].shape
    if not is_complex:
        return _side_by_side(np.stack(groups, axis=1, out=worker.room(name, rows, len(groups), width))[None])
    planes = worker.room(name, 3, rows, len(groups), width // 2)
    for group, source in enumerate(groups):
        loops.split(source, sign, planes, group)
    return _side_by_side(planes)


def add_cross_product(worker: Worker, name: str, left: np.ndarray, right: Tensor) -> None:
    """Add the planes of left^H right to the worker's sum ``name``."""
    conjugate = to_planes(worker, "left", [left], len(right) == 3, sign=-1.0).mT
    if name in worker.sums:
        worker.sums[name].baddbmm_(conjugate, right)
    else:
        worker.sums[name] = torch.bmm(conjugate, right)


def from_planes(products: Tensor) -> Tensor:
    if len(products) == 1:
        return products[0]
    re, im, both = products
    return torch.complex(re - im, both - re - im)


def _side_by_side(planes: np.ndarray) -> Tensor:
    return torch.from_numpy(planes.reshape(*planes.shape[:2], -1))
