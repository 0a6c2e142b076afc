"""Small meshes with smooth fields, for the form "chebyshev"."""

import numpy as np
import scipy.sparse as sp
from scipy.spatial import Delaunay

import lightning_gtl as gtl

NARROW = {"latent": 16, "width": 16, "order": 4}


def field(places, seed, snapshots=4, channels=1):
    rng = np.random.default_rng(seed)
    waves, phases = rng.normal(0, 3, (snapshots, 2, channels)), rng.uniform(0, 7, (snapshots, 1, channels))
    return np.sin(places @ waves + phases)


def mesh(nodes, seed, regular=False, aspect=1.0, task=None, **options):
    places = np.random.default_rng(seed).random((nodes, 2)) * [aspect, 1]
    if regular:
        places = np.stack(np.divmod(np.arange(nodes), round(nodes**0.5)), axis=1) / nodes**0.5
    starts, neighbours = Delaunay(places).vertex_neighbor_vertices
    operator = sp.csr_array(sp.csgraph.laplacian(sp.csr_array((np.ones(len(neighbours)), neighbours, starts))))
    state = field(places, seed, **options)
    return gtl.Graph(operator, positions=places, **{"state": state} | (task(state) if task else {}))


def unsolved(graph, name=""):
    return gtl.Graph(graph.operator, positions=graph.positions, name=name)


def read(graph, rate, seed=0):
    return gtl.Meters((rate, rate)).read(graph.signal, graph.unit, np.random.default_rng(seed))


def meshes(train=12, task=None, **options):
    graphs = [mesh(40 + seed % 7, seed, task=task) for seed in range(train + 22)]
    return gtl.GraphDataModule(graphs, gtl.Meters((0.15, 0.25)), **{"validation": 3, "calibration": 19} | options)
