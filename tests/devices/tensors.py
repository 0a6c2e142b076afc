"""The stand-in's tensors: each wraps a CPU tensor, and every operator on it passes through ``_run``."""

import functools

import torch
from torch._C import DispatchKey, _SetExcludeDispatchKeyGuard
from torch.utils import backend_registration

from tests.devices import waits
from tests.devices.pinning import is_pinned

NAME = "standin"
_refused_types = set()
_library = None  # a registration lasts as long as its library
aten = torch.ops.aten


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        if values.dtype in _refused_types:
            raise TypeError(f"MPS does not support {values.dtype}, at {waits.source_line()}")
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, device=torch.device(NAME, 0), **layout)
        torch._C._set_conj(tensor, values.is_conj())
        torch._C._set_neg(tensor, values.is_neg())
        tensor.held = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, arguments=(), options=None):
        # torch switches these off on the way here, and lazy conjugates would then be read as plain values.
        with (
            _SetExcludeDispatchKeyGuard(DispatchKey.Conjugate, False),
            _SetExcludeDispatchKeyGuard(DispatchKey.Negative, False),
        ):
            return _run(operator, *arguments, **options or {})

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, other):
        torch.Tensor.data.__set__(self, other)
        self.held = other.held

    def tolist(self):
        waits.note("tolist")
        return self.held.tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"can't convert a {NAME} tensor to numpy: use Tensor.cpu() first")
        return self.detach().cpu().numpy(force=True)

    def __repr__(self):
        return f"{self.held!r} on {NAME}"

    def __format__(self, style):
        return format(self.item() if self.dim() == 0 else repr(self), style)

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        return torch.nn.Parameter(copy, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copy

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)


def mapped(function, values):
    """``function`` of each tensor among an operator's arguments or results. torch's pytrees take ten times as long."""
    if isinstance(values, torch.Tensor):
        return function(values)
    if isinstance(values, dict):
        return {name: mapped(function, each) for name, each in values.items()}
    return type(values)([mapped(function, each) for each in values]) if type(values) in (list, tuple) else values


def tensors_in(*values):
    mapped((found := []).append, values)
    return found


def _held(values):
    return mapped(lambda each: each.held if isinstance(each, OnDevice) else each, values)


def _copy(target, source, non_blocking=False):
    upward = isinstance(target, OnDevice)
    if upward != isinstance(source, OnDevice) and source.numel():
        way = "copy to the device" if upward else "copy to the host"
        if not non_blocking:
            waits.note(f"blocking {way}")
        elif not is_pinned(source if upward else target):
            waits.note(f"unpinned {way}")
    _held(target).copy_(_held(source))
    return target


def _converted(source, device=None, non_blocking=False, pin_memory=None, **options):
    target = aten._to_copy(_held(source), **options)
    if device is None or device.type == NAME:
        return _copy(OnDevice(target), source, non_blocking)
    # As on CUDA, a copy that does not block lands in pinned memory.
    return _copy(target.pin_memory() if non_blocking else target, source, non_blocking)


def _check_devices(operator, arguments, options):
    name = operator.overloadpacket.__name__
    if name in waits.INDEXING and isinstance(arguments[0], OnDevice):
        arguments = arguments[0], *arguments[2:]  # the indices may be on the host
    on_host = [each for each in tensors_in(arguments, options) if not isinstance(each, OnDevice)]
    # One without dimensions counts as a number, unless it is written to or joined.
    if on_host and (
        any(each.dim() for each in on_host)
        or name in ("stack", "cat")
        or (operator._schema.is_mutable and on_host[0] is arguments[0])
    ):
        raise RuntimeError(
            f"Expected all tensors to be on the same device, but {operator} got {NAME} and cpu, "
            f"at {waits.source_line()}"
        )


@functools.cache
def _composite_key(operator):
    """Inference mode hands composite operators over whole. A custom operator's own code must meet the rules too."""
    keys = [DispatchKey.CompositeImplicitAutograd]
    keys += [DispatchKey.CompositeExplicitAutograd] * (operator.namespace != "aten")
    return next((key for key in keys if torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), key)), None)


def _run(operator, *arguments, **options):
    if (key := _composite_key(operator)) is not None:
        return operator._op_dk(key, *arguments, **options)
    if operator is aten.copy_.default:
        return _copy(*arguments, **options)
    if operator is aten._to_copy.default:
        return _converted(*arguments, **options)
    device = options.get("device")
    if device is None:
        _check_devices(operator, arguments, options)
    elif device.type != NAME:
        return operator(*_held(arguments), **_held(options))
    else:
        options["device"] = torch.device("cpu")
    if cause := waits.cause_in(operator, arguments, options):
        waits.note(cause)
    result = operator(*_held(arguments), **_held(options))
    if operator._schema.is_mutable:
        given = {id(each.held): each for each in tensors_in(arguments, options) if isinstance(each, OnDevice)}
        return mapped(lambda each: _written(given.get(id(each)), each), result)
    # A view shares its base's version counter, so it must be of the same kind.
    if operator.is_view and arguments[0].is_inference() != torch.is_inference_mode_enabled():
        with torch.inference_mode(arguments[0].is_inference()):
            return mapped(OnDevice, result)
    return mapped(OnDevice, result)


def _written(tensor, values):
    if tensor is None:
        return OnDevice(values)
    if (tensor.shape, tensor.stride()) != (values.shape, values.stride()):
        with torch._C._DisableTorchDispatch():
            torch.Tensor.data.__set__(tensor, OnDevice(values))
    return tensor


def _factory(operator, *arguments, **options):
    tensor = OnDevice(operator(*arguments, **options | {"device": torch.device("cpu")}))
    tensor.is_number = operator is aten.scalar_tensor.default
    return tensor


def register(float64):
    global _library
    backend_registration._setup_privateuseone_for_python_backend(rename=NAME)
    module = torch.get_device_module(NAME)
    module.get_amp_supported_dtype = lambda: [torch.bfloat16, torch.float16]
    # Its operators draw from the CPU's generator.
    module.get_rng_state = lambda device=None: torch.get_rng_state()
    module.set_rng_state = lambda state, device=None: torch.set_rng_state(state)
    module.synchronize = lambda device=None: waits.note("synchronize")
    torch.autograd.set_multithreading_enabled(False)
    _refused_types.update(() if float64 else (torch.float64, torch.complex128))
    _library = torch.library.Library("aten", "IMPL")
    for name in (
        *("empty", "empty_strided", "zeros", "ones", "full", "scalar_tensor", "eye", "arange", "linspace", "logspace"),
        *("rand", "randn", "randint", "randperm", "tril_indices", "triu_indices"),
    ):
        for operator in (getattr(getattr(aten, name), each) for each in getattr(aten, name).overloads()):
            if any(each.name == "device" for each in operator._schema.arguments):
                _library.impl(operator, functools.partial(_factory, operator), "PrivateUse1")
    # torch.tensor(..., device=...) copies with Python's dispatch switched off.
    _library.impl("_copy_from", lambda source, target, later=False: _copy(target, source, later), "PrivateUse1")
