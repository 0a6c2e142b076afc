"""``cheb_conv`` as modules."""

import torch
from torch import Tensor, nn

from lightning_gtl.errors import InputError
from lightning_gtl.kernels._conv import cheb_conv
from lightning_gtl.kernels._operator import SparseOperator


class ComplexChebConv(nn.Module):
    """``split_relu(sum_k T_k(L) x W_k + b)`` with complex weights, on an operator L that is used as given.

    ``backend`` is as in ``cheb_conv``. It is an attribute, and a call can override it.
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

    def forward(self, x: Tensor, op: SparseOperator, backend: str | None = None) -> Tensor:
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
