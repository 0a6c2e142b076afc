"""Quiet training, for the studies that compare many small models."""

from lightning.pytorch import Callback, Trainer

import lightning_gtl as gtl
from lightning_gtl.training.series_data import TaskData


def trained(module: gtl.DualPathModule, data: TaskData, epochs: int, *callbacks: Callback) -> gtl.DualPathModule:
    trainer = Trainer(
        max_epochs=epochs,
        accelerator="cpu",
        gradient_clip_val=1.0,
        limit_val_batches=0,
        callbacks=list(callbacks),
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
    )
    trainer.fit(module, datamodule=data)
    return module.eval()
