"""One quiet fine-tuning run and its test score."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from lightning.pytorch import Trainer

from lightning_gtl.training.gauge.adaptation import FinetuneModule
from lightning_gtl.training.gauge.adaptation_data import FinetuneDataModule
from lightning_gtl.training.hardware import automatic_accelerator

# As in the cpu config.
EPOCHS = 30


@contextmanager
def _without_banners() -> Iterator[None]:
    logger = logging.getLogger("lightning.pytorch")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)


def finetuned_score(module: FinetuneModule, data: FinetuneDataModule, epochs: int = EPOCHS) -> float:
    """The accuracy in percent, or the mean absolute error, after the last epoch. No label validates."""
    with _without_banners():
        trainer = Trainer(
            accelerator=automatic_accelerator(),
            devices=1,
            max_epochs=epochs,
            limit_val_batches=0,
            gradient_clip_val=1.0,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(module, datamodule=data)
        found = trainer.test(module, datamodule=data, verbose=False)[0]
    return 100 * found["test/accuracy"] if "test/accuracy" in found else found["test/mae"]
