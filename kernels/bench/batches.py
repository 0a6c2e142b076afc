"""``ChebConv`` as a loader feeds it: other graphs at each step, so that laying them out counts."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from itertools import cycle

import torch
from torch import Tensor, nn

from lightning_gtl import kernels
from lightning_gtl.kernels.bench.contenders import LAYER, PYG, demanded_backend
from lightning_gtl.kernels.bench.graphs import Meshes, joined
from lightning_gtl.kernels.bench.plain import edges

GRAPHS, CHANNELS, ORDERS = 8, 32, 4
# More than any cache of the layer's holds.
BATCHES = 8
Step = Callable[[], list[Tensor]]


def steps(meshes: Meshes, device: torch.device) -> dict[str, Callable[[], Step]]:
    """Ours first. A step gives the output, then the gradients."""
    graphs, generator = meshes(GRAPHS * BATCHES), torch.Generator().manual_seed(0)
    batches = []
    for first in range(0, len(graphs), GRAPHS):
        matrix = joined(graphs[first : first + GRAPHS])
        x, grad = torch.randn(2, matrix.shape[0], CHANNELS, generator=generator).to(device)
        batches.append((x.clone().requires_grad_(), edges(matrix, device)[0], grad))
    ours = kernels.ChebConv(CHANNELS, CHANNELS, ORDERS, backend=demanded_backend(device))

    def step_of(make: Callable[[int, int, int], nn.Module]) -> Step:
        layer, waiting = make(CHANNELS, CHANNELS, ORDERS).to(device), cycle(batches)
        layer.load_state_dict(ours.state_dict())
        parameters = list(layer.parameters())

        def step() -> list[Tensor]:
            x, edge_index, grad = next(waiting)
            y = layer(x, edge_index)
            return [y.detach(), *torch.autograd.grad(y, [x, *parameters], grad)]

        return step

    found: dict[str, Callable[[], Step]] = {LAYER: partial(step_of, lambda *_: ours)}
    if not find_spec("torch_geometric"):
        return found | {"PyG-style": partial(step_of, partial(kernels.ChebConv, backend="reference"))}
    from torch_geometric.nn import ChebConv

    return found | {PYG: partial(step_of, ChebConv)}
