"""Makes Lightning take the stand-in for a GPU, and its collectives for NCCL's."""

import functools

import torch
import torch.distributed as dist
from lightning.fabric.accelerators import CUDAAccelerator as FabricCUDA
from lightning.fabric.accelerators import MPSAccelerator as FabricMPS
from lightning.pytorch.accelerators import CUDAAccelerator, MPSAccelerator
from lightning.pytorch.loops.training_epoch_loop import _TrainingEpochLoop
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy

from tests.devices import waits
from tests.devices.tensors import NAME, tensors_in

_COLLECTIVES = ("all_reduce", "all_gather", "all_gather_into_tensor", "broadcast", "reduce", "gather", "scatter")


def _refusing_host_tensors(collective):
    @functools.wraps(collective)
    def checked(*arguments, **options):
        strategy = arguments[0] if arguments and isinstance(arguments[0], SingleDeviceStrategy) else None
        on_host = any(each.is_cpu for each in tensors_in(arguments, options))
        if on_host and (strategy is None or strategy.root_device.type == NAME):
            raise RuntimeError(f"NCCL takes no CPU tensor, and {collective.__name__} got one at {waits.source_line()}")
        return collective(*arguments, **options)

    return checked


def _autocast(plugin):
    dtype = torch.bfloat16 if plugin.precision == "bf16-mixed" else torch.float16
    return torch.autocast("cpu" if plugin.device == "cpu" else NAME, dtype)


def _averaged(_, bucket):
    """DDP's own hook would hand gloo's result back as a CPU tensor."""
    dist.all_reduce(bucket.buffer().div_(dist.get_world_size()))
    (done := torch.futures.Future()).set_result(bucket.buffer())
    return done


def register(mac):
    for kind, present in ((CUDAAccelerator, not mac), (FabricCUDA, not mac), (MPSAccelerator, mac), (FabricMPS, mac)):
        kind.is_available = staticmethod(lambda present=present: present)
        kind.auto_device_count = staticmethod(lambda: 1)
        kind.parse_devices = staticmethod(lambda devices: [0])
        kind.get_parallel_devices = staticmethod(lambda devices: [torch.device(NAME, 0)])
        kind.setup = kind.setup_device = kind.teardown = lambda *_: None
    MixedPrecision.autocast_context_manager = _autocast
    start = dist.init_process_group
    dist.init_process_group = lambda _, device_id=None, **options: start("gloo", **options)
    DDPStrategy.determine_ddp_device_ids = lambda _: None
    DDPStrategy._register_ddp_hooks = lambda strategy: strategy.model.register_comm_hook(None, _averaged)
    # With one device too, Lightning then reduces what is logged with sync_dist.
    SingleDeviceStrategy.is_distributed = True
    for owner, names in ((SingleDeviceStrategy, ("reduce", "all_gather")), (dist, _COLLECTIVES)):
        for name in names:
            setattr(owner, name, _refusing_host_tensors(getattr(owner, name)))
    _TrainingEpochLoop.advance = waits.one_step()(_TrainingEpochLoop.advance)
