"""Seeded splits in which no topology appears twice."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence

from lightning_gtl.data.graph import Graph
from lightning_gtl.errors import InputError


def split_by_topology(graphs: Sequence[Graph], sizes: Mapping[str, int], seed: int) -> dict[str, list[Graph]]:
    """Give each named split at least its size in graphs, and "train" the rest. Isomorphic graphs stay together."""
    groups = defaultdict(list)
    for graph in graphs:
        groups[graph.topology].append(graph)
    order = sorted(groups, key=lambda topology: hashlib.sha256(f"{seed}:{topology}".encode()).digest())
    splits: dict[str, list[Graph]] = {name: [] for name in sizes}
    for name, size in sizes.items():
        while order and len(splits[name]) < size:
            splits[name] += groups[order.pop()]
    splits["train"] = [graph for topology in order for graph in groups[topology]]
    if not splits["train"]:
        wanted = ", ".join(f"{size} for {name}" for name, size in sizes.items())
        raise InputError(f"{len(graphs)} graphs of {len(groups)} topologies leave none to train on after {wanted}")
    return splits
