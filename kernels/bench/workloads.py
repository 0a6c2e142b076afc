"""The graphs and layer shapes that are timed, and what each must cost."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from lightning_gtl.errors import InputError
from lightning_gtl.kernels.bench.graphs import (
    Matrix,
    Meshes,
    feeders,
    graphons,
    hub_graph,
    joined,
    magnetic,
    mesh,
    power_law_graph,
    renumbered_graph,
    sensors,
    small_meshes,
    sparse_graph,
)

SWEEP_TITLES = {
    "targets": "Main workloads",
    "nodes": "Nodes in one sparse graph",
    "scaling": "Nodes in one sparse graph, cheb_conv alone",
    "degree": "Mean degree, 4,000 nodes",
    "graphon": "Graphon batch: graphs x nodes",
    "orders": "K, on 256 feeders or 16 meshes",
    "channels": "Channels, 256 feeders",
    "layer": "ChebConv: signals x nodes",
    "filter": "cheb_filter: graphs, K",
    "batches": "ChebConv on other graphs at each step",
    "training": "Whole training step",
    "network": "Training step of the network chebyshev",
    "file": "ChebConv: signals x graph",
}
_MOST_SIGNALS, _MOST_MESSAGES, _MOST_NUMBERS = 32, 2**26, 2**31


@dataclass(frozen=True)
class Workload:
    """``cheb_conv`` with its ReLU on a complex operator or, given ``signals``, ``ChebConv`` on real edge weights.

    A ``depthwise`` one is ``cheb_filter`` on a complex operator, with no bias and no ReLU.
    """

    sweep: str
    name: str
    build: Callable[[], Matrix]
    orders: int = 4
    inputs: int = 64
    outputs: int = 64
    signals: int | None = None
    with_baselines: bool = True
    depthwise: bool = False

    @property
    def is_layer(self) -> bool:
        return self.signals is not None

    def product_flops(self, nodes: int) -> int:
        """Three products, however a contender really does them."""
        return 3 * self._multiply_add_flops * nodes * self._weights

    def flops(self, nodes: int, entries: int) -> int:
        recurrence = self._multiply_add_flops * (self.orders - 1) * entries * min(self.inputs, self.outputs)
        return self.product_flops(nodes) + 2 * recurrence

    def least_bytes(self, nodes: int, entries: int) -> int:
        """Each pass reads the operator and its inputs once, and writes its outputs once."""
        number = 4 if self.is_layer else 8
        features = (self.signals or 1) * nodes * (self.inputs + self.outputs)
        # Without the ReLU, the backward pass need not read the output.
        unread = (self.signals or self.depthwise) * nodes * self.outputs
        numbers = 3 * (features + self._weights) - unread
        return number * numbers + 2 * ((number + 4) * entries + 8 * nodes)

    @property
    def _weights(self) -> int:
        return self.orders * self.inputs * (1 if self.depthwise else self.outputs)

    @property
    def _multiply_add_flops(self) -> int:
        """Of one, done for every signal."""
        return 8 if self.signals is None else 2 * self.signals


def on_graph(name: str, weights: Matrix, orders: int, inputs: int, outputs: int, signals: int | None) -> Workload:
    """By default, as many signals as keep message passing's temporaries within a few GB."""
    fitting = _MOST_MESSAGES // ((weights.nnz + weights.shape[0]) * max(inputs, outputs))
    signals = signals or min(max(fitting, 1), _MOST_SIGNALS)
    if (numbers := orders * max(signals * weights.shape[0] * max(inputs, outputs), inputs * outputs)) > _MOST_NUMBERS:
        raise InputError(f"the layer would hold {numbers:,} numbers: ask for fewer signals, channels or terms")
    return Workload("file", f"{signals} x {name}", lambda: weights, orders, inputs, outputs, signals)


def on_meshes(meshes: Meshes) -> list[Workload]:
    """Those whose meshes can be a user's."""

    def batch(count: int) -> Matrix:
        return magnetic(joined(meshes(count)))

    return [
        *(Workload("orders", f"{orders}, meshes", partial(batch, 16), orders, 24, 24) for orders in (20, 240)),
        *(_filter("16 meshes", partial(batch, 16), orders) for orders in (20, 32, 240)),
        _filter("256 meshes", partial(batch, 256), 20),
    ]


def _filter(name: str, build: Callable[[], Matrix], orders: int) -> Workload:
    return Workload("filter", f"{name}, {orders}", build, orders, 24, 24, depthwise=True)


_BATCH = partial(feeders, 256)

WORKLOADS = [
    Workload("targets", "256 feeders", _BATCH),
    Workload("targets", "100,000 nodes", partial(sparse_graph, 100_000)),
    Workload("scaling", "100,000 in order", partial(renumbered_graph, 100_000), with_baselines=False),
    *(Workload("nodes", f"{nodes:,}", partial(sparse_graph, nodes)) for nodes in (100, 1_000, 10_000)),
    *(Workload("scaling", f"{n:,}", partial(sparse_graph, n), with_baselines=False) for n in (10**5, 300_000, 10**6)),
    *(Workload("degree", str(degree), partial(sparse_graph, 4_000, degree)) for degree in (2, 8, 32)),
    Workload("degree", "4 hubs", partial(hub_graph, 4_000)),
    Workload("degree", "power law", lambda: magnetic(power_law_graph(4_000))),
    *(
        Workload("graphon", f"{count} x {nodes}", partial(graphons, count, nodes))
        for count, nodes in ((64, 40), (8, 400))
    ),
    *(Workload("orders", str(orders), _BATCH, orders=orders) for orders in (1, 2, 8)),
    *on_meshes(small_meshes),
    _filter("100,000 nodes", lambda: magnetic(mesh(100_000)), 20),
    _filter("power law", lambda: magnetic(power_law_graph(20_000)), 20),
    *(
        Workload("channels", f"{inputs} to {outputs}", _BATCH, inputs=inputs, outputs=outputs)
        for inputs, outputs in ((4, 4), (14, 32), (16, 128), (32, 32), (128, 16), (128, 128))
    ),
    *(
        Workload("layer", f"{signals} x {nodes:,}", partial(sensors, nodes), 4, 32, 48, signals)
        for signals, nodes in ((1, 100), (32, 200), (1, 100_000))
    ),
]
