"""CUDA's autocast, which casts other operators than the CPU's does. Its lists are read from torch's own header."""

import functools
import re
from pathlib import Path

import torch
from torch._C import DispatchKey, DispatchKeySet, _ExcludeDispatchKeyGuard

from tests.devices.tensors import NAME, OnDevice, mapped, tensors_in

_KEY = "AutocastPrivateUse1"
_libraries = []  # a registration lasts as long as its library


def _operators(policy):
    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text().replace("\\\n", "")
    listed = re.search(rf"#define AT_FORALL_{policy}\(_\)(.*)", header)[1]
    for name, overload in re.findall(r"\s_\((\w+)(?:, (\w+))?\)", listed):
        yield getattr(getattr(torch.ops.aten, name), overload or "default")


def _eligible(value):
    return isinstance(value, OnDevice) and value.is_floating_point() and value.dtype != torch.float64


def _widest(values):
    return functools.reduce(torch.promote_types, [each.dtype for each in tensors_in(values) if _eligible(each)])


_POLICIES = {
    "LOWER_PRECISION_FP": lambda _: torch.get_autocast_dtype(NAME),
    "FP32": lambda _: torch.float32,
    "FP32_SET_OPT_DTYPE": lambda _: torch.float32,
    "PROMOTE": _widest,
}


def _casting(operator, dtype_for, *arguments, **options):
    with _ExcludeDispatchKeyGuard(DispatchKeySet(getattr(DispatchKey, _KEY))):
        given = arguments, options
        arguments, options = mapped(lambda each: each.to(dtype_for(given)) if _eligible(each) else each, given)
        return operator(*arguments, **options)


def register():
    others, listed = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    _libraries.extend([others, listed])
    others.fallback(torch.library.fallthrough_kernel, _KEY)
    for policy, dtype_for in _POLICIES.items():
        for operator in _operators(policy):
            listed.impl(operator, functools.partial(_casting, operator, dtype_for), _KEY)
