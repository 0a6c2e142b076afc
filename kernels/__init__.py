"""Fused Chebyshev convolutions and filters on any sparse operator, real or complex."""

from typing import TYPE_CHECKING

from lightning_gtl.kernels import _edge_op  # noqa: F401 (an exported program needs its ops registered)
from lightning_gtl.kernels._conv import cheb_conv
from lightning_gtl.kernels._filter import cheb_filter
from lightning_gtl.kernels._layers import ComplexChebConv, RealChebConv
from lightning_gtl.kernels._operator import SparseOperator

__all__ = ["ChebConv", "ComplexChebConv", "RealChebConv", "SparseOperator", "cheb_conv", "cheb_filter"]

if TYPE_CHECKING:
    from lightning_gtl.kernels._drop_in import ChebConv
else:

    def __getattr__(name: str) -> type:
        """``ChebConv`` loads late, since PyG takes seconds to import."""
        if name != "ChebConv":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from lightning_gtl.kernels._drop_in import ChebConv

        return globals().setdefault(name, ChebConv)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
