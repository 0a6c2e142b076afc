"""Loops over rows of real numbers; a complex row is stored re, im, re, im. ``parts`` is 2 for those, and else 1."""

from collections.abc import Iterator, Sequence

from lightning_gtl.kernels._cpu.compiling import HAS_AVX512
from lightning_gtl.kernels._cpu.simd import Value, Variable, both_ways, each, emitted, when

AHEAD = 24  # how many entries early a neighbour's row is asked for
GATHER_BYTES = 512 if HAS_AVX512 else 128  # two sums of this size fill half the registers
BLOCK = 8  # the side of the squares in which a matrix is transposed

Values = Sequence[Value]


def along_row(width: Value, narrowest: int, widest: int = 32) -> Iterator[tuple[Value, int]]:
    """Covers a row with vectors, and gives each one's start and lanes."""
    for at in each(width & -widest, step=widest):
        yield at, widest
    for lanes in (lanes for lanes in (64, 32, 16, 8, 4, 2, 1) if narrowest <= lanes < widest):
        with when((width & lanes).equals(lanes)):
            yield width & -2 * lanes, lanes


def _where_positive(test: Value, vector: Value) -> Value:
    """0 in the other lanes. A NaN passes, as in torch's ReLU."""
    return (test <= 0).choose(vector.alike(0), vector)


def _gathered(entries: Values, source: Value, width: Value, lanes: int, is_complex: bool) -> Value:
    first, last, columns, values, early = entries
    # Two sums keep shuffles out of the inner loop.
    sums = [Variable(source.zeros(lanes)) for _ in range(1 + is_complex)]
    for entry in each(last, first):
        if lanes >= 8:
            with when(early):
                (source + columns[entry + AHEAD] * width).prefetch(lanes * source.item_bytes)
        near = (source + columns[entry] * width).load(lanes)
        for part, total in enumerate(sums):
            total.now += near * values[entry * len(sums) + part]
    return sums[0].now + times_i(sums[1].now) if is_complex else sums[0].now


def swapped(pairs: Value) -> Value:
    return pairs.lanes(lane ^ 1 for lane in range(pairs.raw.type.count))


def times_i(pairs: Value) -> Value:
    return swapped(pairs) * pairs.wrap(pairs.raw.type([-1.0, 1.0] * (pairs.raw.type.count // 2)))


@emitted
def recur(
    matrix: Values, node: Value, rows: Value, width: Value, source: Value, step: Values, out: Value, far: Value
) -> None:
    """out = scale L source - minus + out, as ``step`` says. The pointers are to the row of ``node``.

    After the last node comes the next signal's first. ``far`` says that the source is not in the cache.
    """
    (starts, columns, values, parts, nodes), (scale, minus, subtract, keep, relu) = matrix, step
    entry_count = starts[nodes]
    for is_complex in both_ways(parts.equals(2)):
        current = Variable(node)
        for row in each(rows):
            here = current.now.equals(nodes).choose(node.alike(0), current.now)
            current.now = here + 1
            entries = starts[here], starts[here + 1], columns, values, far & (starts[here + 1] + AHEAD <= entry_count)
            for at, lanes in along_row(width, 1 + is_complex, GATHER_BYTES // out.item_bytes):
                node_zero, place = source + ((row - here) * width + at), row * width + at
                total = Variable(_gathered(entries, node_zero, width, lanes, is_complex) * scale)
                with when(subtract):
                    total.now -= (minus + place).load(lanes)
                with when(keep):
                    total.now += (out + place).load(lanes)
                    total.now = relu.choose(_where_positive(total.now, total.now), total.now)
                (out + place).store(total.now)


@emitted
def add_inner_product(row: Value, other: Value, width: Value, parts: Value, scale: Value, total: Value) -> None:
    """total += scale row other^H. A real total takes the real part."""
    for is_complex in both_ways(parts.equals(2)):
        for at, lanes in along_row(width, 1 + is_complex):
            left, right = (row + at).load(lanes), (other + at).load(lanes)
            for part in range(1 + is_complex):
                products, half = left * (times_i(right) if part else right), lanes
                while half := half // 2:
                    products = products.lanes(range(half)) + products.lanes(range(half, 2 * half))
                (total + part).store((total + part).load(1) + products * scale)


@emitted
def to_planes(source: Value, shape: Values, sign: Value, out: Value, stride: Value, plane: Value) -> None:
    """[rows, channels, parts] into planes: complex numbers as (re, im, re + im), with im times ``sign``."""
    rows, channels, parts = shape
    for is_complex in both_ways(parts.equals(2)):
        for row in each(rows):
            for at, lanes in along_row(channels, 1, 16):
                given = (source + (row * channels + at) * (1 + is_complex)).load(lanes * (1 + is_complex))
                target = out + (row * stride + at)
                if is_complex:
                    re, im = (given.lanes(range(part, 2 * lanes, 2)) for part in (0, 1))
                    _store_planes(re, im * sign, target, plane)
                else:
                    target.store(given)


def _store_planes(re: Value, im: Value, out: Value, plane: Value) -> None:
    for index, vector in enumerate((re, im, re + im)):
        (out + plane * index).store(vector)


@emitted
def adjoint_to_planes(source: Value, shape: Values, out: Value, stride: Value, plane: Value) -> None:
    """``to_planes`` of the conjugate transpose."""
    rows, channels, parts = shape
    for is_complex in both_ways(parts.equals(2)):
        for in_blocks in both_ways((rows.alike(BLOCK) <= rows) & (rows.alike(BLOCK) <= channels)):
            side, count = BLOCK if in_blocks else 1, 1 + is_complex
            for column in _squares(channels, side):
                for row in _squares(rows, side):
                    lines = [(source + ((row + n) * channels + column) * count).load(side * count) for n in range(side)]
                    turned = [
                        _transposed([line.lanes(range(part, side * count, count)) for line in lines])
                        for part in range(count)
                    ]
                    for n in range(side):
                        target = out + ((column + n) * stride + row)
                        if is_complex:
                            _store_planes(turned[0][n], turned[1][n] * -1, target, plane)
                        else:
                            target.store(turned[0][n])


def _squares(length: Value, side: int) -> Iterator[Value]:
    """Where each starts. The last overlaps the one before, if it has to."""
    for start in each(length, step=side):
        yield (start + side <= length).choose(start, length - side)


def _transposed(lines: list[Value]) -> list[Value]:
    """Interleaving the halves of a square as many times as its side has bits transposes it."""
    side, half = len(lines), len(lines) // 2
    mixed = [lane + other for lane in range(side) for other in (0, side)]
    for _ in range(side.bit_length() - 1):
        pairs = zip(lines[:half], lines[half:], strict=True)
        lines = [first.lanes(order, second) for first, second in pairs for order in (mixed[:side], mixed[side:])]
    return lines


@emitted
def from_planes(
    products: Value, stride: Value, plane: Value, shape: Values, bias: Value, relu: Value, out: Value
) -> None:
    """The planes' products (p, q, r) into rows of (p - q) + i (r - p - q), with the bias and the ReLU."""
    rows, channels, parts = shape
    for is_complex in both_ways(parts.equals(2)):
        count = 1 + is_complex
        for row in each(rows):
            for at, lanes in along_row(channels, 1, 16):
                given = products + (row * stride + at)
                total = p = given.load(lanes)
                if is_complex:
                    q, r = (given + plane).load(lanes), (given + plane * 2).load(lanes)
                    total = (p - q).lanes((lane + half for lane in range(lanes) for half in (0, lanes)), r - p - q)
                total += (bias + at * count).load(lanes * count)
                (out + (row * channels + at) * count).store(relu.choose(_where_positive(total, total), total))


@emitted
def gate(grad: Value, y: Value, activation: Value, rows: Value, width: Value, out: Value, totals: Value) -> None:
    """out = grad where y > 0, if there was an activation. Adds its rows to totals[0], by way of totals[1]."""
    for row in each(rows):
        for at, lanes in along_row(width, 1):
            place, share = row * width + at, totals + (width + at)
            gated = Variable((grad + place).load(lanes))
            with when(activation):
                gated.now = _where_positive((y + place).load(lanes), gated.now)
                (out + place).store(gated.now)
            share.store(share.load(lanes) + gated.now)
    add_and_clear(totals, totals + width, width)


def add_and_clear(total: Value, share: Value, length: Value) -> None:
    for at, lanes in along_row(length, 1):
        (total + at).store((total + at).load(lanes) + (share + at).load(lanes))
        (share + at).store(share.zeros(lanes))


move_sum = emitted(add_and_clear)


@emitted
def clear(start: Value, rows: Value, stride: Value, first: Value) -> None:
    """Zero each row from ``first`` on."""
    for row in each(rows):
        for at, lanes in along_row(stride - first, 1):
            (start + (row * stride + first + at)).store(start.zeros(lanes))
