"""The peak memory of a short fit on 100,000 nodes by 2,000 snapshots, which stay in an .npy file."""

import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import scipy.sparse as sp
import torch

import lightning_gtl as gtl
from benchmarks.simulations import protocol
from benchmarks.study import Rows, quieten

_COLUMNS, _ROWS, _SNAPSHOTS, _TESTED, _SENSORS, _SOURCES = 400, 250, 2000, 16, 40, 4


def _field(rng: np.random.Generator) -> np.ndarray:
    """Warm spots of any place and width: [nodes, 1]."""
    width = rng.uniform(0.1, 0.25, (_SOURCES, 1))
    across, along = (
        np.exp(-(((np.linspace(0, 1, size) - rng.random((_SOURCES, 1))) / width) ** 2)) for size in (_ROWS, _COLUMNS)
    )
    return (across.T @ along).reshape(-1, 1).astype(np.float32)


def _fit(path: Path, steps: int) -> dict[str, float]:
    """In a process of its own."""
    torch.set_num_threads(1)
    quieten()
    start, rng = time.process_time(), np.random.default_rng(1)
    operator = sp.kronsum(*(sp.eye_array(size, k=1) + sp.eye_array(size, k=-1) for size in (_COLUMNS, _ROWS)))
    graph = gtl.Graph(operator, np.load(path, mmap_mode="r"))
    meters = gtl.Meters(nodes=rng.permutation(graph.nodes)[:_SENSORS].tolist(), noise=(0.003,))
    module, callback = gtl.DualPathModule(), gtl.CertificateCallback()
    protocol.fit(module, gtl.GraphDataModule([graph], meters), None, 0, callbacks=callback, max_steps=steps)
    module.save_model(model := path.with_name("model.safetensors"))
    found = {"CPU seconds": time.process_time() - start, "model MB": model.stat().st_size / 1e6}
    found["peak GB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    tested = gtl.Graph(operator, np.stack([_field(rng) for _ in range(_TESTED)]))
    estimate = gtl.Predictor.load(model).predict(operator, readings := meters.read(tested.target, graph.unit, rng))
    found |= {"rmse": protocol.rmse(estimate.values, tested, readings), "field's deviation": float(tested.target.std())}
    return found | {"bound": estimate.certificate.bound_unread or np.nan}


def _measured(steps: int) -> Rows:
    with tempfile.TemporaryDirectory() as folder:
        path, rng = Path(folder, "states.npy"), np.random.default_rng(0)
        states = np.lib.format.open_memmap(path, "w+", np.float32, (_SNAPSHOTS, _ROWS * _COLUMNS, 1))
        for snapshot in states:
            snapshot[:] = _field(rng)
        states.flush()
        # A forked or spawned child would inherit this process's peak memory.
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
            return [pool.submit(_fit, path, steps).result()]


def main() -> None:
    steps = protocol.started(__doc__, seconds=0)[1]
    steps.table("one-graph-memory", steps.step("one-graph-memory", _measured, 300), "One large graph")


if __name__ == "__main__":
    main()
