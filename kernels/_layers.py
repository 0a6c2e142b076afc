"""``cheb_conv`` as modules."""

from typing import cast

import torch
from jaxtyping import Complex, Float, Inexact, Int
from torch import Tensor, nn

from lightning_gtl.errors import InputError, listing
from lightning_gtl.kernels import _reference
from lightning_gtl.kernels._autograd import convolve, recording, takes_plain_torch
from lightning_gtl.kernels._conv import DOUBLE, cheb_conv, settled
from lightning_gtl.kernels._edge_op import edge_op
from lightning_gtl.kernels._edges import check_edge_kinds
from lightning_gtl.kernels._graph_cache import RecentGraphs
from lightning_gtl.kernels._laplacian import NORMALIZATIONS, Scaling, checked_scaling, laplacian_values, with_diagonal
from lightning_gtl.kernels._operator import SparseOperator
from lightning_gtl.kernels._passes import without_autocast


class ChebConv(nn.Module):
    """``sum_k T_k(2 L / lambda_max - I) x W_k + b``: PyG's ``ChebConv``, with the same state_dict and results.

    As in PyG, self-loops are dropped, repeated edges add up, and a node's degree is the weight of the edges that leave
    it. Unlike PyG's, it takes none of ``MessagePassing``'s options, and no hooks run on ``lins``, which only hold the
    weights. Where ``lambda_max`` is 0, PyG gives NaN and this layer uses the operator -I.

    A layer keeps the layout of its last two graphs, and shares them with other layers. Learned edge weights reuse it.
    The cache is not copied or pickled.

    | Where | How a changed graph is noticed |
    |---|---|
    | CPU | The tensors are compared with copies at every call |
    | GPU | Likewise, unless they are the same tensors with no in-place change. After a write to ``.data``, clone |
    | Compiled, exported or traced | The same, inside an op, so one compiled graph serves any edges. Four are kept |
    | A captured CUDA graph | It is not. Call the layer once before capturing |

    Args:
        in_channels: or -1, to take it from the first input.
        out_channels: the output's.
        K: how many terms.
        normalization: "sym" for L = I - D^-1/2 A D^-1/2, "rw" for I - D^-1 A, or None for D - A.
        bias: whether to add one.
        backend: as in ``cheb_conv``. It is an attribute.

    Examples:
        >>> import torch
        >>> from lightning_gtl.kernels import ChebConv
        >>> ring = torch.tensor([[0, 1, 2], [1, 2, 0]])
        >>> ChebConv(4, 8, K=3)(torch.ones(32, 3, 4), ring).shape
        torch.Size([32, 3, 8])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        K: int,
        normalization: str | None = "sym",
        bias: bool = True,
        *,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        lazy = in_channels == -1
        _check_sizes(in_channels=1 if lazy else in_channels, out_channels=out_channels, K=K)
        if normalization not in NORMALIZATIONS:
            raise InputError(f"unknown normalization {normalization!r}: choose from {listing(NORMALIZATIONS)}")
        self.in_channels, self.out_channels, self.K = in_channels, out_channels, K
        self.normalization, self.backend = normalization, backend
        self.lins = nn.ModuleList(
            nn.LazyLinear(out_channels, bias=False) if lazy else nn.Linear(in_channels, out_channels, bias=False)
            for _ in range(K)
        )
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None
        self._recent = RecentGraphs(room=2)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for weight in self._weights():
            if not isinstance(weight, nn.UninitializedParameter):
                nn.init.xavier_uniform_(weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(
        self,
        x: Float[Tensor, "*signals nodes inputs"],
        edge_index: Int[Tensor, "2 edges"] | SparseOperator,
        edge_weight: Float[Tensor, " edges"] | None = None,
        batch: Int[Tensor, " nodes"] | None = None,
        lambda_max: Float[Tensor, " *graphs"] | float | None = None,
    ) -> Float[Tensor, "*signals nodes outputs"]:
        """[..., N, in_channels] to [..., N, out_channels].

        Args:
            x: leading dimensions are signals that share the graph.
            edge_index: [2, edges], sources first. Or an operator, which stands for 2 L / lambda_max - I as it is.
            edge_weight: [edges], 1 by default.
            batch: [N], each node's graph. It is read only if ``lambda_max`` has a value for each graph.
            lambda_max: a number, or one for each graph. By default, twice the largest entry of L.
        """
        weight = self._stacked_weight(x)
        if isinstance(edge_index, SparseOperator):
            if edge_weight is not None or lambda_max is not None:
                raise InputError("a SparseOperator is used as it is: edge_weight and lambda_max go with an edge_index")
            return cheb_conv(x, edge_index, weight, self.bias, False, self.backend)
        check_edge_kinds(edge_index, edge_weight)
        x, weight, bias = settled(x, weight, self.bias, self.backend, edge_index.device, False)
        nodes = x.shape[-2]
        dtype = torch.float64 if weight.dtype in DOUBLE else torch.float32
        scaling = checked_scaling(Scaling(self.normalization, dtype, edge_weight, batch, lambda_max), x)
        plain = takes_plain_torch(self.backend)
        if not plain and not recording(x):
            return convolve(x, self._recent.laplacian(edge_index, nodes, scaling), weight, bias, False, self.backend)
        with without_autocast(x):
            values = laplacian_values(edge_index, nodes, scaling)
            if not plain:
                return edge_op(x, weight, bias, values, edge_index, self.backend)
            multiply = _reference.message_passing(*with_diagonal(edge_index, nodes), values)
            return _reference.filtered(x.to(weight.dtype), multiply, weight, bias).to(x.dtype)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, K={self.K}, normalization={self.normalization}"

    def _weights(self) -> list[Tensor]:
        return [cast(Tensor, lin.weight) for lin in self.lins]

    def _stacked_weight(self, x: Tensor) -> Tensor:
        """[K, in_channels, out_channels]."""
        weights = self._weights()
        if isinstance(weights[0], nn.UninitializedParameter):
            with torch.inference_mode(False):
                for weight in weights:
                    cast(nn.UninitializedParameter, weight).materialize((self.out_channels, x.shape[-1]))
                    nn.init.xavier_uniform_(weight)
        with without_autocast(weights[0]):
            return torch.stack(weights).mT


class ComplexChebConv(nn.Module):
    """``split_relu(sum_k T_k(L) x W_k + b)`` with complex weights, on an operator L that is used as given.

    ``backend`` is as in ``cheb_conv``. It is an attribute, and a call can override it.

    Its parameters are real pairs: ``weight`` [K, in_channels, out_channels, 2] and ``bias`` [out_channels, 2].

    Examples:
        >>> import torch
        >>> from lightning_gtl.kernels import ComplexChebConv, SparseOperator
        >>> op = SparseOperator.from_edge_index(torch.tensor([[0, 1], [1, 0]]), torch.tensor([1j, -1j]))
        >>> y = ComplexChebConv(4, 8, K=3)(torch.ones(2, 4), op)
        >>> y.shape, y.dtype
        (torch.Size([2, 8]), torch.complex64)
    """

    def __init__(self, in_channels: int, out_channels: int, K: int, *, backend: str = "auto") -> None:
        super().__init__()
        _check_sizes(in_channels=in_channels, out_channels=out_channels, K=K)
        self.in_channels, self.out_channels, self.K, self.backend = in_channels, out_channels, K, backend
        # Real pairs, because fused AdamW refuses complex parameters and ``to(float32)`` drops imaginary parts.
        self.weight = nn.Parameter(torch.empty(K, in_channels, out_channels, 2))
        self.bias = nn.Parameter(torch.empty(out_channels, 2))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        with torch.no_grad():
            self.weight.normal_().div_((self.K * self.in_channels) ** 0.5)
            self.bias.zero_()

    def forward(
        self, x: Inexact[Tensor, "*signals nodes inputs"], op: SparseOperator, backend: str | None = None
    ) -> Complex[Tensor, "*signals nodes outputs"]:
        """Real or complex [..., N, in_channels] to complex [..., N, out_channels]."""
        weight, bias = _as_complex(self.weight), _as_complex(self.bias)
        return cheb_conv(x, op, weight, bias, True, backend or self.backend)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, K={self.K}"


def _as_complex(pairs: Tensor) -> Tensor:
    return torch.view_as_complex(pairs if pairs.element_size() > 2 else pairs.float())


def _check_sizes(**sizes: int) -> None:
    for name, size in sizes.items():
        if not hasattr(size, "__index__") or size < 1:
            raise InputError(f"{name} must be a whole number of 1 or more, not {size!r}")
