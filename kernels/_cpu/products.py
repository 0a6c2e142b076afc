"""The channel products of a strip of rows. A complex product is done as three real ones.

With planes (re, im, re + im) of both factors and their products (p, q, r), the result is (p - q) + i (r - p - q).
A real factor is its own single plane.
"""

from lightning_gtl.kernels._cpu.blas import gemm
from lightning_gtl.kernels._cpu.compiling import inlined, merged
from lightning_gtl.kernels._cpu.loops import adjoint_to_planes, clear, from_planes, move_sum, to_planes
from lightning_gtl.kernels._cpu.plan import Plan
from lightning_gtl.kernels._cpu.pointers import Indices, Pointer, advanced
from lightning_gtl.kernels._cpu.registers import register_gemm


@merged
def lay_out_weights(plan: Plan, weight: Pointer, transposed: bool, scratch: Pointer) -> None:
    """The planes of W_k, or backward of W_k^H. Sums start at zero, and so does padding, lest it hold slow numbers."""
    planes, depth, stride = 2 * plan.parts - 1, plan.sources * plan.given, plan.target_stride
    weights, given, made, parts = advanced(scratch, plan.weights), plan.given, plan.made, plan.parts
    clear(weights, planes * depth, stride, plan.targets * made)
    clear(advanced(scratch, plan.source_planes), planes * plan.strip, plan.source_stride, depth)
    clear(scratch, 1, plan.source_planes, plan.cross)
    clear(scratch, 1, plan.queue, plan.offsets)
    plane = depth * stride
    for order in range(plan.orders if plan.targets else 0):
        matrix = advanced(weight, order * given * made * parts)
        out = advanced(weights, order * (made if plan.clenshaw else given * stride))
        if (plan.lefts > 0) != transposed:
            adjoint_to_planes(matrix, (made, given, parts), out, stride, plane)
        else:
            to_planes(matrix, (given, made, parts), 1.0, out, stride, plane)


@merged
def multiply(plan: Plan, scratch: Pointer, rows: int, lines: Indices, count: int) -> None:
    """target planes = source planes @ weights, and cross += left planes^T @ source planes. Prefetches ``lines``."""
    planes, depth = 2 * plan.parts - 1, plan.sources * plan.given
    remaining = planes * ((plan.targets > 0) + (plan.lefts > 0))
    for job in range(2 * planes):
        plane, crossing = job >> 1, job & 1 == 1
        if not (plan.lefts if crossing else plan.targets):
            continue
        sources = _plane(scratch, plan.source_planes, plane * plan.strip, plan.source_stride)
        if crossing:
            sizes = (plan.lefts * plan.made, depth, rows)
            a, b = _plane(scratch, plan.left_planes, plane * plan.strip, plan.left_stride), sources
            c = _plane(scratch, plan.cross, plane * sizes[0], plan.source_stride)
        else:
            sizes = (rows, plan.targets * plan.made, depth)
            a, b = sources, _plane(scratch, plan.weights, plane * depth, plan.target_stride)
            c = _plane(scratch, plan.target_planes, plane * plan.strip, plan.target_stride)
        asked = count // remaining
        if plan.blas:
            gemm(plan.blas, crossing, sizes, a, b, crossing, c)
        else:
            register_gemm(plan.lanes, crossing, sizes, a, b, crossing, c, lines, asked)
        lines, count, remaining = advanced(lines, asked), count - asked, remaining - 1


@inlined
def _plane(scratch: Pointer, start: int, row: int, stride: int) -> tuple[Pointer, int]:
    return advanced(scratch, start + row * stride), stride


@merged
def collect_sums(plan: Plan, scratch: Pointer, threads: int, weight: Pointer, bias: Pointer) -> None:
    """The gradients of the weight and the bias, from the threads' scratch spaces, which lie end to end."""
    for thread in range(1, threads):
        for start, stop in ((plan.cross, plan.source_planes), (plan.totals, plan.queue)):
            move_sum(advanced(scratch, start), advanced(scratch, thread * plan.end + start), stop - start)
    for at in range(plan.given * plan.parts):
        bias[at] = scratch[plan.totals + at]
    stride, shape = plan.source_stride, (plan.made, plan.given, plan.parts)
    nothing = advanced(scratch, plan.totals + plan.given * plan.parts)  # a strip's share is left at zero
    for order in range(plan.orders):
        cross = advanced(scratch, plan.cross + order * (plan.made * stride if plan.clenshaw else plan.given))
        out = advanced(weight, order * plan.made * plan.given * plan.parts)
        from_planes(cross, stride, plan.lefts * plan.made * stride, shape, nothing, False, out)
