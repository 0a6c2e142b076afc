"""Vectors of numbers for numba code, which LLVM maps to whatever registers the processor has.

numba's own vectoriser cannot hold a row's running sum in registers while it walks the row's entries.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from lightning_gtl.kernels._cpu.arrays import CACHE_LINE

INT32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


@intrinsic
def address(_: Any, array: Any, offset: Any) -> Any:
    """A pointer to the flat element ``offset``. Unlike a slice, it costs no reference counting."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.gep(context.make_array(array)(context, builder, arguments[0]).data, [arguments[1]])

    return types.CPointer(array.dtype)(array, types.intp), emit


@intrinsic
def advanced(_: Any, pointer: Any, offset: Any) -> Any:
    return pointer(pointer, types.intp), lambda _, builder, __, arguments: builder.gep(arguments[0], [arguments[1]])


@intrinsic
def pointer_to(_: Any, like: Any, number: Any) -> Any:
    """The address ``number``, as a pointer to elements like those of the array ``like``."""
    kind = types.CPointer(like.dtype)
    return kind(like, types.intp), lambda context, builder, _, given: builder.inttoptr(
        given[1], context.get_value_type(kind)
    )


@intrinsic(prefer_literal=True)
def zeros(_: Any, pointer: Any, lanes: Any) -> Any:
    """A vector of the pointer's element type. ``lanes`` is a constant."""
    vector = Vector(pointer.dtype, lanes.literal_value)
    return vector(pointer, lanes), lambda context, *_: context.get_constant_null(vector)


@intrinsic
def load(_: Any, like: Any, pointer: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_vector_at(builder, *arguments), align=like.dtype.bitwidth // 8)

    return like(like, pointer, types.intp), emit


@intrinsic
def store(_: Any, vector: Any, pointer: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[0], _vector_at(builder, *arguments), align=vector.dtype.bitwidth // 8)

    return types.void(vector, pointer, types.intp), emit


@intrinsic
def prefetch(_: Any, like: Any, pointer: Any, offset: Any) -> Any:
    """Ask early for what ``load`` would read."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT32, INT32, INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        start = builder.bitcast(_vector_at(builder, *arguments), cgutils.voidptr_t)
        to_read, to_outer_cache, data = INT32(0), INT32(1), INT32(1)
        for line in range(0, like.lanes * like.dtype.bitwidth // 8, CACHE_LINE):
            builder.call(function, [builder.gep(start, [INT32(line)]), to_read, to_outer_cache, data])

    return types.void(like, pointer, types.intp), emit


@intrinsic
def splat(_: Any, like: Any, number: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(context.get_constant_null(like), arguments[1], INT32(0))
        return _shuffle(builder, first, first, [0] * like.lanes)

    return like(like, like.dtype), emit


@intrinsic
def zero_unless_positive(_: Any, test: Any, vector: Any) -> Any:
    """``vector``, with 0 in the lanes where ``test`` <= 0. A NaN passes, as in torch's ReLU."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zero = context.get_constant_null(vector)
        return builder.select(builder.fcmp_ordered("<=", arguments[0], zero), zero, arguments[1])

    return vector(test, vector), emit


@intrinsic
def interleave(_: Any, even: Any, odd: Any) -> Any:
    order = [lane + half for lane in range(even.lanes) for half in (0, even.lanes)]
    return Vector(even.dtype, len(order))(even, odd), lambda _, builder, __, two: _shuffle(
        builder, two[0], two[1], order
    )


@intrinsic
def deinterleave(_: Any, vector: Any) -> Any:
    halves = types.UniTuple(Vector(vector.dtype, vector.lanes // 2), 2)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        both = [_shuffle(builder, arguments[0], arguments[0], list(range(lane, vector.lanes, 2))) for lane in (0, 1)]
        return context.make_tuple(builder, halves, both)

    return halves(vector), emit


@intrinsic
def times_i(_: Any, vector: Any) -> Any:
    """(re, im) to (-im, re), in every pair of lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        swapped = _shuffle(builder, arguments[0], arguments[0], [lane ^ 1 for lane in range(vector.lanes)])
        return builder.fmul(swapped, ir.Constant(swapped.type, [-1.0, 1.0] * (vector.lanes // 2)), flags=["contract"])

    return vector(vector), emit


def _vector_at(builder: Any, like: Any, pointer: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [offset]), like.type.as_pointer())


def _shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT32, len(order)), order))


def _define_arithmetic(function: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def lanewise(_: Any, left: Any, right: Any) -> Any:
        # Contraction to FMA only: the other fast-math flags would let NaN vanish.
        return left(left, right), lambda _, builder, __, pair: getattr(builder, instruction)(*pair, flags=["contract"])

    @overload(function)
    def on_vectors(left, right):  # type: ignore[no-untyped-def]  # numba wants the lambda's very signature
        return (lambda left, right: lanewise(left, right)) if isinstance(left, Vector) and left == right else None


_define_arithmetic(operator.add, "fadd")
_define_arithmetic(operator.sub, "fsub")
_define_arithmetic(operator.mul, "fmul")
