"""Local frames: r orthonormal vectors at each node, held as the rows of [N, r, d]."""

from collections.abc import Iterator

import torch
from torch import Tensor

from lightning_gtl.gauge.neighbours import Context, Neighbours

# Relative to a layer-normalised vector. It keeps the r vectors independent where they coincide, as on an isolated node.
PERTURBATION = 0.01
_CPU_BLOCK, _GPU_BLOCK = 2**18, 2**26
# Float32 is enough up to this step: the mixed frame's condition number is at most 1 / (1 - 2 step).
_WELL_CONDITIONED_STEP = 0.25


def _blocks(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    first = tensors[0]
    nodes = max(1, (_CPU_BLOCK if first.is_cpu else _GPU_BLOCK) // first.shape[1:].numel())
    return zip(*(each.split(nodes) for each in tensors), strict=True)


class _CholeskyQR(torch.autograd.Function):
    """With A Aᵀ = L Lᵀ, the frame is L⁻¹ A. L's diagonal is positive, which fixes the signs."""

    @staticmethod
    def forward(ctx: Context, vectors: Tensor, precision: torch.dtype) -> Tensor:
        nodes, rank, _ = vectors.shape
        frames, inverses = vectors.new_empty(vectors.shape), vectors.new_empty(nodes, rank, rank)
        identity = torch.eye(rank, dtype=precision, device=vectors.device)
        for block, frame, inverse in _blocks(vectors, frames, inverses):
            block = block.to(precision)
            factor = torch.linalg.cholesky_ex(block @ block.mT).L
            solved = torch.linalg.solve_triangular(factor, identity, upper=False)
            inverse.copy_(solved)
            frame.copy_(solved @ block)
        ctx.save_for_backward(frames, inverses)
        return frames

    @staticmethod
    def backward(ctx: Context, gradient: Tensor) -> tuple[Tensor, None]:
        frames, inverses = ctx.saved_tensors
        result = frames.new_empty(frames.shape)
        with torch.autocast(frames.device.type, enabled=False):
            for frame, inverse, incoming, outgoing in _blocks(frames, inverses, gradient, result):
                overlap = incoming @ frame.mT
                symmetric = overlap.tril() + overlap.tril(-1).mT
                torch.bmm(inverse.mT, torch.baddbmm(incoming, symmetric, frame, alpha=-1), out=outgoing)
        return result, None


def orthonormal(vectors: Tensor, precision: torch.dtype = torch.float64) -> Tensor:
    """The thin QR's Q of each node's independent ``vectors`` [N, r, d], with diag(R) > 0.

    The Gram matrix squares the condition number, hence the wider type.
    """
    with torch.autocast(vectors.device.type, enabled=False):
        return _CholeskyQR.apply(vectors, precision)


def frames_from(vectors: Tensor) -> Tensor:
    """Frames for layer-normalised ``vectors`` [N, r, d] of any rank. It overwrites them, to save their memory."""
    vectors.diagonal(dim1=1, dim2=2).add_(PERTURBATION * vectors.shape[2] ** 0.5)
    return orthonormal(vectors)


def mismatch(frames: Tensor, neighbours: Neighbours) -> Tensor:
    """``tr(I - P_ij)`` for each edge, where ``P_ij = Q_iᵀ Q_j`` is the pseudo parallel transport."""
    return frames.shape[1] - neighbours.dots(frames.flatten(1))


def flattened(frames: Tensor, neighbours: Neighbours, step: float, temperature: float) -> Tensor:
    """Each frame moved a ``step`` towards those of its neighbours that it matches best."""
    gates = neighbours.softmax(-mismatch(frames, neighbours) / temperature)
    # Q does not change with its argument's scale, so the frame's own weight can be 1.
    mixed = neighbours.sum(frames.flatten(1), gates * (step / (1 - step))).add_(frames.flatten(1))
    return orthonormal(mixed.view_as(frames), frames.dtype if step <= _WELL_CONDITIONED_STEP else torch.float64)


def coordinates(frames: Tensor, vectors: Tensor) -> Tensor:
    """``Q_iᵀ v_i``: [N, r]."""
    return (vectors[:, None].to(frames.dtype) @ frames.mT)[:, 0].to(frames.dtype)


def projected(frames: Tensor, vectors: Tensor) -> Tensor:
    """``Q_i Q_iᵀ v_i``: [N, d]."""
    return (coordinates(frames, vectors)[:, None] @ frames)[:, 0].to(frames.dtype)
