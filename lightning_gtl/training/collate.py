"""The ``collate_fn`` of a plain DataLoader."""

import copy
import hashlib
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field

import numpy as np
import torch

from lightning_gtl.data.batch import Batch
from lightning_gtl.data.graph import Graph
from lightning_gtl.data.known import index_among
from lightning_gtl.data.mesh_fields import check_same_fields
from lightning_gtl.data.meters import Meters
from lightning_gtl.data.sampling import EVALUATION_SNAPSHOTS, Batches, seed_of
from lightning_gtl.data.sources import read_graphs
from lightning_gtl.deploy.model_file import Model
from lightning_gtl.deploy.serving import check_inputs, serving_of
from lightning_gtl.errors import InputError, require_at_least
from lightning_gtl.nn.architecture import Architecture
from lightning_gtl.nn.domain import Domain


@dataclass
class Collate:
    """Batches ``Graph`` objects, PyTorch Geometric ``Data`` objects or paths of .npz files for the dual path's modules.

    Workers read and check the graphs, and derive their operators and descriptors. The module then draws snapshots and
    readings, since only it knows the step and the stage: anew in training, and always the same in evaluation.

    With ``CertificateCallback``, the splits come from the loaders:

    - The reference, and the scaling: a fixed sample of 256 training graphs, or a stream's first 256.
    - Calibration: ``calibration_dataloader()``, if your DataModule or module has one. Otherwise half of the validation
      loader's topologies, and at least the 19 that the level 0.95 needs. They never count in ``val/*``.
    - Up to 1,000 graphs of each held-out loader are read before training, and kept in memory. Training skips any graph
      that shares a topology with one of them, and warns once. Only ``fit`` certifies.

    A lazy ``Dataset`` or an ``IterableDataset`` is never held whole. A stream must start anew whenever it is iterated,
    divide itself among workers and ranks, and give every rank equally many batches. A run resumes exactly at an epoch's
    end if the order depends on the epoch alone: Lightning does not restore the random state behind ``shuffle=True``.

    Args:
        meters: The meter model.
        snapshots_per_graph: Snapshots of each graph in a training batch.
        evaluation_snapshots: Snapshots of each graph in evaluation. Default: 16, or all that the shortest graph has.
        classes: The number of classes, for labels. Default: as many as a sample of the graphs has.
        seed: Seeds the meters, and the choice of calibration graphs.
        domain: Your own subclass of ``Domain``. Default: a trained module's, or else that of any graph.

    Examples:
        >>> import lightning_gtl as gtl
        >>> from lightning.pytorch import Trainer
        >>> import numpy as np
        >>> from torch.utils.data import DataLoader
        >>> graphs = [gtl.Graph(np.roll(np.eye(n), 1, 1), np.random.rand(16, n, 1)) for n in range(8, 24)]
        >>> loader = DataLoader(graphs, batch_size=8, collate_fn=gtl.Collate(gtl.Meters(rate=(0.2, 0.5))))
        >>> Trainer(max_epochs=1).fit(gtl.DualPathModule(), loader)
    """

    meters: Meters = field(default_factory=Meters)
    snapshots_per_graph: int = 4
    _: KW_ONLY
    evaluation_snapshots: int | None = None
    classes: int | None = None
    seed: int = 0
    domain: type[Domain] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.meters, Meters):
            raise InputError(f"Collate takes Meters, not a {type(self.meters).__name__}: pass collate_fn=Collate()")
        given = {name: getattr(self, name) for name in ("snapshots_per_graph", "evaluation_snapshots", "classes")}
        require_at_least(1, **{name: value for name, value in given.items() if value is not None})
        require_at_least(0, seed=self.seed)
        # Once a module has said which descriptors it reads, workers derive them ahead of it.
        self.architecture: Architecture | None = None

    def __call__(self, items: object) -> "Collated":
        return Collated([self._prepared(graph.loaded()) for graph in read_graphs(items)], self)  # type: ignore[arg-type]

    def _prepared(self, graph: Graph) -> Graph:
        if not graph.snapshots:
            raise InputError(f"{graph.name or 'a graph'} has no state, and a loader's graphs need one")
        _ = graph.topology, graph.shift, graph.walk
        if self.architecture is not None:
            graph.described(self.architecture.spectral, self.architecture.descriptors, self.architecture.by_node)
            if self.architecture.by_node and max(self.architecture.axes or [0]) < graph.descriptors.shape[1]:
                graph.hierarchy(self.architecture.levels, self.architecture.axes or ())
        graph = copy.copy(graph)
        # A name seeds the graph's meters, so it must not depend on the batch or the process.
        content = graph.topology.encode() + graph.state[0].tobytes()
        graph.name = graph.name or f"graph-{hashlib.sha256(content).hexdigest()[:12]}"
        return graph


class Collated:
    """Graphs whose readings are still to be drawn."""

    def __init__(self, graphs: Sequence[Graph], collate: Collate) -> None:
        self.graphs, self.collate = graphs, collate

    def __len__(self) -> int:
        return len(self.graphs)

    def batch(self, domain: Domain, draw: int | None = None) -> Batch:
        """On the host. With a ``draw`` it is for training."""
        collate, graphs = self.collate, [conformed(graph, domain) for graph in self.graphs]
        snapshots = collate.snapshots_per_graph if draw is not None else evaluated(graphs, collate.evaluation_snapshots)
        batches = Batches(graphs, collate.meters, len(graphs), snapshots, domain._observe, collate.seed, draw)
        batches.meters_stay = draw is None and domain.architecture.by_node
        batches.members = [np.arange(len(graphs))]
        return domain._on_host(batches[0])

    def predictions(self, model: Model) -> list[dict[str, object]]:
        """Plain dicts, because Lightning cannot move frozen dataclasses."""
        found = []
        for graph in self.graphs:
            check_inputs(model.network, graph, graph.signal.shape[2])
            rng = np.random.default_rng(seed_of(graph, self.collate.seed))
            readings = self.collate.meters.read_graph(graph, np.arange(graph.snapshots), rng)[:, : graph.nodes]
            prediction = serving_of(model.network).predict(model, graph, readings)
            arrays = {"readings": readings.astype(np.float32), **vars(prediction)}
            tensors = {name: torch.from_numpy(each) for name, each in arrays.items() if isinstance(each, np.ndarray)}
            verdict = {name: getattr(prediction.certificate, name) for name in ("verdict", "bound", "reason")}
            found.append({"name": graph.name, **tensors, **verdict})
        return found


def evaluated(graphs: Sequence[Graph], wanted: int | None) -> int:
    """How many snapshots of each are evaluated."""
    count, name = min((len(graph.usable), graph.name) for graph in graphs)
    if wanted and count < wanted:
        raise InputError(f"{name} has {count} snapshots, fewer than evaluation_snapshots ({wanted})")
    return wanted or min(EVALUATION_SNAPSHOTS, count)


def with_classes(graph: Graph, classes: int) -> Graph:
    """A graph need not have the last classes."""
    if not graph.labelled or graph.target.shape[-1] == classes:
        return graph
    if graph.target.shape[-1] > classes:
        raise InputError(f"{graph.name} has labels past the model's {classes} classes: set Collate's classes")
    graph = copy.copy(graph)
    graph.target = graph.target.argmax(-1)[..., None] == np.arange(classes)
    return graph


def conformed(graph: Graph, domain: Domain) -> Graph:
    """Raises unless the domain's network can train on the graph."""
    expected = domain.channels
    domain.architecture.check_size(graph.nodes, graph.name)
    graph = with_classes(graph, expected.target) if expected.labelled else graph
    found, wanted = dict(vars(domain._channels_of(graph, domain.architecture, expected.accuracy))), vars(expected)
    del found["known"]
    if expected.known:
        index_among(expected.known, graph)
    check_same_fields(found.pop("fields"), expected.fields, graph.name)
    if other := [f"{name} {own}, not {wanted[name]}" for name, own in found.items() if own != wanted[name]]:
        raise InputError(f"{graph.name} has other channels than the model: {'; '.join(other)}")
    return graph
