"""BLAS's matrix product, called from compiled code. Through Python, products this small would not pay."""

import ctypes
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

from lightning_gtl.kernels._cpu.pointers import Intrinsic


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


def gemm_address(size: int) -> int:
    """torch's own BLAS, which follows its thread count, or else scipy's, for numbers of ``size`` bytes."""
    name = "sgemm" if size == 4 else "dgemm"
    return linked_by_torch(f"{name}_") or get_cython_function_address("scipy.linalg.cython_blas", name)


@intrinsic
def gemm(
    _: object,
    function: types.Integer,
    transpose: types.Boolean,
    sizes: types.UniTuple,
    a: types.Tuple,
    b: types.Tuple,
    keep: types.Boolean,
    c: types.Tuple,
) -> Intrinsic:
    """c = a @ b, or a^T @ b, plus c if ``keep``. ``sizes`` is (c's rows, c's columns, depth).

    A matrix is row-major, and given as a pointer and the distance between its rows.
    """

    def code(_: object, builder: ir.IRBuilder, __: object, arguments: Sequence[ir.Value]) -> None:
        def unpacked(packed: ir.Value) -> list[ir.Value]:
            values = cgutils.unpack_tuple(builder, packed)
            return [value if value.type.is_pointer else builder.trunc(value, cgutils.int32_t) for value in values]

        address, transposed, dimensions, left, right, kept, result = arguments
        (rows, columns, depth), out = unpacked(dimensions), unpacked(result)
        number, letter = out[0].type.pointee, ir.IntType(8)
        # Fortran is column-major, so it computes c^T = b^T a^T. It takes every number by reference.
        fortran = [
            letter(ord("N")),
            builder.select(transposed, letter(ord("T")), letter(ord("N"))),
            *(columns, rows, depth, number(1)),
            *(*unpacked(right), *unpacked(left), builder.uitofp(kept, number), *out),
        ]
        passed = [value if value.type.is_pointer else cgutils.alloca_once_value(builder, value) for value in fortran]
        passed += [cgutils.intp_t(1)] * 2  # the lengths of the two strings
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in passed])
        builder.call(builder.inttoptr(address, kind.as_pointer()), passed)

    return types.void(types.intp, types.boolean, sizes, a, b, types.boolean, c), code
