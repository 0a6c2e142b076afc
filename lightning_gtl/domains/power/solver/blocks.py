"""LDL^T of a symmetric matrix of 4 by 4 blocks on a ``System``'s pattern.

``pivot[k]`` is node k's diagonal block, and ``link[e]`` the block at (neighbour e, its owner).
"""

import numpy as np

from lightning_gtl.domains.power.solver.jit import lean
from lightning_gtl.domains.power.solver.system import System

Four = tuple[float, float, float, float]


@lean
def _row(blocks: np.ndarray, block: int, i: int) -> Four:
    return blocks[block, i, 0], blocks[block, i, 1], blocks[block, i, 2], blocks[block, i, 3]


@lean
def _column(blocks: np.ndarray, block: int, j: int) -> Four:
    return blocks[block, 0, j], blocks[block, 1, j], blocks[block, 2, j], blocks[block, 3, j]


@lean
def _rows(blocks: np.ndarray, block: int) -> tuple[Four, Four, Four, Four]:
    return _row(blocks, block, 0), _row(blocks, block, 1), _row(blocks, block, 2), _row(blocks, block, 3)


@lean
def _columns(blocks: np.ndarray, block: int) -> tuple[Four, Four, Four, Four]:
    return _column(blocks, block, 0), _column(blocks, block, 1), _column(blocks, block, 2), _column(blocks, block, 3)


@lean
def _dot(a: Four, b: Four) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]


@lean
def _times(matrix: tuple[Four, Four, Four, Four], vector: Four) -> Four:
    return _dot(matrix[0], vector), _dot(matrix[1], vector), _dot(matrix[2], vector), _dot(matrix[3], vector)


@lean
def _store(blocks: np.ndarray, block: int, i: int, values: Four) -> None:
    blocks[block, i, 0], blocks[block, i, 1], blocks[block, i, 2], blocks[block, i, 3] = values


@lean
def _subtract(blocks: np.ndarray, block: int, i: int, values: Four) -> None:
    old = _row(blocks, block, i)
    _store(blocks, block, i, (old[0] - values[0], old[1] - values[1], old[2] - values[2], old[3] - values[3]))


@lean
def _inverse(matrix: tuple[Four, Four, Four, Four]) -> tuple[Four, Four, Four, Four]:
    """Of a symmetric block, by cofactors, which need no pivoting and do not mind the scaling of its rows."""
    (a, b, c, d), (_, e, f, g), (_, _, h, i), (_, _, _, j) = matrix
    s0, s1, s2, s3, s4, s5 = a * e - b * b, a * f - b * c, a * g - b * d, b * f - e * c, b * g - e * d, c * g - f * d
    c5, c4, c3, c2, c1 = h * j - i * i, f * j - g * i, f * i - g * h, c * j - d * i, c * i - d * h
    scale = 1 / (s0 * c5 - s1 * c4 + s2 * c3 + s3 * c2 - s4 * c1 + s5 * s5)
    x00, x01 = (e * c5 - f * c4 + g * c3) * scale, (c * c4 - b * c5 - d * c3) * scale
    x02, x03 = (g * s5 - i * s4 + j * s3) * scale, (h * s4 - f * s5 - i * s3) * scale
    x11, x12 = (a * c5 - c * c2 + d * c1) * scale, (i * s2 - d * s5 - j * s1) * scale
    x13, x22 = (c * s5 - h * s2 + i * s1) * scale, (d * s4 - g * s2 + j * s0) * scale
    x23, x33 = (g * s1 - d * s3 - i * s0) * scale, (c * s3 - f * s1 + h * s0) * scale
    return (x00, x01, x02, x03), (x01, x11, x12, x13), (x02, x12, x22, x23), (x03, x13, x23, x33)


@lean
def log_determinant(blocks: np.ndarray) -> float:
    """Of the size of the product of symmetric blocks."""
    total = 0.0
    for block in range(len(blocks)):
        (a, b, c, d), (_, e, f, g), (_, _, h, i), (_, _, _, j) = _rows(blocks, block)
        value = (
            (a * e - b * b) * (h * j - i * i) - (a * f - b * c) * (f * j - g * i) + (a * g - b * d) * (f * i - g * h)
        )
        value += (b * f - e * c) * (c * j - d * i) - (b * g - e * d) * (c * i - d * h) + (c * g - f * d) ** 2
        total += np.log(abs(value))
    return total


@lean
def find_link(start: np.ndarray, neighbour: np.ndarray, owner: int, other: int) -> int:
    """The link from ``owner`` to ``other``; -1 if ``other`` owns it."""
    for link in range(start[owner], start[owner + 1]):
        if neighbour[link] == other:
            return link
    return -1


@lean
def link_between(start: np.ndarray, neighbour: np.ndarray, near: int, far: int) -> tuple[int, int]:
    """The link, and which of (near, far) owns it."""
    link = find_link(start, neighbour, near, far)
    return (link, 0) if link >= 0 else (find_link(start, neighbour, far, near), 1)


@lean
def factorise(system: System, pivot: np.ndarray, link: np.ndarray, lower: np.ndarray) -> None:
    """Leave D^-1 in ``pivot`` and L in ``lower``."""
    start, neighbour = system.start, system.neighbour
    for node in system.order:
        inverse = _inverse(_rows(pivot, node))
        for i in range(4):
            _store(pivot, node, i, inverse[i])
        for e in range(start[node], start[node + 1]):
            block = _rows(link, e)
            for i in range(4):
                multiplier = _times(inverse, block[i])
                _store(lower, e, i, multiplier)
                _subtract(pivot, neighbour[e], i, _times(block, multiplier))
            for earlier in range(start[node], e):
                filled, other = find_link(start, neighbour, neighbour[earlier], neighbour[e]), _rows(link, earlier)
                for i in range(4):
                    _subtract(link, filled, i, _times(other, _row(lower, e, i)))


@lean
def substitute(system: System, pivot: np.ndarray, lower: np.ndarray, sides: np.ndarray, first: int, stop: int) -> None:
    """Solve in place for the right-hand sides ``sides[:, first:stop]``, each [nodes, 4]."""
    order, start, neighbour = system.order, system.start, system.neighbour
    for node in order:
        for e in range(start[node], start[node + 1]):
            block = _rows(lower, e)
            for side in range(first, stop):
                _subtract(sides, neighbour[e], side, _times(block, _row(sides, node, side)))
    for node in order[::-1]:
        block = _rows(pivot, node)
        for side in range(first, stop):
            _store(sides, node, side, _times(block, _row(sides, node, side)))
        for e in range(start[node], start[node + 1]):
            block = _columns(lower, e)
            for side in range(first, stop):
                _subtract(sides, node, side, _times(block, _row(sides, neighbour[e], side)))


@lean
def invert_on_pattern(system: System, pivot: np.ndarray, link: np.ndarray, lower: np.ndarray) -> None:
    """Takahashi's recurrence: overwrite ``pivot`` and ``link`` with those blocks of the inverse."""
    start, neighbour = system.start, system.neighbour
    for node in system.order[::-1]:
        for e in range(start[node], start[node + 1]):
            for i in range(4):
                _store(link, e, i, (0.0, 0.0, 0.0, 0.0))
            for f in range(start[node], start[node + 1]):
                if f == e:
                    known = _rows(pivot, neighbour[e])
                elif f < e:
                    known = _rows(link, find_link(start, neighbour, neighbour[f], neighbour[e]))
                else:
                    known = _columns(link, find_link(start, neighbour, neighbour[e], neighbour[f]))
                multipliers = _columns(lower, f)
                for i in range(4):
                    _subtract(link, e, i, _times(multipliers, known[i]))
            found = _columns(link, e)
            for i in range(4):
                _subtract(pivot, node, i, _times(found, _column(lower, e, i)))
