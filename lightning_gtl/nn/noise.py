"""Noise that depends on a graph's seed and a place in it, and so not on the batch, the rank or the device."""

import torch
from torch import Tensor

# SplitMix64's constants, as signed integers.
_STEP, _FIRST, _SECOND = (value - 2**64 for value in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


def _shifted(bits: Tensor, by: int) -> Tensor:
    return (bits >> by) & (2 ** (64 - by) - 1)


def seeded_normal(seeds: Tensor, places: Tensor, channels: int) -> Tensor:
    """Standard normals [G, ..., channels] for ``seeds`` [G] and whole-number ``places`` [G or 1, ...]."""
    # Wrapping integer products are undefined in compiled C++, so the compiler gets an op that it cannot look into.
    return (_opaque_normal if torch.compiler.is_compiling() else _normal)(seeds, places, channels)


def _normal(seeds: Tensor, places: Tensor, channels: int) -> Tensor:
    counter = places[..., None] * channels + torch.arange(channels, device=places.device)
    bits = seeds.view(-1, *[1] * (counter.dim() - 1)) + counter * _STEP
    bits = (bits ^ _shifted(bits, 30)) * _FIRST
    bits = (bits ^ _shifted(bits, 27)) * _SECOND
    return torch.special.ndtri((_shifted(bits, 41) + 0.5) / 2**23)


_opaque_normal = torch.library.custom_op("lightning_gtl::seeded_normal", _normal, mutates_args=())
_opaque_normal.register_fake(_normal)
