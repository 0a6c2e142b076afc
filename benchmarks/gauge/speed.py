"""A full-batch step at the published size against the literal form, and classifying and embedding a large graph."""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.gauge import literal
from lightning_gtl.gauge import Gauge, GaugeArchitecture
from lightning_gtl.gauge.backbone import Backbone
from lightning_gtl.gauge.graph import dense
from lightning_gtl.gauge.losses import dirichlet_errors
from lightning_gtl.gauge.neighbours import Neighbours
from lightning_gtl.gauge.sources import read_graph
from lightning_gtl.gauge.splits import split_labels
from lightning_gtl.kernels.bench.measuring import peak_bytes

SIZES = {
    "published": GaugeArchitecture("published", 512, 16, 2, 2, 0.01, 1.0, 0.1),
    "small": GaugeArchitecture("published", 64, 8, 2, 2, 0.01, 1.0, 0.1),
}


def step(path: Path, size: str, form: str, device: str) -> tuple[float, float]:
    """Seconds and added bytes of one forward and backward pass."""
    torch.manual_seed(0)
    neighbours = Neighbours.from_scipy(read_graph(path).adjacency).to(device)
    backbone, edge_index = Backbone(SIZES[size]).to(device), torch.stack([neighbours.sources, neighbours.targets])
    x = torch.randn(neighbours.nodes, SIZES[size].inputs, device=device)

    def run(x: torch.Tensor = x, edge_index: torch.Tensor = edge_index) -> float:
        if form == "literal":
            errors = literal.encode(backbone, x, edge_index)[2]
        else:
            own = Neighbours.from_edges(edge_index[0], edge_index[1], len(x))
            errors = dirichlet_errors(backbone(x, own), own)
        errors.mean().backward()
        return sum(float(each.grad.sum()) for each in backbone.parameters() if each.grad is not None)  # waits for a GPU

    run(x[:100], edge_index[:, (edge_index < 100).all(0)])
    started = time.perf_counter()
    added = peak_bytes(run, torch.device(device))
    return time.perf_counter() - started, added


def embedding(path: Path, size: str, shots: int = 0) -> tuple[float, float]:
    """CPU seconds, and the whole process's peak bytes. The features are given dense, as PyTorch Geometric has them.

    With ``shots``, it classifies from so many labels a class.
    """
    graph, model = (
        read_graph(path),
        Gauge.load() if size == "bundled" else Gauge(Backbone(SIZES[size]).eval().requires_grad_(False), []),
    )
    x, edge_index = torch.from_numpy(dense(graph.x)), torch.from_numpy(np.array(graph.adjacency.nonzero()))
    labels = np.full(graph.nodes, -1)
    if shots:
        train = split_labels(graph, shots, None, 0).train
        labels[train] = np.asarray(graph.y)[train]
    started = time.process_time()
    model.classify(x, edge_index, labels) if shots else model.embed(x, edge_index)
    return time.process_time() - started, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def apart(work: Any, *arguments: Any) -> tuple[float, float]:
    """In a new process, whose memory holds nothing of an earlier run."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graph", type=Path, help="for the step, such as Cora")
    parser.add_argument("large", type=Path, nargs="?", help="to classify and embed, such as Facebook")
    parser.add_argument("--rounds", type=int, default=3, help="0 skips the step")
    options, device = parser.parse_args(), "cuda" if torch.cuda.is_available() else "cpu"
    print(
        f"torch {torch.__version__}, {device}, {torch.get_num_threads()} threads; medians of {options.rounds} in turns"
    )
    for size in SIZES if options.rounds else ():
        rounds = [
            [apart(step, options.graph, size, form, device) for form in ("literal", "ours")]
            for _ in range(options.rounds)
        ]
        (slow, large), (fast, small) = np.median(rounds, axis=0)
        print(f"{size}: {fast:.2f} s against {slow:.2f} s, {slow / fast:.2f} times faster; ", end="")
        print(f"{small / 1e9:.2f} GB against {large / 1e9:.2f} GB, {small / large:.2f} of the memory", flush=True)
    for shots in (5, 1000) if options.large else ():
        seconds, peak = apart(embedding, options.large, "bundled", shots)
        print(f"Classifying {options.large.stem}, {shots} shots: {seconds:.1f} s, {peak / 1e9:.2f} GB in all")
    for size in ("bundled", "published") if options.large else ():
        seconds, peak = apart(embedding, options.large, size)
        print(f"Embedding {options.large.stem}, {size}: {seconds:.1f} s, {peak / 1e9:.2f} GB in all")


if __name__ == "__main__":
    main()
