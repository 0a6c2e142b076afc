"""The depthwise filter's loops over one strip of one tile: up to ``MOST_VECTORS`` vectors of each row.

Complex numbers stay (real, imaginary) pairs of lanes. Times ``i`` is then a swap of neighbouring lanes and a sign.
"""

from collections.abc import Iterator

from lightning_gtl.kernels._cpu.arrays import CACHE_LINE
from lightning_gtl.kernels._cpu.compiling import HAS_AVX512
from lightning_gtl.kernels._cpu.loops import Values, along_row, swapped, times_i
from lightning_gtl.kernels._cpu.simd import Value, Variable, both_ways, each, emitted, when

# A vector is a cache line. A strip's sums then stay in registers.
MOST_VECTORS = 4 if HAS_AVX512 else 2
# Which of the signal and the operator are complex.
REAL, COMPLEX_SIGNAL, COMPLEX = range(3)


def _cases(vectors: Value, kind: Value) -> Iterator[tuple[int, int]]:
    """Emits the loop's body for each width of a strip, and each kind."""
    for count in range(1, MOST_VECTORS + 1):
        for own in (REAL, COMPLEX_SIGNAL, COMPLEX):
            with when(vectors.equals(count) & kind.equals(own)):
                yield count, own


def _loaded(row: Value, vectors: int) -> list[Value]:
    lanes = CACHE_LINE // row.item_bytes
    return [(row + vector * lanes).load(lanes) for vector in range(vectors)]


def _store(row: Value, vectors: list[Value]) -> None:
    for place, vector in enumerate(vectors):
        (row + place * (CACHE_LINE // row.item_bytes)).store(vector)


def _product(tile: Values, row: Value, source: Value, vectors: int, kind: int) -> list[Value]:
    """A row of L times ``source``, which points to where node 0 would lie."""
    starts, columns, values, _ = tile
    lanes, parts = CACHE_LINE // source.item_bytes, 1 + (kind == COMPLEX)
    # Two sums keep shuffles out of the inner loop.
    sums = [[Variable(source.zeros(lanes)) for _ in range(parts)] for _ in range(vectors)]
    for entry in each(starts[row + 1], starts[row]):
        neighbour = _loaded(source + columns[entry] * (vectors * lanes), vectors)
        for vector, own in zip(neighbour, sums, strict=True):
            for part, total in enumerate(own):
                total.now += vector * values[entry * parts + part]
    return [own[0].now + times_i(own[1].now) if kind == COMPLEX else own[0].now for own in sums]


def _weighed(total: Value, term: Value, factors: tuple[Value, Value], kind: int) -> Value:
    """``total + term * weight``. A real channel skips the swap: even times 0, its neighbour's infinity is NaN."""
    total += term * factors[0]
    return total if kind == REAL else total + swapped(term) * factors[1]


@emitted
def clenshaw_step(tile: Values, shape: Values, slots: Values, weights: Values, step: Values) -> None:
    """older = weight signal + scale L newer - older. The highest order has only the first part."""
    signal, source, older = slots
    scale, is_highest = step
    for vectors, kind in _cases(*shape):
        factors = list(zip(*(_loaded(part, vectors) for part in weights), strict=True))
        for highest in both_ways(is_highest):
            for row in each(tile[3]):
                place = row * (vectors * CACHE_LINE // signal.item_bytes)
                given = _loaded(signal + place, vectors)
                if highest:
                    rest = [vector.alike(0) for vector in given]
                else:
                    pairs = zip(
                        _product(tile, row, source, vectors, kind), _loaded(older + place, vectors), strict=True
                    )
                    rest = [product * scale - before for product, before in pairs]
                _store(older + place, [_weighed(*own, kind) for own in zip(rest, given, factors, strict=True)])


@emitted
def adjoint_step(tile: Values, shape: Values, slots: Values, weights: Values, sums: Values, step: Values) -> None:
    """older = scale L newer - older, a term that joins the total and the weight's gradient. Order 0 is given.

    ``sums`` gain the term's lanes times those of ``paired``, and times those swapped.
    """
    source, older, total, paired = slots
    scale, is_lowest = step
    for vectors, kind in _cases(*shape):
        factors = list(zip(*(_loaded(part, vectors) for part in weights), strict=True))
        running = [[Variable(vector) for vector in _loaded(part, vectors)] for part in sums[: 1 + (kind != REAL)]]
        for lowest in both_ways(is_lowest):
            for row in each(tile[3]):
                place = row * (vectors * CACHE_LINE // total.item_bytes)
                if lowest:
                    term = _loaded(older + place, vectors)
                    before = [vector.alike(0) for vector in term]
                else:
                    pairs = zip(
                        _product(tile, row, source, vectors, kind), _loaded(older + place, vectors), strict=True
                    )
                    term = [product * scale - earlier for product, earlier in pairs]
                    _store(older + place, term)
                    before = _loaded(total + place, vectors)
                _store(total + place, [_weighed(*own, kind) for own in zip(before, term, factors, strict=True)])
                for vector, pair in enumerate(_loaded(paired + place, vectors)):
                    running[0][vector].now += term[vector] * pair
                    if kind != REAL:
                        running[1][vector].now += swapped(term[vector]) * pair
        for part, own in zip(sums, running, strict=False):
            _store(part, [vector.now for vector in own])


@emitted
def copy_rows(rows: Value, width: Value, source: Values, target: Values) -> None:
    """Each is a pointer and the distance between its rows."""
    for row in each(rows):
        for at, lanes in along_row(width, 1, 16):
            (target[0] + (row * target[1] + at)).store((source[0] + (row * source[1] + at)).load(lanes))
