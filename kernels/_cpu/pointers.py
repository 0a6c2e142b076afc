"""Raw pointers for numba code. Unlike a slice, a pointer costs no reference counting."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

Fields = TypeVar("Fields")
Intrinsic = tuple[Signature, Callable[[BaseContext, ir.IRBuilder, Signature, Sequence[ir.Value]], ir.Value | None]]


class Pointer(Protocol):
    """To real numbers."""

    def __getitem__(self, offset: int) -> float: ...
    def __setitem__(self, offset: int, number: float) -> None: ...


class Indices(Protocol):
    """A pointer to whole numbers."""

    def __getitem__(self, offset: int) -> int: ...
    def __setitem__(self, offset: int, number: int) -> None: ...


@intrinsic
def pointer_to(_: object, like: types.Number | types.CPointer, address: types.Integer) -> Intrinsic:
    """To numbers of the kind that ``like`` is, or points to."""
    kind = like if isinstance(like, types.CPointer) else types.CPointer(like)
    return kind(like, types.intp), lambda context, builder, _, given: builder.inttoptr(
        given[1], context.get_value_type(kind)
    )


@intrinsic
def address_of(_: object, pointer: types.CPointer) -> Intrinsic:
    return types.intp(pointer), lambda _, builder, __, given: builder.ptrtoint(given[0], cgutils.intp_t)


@intrinsic
def advanced(_: object, pointer: types.CPointer, offset: types.Integer) -> Intrinsic:
    return pointer(pointer, types.intp), lambda _, builder, __, given: builder.gep(given[0], [given[1]])


def reader(kind: type[Fields]) -> Callable[[np.ndarray], Fields]:
    """Sees an int64 array as a record with the fields of ``kind``. numba takes 30 us to recognise a named tuple."""
    record = from_dtype(np.dtype([(name, np.int64) for name in kind.__annotations__], align=True))

    @intrinsic
    def read(_: object, array: types.Array) -> Intrinsic:
        return record(array), lambda context, builder, _, given: builder.bitcast(
            context.make_array(array)(context, builder, given[0]).data, context.get_value_type(record)
        )

    return read
