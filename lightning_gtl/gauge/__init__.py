"""GAUGE: pre-train on graphs, transfer to new ones, and see which substructures transfer. See docs/gauge.md.

The training classes load on first use, so that embedding never imports Lightning.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lightning_gtl.gauge.architecture import GaugeArchitecture
from lightning_gtl.gauge.model import Gauge
from lightning_gtl.gauge.substructures import Substructures
from lightning_gtl.gauge.teacher import GaugeTeacher

if TYPE_CHECKING:
    from lightning_gtl.training.gauge.adaptation import FinetuneModule
    from lightning_gtl.training.gauge.adaptation_data import FinetuneDataModule
    from lightning_gtl.training.gauge.links import LinkDataModule, LinkModule
    from lightning_gtl.training.gauge.pretraining import PretrainDataModule, PretrainModule

__all__ = [
    "FinetuneDataModule",
    "FinetuneModule",
    "Gauge",
    "GaugeArchitecture",
    "GaugeTeacher",
    "LinkDataModule",
    "LinkModule",
    "PretrainDataModule",
    "PretrainModule",
    "Substructures",
]

_HOMES = {
    "FinetuneDataModule": "adaptation_data",
    "FinetuneModule": "adaptation",
    "LinkDataModule": "links",
    "LinkModule": "links",
    "PretrainDataModule": "pretraining",
    "PretrainModule": "pretraining",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"lightning_gtl.training.gauge.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
