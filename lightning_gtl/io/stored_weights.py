"""A network from a file's description and weights, neither of which is trusted."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from lightning_gtl.errors import InputError, listing

Network = TypeVar("Network", bound=nn.Module)
# For what a network keeps and does not store, such as a table of positions.
_SPARE_VALUES, _SPARE_TENSORS = 2**24, 1000
# A disk's sector of float32.
_SECTOR = 128
_FEWEST_TELLING = 4
_BY_SHAPE = (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn)


class _Allowance(TorchFunctionMode):
    """Stops a constructor before it allocates more than the stored weights can explain.

    Building on the meta device would not stop a million layers, and users' own modules need not support it.
    """

    def __init__(self, weights: Collection[Tensor]) -> None:
        super().__init__()
        self.values = 2 * sum(each.numel() for each in weights) + _SPARE_VALUES
        self.tensors = 4 * len(weights) + _SPARE_TENSORS

    def __torch_function__(
        self, func: Callable[..., object], types: object, args: Sequence[Any] = (), kwargs: dict | None = None
    ) -> object:
        kwargs = kwargs or {}
        if func in _BY_SHAPE or func is torch.full:
            shape = kwargs.get("size", args[0] if args and isinstance(args[0], Sequence) else args)
            self.values -= math.prod(map(int, shape))
            self.tensors -= 1
            if min(self.values, self.tensors) < 0:
                raise InputError("it is damaged: it describes a far larger network than its weights fill")
        return func(*args, **kwargs)


def restored(build: Callable[[], Network], weights: Mapping[str, Tensor], *, checksummed: bool = True) -> Network:
    """``build()`` with these ``weights``. Each shape that it asks for is checked before it is allocated.

    Args:
        checksummed: If not, a stretch of zeros among the weights counts as damage, as a whole tensor of them does.
    """
    with _Allowance(list(weights.values())):
        network = build()
    fresh = network.state_dict()
    if differing := sorted(fresh.keys() ^ weights.keys()):
        raise InputError(f"it is damaged: its description and its weights disagree on {listing(differing, 3)}")
    for name, initial in fresh.items():
        if nn.parameter.is_lazy(initial):
            continue
        stored = weights[name]
        if stored.shape != initial.shape or stored.is_floating_point() != initial.is_floating_point():
            found, wanted = (f"{each.dtype} {list(each.shape)}" for each in (stored, initial))
            raise InputError(f"it is damaged: {name} is {found}, and by its description {wanted}")
        if _zeroed(name, weights, fresh, checksummed):
            raise InputError(f"it is damaged: {name} has been zeroed")
    network.load_state_dict(weights)
    return network


def has_blank_sector(zero: Tensor) -> bool:
    """Whether a mask of zeros has a run as long as a disk or a download loses."""
    ends = torch.cat([torch.tensor([-1]), (~zero.cpu().flatten()).nonzero()[:, 0], torch.tensor([zero.numel()])])
    return bool(ends.diff().max() > _SECTOR)


def _zeroed(name: str, weights: Mapping[str, Tensor], fresh: Mapping[str, Tensor], checksummed: bool) -> bool:
    """Training leaves no zeros where there were none, and moves a layer's weight when it moves its bias."""
    stored, initial = weights[name].cpu(), fresh[name].cpu()
    if stored.numel() < _FEWEST_TELLING or not stored.is_floating_point() or stored.layout != torch.strided:
        return False
    if stored.any():
        return not checksummed and has_blank_sector((stored == 0) & (initial != 0))
    bias = weights.get(name.removesuffix("weight") + "bias")
    return bool(initial.any()) or (not checksummed and bias is not None and bool(bias.any()))
