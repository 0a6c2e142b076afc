"""Compiles the Triton binaries for a card that need not be here, and prints what each uses.

python -m tests.kernels.compile_report sm_90
"""

import argparse
import json
import re
import subprocess
import tempfile
from unittest.mock import patch

import pandas as pd
import torch
import triton

from benchmarks import stub_card
from lightning_gtl.kernels._triton import launching, passes, trial, tuning

PRECISIONS = {"sm_80": ("tf32x3", "tf32"), "sm_90": ("tf32x3", "tf32"), "gfx942": ("ieee", "tf32")}
SHARED_PER_PROCESSOR = {"sm_80": 164 * 1024, "sm_90": 228 * 1024}


def shipped_launches(card, scope):
    """{(kernel, configuration, dtype of the signals): arguments}, recorded from the real host code."""
    launches = {}

    def record(kernel, programs, config, *arguments):
        halves = {a.dtype for a in arguments if torch.is_tensor(a)} & {torch.float16, torch.bfloat16}
        dtype = str(next(iter(halves), torch.float32)).removeprefix("torch.")
        launches.setdefault((kernel, config, dtype), arguments)

    layout, x, weight, bias, grad = list(trial.cases(torch.device("cpu")))[-1]
    variants = range(1 if scope == "first" else passes.VARIANTS)
    runs = [(variant, precision, x.dtype) for precision in PRECISIONS[card] for variant in variants]
    if scope == "usual":
        runs.append((0, PRECISIONS[card][0], torch.bfloat16))
    if scope == "all":
        runs += [(*run[:2], half) for half in (torch.bfloat16, torch.float16) for run in runs]
    for variant, precision, dtype in runs:
        backend = passes.Passes(variant)
        given = [t if dtype.is_complex else t.real.contiguous() for t in (x, grad, weight, bias)]
        signals, gradient = (tensor.to(dtype) for tensor in given[:2])
        with patch.object(launching, "launch", record), patch.object(tuning, "precision", return_value=precision):
            backend.forward(signals, layout, *given[2:], True)
            backend.backward(gradient, None, signals, layout, given[2], True)
            backend.values_gradient(grad, None, x, layout, weight)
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
            "occupancy": occupancy(registers, shared, binary.metadata.num_warps, SHARED_PER_PROCESSOR[card]),
        }
    matrix = " ".join(sorted(set(re.findall(r"\b(wgmma|mma|v_mfma)[._]", code))))
    return {"registers": registers, "spilled": spilled, "shared": shared, "matrix": matrix, **more}


def occupancy(registers, shared, warps, shared_per_processor):
    """The share of a processor's 64 warps that fit. Each quarter has 512 registers a lane, handed out in eights."""
    by_registers = 4 * (512 // (-(-registers // 8) * 8)) // warps
    by_shared = shared_per_processor // (shared + 1024)
    return min(by_registers, by_shared, 32, 64 // warps) * warps / 64


def binaries(card, scope):
    stub_card.install(card)
    launches = shipped_launches(card, scope)
    torch.version.hip = "present" if card == "gfx942" else None
    for (kernel, config, dtype), arguments in sorted(launches.items(), key=lambda launch: launch[0][0].name):
        binary = kernel.jit.warmup(*map(launching.as_real, arguments), grid=(1,), **kernel.options(config))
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
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    found = list(binaries(options.card, options.scope))
    print(json.dumps(found) if options.json else pd.DataFrame(found).to_string(index=False))
