"""Small fields on one graph, and what each of two ranks runs: ``python -m tests.one_graph FOLDER``."""

import sys
from pathlib import Path

import numpy as np
import scipy.sparse as sp
import torch

import lightning_gtl as gtl
from tests.support import fitted

NODES, SENSORS, NOISE = 40, [3, 11, 19, 26, 35], 0.01


def path(nodes=NODES):
    return sp.diags_array([np.ones(nodes - 1)] * 2, offsets=[-1, 1]).tocsr()


def waves(count, seed=0, nodes=NODES, memory=0.0):
    """Gaussian, of rank 12. With a ``memory`` it is a series, whose waves travel."""
    rng, numbers = np.random.default_rng(seed), np.arange(1, 7)
    amplitudes = rng.standard_normal((count, 6)) + 1j * rng.standard_normal((count, 6))
    for time in range(1, count):
        moved = np.exp(0.15j * numbers) * amplitudes[time - 1]
        amplitudes[time] = memory * moved + (1 - memory**2) ** 0.5 * amplitudes[time]
    return (amplitudes / numbers @ np.exp(2j * np.pi * np.outer(numbers, np.arange(nodes)) / nodes)).real[..., None]


def front(count, seed=0, nodes=NODES):
    """A step, whose place also tilts the field."""
    place, x = np.random.default_rng(seed).uniform(0.2, 0.8, (count, 1)), np.linspace(0, 1, nodes)
    return (np.tanh(40 * (x - place)) + place * np.cos(3 * x))[..., None]


def read(truth, nodes=SENSORS, noise=NOISE):
    readings = np.full_like(truth, np.nan)
    readings[:, nodes] = truth[:, nodes] + noise * np.random.default_rng(5).standard_normal(truth[:, nodes].shape)
    return readings


def data_of(*fields, noise=NOISE, **options):
    graphs = [each if isinstance(each, gtl.Graph) else gtl.Graph(path(each.shape[1]), each) for each in fields]
    return gtl.GraphDataModule(graphs, gtl.Meters(nodes=SENSORS, noise=(noise,)), **options)


def served(data, folder, module=None, **options):
    """The predictor of a short fit, its module and its report."""
    module, callback = module or gtl.DualPathModule(), gtl.CertificateCallback()
    fitted(module, data, callbacks=callback, **{"max_epochs": None, "max_steps": 4} | options)
    module.save_model(folder / "model")
    return gtl.Predictor.load(folder / "model"), module, callback.report


def rmse(values, truth):
    return float(np.sqrt(np.square(values - truth).sum(-1).mean()))


if __name__ == "__main__":
    module, data = gtl.DualPathModule(), data_of(front(150), front(100, 1, NODES + 5))
    trainer = fitted(module, data, callbacks=gtl.CertificateCallback(), max_epochs=3, devices=2, strategy="ddp")
    module.save_model(Path(sys.argv[1], "model"))
    names = [each["name"] for batch in trainer.predict(module, datamodule=data) for each in batch]
    torch.save((module.state_dict(), names), Path(sys.argv[1], f"rank-{trainer.global_rank}.pt"))
