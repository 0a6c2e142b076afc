"""Fine-tuning around a frozen backbone."""

import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from lightning_gtl.errors import InputError
from lightning_gtl.gauge.losses import Scatter, dirichlet_loss
from lightning_gtl.gauge.model import Gauge, described
from lightning_gtl.gauge.probes import logistic_probe
from lightning_gtl.gauge.task_network import Sample, TaskNetwork, whole_graph
from lightning_gtl.io.tensor_file import KEY
from lightning_gtl.training.base import trainer_of
from lightning_gtl.training.gauge.adaptation_data import FinetuneDataModule
from lightning_gtl.training.gauge.base import GaugeModule, Terms, Whole
from lightning_gtl.training.gauge.own_loaders import collection_behind, step_of
from lightning_gtl.training.gauge.steps import Step
from lightning_gtl.training.sources import source_of


class FinetuneModule(GaugeModule):
    """Trains an input map and a head, on the task's loss plus ``dirichlet_weight`` times the Dirichlet loss.

    Args:
        pretrained: A GAUGE model file. Default: the bundled model.
        dirichlet_weight: The paper's lambda.
        learning_rate: AdamW's peak rate, with a warm-up and a cosine decay over the run.
        weight_decay: AdamW's weight decay.

    Examples:
        >>> import numpy as np
        >>> from lightning.pytorch import Trainer
        >>> from lightning_gtl.gauge import FinetuneDataModule, FinetuneModule
        >>> graph = {"x": np.eye(2)[[0, 0, 1, 1]], "edge_index": [[0, 2], [1, 3]], "y": [0, 0, 1, 1]}
        >>> module, trainer = FinetuneModule(), Trainer(accelerator="cpu", max_epochs=2, barebones=True)
        >>> trainer.fit(module, datamodule=FinetuneDataModule(graph, shots=1))
        >>> module(graph).argmax(1)
        tensor([0, 0, 1, 1])
    """

    network: TaskNetwork
    _labels: int | None = None  # a checksum of those that train
    _shown, _has_task = ("accuracy", "mae"), True

    def __init__(
        self,
        pretrained: str | Path | None = None,
        dirichlet_weight: float = 0.1,
        learning_rate: float = 2e-3,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(learning_rate, weight_decay)
        if not dirichlet_weight >= 0:
            raise InputError(f"dirichlet_weight must be 0 or more, not {dirichlet_weight}")
        self._pretrained, self._dirichlet_weight, self._pretrained_on = pretrained, dirichlet_weight, []
        own = {"pretrained": pretrained and str(pretrained), "dirichlet_weight": dirichlet_weight}
        self.save_hyperparameters(own | {"learning_rate": learning_rate, "weight_decay": weight_decay})

    def build(self) -> None:
        source, exists = source_of(self.trainer), hasattr(self, "network")
        if isinstance(source, FinetuneDataModule):
            data = source
        elif exists and self.trainer.state.fn != "fit":
            return
        elif self.trainer.state.fn != "fit":
            raise InputError(
                "there is no head yet: fit first, use load_from_checkpoint, or pass datamodule=FinetuneDataModule(...)"
            )
        else:
            data = collection_behind(self.trainer)
        self._labels = zlib.crc32(data.split.train.astype(np.int64).tobytes() + data.labels[data.split.train].tobytes())
        if not exists:
            model = Gauge.load(self._pretrained)
            self.network = TaskNetwork(model.backbone, data.fit_inputs(model.architecture))
            self._pretrained_on = model.pretrained_on
            self._start_head(data)
            # As published, dropout stays on in the frozen backbone.
            self.network.train()
        data.use_inputs(self.network.inputs)

    def predict_step(self, batch: Step | Whole, batch_index: int, dataloader_idx: int = 0) -> object:
        """The ``index`` and ``values`` of some of the DataModule's nodes or graphs; or else each graph's values."""
        if isinstance(batch, Whole):
            return super().predict_step(batch, batch_index)
        outputs = self.network(batch.samples[0])[0][: batch.counted].float()
        values = outputs if self.network.inputs.task.classes is None else outputs.softmax(dim=1)
        return {"index": torch.as_tensor(batch.items)[: batch.counted], "values": values}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint[KEY]["trained_labels"] = self._labels

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        was_set_up = hasattr(self, "network")
        super().on_load_checkpoint(checkpoint)
        if not was_set_up or self._labels is None:
            self._labels = checkpoint[KEY]["trained_labels"]
        if not was_set_up:
            return
        # Another split would test on labels that the weights have seen.
        if trainer_of(self) and checkpoint[KEY]["trained_labels"] != self._labels:
            raise InputError("the checkpoint was trained on other labels: resume with its run's data, shots and seed")
        stored, own = checkpoint[KEY]["tensors"], described(self.network, [])[1]
        for name in (name for name in own if name.startswith(("backbone.", "inputs."))):
            if not torch.allclose(stored[name].cpu().double(), own[name].cpu().double(), rtol=1e-3, atol=1e-4):
                other = "backbone" if name.startswith("backbone.") else "graph"
                raise InputError(f"the checkpoint was trained with another {other}: resume with its run's")

    def _step_of(self, graphs: list[object], counted: int) -> Step:
        seed = self.global_step * self.trainer.world_size + self.global_rank
        return step_of(graphs, counted, self.network.inputs, seed)

    @torch.no_grad()
    def _start_head(self, data: FinetuneDataModule) -> None:
        network, task, train = self.network, self.network.inputs.task, data.split.train
        labels = data.labels[train]
        if task.classes is None:
            network.centre.copy_(torch.from_numpy(np.median(labels, axis=0)))
            network.spread.copy_(torch.from_numpy(labels.std(axis=0).clip(min=1e-12)))
        elif network.inputs.unification is not None:
            # The input map starts as the identity, so the frozen embedding is already worth a head.
            z = network.eval().embedding(whole_graph(data.graph, data.x, np.arange(data.graph.nodes)))[0]
            found = logistic_probe(z.numpy(), train, labels, task.outputs)
            for parameter, values in zip(network.head.parameters(), found, strict=True):
                parameter.copy_(torch.from_numpy(values))

    def _terms_of(self, sample: Sample) -> Terms:
        (outputs, encoded), y = self.network(sample), torch.as_tensor(sample.y)
        if self.network.inputs.task.classes is not None:
            terms = {"task": functional.cross_entropy(outputs, y), "accuracy": (outputs.argmax(1) == y).float().mean()}
        else:
            error, residual = (outputs - y).abs(), self.network.backbone.architecture.residual
            terms = {
                "task": (error / self.network.spread).pow(1 if residual else 2).mean(),
                "mae": error.mean().detach(),
            }
        terms["dirichlet"] = dirichlet_loss(encoded, sample.neighbours, sample.seeds)
        terms["loss"] = terms["task"] + self._dirichlet_weight * terms["dirichlet"]
        return terms, Scatter.of(encoded.final[: sample.seeds])
