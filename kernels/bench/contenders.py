"""Who is timed on a problem, and the one forward plus backward that each must do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

import torch
from torch import Tensor, nn

from lightning_gtl import kernels
from lightning_gtl.errors import InputError
from lightning_gtl.kernels.bench import depthwise, plain
from lightning_gtl.kernels.bench.cached_csr import cached_csr
from lightning_gtl.kernels.bench.correctness import Problem
from lightning_gtl.kernels.bench.dense import dense, dense_can_compete
from lightning_gtl.kernels.bench.graphs import Matrix

OP, LAYER, PYG, CUSPARSE = "cheb_conv", "ChebConv", "PyG", "cached cuSPARSE"
FILTER = "cheb_filter"

Build = Callable[[Matrix, torch.device], plain.Layer]
Pass = Callable[[], Sequence[Tensor]]  # gives the output, then the gradients


@dataclass(frozen=True)
class Contender:
    name: str
    prepare: Callable[[], Pass]
    replayable: bool = True  # from a CUDA graph


def demanded_backend(device: torch.device) -> str:
    """Never "auto", which may fall back on the reference."""
    if device.type == "cpu":
        return "cpu"
    if not find_spec("triton"):
        raise InputError("the GPU back end needs triton: install lightning-gtl[triton], or pass --device cpu")
    import triton

    if triton.knobs.runtime.interpret:
        raise InputError("TRITON_INTERPRET is set, so the interpreter would be timed and not the kernels: unset it")
    return "triton"


def builders(matrix: Matrix, orders: int, device: torch.device, with_compiled: bool) -> dict[str, Build]:
    """``cheb_conv`` first, and then the baselines."""
    found: dict[str, Build] = {OP: _fused, "torch CSR": plain.torch_csr}
    found |= {PYG: plain.pyg} if find_spec("torch_geometric") else {"PyG-style": plain.pyg_style}
    if with_compiled:
        found["torch CSR, compiled"] = partial(plain.torch_csr, compiled=True)
        found["PyG-style, compiled"] = partial(plain.pyg_style, compiled=True)
    found[_cached_name(device)] = cached_csr
    return found | ({"dense": dense} if dense_can_compete(matrix, orders, device) else {})


def filter_builders(device: torch.device) -> dict[str, Callable[[Matrix, torch.device], depthwise.Filter]]:
    """``cheb_filter`` first, and then the baselines."""
    return {FILTER: _fused_filter, "torch CSR": depthwise.torch_csr, _cached_name(device): depthwise.cached_csr}


def _cached_name(device: torch.device) -> str:
    return CUSPARSE if device.type == "cuda" else "cached CSR"


def contenders(problem: Problem, with_compiled: bool) -> list[Contender]:
    """Ours first."""
    workload, device = problem.workload, problem.x.device
    makers = (
        filter_builders(device)
        if workload.depthwise
        else builders(problem.operator, workload.orders, device, with_compiled)
    )
    field = {
        # torch CSR transposes its operator in every backward pass, which waits for the host.
        name: Contender(name, partial(_functional_pass, build, problem), not name.startswith("torch CSR"))
        for name, build in makers.items()
    }
    if workload.is_layer:
        field[OP] = Contender(LAYER, partial(_our_layer_pass, problem))
        if PYG in field:
            # It drops self-loops with a mask, which waits for the host.
            field[PYG] = Contender(PYG, partial(_pygs_layer_pass, problem), replayable=False)
    return list(field.values())[: None if workload.with_baselines else 1]


def _fused(matrix: Matrix, device: torch.device) -> plain.Layer:
    op, backend = kernels.SparseOperator.from_scipy(matrix).to(device), demanded_backend(device)
    return lambda x, weight, bias: kernels.cheb_conv(x, op, weight, bias, backend=backend)


def _fused_filter(matrix: Matrix, device: torch.device) -> depthwise.Filter:
    op, backend = kernels.SparseOperator.from_scipy(matrix).to(device), demanded_backend(device)
    return lambda x, weight: kernels.cheb_filter(x, op, weight, backend=backend)


def _functional_pass(build: Callable[[Matrix, torch.device], Callable[..., Tensor]], problem: Problem) -> Pass:
    leaves = problem.leaves
    return partial(_both_ways, partial(build(problem.operator, problem.x.device), *leaves), leaves, problem.grad)


def _our_layer_pass(problem: Problem) -> Pass:
    conv = kernels.ChebConv(problem.workload.inputs, problem.workload.outputs, problem.workload.orders)
    conv.backend = demanded_backend(problem.x.device)
    return _layer_pass(conv, problem)


def _pygs_layer_pass(problem: Problem) -> Pass:
    from torch_geometric.nn import ChebConv

    return _layer_pass(ChebConv(problem.workload.inputs, problem.workload.outputs, problem.workload.orders), problem)


def _layer_pass(conv: nn.Module, problem: Problem) -> Pass:
    """The layer is called as a model would call it, with the graph's own edges."""
    state = {f"lins.{order}.weight": weight.T for order, weight in enumerate(problem.weight)}
    state["bias"] = problem.leaves[-1]
    conv.to(problem.x.device).load_state_dict(state)
    leaves = (problem.x, *map(conv.get_parameter, state))
    forward = partial(conv, problem.x, *plain.edges(problem.graph, problem.x.device))
    return partial(_both_ways, forward, leaves, problem.grad)


def _both_ways(forward: Callable[[], Tensor], leaves: Sequence[Tensor], grad: Tensor) -> Sequence[Tensor]:
    y = forward()
    return y.detach(), *torch.autograd.grad(y, leaves, grad)
