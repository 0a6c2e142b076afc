"""Moves a batch from one device to another in one copy."""

import copy
from collections import defaultdict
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


def tensors_of(tree: object) -> list[Tensor]:
    found = []

    def note(each: Tensor) -> Tensor:
        found.append(each)
        return each

    map_tensors(note, tree)
    return found


def to_device(tree: Tree, device: torch.device | str) -> Tree:
    """Packs the dense tensors into one buffer, pinned towards a device so that the host does not wait. NumPy stays."""
    device = torch.device(device)
    leaving = {id(each): each for each in tensors_of(tree) if not _lies_on(each, device)}
    if not leaving:
        return tree
    by_source = defaultdict[torch.device, list[Tensor]](list)
    for tensor in leaving.values():
        if tensor.layout == torch.strided:
            by_source[tensor.device].append(tensor)
    moved: dict[int, Tensor] = {}
    for tensors in by_source.values():
        moved |= dict(zip(map(id, tensors), _in_one_copy(tensors, device), strict=True))

    def arrived(each: Tensor) -> Tensor:
        if id(each) in moved:
            return moved[id(each)]
        return each.to(device) if id(each) in leaving else each

    return map_tensors(arrived, tree)


def in_one_storage(tree: Tree) -> Tree:
    """Of dense tensors on the CPU. A worker hands over each storage by a connection of its own, which is slow."""
    parts = iter(_in_one_copy(tensors_of(tree), torch.device("cpu")))
    return map_tensors(lambda _: next(parts), tree)


def _lies_on(tensor: Tensor, device: torch.device) -> bool:
    if tensor.device.type != device.type:
        return False
    if device.type == "cuda" and device.index is None:
        return tensor.device.index == torch.cuda.current_device()
    return None in (device.index, tensor.device.index) or tensor.device.index == device.index


def _in_one_copy(tensors: list[Tensor], device: torch.device) -> list[Tensor]:
    """They are dense, and on one device."""
    places, size = [], 0
    for tensor in tensors:
        places.append(slice(size, size + tensor.nbytes))
        size += tensor.nbytes + -tensor.nbytes % _ALIGNMENT

    def parts(buffer: Tensor) -> list[Tensor]:
        pairs = zip(places, tensors, strict=True)
        return [buffer[place].view(like.dtype).view(like.shape).detach() for place, like in pairs]

    upload, source = device.type not in ("cpu", "meta"), tensors[0].device
    packed = torch.empty(size, dtype=torch.uint8, device=source, pin_memory=upload and source.type == "cpu")
    for part, tensor in zip(parts(packed), tensors, strict=True):
        part.copy_(tensor.detach())
    return parts(packed.to(device, non_blocking=upload))
