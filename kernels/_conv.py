"""``cheb_conv``: checks its arguments, settles their dtype, and calls the op."""

import torch
from jaxtyping import Inexact
from torch import Tensor

from lightning_gtl.errors import InputError, listing
from lightning_gtl.kernels._autograd import convolve
from lightning_gtl.kernels._choice import SINGLE
from lightning_gtl.kernels._layout import Layout
from lightning_gtl.kernels._operator import SparseOperator
from lightning_gtl.kernels._passes import autocasting

BACKENDS = ("auto", "reference", "cpu", "triton")
HALF = (torch.float16, torch.bfloat16)
DOUBLE = (torch.float64, torch.complex128)
FULL = (*SINGLE, *DOUBLE)
AT_MOST_SINGLE = (*SINGLE, *HALF, torch.complex32)


def cheb_conv(
    x: Inexact[Tensor, "*signals nodes inputs"],
    op: SparseOperator,
    weight: Inexact[Tensor, "orders inputs outputs"],
    bias: Inexact[Tensor, " outputs"] | None = None,
    activation: bool = True,
    backend: str = "auto",
) -> Inexact[Tensor, "*signals nodes outputs"]:
    """One Chebyshev graph convolution: ``relu(sum_k T_k(L) @ x @ weight[k] + bias)``.

    T_0 = I, T_1 = L and T_k = 2 L T_{k-1} - T_{k-2}. The ReLU acts on real and imaginary parts separately.

    - **Gradients** flow to ``x``, ``weight``, ``bias`` and the operator's values. Second derivatives, forward mode,
      and "auto" under ``torch.func`` go through the reference.
    - **Precision.** A recurrence compounds rounding, so it is never in half precision or TF32. Under autocast the layer
      computes and returns single precision.
    - **torch.compile** makes one graph with ``fullgraph=True``. The ops are ``lightning_gtl::cheb_conv``,
      ``cheb_conv_backward`` and ``cheb_conv_values_backward``. Eager calls skip the dispatcher, and a profile shows
      them as ``ChebConvFunction``.
    - **FlopCounterMode** counts the channel products and the recurrences. A multiply-add is 2, real or complex.
    - **Errors.** A wrong shape, dtype, device or index raises ``InputError`` before any launch.

    Args:
        x: node features [..., N, Cin]. Leading dimensions are signals that share the operator.
        op: the operator L [N, N]. It is used in the precision of ``weight``.
        weight: [K, Cin, Cout], in double precision if and only if ``x`` is. Half precision is computed in single.
        bias: [Cout], likewise.
        activation: whether to apply the ReLU.
        backend: "reference" (plain PyTorch), "cpu" (numba), "triton", or "auto" to choose by device.

    Returns:
        [..., N, Cout], complex if any argument is. A real result has the dtype of ``x``, except under autocast.

    Examples:
        >>> import scipy.sparse
        >>> import torch
        >>> from lightning_gtl.kernels import SparseOperator, cheb_conv
        >>> swap = SparseOperator.from_scipy(scipy.sparse.csr_array([[0, 1j], [1, 0]]))
        >>> cheb_conv(torch.tensor([[1.0], [2.0]]), swap, torch.ones(2, 1, 1)).tolist()
        [[(1+2j)], [(3+0j)]]
    """
    if not isinstance(op, SparseOperator):
        raise InputError(f"op must be a SparseOperator, not a {type(op).__name__}: see SparseOperator.from_scipy")
    if not isinstance(activation, bool):
        raise InputError(f"activation must be True or False, not {activation!r}")
    layout = op.layout
    values = layout.matrix.values
    x, weight, bias = settled(x, weight, bias, backend, values.device, values.is_complex())
    if x.shape[-2] != op.shape[0]:
        raise InputError(f"x must be [..., N, Cin] with the operator's N = {op.shape[0]}, not {list(x.shape)}")
    if values.dtype != weight.dtype:
        layout = layout_for(layout, weight.dtype)
    return convolve(x, layout, weight, bias, activation, backend)


def settled(
    x: Tensor, weight: Tensor, bias: Tensor | None, backend: str, device: torch.device, complex_operator: bool
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Checked, and in the dtype to compute in. Real half-precision signals stay so, for a back end that reads them."""
    tensors = {"x": x, "weight": weight} if bias is None else {"x": x, "weight": weight, "bias": bias}
    check_kinds(tensors, device, backend)
    _check_shapes(x, weight, bias)
    dtype = x.dtype
    alike = weight.dtype == dtype and (bias is None or bias.dtype == dtype)
    if alike and dtype in FULL and (dtype.is_complex or not complex_operator):
        return x, weight, bias
    dtype = common_dtype(tensors, complex_operator)
    x = x.to(dtype) if dtype.is_complex or autocasting(x) else x
    return x, weight.to(dtype), None if bias is None else bias.to(dtype)


def check_kinds(tensors: dict[str, Tensor], device: torch.device, backend: str) -> None:
    if backend not in BACKENDS:
        raise InputError(f"unknown backend {backend!r}: choose from {listing(BACKENDS)}")
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor) or tensor.layout != torch.strided:
            found = tensor.layout if isinstance(tensor, Tensor) else type(tensor).__name__
            raise InputError(f"{name} must be a dense tensor, not {found}")
        if tensor.device != device:
            raise InputError(f"{name} is on {tensor.device} but the operator is on {device}: move one with .to()")
    if backend == "cpu" and device.type != "cpu":
        raise InputError(f'backend "cpu" cannot run on tensors on {device}')


def _check_shapes(x: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    signals, mixing = x.shape, weight.shape
    if len(signals) < 2:
        raise InputError(f"x must be [N, Cin] or [..., N, Cin], not {list(signals)}")
    if len(mixing) != 3 or mixing[1] != signals[-1]:
        raise InputError(f"weight must be [K, Cin, Cout] with x's Cin = {signals[-1]}, not {list(mixing)}")
    if 0 in mixing:
        raise InputError(f"weight must have K, Cin and Cout of 1 or more, not {list(mixing)}")
    if bias is not None and bias.shape != (mixing[2],):
        raise InputError(f"bias must be [Cout] with weight's Cout = {mixing[2]}, not {list(bias.shape)}")


def common_dtype(tensors: dict[str, Tensor], complex_operator: bool) -> torch.dtype:
    real, complex_ = _precision(tensors)
    return complex_ if complex_operator or any(tensor.is_complex() for tensor in tensors.values()) else real


def _precision(tensors: dict[str, Tensor]) -> tuple[torch.dtype, torch.dtype]:
    """The real and complex dtypes to compute in. Never half: a recurrence compounds rounding."""
    if all(tensor.dtype in AT_MOST_SINGLE for tensor in tensors.values()):
        return SINGLE
    if all(tensor.dtype in DOUBLE for tensor in tensors.values()):
        return DOUBLE
    found = listing(f"{name} is {tensor.dtype}" for name, tensor in tensors.items())
    raise InputError(f"the tensors must all be in half or single precision, or all in double, but {found}")


def layout_for(layout: Layout, signals: torch.dtype) -> Layout:
    """In the signals' precision. A real operator stays real."""
    real, _ = DOUBLE if signals in DOUBLE else SINGLE
    dtype = signals if layout.matrix.values.is_complex() else real
    if layout.matrix.values.dtype == dtype:
        return layout
    matrix, adjoint = (csr._replace(values=csr.values.to(dtype)) for csr in (layout.matrix, layout.adjoint))
    return layout._replace(matrix=matrix, adjoint=adjoint)
