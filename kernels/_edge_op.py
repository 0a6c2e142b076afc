"""``ChebConv`` as compilers and tracers see it. The layout depends on the data, so it is found inside the op."""

import torch
from torch import Tensor

from lightning_gtl.kernels import _passes
from lightning_gtl.kernels._autograd import Context, Gradients
from lightning_gtl.kernels._graph_cache import RecentGraphs

_RECENT = RecentGraphs(room=4)
# A compiler's warm-up runs in its CUDA graphs' own memory, where the cache must leave nothing.
_TAGS = (torch.Tag.cudagraph_unsafe,)


@torch.library.custom_op("lightning_gtl::cheb_conv_edges", mutates_args=(), tags=_TAGS)
def edge_op(x: Tensor, weight: Tensor, bias: Tensor | None, values: Tensor, edge_index: Tensor, backend: str) -> Tensor:
    """``values`` are those of the edges, then of the diagonal."""
    with torch.no_grad():
        layout = _RECENT.find(edge_index, x.shape[-2]).pattern.filled(values)
        return _passes.forward(x, layout, weight, bias, False, backend)


@torch.library.custom_op("lightning_gtl::cheb_conv_edges_backward", mutates_args=(), tags=_TAGS)
def edge_backward_op(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    values: Tensor,
    edge_index: Tensor,
    needs_x: bool,
    needs_values: bool,
    backend: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Gradients of x, weight, bias and values. One that is not needed is empty."""
    with torch.no_grad():
        pattern = _RECENT.find(edge_index, x.shape[-2]).pattern
        given = (grad, None, x, pattern.filled(values), weight)
        grad_x, grad_weight, grad_bias = _passes.backward(*given, needs_x, backend)
        grad_values = values.new_empty(len(values) if needs_values else 0)
        if needs_values:
            grad_values[pattern.blank.matrix.values] = _passes.values_gradient(*given, backend)
    return x.new_empty(0) if grad_x is None else grad_x, grad_weight.contiguous(), grad_bias, grad_values


@edge_op.register_fake
def _forward_shape(x: Tensor, weight: Tensor, *_: object) -> Tensor:
    return x.new_empty(*x.shape[:-1], weight.shape[2])


@edge_backward_op.register_fake
def _backward_shapes(
    grad: Tensor, x: Tensor, weight: Tensor, values: Tensor, edges: Tensor, needs_x: bool, needs_values: bool, _: str
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    grad_x, grad_values = x.new_empty(x.shape if needs_x else 0), values.new_empty(values.shape if needs_values else 0)
    return grad_x, weight.new_empty(weight.shape), weight.new_empty(weight.shape[2]), grad_values


def _save(ctx: Context, inputs: tuple, output: Tensor) -> None:
    x, weight, _, values, edge_index, ctx.backend = inputs
    ctx.save_for_backward(x, weight, values, edge_index)


def _differentiate(ctx: Context, grad: Tensor) -> Gradients:
    needs = ctx.needs_input_grad[:4]
    grads = edge_backward_op(grad, *ctx.saved_tensors, needs[0], needs[3], ctx.backend)
    return *(each if needed else None for each, needed in zip(grads, needs, strict=True)), None, None


edge_op.register_autograd(_differentiate, setup_context=_save)
