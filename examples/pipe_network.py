"""Pressures in water networks that the model has never seen, from gauges at a fifth of the junctions."""

import sys
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from lightning.pytorch import Trainer, seed_everything
from scipy.sparse.csgraph import laplacian, minimum_spanning_tree
from scipy.spatial import distance_matrix

import lightning_gtl as gtl


def simulate(rng: np.random.Generator, snapshots: int = 16) -> gtl.Graph:
    """A random network with a reservoir at node 0. Flow is laminar, so a Laplacian gives the loss of head."""
    nodes = rng.integers(20, 80)
    places = rng.random((nodes, 2))
    lengths = distance_matrix(places, places) + 0.02
    joined = (minimum_spanning_tree(lengths).toarray() > 0) | (lengths < 0.7 / np.sqrt(nodes))
    conductance = np.triu(joined | joined.T, 1) * rng.uniform(0.5, 2, (nodes, nodes)) / lengths
    operator = laplacian(conductance + conductance.T)
    demand = rng.uniform(0.2, 1, (snapshots, 1)) * rng.lognormal(0, 0.8, (snapshots, nodes)) / nodes
    loss = np.pad(
        np.linalg.solve(operator[1:, 1:], np.c_[demand[:, 1:].T, np.ones(nodes - 1) / nodes]), ((1, 0), (0, 0))
    )
    pressure = rng.normal(4, 0.1, snapshots) - loss[:, :-1]
    # What tells junctions apart: the loss of head at an even demand, which the utility can compute beforehand.
    return gtl.Graph(sp.csr_array(operator), pressure.T[:, :, None], descriptors=loss[:, -1:])


def harmonic(graph: gtl.Graph, readings: np.ndarray) -> np.ndarray:
    """The classical answer: interpolate between the gauges as if no water were drawn there."""
    filled, operator = readings.copy(), graph.operator.toarray()
    for values in filled:
        gap = np.isnan(values[:, 0])
        values[gap] = np.linalg.solve(operator[gap][:, gap], -operator[gap][:, ~gap] @ values[~gap])
    return filled


def main(folder: Path, networks: int = 600, epochs: int = 20) -> dict[str, float]:
    rng = np.random.default_rng(seed_everything(0))
    meters = gtl.Meters(rate=(0.2, 0.2), noise=(0.005,))

    data = gtl.GraphDataModule([simulate(rng) for _ in range(networks)], meters, validation=30, calibration=60)
    module = gtl.DualPathModule(gtl.Architecture(width=32, student_layers=1, teacher_channels=8), learning_rate=0.005)
    callback = gtl.CertificateCallback(tolerance=0.02)
    trainer = Trainer(
        max_epochs=epochs, check_val_every_n_epoch=5, callbacks=callback, default_root_dir=folder, accelerator="cpu"
    )
    trainer.fit(module, datamodule=data)
    module.save_model(folder / "model.safetensors")

    predictor, rows = gtl.Predictor.load(folder / "model.safetensors"), []
    for graph in (simulate(rng) for _ in range(100)):
        readings = meters.read(graph.signal, graph.unit, rng)
        found = predictor.predict(graph.operator, readings, descriptors=graph.descriptors)
        ours, theirs = (
            np.sqrt(np.mean((each - graph.target) ** 2)) for each in (found.values, harmonic(graph, readings))
        )
        inside, bound = (found.low <= graph.target) & (graph.target <= found.high), found.certificate.bound
        rows.append((ours, theirs, inside.mean(), bound is not None, np.nan if bound is None else ours <= bound))
    names = ("RMSE", "RMSE of harmonic interpolation", "within their interval", "certified", "bound holds if certified")
    return dict(zip(names, np.nanmean(rows, axis=0).tolist(), strict=True))


if __name__ == "__main__":
    for name, value in main(Path(sys.argv[1] if len(sys.argv) > 1 else "runs/pipes")).items():
        print(f"{name}: {value:.3g}")
