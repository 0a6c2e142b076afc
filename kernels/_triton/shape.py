"""A call's sizes, and its features as the kernels need them: rows of whole 16-byte groups."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad


class Shape(NamedTuple):
    """Widths count real numbers, and quads the groups of four that hold them."""

    signals: int
    nodes: int
    orders: int
    in_width: int
    out_width: int
    out_quads: int
    is_complex: int

    @property
    def in_quads(self) -> int:
        return (self.in_width + 3) // 4

    def transposed(self) -> "Shape":
        """Of the layer from the outputs back to the inputs."""
        return self._replace(in_width=self.out_width, out_width=self.in_width, out_quads=self.in_quads)

    def of_product(self) -> "Shape":
        """Of the layer of one order whose inputs are all the input's terms, side by side."""
        return self._replace(orders=1, in_width=self.orders * 4 * self.in_quads)

    def recurs_on_input(self, needs_x: bool = False) -> bool:
        """Whether the input is enough narrower. Its gradient would take a second recurrence on that side."""
        return self.orders > 1 and self.in_quads < self.out_quads and (1 + needs_x) * self.in_quads <= self.out_quads


class Filtering(NamedTuple):
    """A pass of the depthwise filter on aligned tensors: ``source`` [B, N, C] is filtered into ``out``."""

    source: Tensor  # x, or backward the output's gradient
    weight: Tensor
    out: Tensor
    relu: bool  # applied to ``out``, or backward undone with ``y``
    bias: Tensor | None = None
    y: Tensor | None = None
    paired: Tensor | None = None  # backward, x: the terms times its conjugate add up to the weight's gradient

    @property
    def backward(self) -> bool:
        return self.paired is not None

    @property
    def signals(self) -> int:
        return self.out.shape[0]

    @property
    def nodes(self) -> int:
        return self.out.shape[1]

    @property
    def orders(self) -> int:
        return self.weight.shape[0]

    @property
    def quads(self) -> int:
        return (self.out.shape[2] << self.out.is_complex()) // 4

    def arguments(self) -> tuple[Tensor | int, ...]:
        """As the filter's kernels take them. An absent tensor is never read, so ``source`` stands in for it."""
        given = (self.source, self.y, self.paired, self.weight, self.bias, self.out)
        tensors = (self.source if each is None else each for each in given)
        return *tensors, int(self.bias is not None), int(self.relu), self.orders, self.quads, int(self.out.is_complex())


def shape_of(x: Tensor, weight: Tensor) -> Shape:
    (orders, inputs, outputs), nodes, is_complex = weight.shape, x.shape[-2], int(x.is_complex())
    signals = x.numel() // (nodes * inputs)
    inputs, outputs = inputs << is_complex, outputs << is_complex
    return Shape(signals, nodes, orders, inputs, outputs, (outputs + 3) // 4, is_complex)


def aligned(features: Tensor, width: int) -> Tensor:
    """Copies only if it has to."""
    if width % 4:
        return pad(features, (0, -width % 4 >> features.is_complex()))
    return features.clone() if features.data_ptr() % 16 else features


def trimmed(features: Tensor, width: int) -> Tensor:
    """The inverse of ``aligned``."""
    if width % 4:
        return features[..., : width >> features.is_complex()].clone(memory_format=torch.contiguous_format)
    return features
