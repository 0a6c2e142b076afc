"""Compiles every Triton binary for a card that need not be here, and prints what each uses, as JSON.

python -m tests.kernels.compile_report sm_90
"""

import json
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from lightning_gtl.kernels import _choice
from lightning_gtl.kernels._triton import launching, passes

TARGETS = {
    "sm_80": GPUTarget("cuda", 80, 32),
    "sm_90": GPUTarget("cuda", 90, 32),
    "gfx942": GPUTarget("hip", "gfx942", 64),
}


def shipped_launches():
    """{(kernel, configuration): arguments}, recorded from the real host code."""
    launches = {}
    launching.launch = lambda function, grid, config, *arguments: launches.setdefault((function, config), arguments)
    for small_graphs in (True, False):
        layout, (x, weight, bias, grad) = _choice._trial_input(small_graphs, torch.device("cpu"))
        for precision in ("ieee", "tf32"):
            for strategy in passes.strategy_for(layout).in_each_configuration(precision):
                strategy.forward(x, layout, weight, bias, True)
                strategy.backward(grad, None, x, layout, weight, True)
    return launches


def resources(binary):
    if "amdgcn" in binary.asm:
        code = binary.asm["amdgcn"]
        registers, spilled = (
            re.search(rf"\.{field}:\s+(\d+)", code)[1] for field in ("vgpr_count", "vgpr_spill_count")
        )
    else:
        code = binary.asm["ptx"]
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(binary.asm["cubin"])
            file.flush()
            usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
        registers, spilled = re.search(r"REG:(\d+) STACK:(\d+)", usage).groups()
    matrix = sorted(set(re.findall(r"\b(wgmma|mma|v_mfma)[._]", code)))
    return {"registers": int(registers), "spilled": int(spilled), "shared": binary.metadata.shared, "matrix": matrix}


def main(target):
    card = SimpleNamespace(
        get_current_device=lambda: 0, get_current_stream=lambda _: 0, get_current_target=lambda: target
    )
    triton.runtime.driver.set_active(card)
    launches = shipped_launches()
    torch.version.hip = "present" if target.backend == "hip" else None
    for (function, config), arguments in launches.items():
        binary = function.warmup(*arguments, grid=(1,), **launching.options(function, config))
        name = f"{function.fn.__module__.rpartition('.')[2]}.{function.fn.__name__}"
        print(json.dumps({"kernel": name, **config._asdict(), **resources(binary)}))


if __name__ == "__main__":
    main(TARGETS[sys.argv[1]])
