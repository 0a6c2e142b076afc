"""A trained GAUGE model, and its file."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import ArrayLike
from torch import Tensor

from lightning_gtl.data.transfer import to_device
from lightning_gtl.errors import InputError
from lightning_gtl.gauge.architecture import GaugeArchitecture
from lightning_gtl.gauge.backbone import Backbone, Encoded
from lightning_gtl.gauge.graph import Classes, FeatureGraph, Features, as_collection, feature_graph
from lightning_gtl.gauge.losses import dirichlet_errors
from lightning_gtl.gauge.neighbours import Neighbours
from lightning_gtl.gauge.structure import fixed_signs
from lightning_gtl.gauge.substructures import Substructures, find_substructures
from lightning_gtl.gauge.task_inputs import Task, TaskInputs
from lightning_gtl.gauge.task_network import TaskNetwork, some_graphs, whole_graph, with_own
from lightning_gtl.gauge.unification import FeatureMap, randomly_projected, standardising, with_features
from lightning_gtl.io.files import PathLike
from lightning_gtl.io.stored_weights import restored
from lightning_gtl.io.tensor_file import GAUGE, has_checksum, reading_model, write_model

BUNDLED = Path(__file__).with_name("gauge.safetensors")
_BACKBONE, _INPUTS = "backbone.", "inputs."
_GRAPHS_AT_ONCE = 256
_MOST_FLATTENINGS = 1000


class Gauge:
    """A frozen GAUGE model. Make one with ``load``.

    Every method takes ``x`` [nodes, features] of any width, as a tensor, an array or a SciPy sparse matrix, or None if
    there are no features; and ``edge_index`` [2, edges]. Edges count in both directions and once, without loops.

    Example:
        >>> z = Gauge.load().embed(x, edge_index)
    """

    def __init__(self, network: Backbone | TaskNetwork, pretrained_on: list[str]) -> None:
        self.network, self.pretrained_on = network, pretrained_on
        self.tuned = network if isinstance(network, TaskNetwork) else None
        self.backbone = network.backbone if isinstance(network, TaskNetwork) else network

    @classmethod
    def load(cls, path: PathLike | None = None, device: torch.device | str = "cpu") -> Self:
        """The bundled model, or one that ``gtl gauge pretrain`` or ``finetune`` wrote."""
        with reading_model(BUNDLED if path is None else path, GAUGE) as (description, tensors):
            network = rebuilt(description, tensors, has_checksum(description))
            pretrained_on = [str(name) for name in description["pretrained_on"]]
        return cls(network.to(device).eval().requires_grad_(False), pretrained_on)

    @property
    def architecture(self) -> GaugeArchitecture:
        return self.backbone.architecture

    @property
    def classes(self) -> Classes | None:
        """What the columns of ``predict`` stand for, if the model was fine-tuned on classes."""
        return None if self.tuned is None else self.tuned.inputs.task.classes

    def embed(
        self, x: Features, edge_index: ArrayLike, own_weight: float | None = None
    ) -> Float[Tensor, "nodes width"]:
        """Compare the rows of one call, by their cosine: each graph gets axes of its own.

        Args:
            own_weight: Of a node's own features against its surroundings. By default it is high where neighbours'
                features disagree. Give 0 to score links. The published form takes none.
        """
        return self.embed_graph(feature_graph(x, edge_index), own_weight)

    def errors(self, x: Features, edge_index: ArrayLike) -> Float[Tensor, " nodes"]:
        """Each node's Dirichlet error, from 0 where its neighbours predict it to 4. NaN if it has none."""
        return self.graph_errors(feature_graph(x, edge_index))

    def substructures(
        self, x: Features, edge_index: ArrayLike, tau: float | None = None, min_nodes: int = 3
    ) -> Substructures:
        """The connected components, of ``min_nodes`` or more, among the nodes whose error is at most ``tau``.

        By default ``tau`` is the graph's median error, but at least 0.05, and high enough to give a component.
        """
        return self.graph_substructures(feature_graph(x, edge_index), tau, min_nodes)

    def predict(
        self, x: Features, edge_index: ArrayLike, batch: ArrayLike | None = None
    ) -> Float[Tensor, "rows outputs"]:
        """After fine-tuning: the chance of each class, or a regression's values, for each node or graph.

        Args:
            batch: [nodes], each node's graph, as in PyTorch Geometric. Default: they are all of one.
        """
        graph = feature_graph(x, edge_index)
        return self.predict_graph(graph if batch is None else as_collection(graph, batch))

    # The rest serves this package, and is not public.

    def save(self, path: PathLike) -> None:
        write_model(path, *described(self.network, self.pretrained_on))

    @property
    def device(self) -> torch.device:
        return next(self.backbone.parameters()).device

    def embed_graph(self, graph: FeatureGraph, own_weight: float | None = None) -> Tensor:
        if own_weight is not None and not 0 <= own_weight < 1e6:
            raise InputError(f"own_weight must be from 0 to below 1e6, not {own_weight}")
        if not self.architecture.residual:
            if own_weight:
                raise InputError("the published form has no own_weight")
            return self._encode(self._projected(graph), graph)[0].final
        unification = FeatureMap.fit(graph, self.architecture.width)
        own, diffused = unification.apply(graph)
        final = self._encode(diffused, graph)[0].final
        return with_own(
            final,
            to_device(torch.from_numpy(own), self.device),
            unification.own_weight if own_weight is None else own_weight,
        )

    def graph_errors(self, graph: FeatureGraph) -> Tensor:
        # Not the diffused features, which follow from the neighbours' by construction.
        shape = self.architecture
        x = FeatureMap.fit(graph, shape.width).own(graph) if shape.residual else self._projected(graph)
        encoded, neighbours = self._encode(x, graph)
        return dirichlet_errors(encoded, neighbours).where(neighbours.degree > 0, torch.nan)

    def graph_substructures(self, graph: FeatureGraph, tau: float | None, min_nodes: int) -> Substructures:
        return find_substructures(graph, self.graph_errors(graph).cpu().numpy(), tau, min_nodes)

    def predict_graph(self, graph: FeatureGraph) -> Tensor:
        if self.tuned is None:
            raise InputError("this model is only pre-trained, so it has nothing to predict: run gtl gauge finetune")
        x, task = self.tuned.inputs.apply(graph), self.tuned.inputs.task
        if task.pooled:
            graphs = np.arange(len(graph.members))
            samples = (
                some_graphs(graph, x, graphs[first : first + _GRAPHS_AT_ONCE]) for first in graphs[::_GRAPHS_AT_ONCE]
            )
        else:
            samples = (whole_graph(graph, x, nodes) for nodes in [np.arange(graph.nodes)])
        outputs = torch.cat([self.tuned(to_device(sample, self.device))[0] for sample in samples])
        return outputs if task.classes is None else outputs.softmax(dim=1)

    def _projected(self, graph: FeatureGraph) -> np.ndarray:
        x = with_features(graph, self.architecture.inputs).x
        return randomly_projected(x, standardising(x), fixed_signs(np.arange(x.shape[1]), self.architecture.inputs))

    def _encode(self, x: np.ndarray, graph: FeatureGraph) -> tuple[Encoded, Neighbours]:
        neighbours = Neighbours.from_scipy(graph.adjacency).to(self.device)
        return self.backbone(to_device(torch.from_numpy(x), self.device), neighbours), neighbours


def described(network: Backbone | TaskNetwork, pretrained_on: list[str]) -> tuple[dict[str, object], dict[str, Tensor]]:
    """The metadata and the tensors of a model file."""
    if isinstance(network, Backbone):
        backbone, task, tensors = network, None, network.state_dict(prefix=_BACKBONE)
    else:
        inputs = {_INPUTS + name: torch.from_numpy(array) for name, array in network.inputs.arrays().items()}
        backbone, task, tensors = network.backbone, asdict(network.inputs.task), network.state_dict() | inputs
    architecture = asdict(backbone.architecture)
    return {"method": GAUGE, "architecture": architecture, "task": task, "pretrained_on": pretrained_on}, tensors


def rebuilt(
    description: Mapping[str, Any], tensors: Mapping[str, Tensor], checksummed: bool = True
) -> Backbone | TaskNetwork:
    architecture = GaugeArchitecture(**description["architecture"])
    # The one size that no tensor bears out.
    if architecture.flattenings > _MOST_FLATTENINGS:
        raise InputError(f"it has {architecture.flattenings} flattenings, past the limit of {_MOST_FLATTENINGS}")
    if description["task"] is None:
        weights = {name.removeprefix(_BACKBONE): tensor for name, tensor in tensors.items()}
        return restored(lambda: Backbone(architecture), weights, checksummed=checksummed)
    arrays = {
        name.removeprefix(_INPUTS): each.cpu().numpy() for name, each in tensors.items() if name.startswith(_INPUTS)
    }
    inputs = TaskInputs.from_arrays(Task(**description["task"]), architecture, arrays)
    weights = {name: tensor for name, tensor in tensors.items() if not name.startswith(_INPUTS)}
    return restored(lambda: TaskNetwork(Backbone(architecture), inputs), weights, checksummed=checksummed)
