"""What GAUGE's trainable modules share: their model file, and their entry in a checkpoint."""

import copy
from typing import Any, cast

import torch
from torch import Tensor

from lightning_gtl.data.transfer import Tree
from lightning_gtl.errors import InputError
from lightning_gtl.gauge.backbone import Backbone
from lightning_gtl.gauge.graph import as_collection, feature_graph
from lightning_gtl.gauge.losses import Scatter
from lightning_gtl.gauge.model import Gauge, described, rebuilt
from lightning_gtl.gauge.sampling import seeded
from lightning_gtl.gauge.sources import read_graph
from lightning_gtl.gauge.task_network import Sample, TaskNetwork
from lightning_gtl.io.files import PathLike
from lightning_gtl.io.tensor_file import GAUGE, KEY
from lightning_gtl.training import checkpoints
from lightning_gtl.training.base import GuardedModule, writes_files
from lightning_gtl.training.gauge.gradients import GradientSum
from lightning_gtl.training.gauge.own_loaders import graphs_in
from lightning_gtl.training.gauge.steps import Step

# The losses and scores by name, and what gives the seeds' effective rank.
Terms = tuple[dict[str, Tensor], Scatter]


class Whole:
    """Graphs to predict on. They stay on the host, where their features are unified."""

    def __init__(self, graphs: list[object]) -> None:
        self.graphs = graphs


class GaugeModule(GuardedModule):
    _method = GAUGE

    network: Backbone | TaskNetwork
    _pretrained_on: list[str]
    _has_task: bool

    def save_model(self, path: PathLike) -> None:
        """Write the model file for ``Gauge.load``. Of several processes, only the first writes.

        Examples:
            >>> from tempfile import TemporaryDirectory
            >>> from lightning_gtl.gauge import Gauge, PretrainModule
            >>> with TemporaryDirectory() as folder:
            ...     PretrainModule().save_model(f"{folder}/model.safetensors")
            ...     Gauge.load(f"{folder}/model.safetensors").architecture.width
            128
        """
        if writes_files(self):
            self.frozen_copy().save(path)

    def forward(self, *inputs: Any) -> Tensor:
        """``Gauge.embed``, or after fine-tuning ``Gauge.predict``, with gradients.

        Args:
            *inputs: ``x`` [nodes, features] and ``edge_index`` [2, edges], perhaps with ``batch`` [nodes]. Or one
                graph, ``Batch`` or path.

        Returns:
            [nodes, width], or after fine-tuning [nodes or graphs, outputs].

        Examples:
            >>> from lightning_gtl.gauge import PretrainModule
            >>> PretrainModule()(None, [[0, 1], [1, 2]]).requires_grad
            True
        """
        if not hasattr(self, "network"):
            raise InputError("the labels decide the head, so there is no network before the first fit")
        if not 1 <= len(inputs) <= 3:
            raise InputError("forward takes (x, edge_index), (x, edge_index, batch), or one graph")
        graph = read_graph(inputs[0]) if len(inputs) == 1 else feature_graph(inputs[0], inputs[1])
        if len(inputs) == 3 and inputs[2] is not None:
            graph = as_collection(graph, inputs[2])
        model = Gauge(self.network, self._pretrained_on)
        return model._predict_graph(graph) if self._has_task else model._embed_graph(graph)

    def predict_step(self, batch: Step | Whole, batch_index: int, dataloader_idx: int = 0) -> object:
        """``forward`` of each of the batch's graphs."""
        return [self(graph).float() for graph in cast(Whole, batch).graphs]

    def transfer_batch_to_device(self, batch: Tree, device: torch.device, dataloader_idx: int) -> Tree:
        if not isinstance(batch, Step):
            graphs = graphs_in(batch)
            counted = self._padding.unrepeated(self.trainer, dataloader_idx, len(graphs))
            if self.trainer.predicting:
                return cast(Tree, Whole(graphs[:counted]))
            batch = cast(Tree, self._step_of(graphs, counted))
        return super().transfer_batch_to_device(batch, device, dataloader_idx)

    def training_step(self, batch: Step, batch_index: int) -> Tensor:
        """The activations of one sample at a time are held: those of the published form fill a third of a card."""
        *others, (last, last_weight) = zip(batch.samples, batch.weights, strict=True)
        scaler = getattr(self.trainer.precision_plugin, "scaler", None)
        earlier, found = GradientSum(self.network, scaler and scaler.scale), []
        with seeded(batch.seed, self.device):
            for sample, weight in others:
                terms, scatter = self._terms_of(sample)
                earlier.add(weight * terms["loss"])
                found.append(({name: each.detach() for name, each in terms.items()}, scatter))
            found.append(self._terms_of(last))
        self._record(_stacked(found), batch, "train")
        loss = last_weight * found[-1][0]["loss"].float()
        return loss + earlier.total() if others else loss

    def validation_step(self, batch: Step, batch_index: int, dataloader_idx: int = 0) -> None:
        self._record(_stacked([*map(self._terms_of, batch.samples)]), batch, "val")

    def test_step(self, batch: Step, batch_index: int, dataloader_idx: int = 0) -> None:
        self._record(_stacked([*map(self._terms_of, batch.samples)]), batch, "test")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        stored = copy.deepcopy(self.network)
        stored.load_state_dict({name: checkpoint["state_dict"][f"network.{name}"] for name in stored.state_dict()})
        description, tensors = described(stored, self._pretrained_on)
        checkpoint[KEY] = {"format": checkpoints.FORMAT, **description, "tensors": dict(tensors)}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        entry = checkpoints.own_entry(checkpoint, GAUGE)
        if "weigher" in entry:
            raise InputError("the checkpoint is of gtl gauge pretrain-head")
        if (entry["task"] is not None) != self._has_task:
            raise InputError(f"the checkpoint is of {'pre-training' if self._has_task else 'fine-tuning'}")
        self._pretrained_on = sorted({*self._pretrained_on, *entry["pretrained_on"]})
        if not hasattr(self, "network"):
            self.network = rebuilt(entry, entry["tensors"])
        own = described(self.network, [])[0]
        if differing := [f"{key} {entry[key]}" for key in ("architecture", "task") if entry[key] != own[key]]:
            raise InputError(f"the checkpoint has another {differing[0]}: resume with its run's settings and data")

    def frozen_copy(self) -> Gauge:
        if not hasattr(self, "network"):
            raise InputError("there is no model to save before the first fit")
        return Gauge(copy.deepcopy(self.network).eval().requires_grad_(False), self._pretrained_on)

    def _terms_of(self, sample: Sample) -> Terms:
        raise NotImplementedError

    def _step_of(self, graphs: list[object], counted: int) -> Step:
        """Of a plain DataLoader's batch."""
        raise NotImplementedError


def _stacked(found: list[Terms]) -> dict[str, Tensor]:
    """By name, a value for each sample."""
    terms, scatters = zip(*found, strict=True)
    rank = Scatter(*map(torch.stack, zip(*scatters, strict=True))).effective_rank()
    return {name: torch.stack([each[name].float() for each in terms]) for name in terms[0]} | {"effective_rank": rank}
