"""Memory that both numba and torch can see: complex tensors as rows of real numbers, and scratch space."""

import math

import numpy as np
import torch
from torch import Tensor

CACHE_LINE = 64


def real_rows(tensor: Tensor) -> np.ndarray:
    """A contiguous [N, C] tensor as a real array on the same memory: [N, 2 C] if the tensor is complex."""
    array = tensor.numpy()
    return array.view(array.real.dtype)


def as_tensor(rows: np.ndarray, is_complex: bool) -> Tensor:
    """The inverse of ``real_rows``."""
    return torch.from_numpy(rows.view(np.result_type(rows.dtype, np.complex64)) if is_complex else rows)


def empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Uninitialised and aligned. From numpy, which unlike torch asks Linux for huge pages: far fewer page faults."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.empty(size + CACHE_LINE, np.uint8)
    skip = -raw.ctypes.data % CACHE_LINE
    return raw[skip : skip + size].view(dtype).reshape(shape)


def empty_rows(rows: int, channels: int, like: Tensor) -> np.ndarray:
    """The ``real_rows`` of a new [rows, channels] tensor."""
    return empty((rows, channels * (2 if like.is_complex() else 1)), like.numpy().real.dtype)
