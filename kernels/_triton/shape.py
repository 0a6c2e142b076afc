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
