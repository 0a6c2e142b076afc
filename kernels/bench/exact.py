"""The layer's answer from SciPy in double precision, which shares no code with any contender."""

from collections.abc import Iterator

import numpy as np

from lightning_gtl.kernels.bench.graphs import Matrix

_RANK = 8


class ExactLayer:
    """Random inputs, and their answer before any activation. Arrays go in and out in the operator's dtype.

    x and the weight are products of random factors of rank 8. A contender sees dense numbers like any others, but here
    the recurrences run on 8 channels, which makes a million nodes affordable.
    """

    def __init__(self, operator: Matrix, signals: int, orders: int, inputs: int, outputs: int) -> None:
        self._single, self._double = operator.dtype, np.result_type(operator.dtype, np.float64)
        self._operator, self._rng = operator.astype(self._double), np.random.default_rng(0)
        self._orders, self._rows = orders, operator.shape[:1] if signals == 1 else (signals, operator.shape[0])
        self._x_left, self._x_right = self._factor(*self._rows, _RANK), self._factor(_RANK, inputs) / _RANK**0.5
        self._weight_left = self._factor(orders, inputs, _RANK) / (orders * inputs) ** 0.5
        self._weight_right, self._bias = self._factor(_RANK, outputs) / _RANK**0.5, self._factor(outputs)
        self._terms = self._side_by_side(self._operator, self._x_left)

    def inputs(self) -> list[np.ndarray]:
        """x, weight and bias."""
        return self._rounded(self._x_left @ self._x_right, self._weight_left @ self._weight_right, self._bias)

    def output(self) -> np.ndarray:
        y = self._terms @ np.concatenate(self._x_right @ self._weight_left @ self._weight_right)
        y += self._bias
        return self._rounded(y)[0]

    def random_gradient(self) -> np.ndarray:
        return self._normal(*self._rows, len(self._bias))

    def gradients(self, grad: np.ndarray) -> list[np.ndarray]:
        """Of x, weight and bias, given the output's."""
        grad = grad.astype(self._double)
        adjoint_terms = self._side_by_side(self._operator.conj().T, grad @ self._weight_right.conj().T)
        grad_x = adjoint_terms @ np.concatenate(self._weight_left.conj().swapaxes(1, 2))
        terms, grad = (each.reshape(-1, each.shape[-1]) for each in (self._terms, grad))
        grad_weight = self._x_right.conj().T @ (terms.conj().T @ grad).reshape(self._orders, _RANK, -1)
        return self._rounded(grad_x, grad_weight, grad.sum(0))

    def _side_by_side(self, operator: Matrix, signals: np.ndarray) -> np.ndarray:
        """[..., N, K * C]: T_0(L) to T_{K-1}(L) of ``signals`` [..., N, C]."""
        by_node = np.moveaxis(signals, -2, 0)
        terms = _terms(operator, by_node.reshape(len(by_node), -1), self._orders)
        return np.concatenate([np.moveaxis(term.reshape(by_node.shape), 0, -2) for term in terms], axis=-1)

    def _factor(self, *shape: int) -> np.ndarray:
        """Of unit variance."""
        return self._normal(*shape).astype(self._double) / (2**0.5 if self._single.kind == "c" else 1)

    def _normal(self, *shape: int) -> np.ndarray:
        parts = 2 if self._single.kind == "c" else 1
        return self._rng.standard_normal((*shape[:-1], parts * shape[-1]), np.float32).view(self._single)

    def _rounded(self, *arrays: np.ndarray) -> list[np.ndarray]:
        with np.errstate(over="ignore"):
            return [np.ascontiguousarray(array, self._single) for array in arrays]


def exact_filter(operator: Matrix, orders: int, channels: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Random x, weight and output's gradient in complex64. Then the output, and the gradients of x and weight."""
    rng, nodes = np.random.default_rng(0), operator.shape[0]
    given = [
        rng.standard_normal((rows, 2 * channels), np.float32).view(np.complex64) for rows in (nodes, orders, nodes)
    ]
    operator = operator.astype(np.complex128)
    x, weight, grad = (array.astype(np.complex128) for array in given)
    y, grad_x, grad_weight = np.zeros_like(x), np.zeros_like(x), np.zeros_like(weight)
    conjugate = grad.conj()
    for order, term in enumerate(_terms(operator, x, orders)):
        y += term * weight[order]
        grad_weight[order] = np.einsum("nc,nc->c", term, conjugate).conj()
    for order, term in enumerate(_terms(Matrix(operator.conj().T), grad, orders)):
        grad_x += term * weight[order].conj()
    return given, [array.astype(np.complex64) for array in (y, grad_x, grad_weight)]


def _terms(operator: Matrix, signals: np.ndarray, orders: int) -> Iterator[np.ndarray]:
    older = newer = signals
    yield signals
    for order in range(1, orders):
        older, newer = newer, operator @ newer if order == 1 else 2 * (operator @ newer) - older
        yield newer
