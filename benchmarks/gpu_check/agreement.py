"""Whether a fit under ddp gave the CPU's result."""

from pathlib import Path

import torch

from benchmarks.gpu_check.parts import Verdict

# The largest relative gaps: of each figure, and of the vector by which training moved the weights.
TOLERANCES = {"float32": (0.02, 0.1), "bf16": (0.1, 0.5)}


def compare(result: Path, cpu_result: Path, precision: str, over: str) -> Verdict:
    """``over`` names the collectives and the ranks that the fit must have used, as in "nccl on 8"."""
    if not cpu_result.exists():
        return Verdict("failed", "it ran, but there is no CPU result to compare it with")
    found, expected = torch.load(result), torch.load(cpu_result)
    if found["over"] != over:
        return Verdict("failed", f"it ran over {found['over']}, not {over}")
    if found["graphs"] != expected["graphs"]:
        return Verdict("failed", f"it grew to {found['graphs']} graphs, and on the CPU to {expected['graphs']}")
    figure_tolerance, update_tolerance = TOLERANCES[precision]
    texts, agrees = [over], True
    for name, wanted in expected["figures"].items():
        own = found["figures"][name]
        texts.append(f"{name} {own:.4g} (CPU {wanted:.4g})")
        agrees &= abs(own - wanted) <= figure_tolerance * abs(wanted)
    gap = float((found["update"] - expected["update"]).norm() / expected["update"].norm())
    texts.append(f"weights' update off by {gap:.1%}")
    if agrees and gap <= update_tolerance:
        return Verdict("passed", ", ".join(texts))
    return Verdict("failed", f"{', '.join(texts)}; allowed: {figure_tolerance:.0%} and {update_tolerance:.0%}")
