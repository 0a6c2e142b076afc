"""A trained GAUGE model, and its file."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import ArrayLike
from torch import Tensor

from lightning_gtl.data.transfer import to_device
from lightning_gtl.errors import InputError
from lightning_gtl.gauge.architecture import GaugeArchitecture
from lightning_gtl.gauge.backbone import Backbone, Encoded
from lightning_gtl.gauge.fewshot.head import Head, stored_settings
from lightning_gtl.gauge.fewshot.labels import as_labels, check_task, shots_of
from lightning_gtl.gauge.fewshot.views import WIDTH, Views
from lightning_gtl.gauge.graph import Classes, FeatureGraph, Features, as_collection, feature_graph
from lightning_gtl.gauge.losses import dirichlet_errors
from lightning_gtl.gauge.neighbours import Neighbours
from lightning_gtl.gauge.structure import fixed_signs
from lightning_gtl.gauge.substructures import Substructures, find_substructures
from lightning_gtl.gauge.task_inputs import Task, TaskInputs
from lightning_gtl.gauge.task_network import TaskNetwork, some_graphs, whole_graph, with_own
from lightning_gtl.gauge.unification import FeatureMap, Unified, randomly_projected, standardising, with_features
from lightning_gtl.io.files import PathLike
from lightning_gtl.io.stored_weights import restored
from lightning_gtl.io.tensor_file import GAUGE, has_checksum, reading_model, write_model

BUNDLED = Path(__file__).with_name("gauge.safetensors")
_BACKBONE, _INPUTS, _WEIGHER = "backbone.", "inputs.", "weigher."
_GRAPHS_AT_ONCE = 256
_MOST_FLATTENINGS = 1000


class Gauge:
    """A frozen GAUGE model. Make one with ``load``.

    Every method takes ``x`` [nodes, features] of any width, as a tensor, an array or a SciPy sparse matrix, or None if
    there are no features; and ``edge_index`` [2, edges]. Edges count in both directions and once, without loops.
    ``edge_weight`` [edges] is 0 or more, in any unit; an edge that is listed twice has the larger weight.

    Examples:
        >>> from lightning_gtl.gauge import Gauge
        >>> Gauge.load().embed(None, [[0, 1], [1, 2]]).shape
        torch.Size([3, 128])
    """

    def __init__(self, network: Backbone | TaskNetwork, pretrained_on: list[str], weigher: Head | None = None) -> None:
        self.network, self.pretrained_on, self.weigher = network, pretrained_on, weigher
        self.tuned = network if isinstance(network, TaskNetwork) else None
        self.backbone = network.backbone if isinstance(network, TaskNetwork) else network

    @classmethod
    def load(cls, path: PathLike | None = None, device: torch.device | str = "cpu") -> Self:
        """Read a model file.

        Args:
            path: What ``gtl gauge pretrain``, ``pretrain-head`` or ``finetune`` wrote. Default: the bundled model.
            device: Where the networks run and the results lie. Features are always unified on the CPU.

        Examples:
            >>> from lightning_gtl.gauge import Gauge
            >>> Gauge.load(device="cpu").architecture.form
            'residual'
        """
        with reading_model(BUNDLED if path is None else path, GAUGE) as (description, tensors):
            network = rebuilt(description, tensors, has_checksum(description))
            weigher = _stored_weigher(description, tensors)
            pretrained_on = [str(name) for name in description["pretrained_on"]]
        return cls(network.to(device).eval().requires_grad_(False), pretrained_on, weigher and weigher.to(device))

    @property
    def architecture(self) -> GaugeArchitecture:
        """The form and sizes of the backbone."""
        return self.backbone.architecture

    @property
    def classes(self) -> Classes | None:
        """What the columns of ``predict`` stand for, if the model was fine-tuned on classes."""
        return None if self.tuned is None else self.tuned.inputs.task.classes

    def embed(
        self,
        x: Features,
        edge_index: ArrayLike,
        own_weight: float | None = None,
        *,
        edge_weight: ArrayLike | None = None,
    ) -> Float[Tensor, "nodes width"]:
        """A vector for each node. Compare the rows of one call, by their cosine: each graph gets axes of its own.

        Args:
            x: [nodes, features], or None.
            edge_index: [2, edges].
            own_weight: Of a node's own features against its surroundings. By default it is high where neighbours'
                features disagree. Give 0 to score links. The published form takes none.
            edge_weight: [edges].

        Returns:
            [nodes, width].

        Examples:
            >>> import numpy as np
            >>> from lightning_gtl.gauge import Gauge
            >>> x = np.random.default_rng(0).standard_normal((4, 20))
            >>> Gauge.load().embed(x, [[0, 1, 2], [1, 2, 3]], edge_weight=[1, 5, 1]).shape
            torch.Size([4, 128])
        """
        return self._embed_graph(feature_graph(x, edge_index, None, edge_weight), own_weight)

    def classify(
        self, x: Features, edge_index: ArrayLike, labels: ArrayLike, *, edge_weight: ArrayLike | None = None
    ) -> Float[Tensor, "nodes classes"]:
        """Each node's chance of each class, from one label a class or from thousands. Nothing is trained.

        Args:
            x: [nodes, features], or None.
            edge_index: [2, edges].
            labels: [nodes], each node's class from 0, or -1 where it is unknown.
            edge_weight: [edges].

        Returns:
            [nodes, classes], with rows that sum to 1. Column c is class c. A labelled node keeps its label, and a class
            without a label has the chance 0.

        Raises:
            InputError: With labels of fewer than two classes, or past 500,000 nodes, 1,000 classes, or 10 million
                nodes times classes.

        Examples:
            >>> import numpy as np
            >>> from lightning_gtl.gauge import Gauge
            >>> x = np.repeat([[5, 0], [0, 5]], 4, axis=0)
            >>> two_rings = [[0, 1, 2, 3, 4, 5, 6, 7], [1, 2, 3, 0, 5, 6, 7, 4]]
            >>> Gauge.load().classify(x, two_rings, [0, -1, -1, -1, 1, -1, -1, -1]).argmax(1)
            tensor([0, 0, 0, 0, 1, 1, 1, 1])
        """
        given = as_labels(labels)
        # Without features, nodes after the last edge show only in the labels.
        graph = feature_graph(x, edge_index, len(given) if x is None else None, edge_weight)
        return self._classify_graph(graph, given)

    def errors(
        self, x: Features, edge_index: ArrayLike, *, edge_weight: ArrayLike | None = None
    ) -> Float[Tensor, " nodes"]:
        """Each node's Dirichlet error.

        Args:
            x: [nodes, features], or None.
            edge_index: [2, edges].
            edge_weight: [edges].

        Returns:
            [nodes], without a unit: from 0 where its neighbours predict a node, to 4. NaN if it has none.

        Examples:
            >>> import numpy as np
            >>> from lightning_gtl.gauge import Gauge
            >>> Gauge.load().errors(np.eye(3), [[0], [1]]).isnan()
            tensor([False, False,  True])
        """
        return self._graph_errors(feature_graph(x, edge_index, None, edge_weight))

    def substructures(
        self,
        x: Features,
        edge_index: ArrayLike,
        tau: float | None = None,
        min_nodes: int = 3,
        *,
        edge_weight: ArrayLike | None = None,
    ) -> Substructures:
        """The connected components, of ``min_nodes`` or more, among the nodes whose error is at most ``tau``.

        Args:
            x: [nodes, features], or None.
            edge_index: [2, edges].
            tau: A Dirichlet error, from 0 to 4. By default each component gets the one at which it stands apart best
                from the rest of the graph.
            min_nodes: The size of the smallest component.
            edge_weight: [edges].

        Examples:
            >>> from lightning_gtl.gauge import Gauge
            >>> star = [[0] * 16, range(1, 17)]
            >>> Gauge.load().substructures(None, star).components["nodes"].tolist()
            [17]
        """
        return self._graph_substructures(feature_graph(x, edge_index, None, edge_weight), tau, min_nodes)

    def predict(
        self, x: Features, edge_index: ArrayLike, batch: ArrayLike | None = None
    ) -> Float[Tensor, "rows outputs"]:
        """After fine-tuning: the chance of each class, or a regression's values, for each node or graph.

        Args:
            x: [nodes, features], with the features of the fine-tuning; or None.
            edge_index: [2, edges].
            batch: [nodes], each node's graph, as in PyTorch Geometric. Default: they are all of one.

        Returns:
            [nodes or graphs, outputs]: the chances of ``classes``, or values in the targets' units.

        Examples:
            >>> import numpy as np
            >>> from tempfile import TemporaryDirectory
            >>> from lightning.pytorch import Trainer
            >>> from lightning_gtl.gauge import FinetuneDataModule, FinetuneModule, Gauge
            >>> graph = {"x": np.eye(2)[[0, 0, 1, 1]], "edge_index": [[0, 2], [1, 3]], "y": ["a", "", "b", ""]}
            >>> module, trainer = FinetuneModule(), Trainer(accelerator="cpu", max_epochs=1, barebones=True)
            >>> trainer.fit(module, datamodule=FinetuneDataModule(graph))
            >>> with TemporaryDirectory() as folder:
            ...     module.save_model(f"{folder}/model.safetensors")
            ...     model = Gauge.load(f"{folder}/model.safetensors")
            >>> [model.classes[best] for best in model.predict(graph["x"], graph["edge_index"]).argmax(1)]
            ['a', 'a', 'b', 'b']
        """
        graph = feature_graph(x, edge_index)
        return self._predict_graph(graph if batch is None else as_collection(graph, batch))

    def save(self, path: PathLike) -> None:
        write_model(path, *described(self.network, self.pretrained_on, self.weigher))

    @property
    def _device(self) -> torch.device:
        return next(self.backbone.parameters()).device

    def _embed_graph(self, graph: FeatureGraph, own_weight: float | None = None) -> Tensor:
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
            to_device(torch.from_numpy(own), self._device),
            unification.own_weight if own_weight is None else own_weight,
        )

    def _classify_graph(self, graph: FeatureGraph, labels: np.ndarray) -> Tensor:
        check_task(labels, graph.nodes)
        with torch.autocast(self._device.type, enabled=False), torch.autocast("cpu", enabled=False):
            return self._chances(self._views(graph), labels)

    @torch.no_grad()
    def _views(self, graph: FeatureGraph) -> Views:
        unification = FeatureMap.fit(graph, WIDTH)
        own, diffused = self._backbone_inputs(graph, unification)
        transported = self._encode(diffused, graph)[0].final.float().cpu()
        views = Views.of(graph, unification, transported, self._weigher.settings["revision"])
        if self._weigher.settings["frames"]:
            return views.with_frames(to_device(self._encode(own, graph)[0], "cpu"))
        return views

    def _backbone_inputs(self, graph: FeatureGraph, fitted: FeatureMap | None = None) -> Unified:
        """``fitted`` spares the unification, if it has the backbone's width."""
        shape = self.architecture
        if not shape.residual:
            return Unified(x := self._projected(graph), x)
        return (fitted if fitted and shape.width == WIDTH else FeatureMap.fit(graph, shape.width)).apply(graph)

    @torch.no_grad()
    def _chances(self, views: Views, labels: np.ndarray) -> Tensor:
        shots, classes = shots_of(labels)
        views, shots, columns = to_device((views, shots, torch.from_numpy(classes)), self._device)
        found = self._weigher(views, shots)[-1].softmax(dim=1).index_copy(0, shots.nodes, shots.wanted)
        return found.new_zeros(len(labels), classes[-1] + 1).index_copy(1, columns, found)

    @property
    def _weigher(self) -> Head:
        return self.weigher or self._bundled_weigher

    @cached_property
    def _bundled_weigher(self) -> Head:
        """It serves any backbone: it judges each view by what it finds on the graph at hand."""
        return cast(Head, Gauge.load(device=self._device).weigher)

    def _graph_errors(self, graph: FeatureGraph) -> Tensor:
        # Not the diffused features, which follow from the neighbours' by construction.
        shape = self.architecture
        x = FeatureMap.fit(graph, shape.width).own(graph) if shape.residual else self._projected(graph)
        encoded, neighbours = self._encode(x, graph)
        return dirichlet_errors(encoded, neighbours).where(neighbours.degree > 0, torch.nan)

    def _graph_substructures(self, graph: FeatureGraph, tau: float | None, min_nodes: int) -> Substructures:
        return find_substructures(graph, self._graph_errors(graph).cpu().numpy(), tau, min_nodes)

    def _predict_graph(self, graph: FeatureGraph) -> Tensor:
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
        outputs = torch.cat([self.tuned(to_device(sample, self._device))[0] for sample in samples])
        return outputs if task.classes is None else outputs.softmax(dim=1)

    def _projected(self, graph: FeatureGraph) -> np.ndarray:
        x = with_features(graph, self.architecture.inputs).x
        return randomly_projected(x, standardising(x), fixed_signs(np.arange(x.shape[1]), self.architecture.inputs))

    def _encode(self, x: np.ndarray, graph: FeatureGraph) -> tuple[Encoded, Neighbours]:
        neighbours = Neighbours.from_scipy(graph.adjacency).to(self._device)
        return self.backbone(to_device(torch.from_numpy(x), self._device), neighbours), neighbours


def described(
    network: Backbone | TaskNetwork, pretrained_on: list[str], weigher: Head | None = None
) -> tuple[dict[str, object], dict[str, Tensor]]:
    """The metadata and the tensors of a model file."""
    if isinstance(network, Backbone):
        backbone, task, tensors = network, None, network.state_dict(prefix=_BACKBONE)
    else:
        inputs = {_INPUTS + name: torch.from_numpy(array) for name, array in network.inputs.arrays().items()}
        backbone, task, tensors = network.backbone, asdict(network.inputs.task), network.state_dict() | inputs
    architecture = asdict(backbone.architecture)
    description = {"method": GAUGE, "architecture": architecture, "task": task, "pretrained_on": pretrained_on}
    if weigher is None:
        return dict(description), tensors
    return {**description, "weigher": weigher.settings}, tensors | weigher.state_dict(prefix=_WEIGHER)


def _stored_weigher(description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Head | None:
    if "weigher" not in description:
        return None
    weights = {name.removeprefix(_WEIGHER): each for name, each in tensors.items() if name.startswith(_WEIGHER)}
    settings = stored_settings(description["weigher"])
    return restored(lambda: Head(**settings), weights).float().eval().requires_grad_(False)


def rebuilt(
    description: Mapping[str, Any], tensors: Mapping[str, Tensor], checksummed: bool = True
) -> Backbone | TaskNetwork:
    architecture = GaugeArchitecture(**description["architecture"])
    if "weigher" in description:
        tensors = {name: each for name, each in tensors.items() if not name.startswith(_WEIGHER)}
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
