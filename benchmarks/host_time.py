"""The host's time for forward plus backward on the Triton back end, with launches stubbed out. Needs no GPU.

    python -m benchmarks.host_time [OTHER_CHECKOUT ...]

Each checkout runs in its own process, and they take turns. Tensors are on the CPU and tiny, so that torch's own work
on them is its overhead alone. Time in the CUDA driver is left out.
"""

import argparse
import importlib
import os
import runpy
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve()
GRAPHS = {"small graphs": (9, 12), "large graph": (130,)}
STUBS = ("Triton's launcher", "Triton's dispatch too")
CALLS, ROUNDS = 40, 80


def step_on(sizes: tuple[int, ...]) -> Callable[[], object]:
    import scipy.sparse
    import torch

    from lightning_gtl.kernels import SparseOperator, cheb_conv

    paths = [scipy.sparse.eye_array(size, k=1, dtype=np.complex64) for size in sizes]
    op = SparseOperator.from_scipy(scipy.sparse.block_diag(paths))
    shapes = [(sum(sizes), 4), (4, 4, 4), (4,)]
    x, weight, bias = (torch.zeros(shape, dtype=torch.complex64, requires_grad=True) for shape in shapes)
    grad = torch.zeros_like(x)
    return lambda: torch.autograd.grad(cheb_conv(x, op, weight, bias, backend="triton"), (x, weight, bias), grad)


def serve() -> None:
    """For each line of input, print each case's microseconds a call."""
    from unittest.mock import patch

    import triton

    # By path, since this process imports the other checkout's packages.
    runpy.run_path(str(HERE.with_name("stub_card.py")))["install"]("sm_90")
    importlib.import_module("lightning_gtl.kernels._triton.passes")
    # With the kernels already defined, this only lets CPU tensors in.
    triton.knobs.runtime.interpret = True
    steps = [step_on(sizes) for sizes in GRAPHS.values()]
    for _ in sys.stdin:
        times = [microseconds(step) for step in steps]
        with patch("lightning_gtl.kernels._triton.launching.launch", lambda *_: None):
            times += [microseconds(step) for step in steps]
        print(*times, flush=True)


def microseconds(step: Callable[[], object]) -> float:
    step()
    start = time.process_time()
    for _ in range(CALLS):
        step()
    return (time.process_time() - start) / CALLS * 1e6


def one_round(worker: subprocess.Popen[str]) -> list[float]:
    if worker.stdin is None or worker.stdout is None:
        raise ValueError("a worker needs pipes")
    print(file=worker.stdin, flush=True)
    return [float(word) for word in worker.stdout.readline().split()] or sys.exit("a checkout failed to run")


def compare(checkouts: list[Path]) -> None:
    command, pipe = [sys.executable, "-P", str(HERE), "--serve"], subprocess.PIPE
    workers = [
        subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=os.environ | {"PYTHONPATH": str(checkout)})
        for checkout in checkouts
    ]
    rounds = np.array([[one_round(worker) for worker in workers] for _ in range(ROUNDS)])
    for worker in workers:
        worker.communicate()
    print("| Stubbed out | Input | Checkout | Microseconds (quartiles) | This one's share of that |")
    print("|---|---|---|--:|--:|")
    for case, (stub, graphs) in enumerate((stub, graphs) for stub in STUBS for graphs in GRAPHS):
        for index, checkout in enumerate(checkouts):
            low, median, high = np.percentile(rounds[:, index, case], [25, 50, 75])
            share = np.median(rounds[:, 0, case] / rounds[:, index, case])
            print(f"| {stub} | {graphs} | {checkout.name} | {median:.0f} ({low:.0f} to {high:.0f}) | {share:.2f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("others", nargs="*", type=Path, help="checkouts to compare this one with")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve()
    elif missing := [other for other in arguments.others if not (other / "lightning_gtl").is_dir()]:
        parser.error(f"{missing[0]} is not a checkout")
    else:
        compare([HERE.parents[1], *(other.resolve() for other in arguments.others)])
