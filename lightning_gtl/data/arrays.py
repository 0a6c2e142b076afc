"""Arrays as users hand them over: tensors on any device, masked arrays and nested lists."""

import mmap

import numpy as np
import scipy.sparse as sp
import torch

from lightning_gtl.errors import InputError
from lightning_gtl.io.limits import check_limit

MASKS_ARE_NAN = "(a masked value counts as NaN)"


def as_array(values: object, what: str = "an array", gap: float = np.nan) -> np.ndarray:
    """A masked number becomes ``gap``, and a masked text becomes empty."""
    if isinstance(values, torch.Tensor) and values.layout != torch.strided:
        check_limit(f"{what}, made dense,", values.numel(), "cells")
    ragged = InputError(f"{what} is ragged: its rows differ in length. Make them alike, with NaN for a gap in readings")
    try:
        if isinstance(values, torch.Tensor):
            return (values.float() if values.dtype == torch.bfloat16 else values).to_dense().numpy(force=True)
        array = np.asarray(_unmasked(values, gap))
    except (TypeError, ValueError) as error:
        raise ragged if "inhomogeneous" in str(error) else InputError(f"{what} is no array: {error}") from None
    if array.dtype == object and len({len(each) for each in array.flat if isinstance(each, list | np.ndarray)}) > 1:
        raise ragged
    return array


def _unmasked(values: object, gap: float) -> object:
    if isinstance(values, list | tuple):
        nested = any(issubclass(kind, list | tuple | np.ma.MaskedArray) for kind in set(map(type, values)))
        return [_unmasked(each, gap) for each in values] if nested else values
    if not isinstance(values, np.ma.MaskedArray) or not np.ma.is_masked(values):
        return values
    # A gap of -1 would wrap around in an unsigned type.
    data = values.data.astype(np.promote_types(values.dtype, np.int8)) if values.dtype.kind == "u" else values.data
    return np.where(values.mask, values.dtype.type() if values.dtype.kind in "US" else gap, data)


def release(array: np.ndarray) -> None:
    """If it is mapped from a file, drop the pages that were read. They would count towards the process's memory."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    # The pages of a copy-on-write map may hold changes.
    if isinstance(array, np.memmap) and array.mode != "c" and (advise := getattr(array.base, "madvise", None)):
        advise(mmap.MADV_DONTNEED)


def as_matrix(values: object, what: str) -> np.ndarray | sp.sparray:
    """As ``as_array``, but a sparse matrix stays sparse."""
    if isinstance(values, torch.Tensor) and values.layout != torch.strided and values.ndim == values.sparse_dim() == 2:
        entries = values.detach().to_sparse_coo().coalesce()
        return sp.coo_array((as_array(entries.values()), tuple(as_array(entries.indices()))), tuple(values.shape))
    return values if sp.issparse(values) else as_array(values, what)
