"""The bytes that our designs move in a workload, as each back end counts them on the host."""

from importlib.util import find_spec

import scipy.sparse

from lightning_gtl import kernels
from lightning_gtl.kernels.bench.correctness import Problem
from lightning_gtl.kernels.bench.graphs import Matrix
from lightning_gtl.kernels.bench.rows import Row


def traffic_columns(problem: Problem) -> Row:
    matrix = problem.operator
    if problem.workload.is_layer:
        # ChebConv stores the diagonal, even where it is 0.
        matrix = Matrix(matrix + scipy.sparse.eye_array(matrix.shape[0], dtype=matrix.dtype))
    op = kernels.SparseOperator.from_scipy(matrix)
    return _of_cpu(problem, op) | (_of_triton(problem, op) if find_spec("triton") else {})


def _of_cpu(problem: Problem, op: kernels.SparseOperator) -> Row:
    from lightning_gtl.kernels._cpu import traffic

    if problem.workload.depthwise:
        moved = traffic.filter_bytes(problem.x, op.layout, problem.weight)
    else:
        moved = traffic.conv_bytes(problem.x, op.layout, problem.weight, not problem.workload.is_layer)
    return {"cpu_moved_mb": moved / 1e6}


def _of_triton(problem: Problem, op: kernels.SparseOperator) -> Row:
    from lightning_gtl.kernels._triton import traffic

    workload, is_complex = problem.workload, problem.x.is_complex()
    if workload.depthwise:
        passes = traffic.filter_traffic(op, (workload.orders, workload.inputs), is_complex)
    else:
        shape = (workload.orders, workload.inputs, workload.outputs)
        passes = traffic.conv_traffic(op, shape, is_complex, workload.signals or 1, not workload.is_layer)
    both = traffic.total(*passes)
    return {"triton_moved_mb": both.bytes / 1e6, "triton_launches": both.launches}
