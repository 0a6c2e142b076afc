"""BLAS's matrix product, called from compiled code. Through Python, products this small would not pay."""

import ctypes
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic


@cache
def linked_by_torch(symbol: str) -> int | None:
    """The address of a C function in torch or a library that it uses, if there is one to find."""
    for name in ("libtorch_cpu.so", "libtorch_cpu.dylib"):
        try:
            return ctypes.cast(
                ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / name))[symbol], ctypes.c_void_p
            ).value
        except (OSError, AttributeError):
            continue
    return None


def gemm_address(dtype: np.dtype) -> int:
    """torch's own BLAS, which follows its thread count, or else scipy's."""
    name = "sgemm" if dtype == np.float32 else "dgemm"
    return linked_by_torch(f"{name}_") or get_cython_function_address("scipy.linalg.cython_blas", name)


@intrinsic
def gemm(_: Any, function: Any, transpose: Any, sizes: Any, a: Any, b: Any, keep: Any, c: Any) -> Any:
    """c = a @ b, or a^T @ b, plus c if ``keep``. ``sizes`` is (c's rows, c's columns, depth); all are row-major."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, transposed, dimensions, left, right, kept, out = arguments
        number, letter = out.type.pointee, ir.IntType(8)
        rows, columns, depth = (
            builder.trunc(size, cgutils.int32_t) for size in cgutils.unpack_tuple(builder, dimensions)
        )
        # Fortran is column-major, so it computes c^T = b^T a^T. It takes every number by reference.
        fortran = [
            letter(ord("N")),
            builder.select(transposed, letter(ord("T")), letter(ord("N"))),
            *(columns, rows, depth, number(1)),
            *(right, columns, left, builder.select(transposed, rows, depth)),
            *(builder.uitofp(kept, number), out, columns),
        ]
        passed = [value if value.type.is_pointer else cgutils.alloca_once_value(builder, value) for value in fortran]
        passed += [cgutils.intp_t(1)] * 2  # the lengths of the two strings
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in passed])
        builder.call(builder.inttoptr(address, kind.as_pointer()), passed)

    return types.void(types.intp, types.boolean, types.UniTuple(types.intp, 3), a, b, types.boolean, c), emit
