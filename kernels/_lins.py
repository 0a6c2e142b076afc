"""A real layer's weights as PyG holds them: one linear module for each order."""

# ruff: noqa: SLF001 (torch has no public way to list a module's hooks)

import warnings
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin

from lightning_gtl.kernels._passes import without_autocast

# PyG calls this many of its linear modules, and only ``forward`` of the others.
_CALLED = 2


class Lins(nn.ModuleList):
    """The kernels read the weights and call no module, so they serve only while that makes no difference."""

    @classmethod
    def of(cls, in_channels: int, out_channels: int, orders: int) -> "Lins":
        if in_channels == -1:
            return cls(nn.LazyLinear(out_channels, bias=False) for _ in range(orders))
        return cls(nn.Linear(in_channels, out_channels, bias=False) for _ in range(orders))

    def reset_parameters(self) -> None:
        for lin in self:
            if not isinstance(lin, nn.Linear):
                getattr(lin, "reset_parameters", lambda: None)()
            elif not isinstance(lin.weight, nn.UninitializedParameter):
                nn.init.xavier_uniform_(lin.weight)

    def materialize(self, in_channels: int) -> None:
        for lin in self:
            if isinstance(lin, nn.LazyLinear) and isinstance(lin.weight, nn.UninitializedParameter):
                with torch.inference_mode(False):
                    lin.weight.materialize((lin.out_features, in_channels))
                    nn.init.xavier_uniform_(lin.weight)

    def stacked(self) -> Tensor | None:
        """[K, in_channels, out_channels], unless a module would do more than multiply by its ``weight``."""
        # A module's attributes are slow to find, and on a small graph that shows.
        lins = cast("list[nn.Linear]", list(self._modules.values()))
        for lin in lins:
            if type(lin).forward is not nn.Linear.forward or "forward" in lin.__dict__:
                return None
            if lin._parameters.get("bias", 0) is not None or _has_hooks(lin):
                return None
        weights = [_weight(lin) for lin in lins]
        with without_autocast(weights[0]):
            return torch.stack(weights).mT

    def mixed(self, terms: list[Tensor]) -> Tensor:
        """The sum of each module's answer to its term."""
        if any(_has_hooks(lin) for lin in list(self)[_CALLED:]):
            warnings.warn(f"as in PyG, no hook runs on lins[{_CALLED}:]: use a parametrisation there", stacklevel=2)
        total = self[0](terms[0])
        for order in range(1, len(self)):
            lin = self[order] if order < _CALLED else self[order].forward
            total = total + lin(terms[order])
        return total


def _weight(lin: nn.Linear) -> Tensor:
    """A parametrised weight is a property, and no parameter."""
    weight = lin._parameters.get("weight")
    return lin.weight if weight is None else weight


def _has_hooks(lin: nn.Module) -> bool:
    if lin._forward_hooks or lin._backward_hooks or lin._backward_pre_hooks:
        return True
    # A lazy module has one hook of its own.
    return bool(lin._forward_pre_hooks) and len(lin._forward_pre_hooks) > isinstance(lin, LazyModuleMixin)
