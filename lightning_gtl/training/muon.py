"""The optimizer of the networks that filter over all nodes."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_SMALLEST_MATRIX = 16
# Of the Newton-Schulz iteration, which brings every singular value near 1.
_ITERATIONS, _LINEAR, _CUBIC, _QUINTIC = 5, 3.4445, -4.775, 2.0315
# The root mean square of an update. It is about AdamW's, so that one rate serves both.
_UPDATE_SIZE = 0.2


class Muon(torch.optim.AdamW):
    """AdamW, but a weight matrix takes Muon's step: its Nesterov momentum, orthogonalised.

    torch's own Muon is a second optimizer for the matrices alone, and takes them one at a time in bfloat16, which most
    CPUs only emulate. Here all of one shape go through one batched product.
    """

    dtype = torch.float32  # of the iteration, which tolerates bfloat16

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        matrices = [(each, each.grad) for group in self.param_groups for each in self._step_matrices(group)]
        # AdamW passes over what has no gradient.
        for each, _ in matrices:
            each.grad = None
        super().step()
        for each, grad in matrices:
            each.grad = grad
        return loss

    @torch.no_grad()
    def _step_matrices(self, group: dict[str, Any]) -> list[Tensor]:
        by_shape = defaultdict(list)
        for each in group["params"]:
            if each.grad is not None and each.dim() == 2 and min(each.shape) >= _SMALLEST_MATRIX:
                by_shape[tuple(sorted(each.shape))].append(each)
        rate, beta = float(group["lr"]), group["betas"][0]
        for (_, columns), matrices in by_shape.items():
            directions = torch.stack([_wide(self._nesterov(each, beta)) for each in matrices])
            for each, update in zip(matrices, _orthogonalised(directions, self.dtype).unbind(), strict=True):
                each.mul_(1 - rate * group["weight_decay"])
                _wide(each).add_(update, alpha=-rate * _UPDATE_SIZE * columns**0.5)
        return [each for matrices in by_shape.values() for each in matrices]

    def _nesterov(self, matrix: Any, beta: float) -> Tensor:
        if not (state := self.state[matrix]):
            # AdamW expects a step in every state that it loads.
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(matrix))
        return matrix.grad.lerp(state["momentum"].lerp_(matrix.grad, 1 - beta), beta)


def _wide(matrix: Tensor) -> Tensor:
    return matrix.T if matrix.shape[0] > matrix.shape[1] else matrix


def _orthogonalised(x: Tensor, dtype: torch.dtype) -> Tensor:
    with torch.autocast(x.device.type, enabled=False):
        x = (x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)).to(dtype)
        for _ in range(_ITERATIONS):
            gram = x @ x.mT
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC), x, beta=_LINEAR)
    return x
