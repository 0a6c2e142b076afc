"""The training classes that this package exports. They load on first use, so embedding never imports Lightning."""

# ruff: noqa: F401 (lazy-loader exports only from within a package)
from lightning_gtl.training.gauge.adaptation import FinetuneModule
from lightning_gtl.training.gauge.adaptation_data import FinetuneDataModule
from lightning_gtl.training.gauge.links import LinkDataModule, LinkModule
from lightning_gtl.training.gauge.pretraining import PretrainDataModule, PretrainModule
