"""Plain DataLoaders of whole graphs, such as PyTorch Geometric's."""

from dataclasses import replace

import numpy as np
import torch
from lightning.pytorch import Trainer
from torch.utils.data import DataLoader

from lightning_gtl.errors import InputError
from lightning_gtl.gauge.graph import FeatureGraph, with_numbers
from lightning_gtl.gauge.sources import read_graph
from lightning_gtl.gauge.task_inputs import TaskInputs
from lightning_gtl.gauge.task_network import some_graphs
from lightning_gtl.io.graph_files import fields_of_each
from lightning_gtl.training.gauge.adaptation_data import FinetuneDataModule
from lightning_gtl.training.gauge.steps import Step
from lightning_gtl.training.sources import indices_of, loaders_of

_NODES = "labels on nodes need their neighbours sampled from the whole graph: pass datamodule=FinetuneDataModule(graph)"


def graphs_in(batch: object) -> list[object]:
    """Of one graph or its path, of a list of them, or of PyTorch Geometric's ``Batch``."""
    if hasattr(batch, "to_data_list"):
        return batch.to_data_list()
    return list(batch) if isinstance(batch, list | tuple) else [batch]


def collection_behind(trainer: Trainer) -> FinetuneDataModule:
    """The training loader's graphs, all of which train. They fix the classes and the features' scaling."""
    loaders = loaders_of(trainer)
    if len(loaders) != 1 or not isinstance(loaders[0], DataLoader) or (indices := indices_of(loaders[0])) is None:
        raise InputError("fine-tuning takes datamodule=FinetuneDataModule(...), or one DataLoader with a length")
    graph = read_graph([loaders[0].dataset[index] for index in indices])
    if graph.node_graph is None:
        raise InputError(_NODES)
    return FinetuneDataModule(replace(graph, split=np.zeros(graph.items, int)))


def _labels(graph: FeatureGraph, inputs: TaskInputs) -> np.ndarray:
    """A batch numbers only the classes that it has."""
    classes = inputs.task.classes
    if graph.y is None or (graph.classes is not None and classes is not None and (graph.y < 0).any()):
        raise InputError("every graph of a DataLoader needs a y")
    if classes is None:
        return np.asarray(with_numbers(graph).y)
    if graph.classes is None or not set(graph.classes) <= set(classes):
        raise InputError(f"a graph's y is none of the classes that were trained on: {classes}")
    return np.array([classes.index(each) for each in graph.classes])[graph.y]


def step_of(graphs: list[object], counted: int, inputs: TaskInputs, seed: int) -> Step:
    """Of the first ``counted`` graphs; with none, a step that only keeps its rank in step."""
    graph = read_graph([each for source in graphs[: max(counted, 1)] for each in fields_of_each(source)])
    if not inputs.task.pooled or (graph.node_graph is None and graph.y is not None):
        raise InputError(_NODES)
    labels = torch.from_numpy(_labels(graph, inputs))
    sample = replace(some_graphs(graph, inputs.apply(graph), np.arange(graph.items)), y=labels)
    return Step([sample], [graph.name], counted, [1.0], seed)
