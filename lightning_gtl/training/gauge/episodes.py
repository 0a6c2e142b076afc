"""Pre-training the head of ``Gauge.classify`` on few-shot episodes, with the backbone or over a frozen one."""

import copy
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lightning_gtl.data.transfer import map_tensors
from lightning_gtl.errors import InputError, require_at_least
from lightning_gtl.gauge.fewshot import tasks
from lightning_gtl.gauge.fewshot.evidence import Shots
from lightning_gtl.gauge.fewshot.head import Head, stored_settings
from lightning_gtl.gauge.fewshot.labels import shots_of
from lightning_gtl.gauge.fewshot.views import WIDTH, Views
from lightning_gtl.gauge.graph import FeatureGraph
from lightning_gtl.gauge.losses import pretraining_terms
from lightning_gtl.gauge.model import Gauge, described
from lightning_gtl.gauge.sampling import ALL
from lightning_gtl.gauge.sources import read_graph
from lightning_gtl.io.tensor_file import GAUGE, KEY
from lightning_gtl.training import checkpoints
from lightning_gtl.training.base import GuardedModule
from lightning_gtl.training.gauge.steps import SampledData
from lightning_gtl.training.loader import Built, Loader
from lightning_gtl.training.sources import source_of

# Of each round before the last.
_EARLY_WEIGHT = 0.3


@dataclass
class Episode:
    views: Views
    inputs: list[Tensor]  # the own and the diffused features [N, d], for a backbone that trains
    shots: Shots
    wanted: Tensor  # [N], the classes to find, and -1 at the shots


@dataclass
class Episodes:
    episodes: list[Episode]
    names: list[str]
    counted: int


class EpisodeDataModule(SampledData):
    """Each episode shows a few labels of one task, and asks for the rest.

    Args:
        graphs: Graphs with classes of nodes. Without any, all tasks are synthetic.
        tasks: How many labelled graphs are made. Each process holds their views, about 5 MB each.
        real_share: Of the tasks, those that are altered parts of ``graphs``.
        batch_size: Episodes a step, for each process.
        steps_per_epoch: Steps in an epoch.
        seed: Of the tasks and the episodes.
        num_workers: Processes that make the tasks' views, all before the first step.
    """

    def __init__(
        self,
        graphs: list[str] | None = None,
        *,
        tasks: int = 1000,
        real_share: float = 0.25,
        batch_size: int = 4,
        steps_per_epoch: int = 250,
        seed: int = 0,
        num_workers: int = 0,
    ) -> None:
        super().__init__(batch_size, [ALL], seed, num_workers)
        require_at_least(1, tasks=tasks, steps_per_epoch=steps_per_epoch)
        if not 0 <= real_share <= 1:
            raise InputError(f"real_share must be from 0 to 1, not {real_share}")
        self._paths, self._count, self._real_share, self._steps = graphs or [], tasks, real_share, steps_per_epoch
        self._made: dict[int, tuple[Views, list[Tensor], np.ndarray, str]] = {}

    @cached_property
    def graphs(self) -> list[FeatureGraph]:
        found = [read_graph(Path(path), weighted=True) for path in self._paths]
        for graph in found:
            y = np.asarray(graph.y)
            if graph.node_graph is not None or graph.classes is None or (np.bincount(y[y >= 0]) > 1).sum() < 2:
                raise InputError(f"episodes need two classes of nodes with two labels each, and {graph.name} has not")
        return found

    def bind(self, model: Gauge, with_inputs: bool) -> list[str]:
        """Gives the backbone for the views. Returns the graphs' names."""
        self._model, self._with_inputs, self._made = model, with_inputs, {}
        return [graph.name for graph in self.graphs]

    def train_dataloader(self) -> Loader[Episodes]:
        if self._num_workers and not self._made:
            # A worker's tensors lie in shared memory, of which each holds a file open.
            made = (map_tensors(torch.clone, task) for task in self._loader(self._count, self._task))
            self._made = dict(enumerate(made))
        return Loader(Built(self._steps, partial(self._step, self._epoch), self._epoch), 0)

    def _task(self, place: int) -> tuple[Views, list[Tensor], np.ndarray, str]:
        if place not in self._made:
            rng = self._rng(place)
            if self.graphs and place < self._real_share * self._count:
                source = self.graphs[place % len(self.graphs)]
                graph, name = tasks.altered(rng, source), source.name
            else:
                graph, name = tasks.synthetic(rng), "a synthetic graph"
            inputs = [*map(torch.from_numpy, self._model._backbone_inputs(graph))] if self._with_inputs else []
            self._made[place] = self._model._views(graph), inputs, np.asarray(graph.y), name
        return self._made[place]

    def _step(self, epoch: int, index: int) -> Episodes:
        rng, found = self._rng(epoch, index, self._rank), Episodes([], [], self.batch_size)
        for place in rng.integers(self._count, size=self.batch_size):
            views, inputs, y, name = self._task(int(place))
            shown = np.isin(np.arange(len(y)), tasks.drawn_labels(rng, y))
            shots, wanted = shots_of(np.where(shown, y, -1))[0], torch.from_numpy(np.where(shown, -1, y))
            found.episodes.append(Episode(views, inputs, shots, wanted))
            found.names.append(name)
        return found


def _start_from(head: Head, earlier: Head) -> None:
    for name in ("width", "rounds", "frames"):
        if (stored := earlier.settings[name]) != head.settings[name]:
            raise InputError(f"warm_start needs the {name} of the pretrained head, {stored}, not {head.settings[name]}")
    # What an earlier revision lacks starts at 0.
    head.load_state_dict(head.state_dict() | earlier.state_dict())


class EpisodeModule(GuardedModule):
    """Trains a head on the cross-entropy of the labels that it was not shown, which also calibrates it.

    Args:
        pretrained: The model file with the backbone. Default: the bundled one.
        width: Of each channel's state in the head.
        rounds: How often the head weighs the channels.
        frames: Whether the head reads each node's Dirichlet error, and its frame's mismatch with its neighbours'.
        dirichlet_weight: If given, the backbone trains too, which changes ``embed``. This weighs its pre-training loss.
        learning_rate: AdamW's peak rate, with a warm-up and a cosine decay over the run.
        weight_decay: AdamW's weight decay.
        warm_start: Whether the head starts from that of ``pretrained``, and not from random weights.
    """

    _method, _shown = GAUGE, ("loss", "accuracy")

    def __init__(
        self,
        pretrained: str | None = None,
        width: int = 32,
        rounds: int = 3,
        frames: bool = False,
        dirichlet_weight: float | None = None,
        learning_rate: float = 6e-3,
        weight_decay: float = 0.01,
        warm_start: bool = False,
    ) -> None:
        super().__init__(learning_rate, weight_decay)
        start, self.weigher = Gauge.load(pretrained), Head(width, rounds, frames)
        if warm_start:
            _start_from(self.weigher, start.weigher or cast(Head, Gauge.load().weigher))
        # It makes the tasks' views, on the host, and never changes.
        self._start = Gauge(start.backbone, start.pretrained_on, self.weigher)
        self._pretrained_on, self._dirichlet_weight, self.backbone = start.pretrained_on, dirichlet_weight, None
        if dirichlet_weight is not None:
            if not (dirichlet_weight >= 0 and start.architecture.width <= WIDTH):
                raise InputError(f"a backbone trains at a dirichlet_weight of 0 or more, and a width up to {WIDTH}")
            self.backbone = copy.deepcopy(start.backbone).train().requires_grad_(True)
        self.save_hyperparameters()

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if not isinstance(data := source_of(self.trainer), EpisodeDataModule):
            raise InputError("EpisodeModule needs datamodule=EpisodeDataModule(graphs)")
        self._pretrained_on = sorted({*self._pretrained_on, *data.bind(self._start, self.backbone is not None)})

    def training_step(self, batch: Episodes, batch_index: int) -> Tensor:
        with torch.autocast(self.device.type, enabled=False):
            found = [self._terms_of(episode) for episode in batch.episodes]
        terms = {name: torch.stack([each[name] for each in found]) for name in found[0]}
        self._record(terms, batch, "train")
        return terms["loss"].mean()

    def frozen(self) -> Gauge:
        return Gauge(self.backbone or self._start.backbone, self._pretrained_on, self.weigher)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        description = described(self._start.backbone, self._pretrained_on, self.weigher)[0]
        checkpoint[KEY] = {"format": checkpoints.FORMAT, **description}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        stored = stored_settings(checkpoints.own_entry(checkpoint, GAUGE).get("weigher", {}))
        if stored["revision"] != self.weigher.settings["revision"]:
            # A run goes on with the views that it began with.
            self.weigher = self._start.weigher = Head(**self.weigher.settings | {"revision": stored["revision"]})
        if stored != self.weigher.settings or checkpoint["state_dict"].keys() != self.state_dict().keys():
            raise InputError("the checkpoint is not of gtl gauge pretrain-head with these settings of the model")

    def _terms_of(self, episode: Episode) -> dict[str, Tensor]:
        views, wanted, terms = episode.views, episode.wanted, dict[str, Tensor]()
        if self.backbone is not None:
            own, diffused = (self.backbone(x, views.neighbours) for x in episode.inputs)
            views = views.with_transported(diffused.final).with_frames(own)
            terms = pretraining_terms(own, views.neighbours, len(wanted))
        rounds, asked = self.weigher(views, episode.shots), (wanted >= 0).sum().clamp(min=1)
        *early, last = (functional.cross_entropy(z, wanted, ignore_index=-1, reduction="sum") / asked for z in rounds)
        loss = last + _EARLY_WEIGHT * sum(early) + (self._dirichlet_weight or 0) * sum(terms.values())
        return terms | {"loss": loss, "task": last, "accuracy": (rounds[-1].argmax(1) == wanted).sum() / asked}
