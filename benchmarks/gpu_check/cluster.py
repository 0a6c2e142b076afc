"""The config "cluster" on a few meshes, for the parts that try it."""

from collections.abc import Sequence
from dataclasses import replace

import lightning_gtl as gtl
from lightning_gtl.cli.fit import FitCLI, configure
from lightning_gtl.data.sampling import Batches

MESHES = 56
# The same layers, and the same shapes among their matrices. So a step issues the same operators, at little cost.
NARROW = ("--model.architecture.latent=24", "--model.architecture.width=32", "--data.graphs_per_batch=2")


class Repeated(gtl.SimulationDataModule):
    """An epoch goes round the meshes for ``steps`` full batches, which spares simulating that many."""

    steps = 4

    def _shaped(self, batches: Batches) -> Batches:
        count, graphs = self.steps * self.graphs_per_batch * self._ranks, batches.graphs
        return super()._shaped(replace(batches, graphs=[graphs[index % len(graphs)] for index in range(count)]))


def configured(steps: int, settings: Sequence[str]) -> FitCLI:
    """For one epoch in one shape, which halves the compiling."""
    data = [f"--data={__name__}.Repeated", f"--data.train={MESHES}", "--data.shapes=1"]
    held_out = ["--data.validation=20", "--data.calibration=20"]
    trainer = ["max_epochs=1", "check_val_every_n_epoch=1", "num_sanity_val_steps=0", "logger=false"]
    trainer += [f"enable_{part}=false" for part in ("checkpointing", "progress_bar", "model_summary")]
    cli = configure(["--config=cluster", *data, *held_out, *(f"--trainer.{each}" for each in trainer), *settings])
    cli.datamodule.steps = steps
    return cli


def fit_uncertified(cli: FitCLI) -> None:
    callbacks = cli.trainer.callbacks  # type: ignore[attr-defined]
    callbacks[:] = [each for each in callbacks if not isinstance(each, gtl.CertificateCallback)]
    cli.trainer.limit_val_batches = 0
    cli.trainer.fit(cli.model, datamodule=cli.datamodule)
