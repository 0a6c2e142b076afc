"""Pinned memory, as a mark on a CPU storage, which its views therefore share."""

import functools

import torch


def is_pinned(tensor, device=None):
    return tensor.is_cpu and getattr(tensor.untyped_storage(), "stands_pinned", False)


def _marked(tensor):
    if not tensor.is_cpu:
        raise RuntimeError(f"cannot pin a tensor on {tensor.device}: only CPU tensors can be pinned")
    tensor.untyped_storage().stands_pinned = True
    return tensor


def _pinning(factory):
    @functools.wraps(factory)
    def make(*arguments, pin_memory=False, **options):
        made = factory(*arguments, **options)
        return _marked(made) if pin_memory else made

    return make


def register():
    torch.Tensor.is_pinned = is_pinned
    torch.Tensor.pin_memory = lambda tensor, device=None: tensor if is_pinned(tensor) else _marked(tensor.clone())
    for name in ("empty", "empty_like", "zeros", "tensor"):
        setattr(torch, name, _pinning(getattr(torch, name)))
