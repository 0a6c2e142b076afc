"""What a part's exit code and output mean."""

from benchmarks.gpu_check.parts import Verdict, by_exit_code

_OURS = {"cheb_conv", "cheb_filter", "ChebConv"}


def judge_sanitizer(code: int, output: str) -> Verdict:
    if "Device not supported" in output:
        return Verdict("skipped", "compute-sanitizer does not support this device")
    summary = next((line.strip("= ") for line in reversed(output.splitlines()) if "SUMMARY" in line), None)
    if summary is None:
        return Verdict("failed", f"compute-sanitizer gave no summary: {by_exit_code(code, output).reason}")
    return Verdict("failed", f"exit code {code}: {summary}") if code else Verdict("passed", summary)


def judge_check(code: int, output: str) -> Verdict:
    return by_exit_code(code, output) if code else _with_faults(f"{output.count(' agrees')} answers agree", output)


def judge_benchmark(code: int, output: str) -> Verdict:
    return by_exit_code(code, output) if code else _with_faults(f"{output.count(' ms (')} rows", output)


def _with_faults(done: str, output: str) -> Verdict:
    """A baseline that cannot run is told of. Our kernels must also replay from a CUDA graph."""
    faults = [" ".join(line.split()) for line in output.splitlines() if " not run: " in line]
    if ours := [fault for fault in faults if _OURS & set(fault.partition(" not run: ")[0].split())]:
        return Verdict("failed", ours[0])
    return Verdict("passed", done + (f"; {len(faults)} baselines did not run, first {faults[0]}" if faults else ""))
