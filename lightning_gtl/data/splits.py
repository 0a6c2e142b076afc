"""Seeded splits in which no topology and no group appears twice."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from scipy.cluster.hierarchy import DisjointSet

from lightning_gtl.data.graph import Graph
from lightning_gtl.errors import InputError


def ties(graphs: Iterable[Graph]) -> set[str]:
    """Their topologies and groups: a graph that shares one of them is not unseen."""
    return {tie for each in graphs for tie in (each.topology, each.group and f"group {each.group}") if tie}


def families(graphs: Sequence[Graph]) -> dict[str, list[Graph]]:
    """Graphs that are tied to each other, even through others, by their least topology."""
    tied = DisjointSet(ties(graphs))
    for graph in graphs:
        for tie in ties([graph]):
            tied.merge(graph.topology, tie)
    members = defaultdict(list)
    for graph in graphs:
        members[tied[graph.topology]].append(graph)
    return {min(graph.topology for graph in own): own for own in members.values()}


def split_by_topology(graphs: Sequence[Graph], sizes: Mapping[str, int], seed: int) -> dict[str, list[Graph]]:
    """Give each named split at least its size in graphs, and "train" the rest. Tied graphs stay together."""
    related = families(graphs)
    order = sorted(related, key=lambda topology: hashlib.sha256(f"{seed}:{topology}".encode()).digest())
    splits: dict[str, list[Graph]] = {name: [] for name in sizes}
    for name, size in sizes.items():
        while order and len(splits[name]) < size:
            splits[name] += related[order.pop()]
    splits["train"] = [graph for topology in order for graph in related[topology]]
    if not splits["train"]:
        wanted = ", ".join(f"{size} for {name}" for name, size in sizes.items())
        kinds = "unrelated groups" if any(graph.group for graph in graphs) else "topologies"
        raise InputError(f"{len(graphs)} graphs of {len(related)} {kinds} leave none to train on after {wanted}")
    return splits
