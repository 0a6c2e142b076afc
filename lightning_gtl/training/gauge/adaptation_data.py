"""Labelled nodes of a graph, or labelled graphs of a collection."""

from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from lightning_gtl.errors import InputError, require_at_least
from lightning_gtl.gauge.architecture import GaugeArchitecture
from lightning_gtl.gauge.graph import FeatureGraph, Matrix, with_numbers
from lightning_gtl.gauge.sampling import sample_neighbours
from lightning_gtl.gauge.sources import read_graph
from lightning_gtl.gauge.splits import Split, labelled, split_labels
from lightning_gtl.gauge.task_inputs import Task, TaskInputs
from lightning_gtl.gauge.task_network import Sample, rows_of, some_graphs, whole_graph
from lightning_gtl.training.gauge.steps import SampledData, Step
from lightning_gtl.training.loader import Loader

_EVALUATED_GRAPHS = 256


class FinetuneDataModule(SampledData):
    """The labels decide the task: classes of nodes, classes of graphs, or numbers of graphs.

    Args:
        graph: A path, or a PyTorch Geometric graph or data set.
        features: The feature table, if ``graph`` is an edge list.
        decimal: Its decimal mark, where its numbers leave that open.
        columns: The tables' own names for ``source``, ``target``, ``id``, ``label``, ``graph`` and ``split``.
        shots: Train on this many labels of each class, none from a stored test part, and test on the rest.
            Default: the stored split. Without one, 80% of a collection trains, or every labelled node.
        validation: The share of labels that validate. Default: 0.1 of a collection without shots, or else none.
        regression: Take whole-number labels of graphs as numbers, not as classes.
        descriptors: In a collection, add each node's log degree and return probabilities to its features.
        eigenvectors: In a collection, add this many Laplacian eigenvectors, whose signs flip at random in training.
        batch_size: Seed nodes or graphs, for each process.
        fanouts: The most neighbours that a node draws in training, hop by hop; -1 takes all.
        seed: Of the split and the sampling.
        num_workers: DataLoader workers.

    Examples:
        >>> from lightning_gtl.gauge import FinetuneDataModule
        >>> graph = {"edge_index": [[0, 1, 2, 3], [1, 2, 3, 4]], "y": [0, 0, 0, 1, 1]}
        >>> [len(part) for part in FinetuneDataModule(graph, shots=1).split]
        [2, 0, 3]
    """

    def __init__(
        self,
        graph: Any = None,
        *,
        features: str | None = None,
        decimal: str | None = None,
        columns: dict[str, str] | None = None,
        shots: int | None = None,
        validation: float | None = None,
        regression: bool = False,
        descriptors: bool = True,
        eigenvectors: int = 0,
        batch_size: int = 32,
        fanouts: list[int] = [10, 5],  # noqa: B006 (never changed)
        seed: int = 0,
        num_workers: int = 0,
    ) -> None:
        super().__init__(batch_size, fanouts, seed, num_workers)
        require_at_least(0, eigenvectors=eigenvectors)
        if graph is None:
            raise InputError("fine-tuning needs a graph")
        self._source, self._shots, self._validation = (graph, features, decimal, columns), shots, validation
        self._regression, self._descriptors, self._eigenvectors = regression, descriptors, eigenvectors
        self._inputs: TaskInputs | None = None
        self.x: Matrix = None

    @cached_property
    def split(self) -> Split:
        """The indices of the nodes or graphs that ``train``, are for ``validation`` and for the ``test``."""
        return split_labels(self.graph, self._shots, self._validation, self._seed)

    def train_dataloader(self) -> Loader:
        order, epoch = self._rng(self._epoch).permutation(self.split.train), self._epoch
        batches = np.array_split(order, -(-len(order) // self._global_batch))
        return self._loader(len(batches), partial(self.step, batches, epoch), epoch, len(order))

    def val_dataloader(self) -> Loader | list[Loader]:
        return self._evaluation(self.split.validation) if len(self.split.validation) else []

    def test_dataloader(self) -> Loader:
        if not len(self.split.test):
            raise InputError("every label trains, so none is left to test on: set shots")
        return self._evaluation(self.split.test)

    def predict_dataloader(self) -> Loader:
        """Every node or graph, labelled or not. Each goes to one rank."""
        return self._evaluation(np.arange(self.graph.items))

    @cached_property
    def graph(self) -> FeatureGraph:
        graph = read_graph(*self._source)
        graph = with_numbers(graph) if self._regression else graph
        labelled(graph)
        if graph.node_graph is None and graph.classes is None:
            raise InputError(f"the labels of {graph.name}'s nodes are numbers, and only graphs' can be regressed on")
        if graph.node_graph is None and self._eigenvectors:
            raise InputError(f"eigenvectors is for collections of graphs, and {graph.name} is one graph")
        if graph.classes is not None and len(graph.classes) < 2:
            raise InputError(f"{graph.name} has one class, {graph.classes[0]}, and classifying needs two")
        return graph

    @property
    def labels(self) -> np.ndarray:
        return np.asarray(self.graph.y)

    def _task(self) -> Task:
        graph, pooled = self.graph, self.graph.node_graph is not None
        outputs = self.labels.shape[1] if graph.classes is None else len(graph.classes)
        encodings = self._descriptors and pooled, self._eigenvectors
        return Task(pooled, graph.classes, outputs, graph.x.shape[1], graph.columns, *encodings)

    def fit_inputs(self, architecture: GaugeArchitecture) -> TaskInputs:
        self._inputs, self.x = TaskInputs.fit(self._task(), architecture, self.graph, self.split.train)
        return self._inputs

    def use_inputs(self, inputs: TaskInputs) -> None:
        own = self._task()
        if (own.pooled, own.classes, own.outputs) != (inputs.task.pooled, inputs.task.classes, inputs.task.outputs):
            raise InputError(f"the model was fine-tuned on other labels than those of {self.graph.name}")
        if inputs is not self._inputs:
            self._inputs, self.x, self._eigenvectors = inputs, inputs.apply(self.graph), inputs.task.eigenvectors

    def _evaluation(self, items: np.ndarray) -> Loader:
        # Nodes see all their neighbours, in one pass over the whole graph.
        count = 1 if self.graph.node_graph is None else -(-len(items) // (_EVALUATED_GRAPHS * self._ranks))
        return self._loader(count, partial(self.step, np.array_split(items, count), None))

    def step(self, batches: list[np.ndarray], epoch: int | None, index: int) -> Step:
        (items, _, weight), graph = self._share(batches[index]), self.graph
        rng = self._rng(epoch or 0, index, self._rank)
        if graph.node_graph is not None:
            sample = some_graphs(graph, self.x, items)
            if self._eigenvectors and epoch is not None and sample.members is not None:
                signs = torch.from_numpy(rng.choice([-1, 1], (len(items), self._eigenvectors)))
                sample.x[:, -self._eigenvectors :] *= signs[sample.members.targets]
        elif epoch is None:
            sample = whole_graph(graph, self.x, items)
        else:
            nodes, neighbours = sample_neighbours(graph.adjacency, items, self._fanouts, rng)
            sample = Sample(rows_of(self.x, nodes), neighbours, len(items))
        sample.y = torch.from_numpy(self.labels[items])
        return Step([sample], [graph.name], len(items) if weight else 0, [weight], int(rng.integers(2**31)), items)
