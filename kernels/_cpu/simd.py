"""Writes LLVM code on vectors of numbers, which LLVM maps to whatever registers the processor has.

numba's own vectoriser cannot hold a row's running sum in registers while it walks the row's entries. An ``emitted``
function runs once, at compile time, and each operation on a ``Value`` appends an instruction. So Python's own loops
and branches are unrolled, and those that depend on the data are ``each`` and ``when``.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partialmethod

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from lightning_gtl.kernels._cpu.arrays import CACHE_LINE
from lightning_gtl.kernels._cpu.pointers import Intrinsic

INT32 = ir.IntType(32)


class Value:
    """A number, a truth value, a vector, or a pointer to numbers. A number that meets a vector fills all its lanes."""

    def __init__(self, builder: ir.IRBuilder, raw: ir.Value) -> None:
        self.builder, self.raw = builder, raw

    def wrap(self, raw: ir.Value) -> "Value":
        return Value(self.builder, raw)

    def alike(self, other: "Value | float") -> "Value":
        """``other`` in the type of this one."""
        kind = self.raw.type
        if isinstance(other, Value) and other.raw.type == kind:
            return other
        if not isinstance(kind, ir.VectorType):
            return self.wrap(self.builder.fptrunc(other.raw, kind) if isinstance(other, Value) else kind(other))
        number = self.wrap(kind.element(None)).alike(other)
        return self.wrap(self.builder.insert_element(kind(None), number.raw, INT32(0))).lanes([0] * kind.count)

    def _arithmetic(self, name: str, other: "Value | float") -> "Value":
        if isinstance(self.raw.type, ir.IntType):
            return self.wrap(getattr(self.builder, name)(self.raw, self.alike(other).raw))
        # Contraction to FMA only: the other fast-math flags would let NaN vanish.
        return self.wrap(getattr(self.builder, f"f{name}")(self.raw, self.alike(other).raw, flags=["contract"]))

    def _compare(self, relation: str, other: "Value | float") -> "Value":
        compare = self.builder.icmp_signed if isinstance(self.raw.type, ir.IntType) else self.builder.fcmp_ordered
        return self.wrap(compare(relation, self.raw, self.alike(other).raw))

    def __add__(self, other: "Value | int") -> "Value":
        if not self.raw.type.is_pointer:
            return self._arithmetic("add", other)
        return self.wrap(self.builder.gep(self.raw, [other.raw if isinstance(other, Value) else INT32(other)]))

    __sub__, __mul__ = partialmethod(_arithmetic, "sub"), partialmethod(_arithmetic, "mul")
    __rshift__, __and__ = partialmethod(_arithmetic, "ashr"), partialmethod(_arithmetic, "and_")
    __le__, equals = partialmethod(_compare, "<="), partialmethod(_compare, "==")

    def choose(self, if_true: "Value", if_false: "Value") -> "Value":
        return self.wrap(self.builder.select(self.raw, if_true.raw, if_false.raw))

    def opaque(self) -> "Value":
        """The same whole number, with its origin hidden from the optimiser."""
        return self.wrap(
            self.builder.asm(ir.FunctionType(self.raw.type, [self.raw.type]), "", "=r,0", [self.raw], False)
        )

    def lanes(self, order: Iterable[int], following: "Value | None" = None) -> "Value":
        """A vector of these lanes, counting on into ``following``."""
        chosen = list(order)
        mask = ir.VectorType(INT32, len(chosen))(chosen)
        return self.wrap(self.builder.shuffle_vector(self.raw, (following or self).raw, mask))

    def __getitem__(self, offset: "Value | int") -> "Value":
        number = self.builder.load((self + offset).raw)
        return self.wrap(self.builder.sext(number, cgutils.intp_t) if number.type == INT32 else number)

    @property
    def item_bytes(self) -> int:
        return 4 if self.raw.type.pointee == ir.FloatType() else 8

    def zeros(self, lanes: int) -> "Value":
        """A vector of the numbers that this points to."""
        return self.wrap(ir.VectorType(self.raw.type.pointee, lanes)(None))

    def load(self, lanes: int) -> "Value":
        kind = self.zeros(lanes).raw.type.as_pointer()
        return self.wrap(self.builder.load(self.builder.bitcast(self.raw, kind), align=self.item_bytes))

    def store(self, vector: "Value") -> None:
        self.builder.store(vector.raw, self.builder.bitcast(self.raw, vector.raw.type.as_pointer()), self.item_bytes)

    def prefetch(self, size: int = 1) -> None:
        """Ask for ``size`` bytes, at this pointer or address, to be brought to the outer cache."""
        cast = self.builder.bitcast if self.raw.type.is_pointer else self.builder.inttoptr
        start = self.wrap(cast(self.raw, cgutils.voidptr_t))
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT32, INT32, INT32])
        function = cgutils.get_or_insert_function(self.builder.module, kind, "llvm.prefetch.p0")
        for line in range(0, size, CACHE_LINE):
            self.builder.call(function, [(start + line).raw, INT32(0), INT32(1), INT32(1)])


class Variable:
    """A value that loops and branches can change."""

    def __init__(self, first: Value) -> None:
        self._builder, self._place = first.builder, cgutils.alloca_once_value(first.builder, first.raw)

    @property
    def now(self) -> Value:
        return Value(self._builder, self._builder.load(self._place))

    @now.setter
    def now(self, value: Value) -> None:
        self._builder.store(value.raw, self._place)


def each(stop: Value, start: Value | int = 0, step: int = 1) -> Iterator[Value]:
    """A loop at run time. The optimiser leaves it rolled, which keeps compiling quick."""
    with cgutils.for_range_slice(stop.builder, stop.alike(start).raw, stop.raw, stop.alike(step).raw) as (index, _):
        yield stop.wrap(index)
        latch = stop.builder.block
    module = stop.builder.module
    rolled = module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.disable")])
    # LLVM wants a loop's node to begin with itself.
    node = ir.MDValue(module, [], str(len(module.metadata)))
    node.operands = (node, rolled)
    latch.terminator.set_metadata("llvm.loop", node)


def when(condition: Value) -> AbstractContextManager[object]:
    return condition.builder.if_then(condition.raw)


def both_ways(condition: Value) -> Iterator[bool]:
    """Emits the loop's body twice: for when the condition holds, and for when it does not."""
    with condition.builder.if_else(condition.raw) as branches:
        for holds, branch in zip((True, False), branches, strict=True):
            with branch:
                yield holds


def emitted(function: Callable[..., None]) -> Callable[..., None]:
    """For numba code to call. Arguments arrive as ``Value``, and tuples as lists of them."""

    def wrapped(builder: ir.IRBuilder, raw: ir.Value) -> Value | Sequence[object]:
        if isinstance(raw.type, ir.Aggregate):
            return [wrapped(builder, part) for part in cgutils.unpack_tuple(builder, raw)]
        return Value(builder, raw)

    def typed(_: object, *given: types.Type) -> Intrinsic:
        signature = types.void(types.StarArgTuple.from_types([types.unliteral(kind) for kind in given]))
        return signature, lambda _, builder, __, packed: function(
            *(wrapped(builder, raw) for raw in cgutils.unpack_tuple(builder, packed[0]))
        )

    return intrinsic(typed)
