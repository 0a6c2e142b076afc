"""``cheb_conv`` as modules."""

from typing import NoReturn

import torch
from jaxtyping import Complex, Float, Inexact
from torch import Tensor, nn

from lightning_gtl.errors import InputError
from lightning_gtl.kernels import _reference
from lightning_gtl.kernels._conv import cheb_conv, check_kinds, layout_for
from lightning_gtl.kernels._layout import entry_rows
from lightning_gtl.kernels._lins import Lins
from lightning_gtl.kernels._operator import SparseOperator
from lightning_gtl.kernels._passes import without_autocast


class Layer(nn.Module):
    backend: str

    def __prepare_scriptable__(self) -> NoReturn:
        raise InputError(f"TorchScript cannot compile {type(self).__name__}: use torch.export, or torch.jit.trace")


class RealLayer(Layer):
    """The parameters of PyG's layer. It has no ``__init__``, so that ``MessagePassing``'s can follow a subclass's."""

    def _build(self, in_channels: int, out_channels: int, K: int, bias: bool, backend: str) -> None:
        _check_sizes(in_channels=1 if in_channels == -1 else in_channels, out_channels=out_channels, K=K)
        self.in_channels, self.out_channels, self.K = in_channels, out_channels, K
        self.backend = backend
        self.lins = Lins.of(in_channels, out_channels, K)
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        # PyG's aggregations may have parameters.
        getattr(super(), "reset_parameters", lambda: None)()
        self.lins.reset_parameters()
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def _meet(self, x: Tensor, device: torch.device) -> None:
        """Check the input, from which a lazy layer then takes its channels."""
        check_kinds({"x": x}, device, self.backend)
        if x.dim() < 2:
            raise InputError(f"x must be [N, Cin] or [..., N, Cin], not {list(x.shape)}")
        if self.in_channels == -1:
            self.lins.materialize(x.shape[-1])

    def _on_operator(self, x: Tensor, op: SparseOperator) -> Tensor:
        if not isinstance(op, SparseOperator):
            raise InputError(f"op must be a SparseOperator, not a {type(op).__name__}: for edges, see ChebConv")
        self._meet(x, op.device)
        if (weight := self.lins.stacked()) is not None:
            return cheb_conv(x, op, weight, self.bias, False, self.backend)
        if op.dtype.is_complex or x.shape[-2] != op.shape[0]:
            raise InputError(f"hooks on lins need a real operator on x's {x.shape[-2]} nodes, not {op}")
        matrix = layout_for(op.layout, x.dtype).matrix
        return self._by_modules(x, _reference.message_passing(matrix.columns.long(), entry_rows(matrix), matrix.values))

    def _by_modules(self, x: Tensor, multiply: _reference.Multiplier) -> Tensor:
        """Each term goes through its own module of ``lins``."""
        with without_autocast(x):
            single = x.to(torch.promote_types(x.dtype, torch.float32))
            terms = _reference.polynomials(multiply, single, len(self.lins))
        y = self.lins.mixed([term.to(x.dtype) for term in terms])
        return y if self.bias is None else y + self.bias


class RealChebConv(RealLayer):
    """``sum_k T_k(L) x W_k + b`` on an operator L that is used as given, with the state_dict of ``ChebConv``.

    Unlike that layer it never imports PyG. The arguments are the same.

    Examples:
        >>> import torch
        >>> from lightning_gtl.kernels import RealChebConv, SparseOperator
        >>> op = SparseOperator.from_edge_index(torch.tensor([[0, 1], [1, 0]]))
        >>> RealChebConv(4, 8, K=3)(torch.ones(2, 4), op).shape
        torch.Size([2, 8])
    """

    def __init__(
        self, in_channels: int, out_channels: int, K: int, bias: bool = True, *, backend: str = "auto"
    ) -> None:
        super().__init__()
        self._build(in_channels, out_channels, K, bias, backend)

    def forward(
        self, x: Float[Tensor, "*signals nodes inputs"], op: SparseOperator
    ) -> Float[Tensor, "*signals nodes outputs"]:
        """[..., N, in_channels] to [..., N, out_channels]."""
        return self._on_operator(x, op)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, K={self.K}"


class ComplexChebConv(Layer):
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
