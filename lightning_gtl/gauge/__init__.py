"""GAUGE: classify and embed the nodes of any graph, and find its substructures. See docs/guides/gauge.md."""

import lazy_loader

# At once, because a model file may name this class, and a file's names are never looked up by importing.
from lightning_gtl.gauge.teacher import GaugeTeacher as GaugeTeacher

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
