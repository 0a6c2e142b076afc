"""GAUGE: pre-train on graphs, transfer to new ones, and see which substructures transfer. See docs/gauge.md."""

import lazy_loader

# At once, because a model file may name this class, and a file's names are never looked up by importing.
from lightning_gtl.gauge.teacher import GaugeTeacher as GaugeTeacher

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
