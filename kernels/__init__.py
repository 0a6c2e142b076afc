"""Fused Chebyshev convolutions and filters on any sparse operator, real or complex."""

from lightning_gtl.kernels._conv import cheb_conv
from lightning_gtl.kernels._filter import cheb_filter
from lightning_gtl.kernels._layers import ChebConv, ComplexChebConv
from lightning_gtl.kernels._operator import SparseOperator

__all__ = ["ChebConv", "ComplexChebConv", "SparseOperator", "cheb_conv", "cheb_filter"]
