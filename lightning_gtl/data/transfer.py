"""Moves a batch between the host and a device in one copy."""

import copy
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_map  # noqa: PLC2701 (it has no public name yet)

Tree = TypeVar("Tree")
# What a device's own allocator gives, and its kernels may assume.
_ALIGNMENT = 256


def map_tensors(function: Callable[[Tensor], Tensor], tree: Tree) -> Tree:
    """A copy of any nest of dataclasses, tuples, lists, dicts and operators, with ``function`` of each tensor."""

    def leaf(value: object) -> object:
        if is_dataclass(value) and not isinstance(value, type):
            value = copy.copy(value)
            for name in list(getattr(value, "__dict__", ())) or [field.name for field in fields(value)]:
                object.__setattr__(value, name, map_tensors(function, getattr(value, name)))
        return function(value) if isinstance(value, Tensor) else value

    return tree_map(leaf, tree)


def to_device(tree: Tree, device: torch.device | str) -> Tree:
    """Packs the dense tensors into one buffer, pinned towards a device so that the host does not wait. NumPy stays."""
    device, leaving = torch.device(device), dict[int, Tensor]()

    def note(each: Tensor) -> Tensor:
        stays = each.device.type == device.type or each.layout != torch.strided
        return each if stays else leaving.setdefault(id(each), each)

    map_tensors(note, tree)
    if not leaving:
        return tree
    places, size = {}, 0
    for key, tensor in leaving.items():
        places[key] = slice(size, size + tensor.nbytes)
        size += tensor.nbytes + -tensor.nbytes % _ALIGNMENT

    def part(buffer: Tensor, like: Tensor) -> Tensor:
        return buffer[places[id(like)]].view(like.dtype).view(like.shape).detach()

    upload, source = device.type not in ("cpu", "meta"), next(iter(leaving.values())).device
    packed = torch.empty(size, dtype=torch.uint8, device=source, pin_memory=upload and source.type == "cpu")
    for tensor in leaving.values():
        part(packed, tensor).copy_(tensor.detach())
    packed = packed.to(device, non_blocking=upload)
    return map_tensors(lambda each: part(packed, each) if id(each) in leaving else each.to(device), tree)
