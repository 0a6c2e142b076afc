"""Memory for results and for scratch space."""

import math
import threading

import numpy as np
import torch
from torch import Tensor

CACHE_LINE = 64
HUGE_BYTES = 2**22  # from here on numpy, unlike torch, asks Linux for huge pages: far fewer page faults
KEPT_BYTES = 2**22

_CPU, _thread = torch.device("cpu"), threading.local()


def empty(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """Uninitialised and aligned."""
    size = math.prod(shape) * dtype.itemsize
    if size < HUGE_BYTES:
        return torch.empty(*shape, dtype=dtype, device=_CPU)
    raw = np.empty(size + CACHE_LINE, np.uint8)
    skip = -raw.ctypes.data % CACHE_LINE
    return torch.from_numpy(raw[skip : skip + size].view(str(dtype).removeprefix("torch.")).reshape(shape))


def scratch(size: int) -> Tensor:
    """Bytes for one pass. Each thread keeps a small area, since fresh pages would cost more than a small graph."""
    if size > KEPT_BYTES:
        return empty((size,), torch.uint8)
    if not hasattr(_thread, "kept"):
        _thread.kept = torch.empty(KEPT_BYTES, dtype=torch.uint8, device=_CPU)
    return _thread.kept
