"""A stand-in for a GPU, so that a machine without one catches the faults that only show on one.

Its tensors hold CPU data and obey CUDA's rules: they do not mix with CPU tensors, NumPy cannot read them, autocast
follows CUDA's lists, and collectives refuse CPU tensors as NCCL does. Each time that the host would wait for a real
device, the source line is noted. It says nothing about speed, memory, rounding or CUDA's own kernels.

    from tests.devices import DEVICE, on_gpu, on_mac, watching

    @on_gpu  # below any pytest marks; fixtures and parameters work as usual
    def test_a_fit(tmp_path):
        with watching() as seen:
            fitted(module, data, accelerator="gpu", precision="bf16-mixed")  # or main(["fit", ...]), or x.to(DEVICE)
        assert seen.most_in_a_step <= 3, seen  # prints each step's waits, with their lines

Under ``on_gpu``, Lightning takes the stand-in for CUDA's only card. Under ``on_mac`` it takes it for MPS, which has no
float64. torch cannot forget a back end, so such a test runs in a forked process, and its fixtures see none of its
changes but those to files. A whole command runs, and lists its waits, with

    python -m tests.devices [--mac] fit --config quick

For ``ddp``, give each rank a node of its own with one device: the tensors then travel over gloo.
"""

from tests.devices.isolation import on_gpu, on_mac
from tests.devices.tensors import NAME as DEVICE
from tests.devices.waits import watching

__all__ = ["DEVICE", "on_gpu", "on_mac", "watching"]
