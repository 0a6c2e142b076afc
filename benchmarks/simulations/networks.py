"""Learned peers: three networks, which share their inputs and one training loop that is limited by CPU time.

Every node is given the kriging estimate, and each network learns a correction to it. Without that start, a short run
is spent on learning to interpolate. Kriging is tuned within the network's time.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from scipy.spatial import KDTree
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torch_geometric.nn import ChebConv

from benchmarks.simulations import Estimate, Fit, field_moments, positions_of
from benchmarks.simulations.classical import fit_kriging
from lightning_gtl.data.graph import Graph
from lightning_gtl.data.meters import Meters

_FREQUENCIES = (1.0, 2.0, 4.0)  # radians in a standard deviation of the positions
_KRIGING_SHARE = 0.04  # of the time
_WARM_UP = 0.05  # of the rest
_HEADS = 4


class Mesh(NamedTuple):
    """What the snapshots of a graph share, standardised."""

    graph: Graph
    positions: np.ndarray  # [N, D]
    features: np.ndarray  # [N, features]: descriptors, and sines and cosines of the position
    edges: Tensor  # [2, E], both ways
    offsets: Tensor  # [E, D + 1]: each edge's vector and length


class Example(NamedTuple):
    """One metered snapshot, standardised."""

    mesh: Mesh
    features: Tensor  # [N, features]
    start: Tensor  # [N, channels]
    sensors: Tensor  # [M]: the nodes that are read
    queries: Tensor  # [Q]: the nodes to estimate


class Inputs:
    """Turns graphs and readings into examples, in the scales of the training graphs."""

    def __init__(self, graphs: list[Graph], kriging: Estimate) -> None:
        self.kriging = kriging
        self.mean, self.deviation = field_moments(graphs)
        positions = np.vstack([positions_of(graph) for graph in graphs])
        self.centre = positions.mean(axis=0)
        self.spread = np.sqrt(positions.var(axis=0).mean())
        descriptors = np.vstack([graph.descriptors for graph in graphs]).astype(np.float64)
        self.descriptor_mean = descriptors.mean(axis=0)
        self.descriptor_deviation = descriptors.std(axis=0).clip(1e-12)
        lengths = [np.linalg.norm(_edge_vectors(graph)[1], axis=1) for graph in graphs]
        self.edge_length = np.concatenate(lengths).mean()

    def mesh(self, graph: Graph) -> Mesh:
        positions = (positions_of(graph) - self.centre) / self.spread
        angles = np.hstack([frequency * positions for frequency in _FREQUENCIES])
        descriptors = (graph.descriptors - self.descriptor_mean) / self.descriptor_deviation
        features = np.hstack([descriptors, np.sin(angles), np.cos(angles)], dtype=np.float32)
        edges, vectors = _edge_vectors(graph)
        offsets = np.column_stack([vectors, np.linalg.norm(vectors, axis=1)]) / self.edge_length
        return Mesh(graph, positions, features, torch.from_numpy(edges).long(), torch.from_numpy(offsets).float())

    def standardised(self, values: np.ndarray) -> np.ndarray:
        return ((values - self.mean) / self.deviation).astype(np.float32)

    def example(self, mesh: Mesh, readings: np.ndarray, queries: np.ndarray) -> Example:
        """For ``readings`` [N, channels] with at least one value."""
        known = ~np.isnan(readings)
        values = np.nan_to_num(self.standardised(readings))
        sensors = np.flatnonzero(known.any(axis=1))
        start = self.standardised(self.kriging(mesh.graph, readings[None])[0])
        distances, nearest = KDTree(mesh.positions[sensors]).query(mesh.positions)
        nearest = sensors[nearest]
        to_nearest = np.column_stack([mesh.positions[nearest] - mesh.positions, distances])
        columns = [mesh.features, values, known, start, values[nearest], 2 * to_nearest]
        features = torch.from_numpy(np.hstack(columns, dtype=np.float32))
        return Example(mesh, features, torch.from_numpy(start), torch.tensor(sensors), torch.tensor(queries))


class Sizes(NamedTuple):
    features: int
    axes: int
    channels: int


class Senseiver(nn.Module):
    """Sensors and a few learned latents attend to each other, and each node then attends to them all.

    Unlike in the published network, the nodes see the sensors' own tokens beside the latents, and each head has a
    learned penalty on distance. Neither has to be learned from the positional features then.
    """

    def __init__(self, sizes: Sizes, width: int = 40, depth: int = 2, latents: int = 4) -> None:
        super().__init__()
        self.embed_sensors = _mlp(sizes.features, width, width)
        self.embed_nodes = _mlp(sizes.features, width, width)
        self.latents = nn.Parameter(0.1 * torch.randn(latents, width))
        self.encoder = nn.ModuleList(_Attention(width, sizes.axes) for _ in range(depth))
        self.decoder = nn.ModuleList(_Attention(width, sizes.axes) for _ in range(depth))
        self.head = _head(width, sizes.channels)

    def forward(self, examples: list[Example]) -> Tensor:
        """[all queries, channels]."""
        sensors, sensor_places, is_sensor = _padded(examples, [example.sensors for example in examples])
        nodes, node_places, is_node = _padded(examples, [example.queries for example in examples])
        latents = self.latents.expand(len(examples), -1, -1)
        sensors = self.embed_sensors(sensors)
        for layer in self.encoder:
            tokens = torch.cat([latents, sensors], dim=1)
            tokens = layer(tokens, tokens, sensor_places, sensor_places, is_sensor)
            latents, sensors = tokens[:, : len(self.latents)], tokens[:, len(self.latents) :]
        nodes = self.embed_nodes(nodes)
        for layer in self.decoder:
            nodes = layer(nodes, torch.cat([latents, sensors], dim=1), node_places, sensor_places, is_sensor)
        return self.head(nodes[is_node])


class _Attention(nn.Module):
    """A pre-norm transformer block. Tokens without a place, the latents, come first."""

    def __init__(self, width: int, axes: int) -> None:
        super().__init__()
        self.query = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        self.key_value = nn.Linear(width, 2 * width)
        self.out = nn.Linear(width, width)
        self.log_penalty = nn.Parameter(torch.linspace(-1, 2, _HEADS)[:, None].repeat(1, axes))
        self.mlp = nn.Sequential(nn.LayerNorm(width), _mlp(width, 2 * width, width))

    def forward(self, tokens: Tensor, sources: Tensor, places: Tensor, source_places: Tensor, real: Tensor) -> Tensor:
        squares = (places[:, :, None] - source_places[:, None]).square()
        bias = -torch.einsum("bqsd,hd->bhqs", squares, self.log_penalty.exp())
        bias = functional.pad(bias, (0, 0, tokens.shape[1] - places.shape[1], 0))
        bias = bias.masked_fill(~real[:, None, None], -torch.inf)
        bias = functional.pad(bias, (sources.shape[1] - source_places.shape[1], 0))
        parts = (self.query(tokens), *self.key_value(sources).chunk(2, dim=2))
        query, key, value = (part.unflatten(2, (_HEADS, -1)).transpose(1, 2) for part in parts)
        attention = (query @ key.mT * query.shape[3] ** -0.5 + bias).softmax(dim=3)
        tokens = tokens + self.out((attention @ value).transpose(1, 2).flatten(2))
        return tokens + self.mlp(tokens)


class ChebNet(nn.Module):
    """Residual blocks of PyG's ``ChebConv``, each of which reaches ``terms - 1`` hops."""

    def __init__(self, sizes: Sizes, width: int = 24, depth: int = 4, terms: int = 4) -> None:
        super().__init__()
        self.embed = _mlp(sizes.features, width, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(depth))
        self.filters = nn.ModuleList(ChebConv(width, width, terms) for _ in range(depth))
        self.mixers = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        self.head = _head(width, sizes.channels)

    def forward(self, examples: list[Example]) -> Tensor:
        features, edges, queries = _union(examples)
        nodes = self.embed(features)
        for norm, convolution, mixer in zip(self.norms, self.filters, self.mixers, strict=True):
            nodes = nodes + mixer(functional.gelu(convolution(norm(nodes), edges, lambda_max=2.0)))
        return self.head(nodes[queries])


class MeshGraphNet(nn.Module):
    """Encodes nodes and the edges' relative positions, updates both in residual steps, and decodes the nodes."""

    def __init__(self, sizes: Sizes, width: int = 16, depth: int = 6) -> None:
        super().__init__()
        self.embed_nodes = _mlp(sizes.features, width, width)
        self.embed_edges = _mlp(sizes.axes + 1, width, width)
        self.steps = nn.ModuleList(_MessagePassing(width) for _ in range(depth))
        self.head = _head(width, sizes.channels)

    def forward(self, examples: list[Example]) -> Tensor:
        features, ends, queries = _union(examples)
        nodes = self.embed_nodes(features)
        edges = self.embed_edges(torch.cat([example.mesh.offsets for example in examples]))
        degrees = torch.bincount(ends[1], minlength=len(nodes)).clamp(min=1)[:, None]
        for step in self.steps:
            nodes, edges = step(nodes, edges, ends, degrees)
        return self.head(nodes[queries])


class _MessagePassing(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        # The nodes' share of the edge network's first layer is applied before gathering: once a node, not an edge.
        self.sender = nn.Linear(width, width, bias=False)
        self.receiver = nn.Linear(width, width)
        self.edge = nn.Linear(width, width, bias=False)
        self.message = nn.Linear(width, width, bias=False)
        self.update = _mlp(2 * width, 2 * width, width)

    def forward(self, nodes: Tensor, edges: Tensor, ends: Tensor, degrees: Tensor) -> tuple[Tensor, Tensor]:
        senders, receivers = ends
        normed = self.norm(nodes)
        gathered = self.sender(normed).index_select(0, senders) + self.receiver(normed).index_select(0, receivers)
        messages = self.message(functional.relu(gathered + self.edge(edges)))
        received = torch.zeros_like(nodes).index_add(0, receivers, messages) / degrees
        return nodes + self.update(torch.cat([normed, received], dim=1)), edges + messages


class Recipe(NamedTuple):
    build: Callable[[Sizes], nn.Module]
    rate: float
    batch: int  # snapshots, each of a graph drawn anew
    queries: int | None = None  # nodes of a snapshot that are trained on. Default: all


def fit_network(recipe: Recipe, graphs: list[Graph], meters: Meters, seconds: float, seed: int) -> Estimate:
    """AdamW on the squared error, with a rate that rises and then falls to 0 as the CPU time runs out."""
    deadline = time.process_time() + seconds
    rng = np.random.default_rng(seed)
    inputs = Inputs(graphs, fit_kriging(graphs, meters, _KRIGING_SHARE * seconds, seed))
    meshes = [inputs.mesh(graph) for graph in graphs]

    def draw() -> tuple[Example, Tensor]:
        index = rng.integers(len(graphs))
        graph = graphs[index]
        snapshot = rng.integers(graph.snapshots)
        readings = meters.read(graph.signal[snapshot, None], graph.unit, rng)[0]
        queries = rng.permutation(graph.nodes)[: recipe.queries]
        truth = inputs.standardised(graph.target[snapshot, queries])
        return inputs.example(meshes[index], readings, queries), torch.from_numpy(truth)

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = recipe.build(Sizes(draw()[0].features.shape[1], len(inputs.centre), len(inputs.mean)))

    def predict(examples: list[Example]) -> Tensor:
        return torch.cat([example.start[example.queries] for example in examples]) + network(examples)

    optimizer = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.99), weight_decay=0.01, fused=True)
    began = time.process_time()
    while (now := time.process_time()) < deadline:
        progress = (now - began) / (deadline - began)
        optimizer.param_groups[0]["lr"] = recipe.rate * min(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP))
        examples, truths = zip(*(draw() for _ in range(recipe.batch)), strict=True)
        optimizer.zero_grad()
        functional.mse_loss(predict(list(examples)), torch.cat(truths)).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
        optimizer.step()

    @torch.no_grad()
    def estimate(graph: Graph, readings: np.ndarray) -> np.ndarray:
        mesh = inputs.mesh(graph)
        fields = np.zeros(readings.shape)  # a snapshot without a reading gets the mean
        for index in np.flatnonzero(~np.isnan(readings).all(axis=(1, 2))):
            fields[index] = predict([inputs.example(mesh, readings[index], np.arange(graph.nodes))]).numpy()
        return inputs.mean + inputs.deviation * fields

    return estimate


def _edge_vectors(graph: Graph) -> tuple[np.ndarray, np.ndarray]:
    """The edges [2, E] both ways and without loops, and the vector [E, D] along each."""
    magnitudes = abs(graph.operator)
    edges = np.stack(sp.coo_array(magnitudes + magnitudes.T).coords)
    edges = edges[:, edges[0] != edges[1]]
    positions = positions_of(graph)
    return edges, positions[edges[1]] - positions[edges[0]]


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, outputs))


def _head(width: int, channels: int) -> nn.Module:
    """Starts at 0, so that an untrained network returns the kriging estimate."""
    last = nn.Linear(width, channels)
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return nn.Sequential(nn.Linear(width, width), nn.SiLU(), last)


def _union(examples: list[Example]) -> tuple[Tensor, Tensor, Tensor]:
    """The features, edges and queries of the examples as one graph."""
    firsts = np.cumsum([0, *(len(example.features) for example in examples[:-1])]).tolist()
    edges = torch.cat([example.mesh.edges + first for example, first in zip(examples, firsts, strict=True)], dim=1)
    queries = torch.cat([example.queries + first for example, first in zip(examples, firsts, strict=True)])
    return torch.cat([example.features for example in examples]), edges, queries


def _padded(examples: list[Example], nodes: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """The features and positions of each example's ``nodes``, as [examples, most nodes, ...], and which are real."""
    pairs = list(zip(examples, nodes, strict=True))
    features = [example.features[chosen] for example, chosen in pairs]
    places = [torch.from_numpy(example.mesh.positions)[chosen].float() for example, chosen in pairs]
    real = [torch.ones(len(chosen), dtype=torch.bool) for chosen in nodes]
    return pad_sequence(features, True), pad_sequence(places, True), pad_sequence(real, True)


RECIPES = {
    "Senseiver": Recipe(Senseiver, rate=6e-3, batch=8, queries=96),
    "ChebNet": Recipe(ChebNet, rate=4e-3, batch=1),
    "MeshGraphNet": Recipe(MeshGraphNet, rate=6e-3, batch=1),
}
NETWORKS: dict[str, Fit] = {name: partial(fit_network, recipe) for name, recipe in RECIPES.items()}
