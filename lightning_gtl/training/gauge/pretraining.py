"""Pre-training on several graphs at once, with sampled neighbours and without labels."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from itertools import chain, zip_longest
from typing import Any

import numpy as np
import torch

from lightning_gtl.errors import InputError, require_at_least
from lightning_gtl.gauge.architecture import GaugeArchitecture
from lightning_gtl.gauge.backbone import Backbone
from lightning_gtl.gauge.graph import FeatureGraph
from lightning_gtl.gauge.losses import Scatter, pretraining_terms
from lightning_gtl.gauge.sampling import sample_neighbours
from lightning_gtl.gauge.sources import read_graph
from lightning_gtl.gauge.task_network import Sample
from lightning_gtl.gauge.unification import FeatureMap, Unified, randomly_projected, standardising, with_features
from lightning_gtl.training.gauge.base import GaugeModule, Terms
from lightning_gtl.training.gauge.steps import SampledData, Step
from lightning_gtl.training.loader import Built, Loader
from lightning_gtl.training.sources import source_of

# The backbone embeds diffused features, and finds errors on the nodes' own. It trains on both, and on blends.
_LOG_OWN_WEIGHTS = (-3.0, 4.0)
_VALIDATION_STEPS = 4


class PretrainDataModule(SampledData):
    """Each step has one batch of seed nodes from every graph.

    Args:
        graphs: Paths, or PyTorch Geometric graphs or data sets, each with features of its own kind.
        features: A feature table for each of them, if they are edge lists.
        decimal: The tables' decimal mark, where their numbers leave that open.
        columns: The tables' own names for ``source``, ``target``, ``id``, ``label``, ``graph`` and ``split``.
        validation: Other graphs, on which the losses and the rank are logged.
        batch_size: Seeds from each graph, for each process.
        fanouts: The most neighbours that a node draws, hop by hop; -1 takes all.
        steps_per_epoch: Default: as many as show each node of the largest graph once. Smaller graphs cycle.
        seed: Of the sampling and the random projections.
        num_workers: DataLoader workers.

    Examples:
        >>> import numpy as np
        >>> from lightning_gtl.gauge import PretrainDataModule
        >>> ring = {"x": np.eye(4), "edge_index": [[0, 1, 2, 3], [1, 2, 3, 0]]}
        >>> data = PretrainDataModule([ring, "actor.npz"], batch_size=32)
    """

    def __init__(
        self,
        graphs: Any = None,
        *,
        features: list[str] | None = None,
        decimal: str | None = None,
        columns: dict[str, str] | None = None,
        validation: Any = None,
        batch_size: int = 64,
        fanouts: list[int] = [5, 3],  # noqa: B006 (never changed)
        steps_per_epoch: int | None = None,
        seed: int = 0,
        num_workers: int = 0,
    ) -> None:
        super().__init__(batch_size, fanouts, seed, num_workers)
        if steps_per_epoch is not None:
            require_at_least(1, steps_per_epoch=steps_per_epoch)
        self._sources, self._steps_per_epoch = (_listed(graphs), _listed(validation)), steps_per_epoch
        if not self._sources[0]:
            raise InputError("pre-training needs at least one graph")
        if features and len(features) != len(self._sources[0]):
            raise InputError(
                f"there are {len(self._sources[0])} graphs and {len(features)} feature tables: give one for each, "
                "or put each edge list and its table in a folder, as edges.csv and nodes.csv"
            )
        self._features, self._options = features or [], (decimal, columns)
        self._graphs: list[FeatureGraph] = []
        self._architecture: GaugeArchitecture | None = None

    def train_dataloader(self) -> Loader:
        places = range(len(self._sources[0]))
        largest = max(len(self._linked[place]) for place in places)
        count = self._steps_per_epoch or -(-largest // self._global_batch)
        return self._loader(count, self._builder(places, self._epoch + 1), self._epoch, largest)

    def val_dataloader(self) -> Loader | list[Loader]:
        places = range(len(self._sources[0]), len(self._graphs))
        return self._loader(_VALIDATION_STEPS, self._builder(places, 0)) if places else []

    def test_dataloader(self) -> Loader | list[Loader]:
        """There are no labels to hold out, so these are the validation graphs too."""
        if not self._sources[1]:
            raise InputError("there are no graphs to test on: give the DataModule some as validation")
        return self.val_dataloader()

    def predict_dataloader(self) -> Loader:
        """Every graph, the validation graphs last. Each goes to one rank."""
        shares = [self._graphs[first + self._rank :][:1] for first in range(0, len(self._graphs), self._ranks)]
        return Loader(Built(len(shares), shares.__getitem__), 0)

    def bind(self, architecture: GaugeArchitecture) -> list[str]:
        """Read and unify the graphs. Returns the names of those that train."""
        if architecture != self._architecture:
            sources = zip_longest(chain(*self._sources), self._features)
            self._graphs = [read_graph(source, table, *self._options) for source, table in sources]
            if empty := [graph.name for graph in self._graphs if not graph.adjacency.nnz]:
                raise InputError(f"{empty[0]} has no edges, so there is nothing to pre-train on")
            if not architecture.residual:
                self._graphs = [with_features(graph, architecture.inputs) for graph in self._graphs]
            self._linked = [np.flatnonzero(np.diff(graph.adjacency.indptr)) for graph in self._graphs]
            self._prepared: list[Unified | tuple[np.ndarray, np.ndarray]] = [
                FeatureMap.fit(graph, architecture.width).apply(graph)
                if architecture.residual
                else standardising(graph.x)
                for graph in self._graphs
            ]
            self._architecture, self._width = architecture, architecture.inputs
        return [graph.name for graph in self._graphs[: len(self._sources[0])]]

    def _builder(self, places: range, draw: int) -> Callable[[int], Step]:
        """``draw`` numbers the orders of the seeds, and the published form's projections."""
        orders = {place: self._rng(draw, place).permutation(self._linked[place]) for place in places}
        projections = {
            place: self._rng(draw, place, 0).standard_normal((self._graphs[place].x.shape[1], self._width))
            for place in places
            if not isinstance(self._prepared[place], Unified)
        }
        return partial(self._step, orders, projections, draw)

    def _step(self, orders: dict[int, np.ndarray], projections: dict[int, np.ndarray], draw: int, index: int) -> Step:
        samples, weights = [], []
        for place, order in orders.items():
            graph, prepared, size = self._graphs[place], self._prepared[place], min(self._global_batch, len(order))
            seeds, _, weight = self._share(order[(index * size + np.arange(size)) % len(order)])
            rng = self._rng(draw, place, index, self._rank)
            nodes, neighbours = sample_neighbours(graph.adjacency, seeds, self._fanouts, rng)
            if isinstance(prepared, Unified):
                blend = (
                    prepared.diffused[nodes]
                    + np.exp(rng.uniform(*_LOG_OWN_WEIGHTS), dtype=np.float32) * prepared.own[nodes]
                )
                # Turned at random, so that the backbone learns nothing about any one graph's axes.
                x = blend @ np.linalg.qr(rng.standard_normal((self._width, self._width)))[0].astype(np.float32)
            else:
                x = randomly_projected(graph.x[nodes], prepared, projections[place])
            samples.append(Sample(torch.from_numpy(x), neighbours, len(seeds)))
            weights.append(weight)
        counted = sum(sample.seeds for sample, weight in zip(samples, weights, strict=True) if weight)
        return Step(samples, [self._graphs[place].name for place in orders], counted, weights, int(rng.integers(2**31)))


def _listed(sources: object) -> list[object]:
    if sources is None or isinstance(sources, list | tuple):
        return list(sources or [])
    return [sources]


class PretrainModule(GaugeModule):
    """Pre-trains a backbone on the Dirichlet loss, summed over the graphs.

    Args:
        architecture: The form and sizes of the backbone.
        variance_weight: Of the term that keeps the local coordinates from collapsing. The paper has none.
        learning_rate: AdamW's peak rate, with a warm-up and a cosine decay over the run.
        weight_decay: AdamW's weight decay.

    Examples:
        >>> import numpy as np
        >>> from lightning.pytorch import Trainer
        >>> from lightning_gtl.gauge import GaugeArchitecture, PretrainDataModule, PretrainModule
        >>> module = PretrainModule(GaugeArchitecture(width=16, rank=2))
        >>> ring = {"x": np.eye(4), "edge_index": [[0, 1, 2, 3], [1, 2, 3, 0]]}
        >>> Trainer(accelerator="cpu", max_epochs=2, barebones=True).fit(module, datamodule=PretrainDataModule([ring]))
        >>> module(ring["x"], ring["edge_index"]).shape
        torch.Size([4, 16])
    """

    network: Backbone
    _shown, _has_task = ("dirichlet", "effective_rank"), False

    def __init__(
        self,
        architecture: GaugeArchitecture = GaugeArchitecture(),  # noqa: B008 (frozen)
        variance_weight: float = 1.0,
        learning_rate: float = 3e-3,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(learning_rate, weight_decay)
        if not variance_weight >= 0:
            raise InputError(f"variance_weight must be 0 or more, not {variance_weight}")
        # Checkpoints load weights-only, so they keep dataclasses as dicts and hand them back that way.
        architecture = GaugeArchitecture(**architecture) if isinstance(architecture, Mapping) else architecture
        self.network, self._variance_weight, self._pretrained_on = Backbone(architecture), variance_weight, []
        rates = {"learning_rate": learning_rate, "weight_decay": weight_decay}
        self.save_hyperparameters({"architecture": asdict(architecture), "variance_weight": variance_weight, **rates})

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if not isinstance(data := source_of(self.trainer), PretrainDataModule):
            if stage == "predict":
                return
            raise InputError(
                "PretrainModule needs datamodule=PretrainDataModule(graphs), which unifies each whole graph's features "
                "and samples its neighbours. A DataLoader of graphs serves only predict"
            )
        names = data.bind(self.network.architecture)
        if stage == "fit":
            self._pretrained_on = sorted({*self._pretrained_on, *names})

    def _terms_of(self, sample: Sample) -> Terms:
        encoded, seeds = self.network(sample.x, sample.neighbours), sample.seeds
        terms = pretraining_terms(encoded, sample.neighbours, seeds)
        terms["loss"] = terms["dirichlet"] + self._variance_weight * terms["variance"]
        return terms, Scatter.of(encoded.final[:seeds])
