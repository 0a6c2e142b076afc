"""Every domain and network: the package's, a toy domain, and the two that CONTRIBUTING.md writes out."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import lightning_gtl as gtl
from tests.support import TINY, fitted, small_feeders
from tests.toy_domain import Rings, ring

manuals = {"__name__": __name__}
for code in re.findall("```python(.*?)```", (Path(__file__).parents[1] / "CONTRIBUTING.md").read_text(), re.S):
    exec(code, manuals)
Weather, Diffusion = manuals["Weather"], manuals["Diffusion"]


def stations(nodes):
    """Each has a level of its own, which only its history shows."""
    graph, levels = ring(nodes, nodes, 36), 2 * np.random.default_rng(nodes).standard_normal((nodes, 1))
    angle = 2 * np.pi * np.arange(nodes) / nodes
    places, values = np.stack([np.cos(angle), np.sin(angle)], axis=1), graph.state + levels
    return gtl.Graph(graph.operator, values[30:], descriptors=places, history=values[nodes % 7 : 30])


def fields(make=lambda nodes: ring(nodes, nodes), **options):
    graphs = [make(nodes) for nodes in range(12, 60)]
    return gtl.GraphDataModule(graphs, gtl.Meters((0.4, 0.6)), validation=5, calibration=19, **options)


def sensors(graphs_per_batch=8, **options):
    family = gtl.SiteFamily((10, 20), dynamics=("weather",))
    sizes = {"train": 7, "validation": 3, "calibration": 19, "reference": 8, "batch_size": graphs_per_batch}
    return gtl.SyntheticSeriesDataModule(family, **sizes, **options)


def tiny(**settings):
    return lambda: gtl.DualPathModule(gtl.Architecture(**TINY | settings))


MODELS = {
    "grids": (tiny(), small_feeders),
    "grids, direct": (tiny(conditioning=False), small_feeders),
    "fields": (tiny(), fields),
    "fields, Gaussian": (tiny(diffusion_steps=4), fields),
    "fields, direct": (tiny(form="paper"), fields),
    "fields, by node": (tiny(form="chebyshev"), fields),
    "fields, own network": (tiny(form="diffusion", options={"hops": 5}), fields),
    "sensors": (lambda: gtl.SeriesModule(gtl.SeriesArchitecture(8, 2, 2, 1, 1), pretrained=None), sensors),
    "toy": (tiny(), lambda **options: fields(domain=Rings, **options)),
    "toy, by node": (tiny(form="chebyshev"), lambda **options: fields(domain=Rings, **options)),
    "toy, with a history": (tiny(form="diffusion"), lambda **options: fields(stations, domain=Weather, **options)),
}
each_model = pytest.mark.parametrize("name", MODELS)


@cache
def run_of(name):
    module, data = (make() for make in MODELS[name])
    callback = gtl.CertificateCallback()
    return module, callback, data, fitted(module, data, callbacks=callback, check_val_every_n_epoch=2)


def trained(name):
    module, callback, data, _ = run_of(name)
    return module, callback.report, data.splits["validation"][:3]
