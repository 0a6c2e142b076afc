"""Zero-shot link prediction: held-out edges against unlinked pairs, by the cosine of frozen embeddings."""

from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningDataModule, LightningModule
from torchmetrics.functional.classification import binary_average_precision

from lightning_gtl.errors import InputError
from lightning_gtl.gauge.model import Gauge
from lightning_gtl.gauge.probes import area_under_roc, cosines
from lightning_gtl.gauge.sources import read_graph
from lightning_gtl.gauge.splits import Links, split_edges
from lightning_gtl.training.base import log_agreed
from lightning_gtl.training.hardware import check_accelerator
from lightning_gtl.training.watchdog import Watchdog


class LinkDataModule(LightningDataModule):
    """Removes some edges from a graph, and draws as many pairs that are no edge.

    Args:
        graph: A path, or a PyTorch Geometric graph or data set.
        features: The feature table, if ``graph`` is an edge list.
        held_out: The share of edges.
        seed: Of both draws.

    Examples:
        >>> from lightning_gtl.gauge import LinkDataModule
        >>> data = LinkDataModule({"edge_index": [range(20), range(1, 21)]}, held_out=0.2)
    """

    def __init__(self, graph: Any, *, features: str | None = None, held_out: float = 0.1, seed: int = 0) -> None:
        super().__init__()
        self._source, self._held_out, self._seed = (graph, features), held_out, seed

    def test_dataloader(self) -> range:
        return range(1)

    @cached_property
    def links(self) -> Links:
        return split_edges(read_graph(*self._source), self._held_out, self._seed)


class LinkModule(LightningModule):
    """For ``Trainer.test``, which logs ``test/auc`` and ``test/average_precision``. Nothing is trained.

    Args:
        pretrained: A GAUGE model file. Default: the bundled model.

    Examples:
        >>> from lightning.pytorch import Trainer
        >>> from lightning_gtl.gauge import LinkDataModule, LinkModule
        >>> data = LinkDataModule({"edge_index": [range(20), range(1, 21)]})
        >>> trainer = Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
        >>> sorted(trainer.test(LinkModule(), datamodule=data, verbose=False)[0])
        ['test/auc', 'test/average_precision']
    """

    def __init__(self, pretrained: str | Path | None = None) -> None:
        super().__init__()
        self._model = Gauge.load(pretrained)
        self.backbone, self._watchdog = self._model.backbone, Watchdog()

    def training_step(self, *_: object) -> None:
        """Never reached. It lets ``setup`` give the reason."""

    def configure_optimizers(self) -> None:
        return None

    def setup(self, stage: str) -> None:
        check_accelerator(self.trainer)
        if stage != "test" or not isinstance(getattr(self.trainer, "datamodule", None), LinkDataModule):
            raise InputError("link prediction is zero-shot: call trainer.test(module, datamodule=LinkDataModule(...))")
        self._watchdog.arm(self.trainer)

    def teardown(self, stage: str) -> None:
        self._watchdog.disarm(self.trainer)

    def test_step(self, batch: int, batch_index: int) -> None:
        graph, pairs, linked = self.trainer.datamodule.links  # type: ignore[attr-defined]
        scores = cosines(self._model._embed_graph(graph, own_weight=0).cpu(), pairs)
        log_agreed(self, "test/auc", area_under_roc(scores, linked))
        # In double precision, so that its sigmoid ties no two cosines.
        precision = binary_average_precision(torch.from_numpy(scores).double(), torch.from_numpy(linked).long())
        log_agreed(self, "test/average_precision", float(precision))
