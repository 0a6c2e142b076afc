"""Small graphs whose answers are known by construction."""

import numpy as np

TINY = {"width": 16, "rank": 2}


def planted(nodes=120, classes=3, features=40, within=0.85, signal=0.6, degree=8, seed=0):
    """A contextual block model, as a mapping of arrays. A share ``within`` of the edges stay in their class."""
    rng, y = np.random.default_rng(seed), np.arange(nodes) % classes
    tails = rng.integers(nodes, size=nodes * degree // 2)
    shift = np.where(rng.random(len(tails)) < within, 0, rng.integers(1, classes, len(tails)))
    heads = rng.integers(nodes // classes, size=len(tails)) * classes + (y[tails] + shift) % classes
    x = signal * rng.standard_normal((classes, features))[y] + rng.standard_normal((nodes, features))
    return {"x": x.astype(np.float32), "edge_index": np.stack([tails, heads]), "y": y}


def ring(nodes, skip=1):
    return np.stack([np.arange(nodes), (np.arange(nodes) + skip) % nodes])


def lattice(side):
    cells = np.arange(side**2).reshape(side, side)
    return np.array([np.r_[cells[:-1].ravel(), cells[:, :-1].ravel()], np.r_[cells[1:].ravel(), cells[:, 1:].ravel()]])


def rings_and_paths(count=60, seed=0):
    """A list of graphs. The class says whether the path is closed."""
    sizes = np.random.default_rng(seed).integers(5, 12, count)
    return [
        {
            "x": np.ones((size, 1), np.float32),
            "edge_index": ring(size)[:, : size - index % 2],
            "y": np.array([index % 2]),
        }
        for index, size in enumerate(sizes)
    ]


def uneven_blocks(nodes, classes, seed=0):
    """Edges and classes of clear communities with hubs. About a third of the nodes are isolated."""
    rng, y = np.random.default_rng(seed), np.arange(nodes) % classes
    activity = rng.lognormal(0, 1.6, nodes) * (rng.random(nodes) > 0.15)
    chance = np.outer(activity, activity) * np.where(y[:, None] == y, 1, 0.08)
    return np.array(np.triu(rng.random(chance.shape) < chance * 20 * nodes / chance.sum(), 1).nonzero()), y
