"""Compiles the Triton binaries for a card that need not be here, and prints what each uses.

python -m tests.kernels.compile_report sm_90
"""

import argparse
import json
import re
import subprocess
import tempfile
from itertools import product
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import torch
import triton

from benchmarks import stub_card
from lightning_gtl.kernels._triton import depthwise, launching, passes, trial, tuning

PRECISIONS = {"sm_80": ("tf32x3", "tf32"), "sm_90": ("tf32x3", "tf32"), "gfx942": ("ieee", "tf32")}
SHARED_PER_PROCESSOR = {"sm_80": 164 * 1024, "sm_90": 228 * 1024}


def shipped_launches(card, scope):
    """{(kernel, configuration, dtypes of the signals): arguments}, recorded from the real host code."""
    launches = {}

    def record(kernel, programs, config, *arguments):
        # A layer that recurs on its input reads single precision and writes half.
        dtypes = [a.dtype.to_real() for a in arguments if torch.is_tensor(a) and a.dtype.to_real().is_floating_point]
        halves = [str(dtype).removeprefix("torch.") for dtype in dtypes if dtype != torch.float32]
        launches.setdefault((kernel, config, " ".join(halves) or "float32"), arguments)

    variants = range(1 if scope == "first" else passes.VARIANTS)
    runs = [(variant, precision, torch.float32) for precision in PRECISIONS[card] for variant in variants]
    if scope == "usual":
        runs.append((0, PRECISIONS[card][0], torch.bfloat16))
    if scope == "all":
        runs += [(*run[:2], half) for half in (torch.bfloat16, torch.float16) for run in runs]
    layers = [trial.case(trial.MIXED_BATCH, 1, shape, False) for shape in ((2, 16, 4), (2, 4, 16))]
    with patch.object(launching, "launch", record):
        for (variant, precision, dtype), (op, x, weight, bias, grad) in product(runs, layers):
            backend = passes.Passes(variant)
            with patch.object(tuning, "precision", return_value=precision):
                backend.forward(x.to(dtype), op.layout, weight, bias, True)
                backend.backward(grad.to(dtype), None, x.to(dtype), op.layout, weight, True)
                backend.values_gradient(grad, None, x, op.layout, weight)
        for (op, x, weight, bias, grad), variant in trial.filter_cases():
            if variant in variants and (scope != "first" or op.packing.rows > 256 or not op.layout.small_graphs):
                backend = depthwise.FilterPasses(op.packing, variant)
                backend.forward(x, op.layout, weight, bias, True)
                backend.backward(grad, None, x, op.layout, weight, True)
    return launches


def resources(card, binary):
    shared = binary.metadata.shared
    if card == "gfx942":
        code = binary.asm["amdgcn"]
        registers, spilled = (
            int(re.search(rf"\.vgpr_{field}:\s+(\d+)", code)[1]) for field in ("count", "spill_count")
        )
        more = {}
    else:
        code = binary.asm["ptx"]
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(binary.asm["cubin"])
            file.flush()
            usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
        registers, spilled = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
        pipelined = len(re.findall(r"scf\.for .*!ttg\.async\.token", binary.asm["ttgir"]))
        more = {
            "async_loads": len(re.findall(r"cp\.async\.c[ag]\.", code)),
            "pipelined_loops": pipelined,
            "shared_quad_loads": len(re.findall(r"ld\.shared(?:::cta)?\.v(?:4\.b32|2\.b64)", code)),
            "occupancy": occupancy(registers, shared, binary.metadata.num_warps, SHARED_PER_PROCESSOR[card]),
        }
    matrix = " ".join(sorted(set(re.findall(r"\b(wgmma|mma|v_mfma)[._]", code))))
    return {"registers": registers, "spilled": spilled, "shared": shared, "matrix": matrix, **more}


def occupancy(registers, shared, warps, shared_per_processor):
    """The share of a processor's 64 warps that fit. Each quarter has 512 registers a lane, handed out in eights."""
    by_registers = 4 * (512 // (-(-registers // 8) * 8)) // warps
    by_shared = shared_per_processor // (shared + 1024)
    return min(by_registers, by_shared, 32, 64 // warps) * warps / 64


def binaries(card, scope, only=None, keep=None):
    stub_card.install(card)
    launches = shipped_launches(card, scope)
    torch.version.hip = "present" if card == "gfx942" else None
    for (kernel, config, dtype), arguments in sorted(launches.items(), key=lambda launch: launch[0][0].name):
        if only and not re.search(only, kernel.name):
            continue
        binary = kernel.jit.warmup(*map(launching.as_real, arguments), grid=(1,), **kernel.options(config))
        if keep:
            (keep / f"{binary.hash[:8]}-{kernel.name}.cubin").write_bytes(binary.asm["cubin"])
        yield {"kernel": kernel.name, "dtype": dtype, **config._asdict(), **resources(card, binary)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("card", choices=PRECISIONS)
    parser.add_argument(
        "--scope",
        choices=["first", "usual", "all"],
        default="usual",
        help="each kernel's first configuration; all of them, and the first in bfloat16; or all in every dtype",
    )
    parser.add_argument("--only", help="a pattern for the kernels' names")
    parser.add_argument("--keep", type=Path, help="a folder that gets NVIDIA's binaries, for a disassembler")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    found = list(binaries(options.card, options.scope, options.only, options.keep))
    print(json.dumps(found) if options.json else pd.DataFrame(found).to_string(index=False))
