"""The parts, and their deadlines."""

import os
import shutil
import sys
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

from benchmarks.gpu_check.parts import Judge, Part, by_exit_code, slug
from benchmarks.gpu_check.verdicts import judge_benchmark, judge_check, judge_sanitizer

# The parts that time nothing run side by side until then, and fill the compilers' caches.
SIDE_BY_SIDE_DEADLINE = 250
# Then each timing has the machine to itself: first the cluster's fit, and then these, with flags and deadline.
STEP_DEADLINE = 305
BENCHMARKS = {
    "float32": ("--sweeps targets nodes layer filter training --no-compiled", 385),
    "TF32": ("--sweeps targets layer --no-compiled --precision high", 420),
    "torch.compile": ("--sweeps targets", 465),
}
# What the parts import, besides the needs of the check itself. The longest fits come first.
TRAINING_NEEDS = ("bs4", "lightning", "matplotlib", "msgspec", "numba", "pandas", "psutil", "safetensors", "tqdm")
FIT_NEEDS = {"grids": (), "feeders": ("pandapower",), "sensors": (), "graphons": (), "gauge": ()}
CLUSTER_NEEDS = ("docstring_parser", "jinja2", "jsonargparse", "pyamg", "skfem", "typeshed_client")
PRECISIONS = {"float32": "32-true", "bf16": "bf16-mixed"}
# Each rank draws its own neighbours and rotations, so the CPU's fit needs as many.
_DRAWN_BY_RANK = ("gauge",)
# These need no GPU.
_HOST_TESTS = ("test_binaries.py", "test_cpu.py", "test_interpreter.py")
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


@dataclass(frozen=True)
class Plan:
    device: str
    ranks: int  # the cards, or processes on the CPU
    scratch: Path

    def side_by_side(self) -> list[Part]:
        checks = [
            _untimed(f"answers, {name}", self._bench(flags, "--check"), self._lacking(), judge_check)
            for name, (flags, _) in BENCHMARKS.items()
        ]
        fits = [self._fit(data, precision) for data in FIT_NEEDS for precision in (None, *PRECISIONS)]
        longest = self._cluster_fit(), self._kernel_tests(), self._sanitizer("racecheck"), self._sanitizer("memcheck")
        others = self._cluster("capture", "capture", self.device), self._cluster("load", "load")
        return [*longest, *checks, *fits, *others]

    def timings(self) -> list[Part]:
        step = replace(self._cluster_fit("--timed"), name="training step", deadline=STEP_DEADLINE)
        benchmarks = [
            Part(
                f"benchmark, {name}",
                self._bench(flags, f"--out={self.results(name)}"),
                deadline,
                self._lacking("matplotlib"),
                judge_benchmark,
            )
            for name, (flags, deadline) in BENCHMARKS.items()
        ]
        return [step, *benchmarks]

    @property
    def step_result(self) -> Path:
        return self.scratch / "step.json"

    def results(self, benchmark: str) -> Path:
        return self.scratch / f"{slug(benchmark)}.csv"

    def fit_result(self, data: str, precision: str | None) -> Path:
        return self.scratch / f"{slug(fit_name(data, precision))}.pt"

    def _lacking(self, *packages: str) -> list[str]:
        if not self.ranks:
            return ["a GPU"]
        return [name for name in (*packages, "triton" if self.device == "cuda" else "numba") if not find_spec(name)]

    def _bench(self, flags: str, *more: str) -> list[str]:
        return _python("lightning_gtl", "bench", f"--device={self.device}", *flags.split(), *more)

    def _kernel_tests(self) -> Part:
        command = _python("pytest", "tests/kernels", "-q", "--tb=short", "-rfEs", "-p", "no:cacheprovider")
        command += [f"--ignore=tests/kernels/{name}" for name in _HOST_TESTS]
        if find_spec("xdist"):
            command.append(f"--numprocesses={min(max(cores() // 3, 1), 6)}")
        return _untimed("kernel tests", command, self._lacking("pytest"))

    def _sanitizer(self, tool: str) -> Part:
        toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "bin"
        program = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
        lacking = self._lacking() if self.device == "cuda" else ["a GPU"]
        # torch and Triton probe the driver with calls that may fail.
        options = ["--error-exitcode=1", "--target-processes=application-only", "--report-api-errors=no"]
        # cuBLAS is slow to watch, and not ours.
        options += [word for name in ("gemm", "gemv", "nvjet") for word in ("--kernel-name-exclude", f"kns={name}")]
        command = [str(program), "--tool", tool, *options, *_python("benchmarks.gpu_check.launches")]
        lacking += [] if program else ["compute-sanitizer"]
        # Within a block of torch's allocator, a stray access would go unseen.
        return _untimed(tool, command, lacking, judge_sanitizer, PYTORCH_NO_CUDA_MEMORY_CACHING="1")

    def _fit(self, data: str, precision: str | None) -> Part:
        """Without a precision, the fit on the CPU that the others must match."""
        result = self.fit_result(data, precision)
        command = _python("benchmarks.gpu_check.fit", data, str(result), f"--ranks={self.ranks}")
        command += [f"--ddp={self.device}", f"--precision={PRECISIONS[precision]}"] if precision else []
        command += ["--ddp=cpu"] if data in _DRAWN_BY_RANK and not precision else []
        lacking = self._lacking(*TRAINING_NEEDS, *FIT_NEEDS[data])
        return _untimed(fit_name(data, precision), command, lacking, LIGHTNING_GTL_CACHE=str(result.with_suffix("")))

    def _cluster_fit(self, *flags: str) -> Part:
        arguments = self.device, str(self.step_result), f"--ranks={self.ranks}", *flags
        return self._cluster("fit, cluster", "cluster_fit", *arguments)

    def _cluster(self, name: str, module: str, *arguments: str) -> Part:
        """They share their meshes. Inductor would otherwise give up a capture with only a warning."""
        command = _python(f"benchmarks.gpu_check.{module}", *arguments)
        environment = {
            "LIGHTNING_GTL_CACHE": str(self.scratch / "meshes"),
            "TORCHINDUCTOR_CUDAGRAPH_OR_ERROR": str(int(self.device == "cuda")),
        }
        return _untimed(name, command, self._lacking(*TRAINING_NEEDS, *CLUSTER_NEEDS), by_exit_code, **environment)


def fit_name(data: str, precision: str | None) -> str:
    reference = "CPU ranks" if data in _DRAWN_BY_RANK else "one CPU process"
    return f"fit, {data}, {f'ddp {precision}' if precision else reference}"


def cores() -> int:
    return os.cpu_count() or 1


def _untimed(
    name: str, command: list[str], lacking: list[str], judge: Judge = by_exit_code, **environment: str
) -> Part:
    return Part(name, command, SIDE_BY_SIDE_DEADLINE, lacking, judge, _ONE_THREAD | environment)


def _python(module: str, *arguments: str) -> list[str]:
    return [sys.executable, "-m", module, *arguments]
