"""``ChebConv``. Importing this imports PyG, if it is installed."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from lightning_gtl.errors import InputError, listing
from lightning_gtl.kernels import _reference
from lightning_gtl.kernels._autograd import convolve, recording, takes_plain_torch
from lightning_gtl.kernels._conv import DOUBLE, settled
from lightning_gtl.kernels._edge_op import edge_op
from lightning_gtl.kernels._edges import check_edge_kinds, counted_nodes
from lightning_gtl.kernels._graph_cache import RecentGraphs
from lightning_gtl.kernels._laplacian import NORMALIZATIONS, Scaling, checked_scaling, laplacian_values, with_diagonal
from lightning_gtl.kernels._layers import RealLayer
from lightning_gtl.kernels._message_passing import MessagePassing, alters_messages, has_own_propagate
from lightning_gtl.kernels._operator import SparseOperator
from lightning_gtl.kernels._passes import without_autocast


class ChebConv(RealLayer, MessagePassing):
    """``sum_k T_k(2 L / lambda_max - I) x W_k + b``: PyG's ``ChebConv``, with the same state_dict and results.

    As in PyG, self-loops are dropped, repeated edges add up, and a node's degree is the weight of the edges that leave
    it. Where ``lambda_max`` is 0, PyG gives NaN and this layer uses the operator -I.

    Where PyG is installed the layer is a ``MessagePassing``, so explainers and ``to_hetero`` find it. A call that the
    kernels cannot serve goes through plain PyTorch: [see which](../guides/kernels.md#in-place-of-pygs-layer).

    A layer keeps the layout of its last two graphs, and shares them with other layers. Learned edge weights reuse it.
    The cache is not copied or pickled.

    | Where | How a changed graph is noticed |
    |---|---|
    | CPU | The tensors are compared with copies at every call |
    | GPU | They are other tensors, or torch has counted a change in place. After a write to ``.data``, clone |
    | Compiled, exported or traced | The same, inside an op, so one compiled graph serves any edges. Four are kept |
    | A CUDA capture, or a GPU's tensors from inference mode | Nothing is kept: each call or replay lays out the edges |

    Args:
        in_channels: or -1, to take it from the first input.
        out_channels: the output's.
        K: how many terms.
        normalization: "sym" for L = I - D^-1/2 A D^-1/2, "rw" for I - D^-1 A, or None for D - A.
        bias: whether to add one.
        backend: as in ``cheb_conv``. It is an attribute.
        **options: those of ``MessagePassing``, such as ``aggr`` and ``flow``. They need PyG.

    Examples:
        >>> import torch
        >>> from lightning_gtl.kernels import ChebConv
        >>> ring = torch.tensor([[0, 1, 2], [1, 2, 0]])
        >>> ChebConv(4, 8, K=3)(torch.ones(32, 3, 4), ring).shape
        torch.Size([32, 3, 8])
    """

    if TYPE_CHECKING:
        node_dim: int
        propagate: Callable[..., Tensor]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        K: int,
        normalization: str | None = "sym",
        bias: bool = True,
        *,
        backend: str = "auto",
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if normalization not in NORMALIZATIONS:
            raise InputError(f"unknown normalization {normalization!r}: choose from {listing(NORMALIZATIONS)}")
        self.normalization = normalization
        self._recent = RecentGraphs(room=2)
        self._redefined = has_own_propagate(type(self)) or any(
            getattr(type(self), step, None) is not getattr(ChebConv, step, None)
            for step in ("__norm__", "message", "aggregate", "update")
        )
        self._build(in_channels, out_channels, K, bias, backend)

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
        altered = self._redefined or alters_messages(self)
        if isinstance(edge_index, SparseOperator):
            if edge_weight is not None or lambda_max is not None:
                raise InputError("a SparseOperator is used as it is: edge_weight and lambda_max go with an edge_index")
            if altered:
                raise InputError("explainers, and MessagePassing's hooks and options, need an edge_index")
            return self._on_operator(x, edge_index)
        check_edge_kinds(edge_index, edge_weight)
        device, backend = edge_index.device, self.backend
        self._meet(x, device)
        nodes = x.shape[self.node_dim]
        dtype = torch.float64 if x.dtype in DOUBLE else torch.float32
        scaling = checked_scaling(Scaling(self.normalization, dtype, edge_weight, batch, lambda_max), nodes, device)
        if altered:
            entries, norm = self.__norm__(
                edge_index, nodes, edge_weight, self.normalization, lambda_max, dtype=dtype, batch=batch
            )
            return self._by_modules(x, self._propagation(entries, norm))
        if (weight := self.lins.stacked()) is None:
            return self._by_modules(x, _product(edge_index, nodes, _values(edge_index, nodes, scaling)))
        x, weight, bias = settled(x, weight, self.bias, backend, device, False)
        plain = takes_plain_torch(backend)
        if not plain and not recording(x):
            return convolve(x, self._recent.find(edge_index, nodes).laplacian(scaling), weight, bias, False, backend)
        values = _values(edge_index, nodes, scaling)
        with without_autocast(x):
            if not plain:
                return edge_op(x, weight, bias, values, edge_index, backend)
            multiply = _product(edge_index, nodes, values)
            return _reference.filtered(x.to(weight.dtype), multiply, weight, bias).to(x.dtype)

    def message(self, x_j: Tensor, norm: Tensor) -> Tensor:
        """For PyG's ``propagate``: each source's features, times the operator's entry."""
        return norm[:, None] * x_j

    def __repr__(self) -> str:
        sizes = f"{self.in_channels}, {self.out_channels}, K={self.K}"
        return f"{type(self).__name__}({sizes}, normalization={self.normalization})"

    def __norm__(
        self,
        edge_index: Tensor,
        num_nodes: int | None,
        edge_weight: Tensor | None,
        normalization: str | None,
        lambda_max: Tensor | float | None = None,
        dtype: torch.dtype | None = None,
        batch: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The operator's entries and values in PyG's order, on which masks count: no self-loops, then the diagonal."""
        nodes = counted_nodes(edge_index, None) if num_nodes is None else num_nodes
        dtype = dtype or (torch.get_default_dtype() if edge_weight is None else edge_weight.dtype)
        scaling = Scaling(normalization, dtype, edge_weight, batch, lambda_max)
        values = _values(edge_index, nodes, checked_scaling(scaling, nodes, edge_index.device))
        kept = torch.cat([edge_index[0] != edge_index[1], edge_index.new_ones(nodes, dtype=torch.bool)])
        return torch.stack(with_diagonal(edge_index, nodes))[:, kept], values[kept]

    def _propagation(self, entries: Tensor, norm: Tensor) -> _reference.Multiplier:
        def multiply(term: Tensor) -> Tensor:
            # propagate_type: (x: Tensor, norm: Tensor)
            return self.propagate(entries, x=term, norm=norm)

        return multiply


def _values(edge_index: Tensor, nodes: int, scaling: Scaling) -> Tensor:
    with without_autocast(edge_index):
        return laplacian_values(edge_index, nodes, scaling)


def _product(edge_index: Tensor, nodes: int, values: Tensor) -> _reference.Multiplier:
    return _reference.message_passing(*with_diagonal(edge_index, nodes), values)
