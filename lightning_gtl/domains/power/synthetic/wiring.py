"""Random MV and LV wiring: substations, transformers, feeders and loops."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

from lightning_gtl.domains.power.synthetic.draws import log_uniform, scatter


@dataclass
class Tree:
    """Every node comes after its parent. A slack's parent is -1."""

    parent: np.ndarray
    behind_transformer: np.ndarray  # whether the branch from the parent is one
    loops: np.ndarray  # [extra lines, 2]

    @property
    def slack(self) -> np.ndarray:
        return self.parent < 0

    def downstream(self, values: np.ndarray) -> np.ndarray:
        """Sums over each node's subtree."""
        total = values.copy()
        for node in np.flatnonzero(~self.slack)[::-1]:
            total[self.parent[node]] += total[node]
        return total

    def upstream(self, values: np.ndarray) -> np.ndarray:
        """Sums along each node's path from its slack."""
        total = values.copy()
        for node in np.flatnonzero(~self.slack):
            total[node] += total[self.parent[node]]
        return total


@dataclass
class Wiring:
    """Branches in pu on 1 MVA. Each runs from ``ends[:, 0]``, where a transformer's ratio stands."""

    slack: np.ndarray
    ends: np.ndarray
    impedance: np.ndarray
    ratio: np.ndarray
    is_line: np.ndarray
    shunt: np.ndarray

    def admittance(self) -> sp.csr_array:
        (tail, head), series, nodes = self.ends.T, 1 / self.impedance, np.arange(len(self.slack))
        values = np.r_[series / abs(self.ratio) ** 2, series, -series / self.ratio.conj(), -series / self.ratio]
        return sp.csr_array(
            (np.r_[values, self.shunt], (np.r_[tail, head, tail, head, nodes], np.r_[tail, head, head, tail, nodes]))
        )

    def blocks(self) -> np.ndarray:
        """[branches, 2, 2]: each one's part of the admittance."""
        one = np.ones(len(self.ratio))
        parts = [[abs(self.ratio) ** -2, -1 / self.ratio.conj()], [-1 / self.ratio, one]]
        return np.moveaxis(parts / self.impedance, 2, 0)

    def idle_voltage(self, set_point: float) -> np.ndarray:
        equations = sp.diags_array(1.0 - self.slack) @ self.admittance() + sp.diags_array(1.0 * self.slack)
        return spsolve(sp.csc_array(equations), set_point * self.slack.astype(complex))


def draw_tree(size: int, low_voltage: bool, rng: np.random.Generator) -> Tree:
    parent: list[int] = []
    busbars = []
    with_transformer = rng.random() < (0.92 if low_voltage else 0.75)
    for _ in range(1 + (size >= 30 and rng.random() < 0.15)):
        parent.append(-1)
        slack = len(parent) - 1
        if not with_transformer:
            busbars.append(slack)
            continue
        for _ in range(1 + (size >= 10 and not low_voltage and rng.random() < 0.3)):
            parent.append(slack)
            busbars.append(len(parent) - 1)
    behind_transformer = np.isin(np.arange(size), busbars) & with_transformer

    count = round(log_uniform(rng, 1, max(1.5, min(12, size / 6))))
    feeders = [[busbar] for busbar in busbars for _ in range(max(1, count // len(busbars)))]
    shares = rng.dirichlet(np.full(len(feeders), 3.0))
    straight, stubs = rng.uniform(0.55, 0.97), rng.uniform(0, 0.5) * (rng.random() < 0.4)
    for choice in rng.choice(len(feeders), size - len(parent), p=shares):
        feeder = feeders[choice]
        parent.append(
            feeder[-1] if len(feeder) < 3 or rng.random() < straight else feeder[rng.integers(1, len(feeder))]
        )
        # A stub, such as a house connection, carries nothing on.
        if len(feeder) == 1 or rng.random() >= stubs:
            feeder.append(len(parent) - 1)

    loops = np.zeros((0, 2), dtype=int)
    if rng.random() < 0.2:
        loops = rng.integers(max(busbars) + 1, size, (rng.integers(1, 2 + size // 25), 2))
    return Tree(np.array(parent), behind_transformer, loops[loops[:, 0] != loops[:, 1]])


def draw_wiring(
    tree: Tree, load: np.ndarray, generation: np.ndarray, low_voltage: bool, rng: np.random.Generator
) -> Wiring:
    """Conductors and transformers sized, as a planner would, to the ratings they carry."""
    size, is_line = len(tree.parent), ~tree.slack & ~tree.behind_transformer
    drawn, fed = tree.downstream(load), tree.downstream(generation)
    carried = np.maximum(np.maximum(abs(drawn), abs(fed)), 0.2 * abs(load).mean())

    length = scatter(rng, rng.uniform(0.3, 1.1), size)
    r_over_x = (log_uniform(rng, 1.2, 5) if low_voltage else log_uniform(rng, 0.5, 3)) * scatter(rng, 0.25, size)
    line = is_line * length * (r_over_x + 1j) / np.hypot(r_over_x, 1) * carried ** -rng.uniform(0, 0.4)
    worst = max(abs(tree.upstream(line * flow.conj())).max() for flow in (drawn, fed))
    line *= log_uniform(rng, 0.008, 0.13) / worst

    short_circuit = rng.uniform(0.04, 0.06) if low_voltage else rng.uniform(0.1, 0.18)
    angle = np.arctan(rng.uniform(2, 5) if low_voltage else rng.uniform(15, 60))
    capacity = carried / (log_uniform(rng, 0.25, 1.3) * scatter(rng, 0.1, size)).clip(max=1.3)
    impedance = np.where(tree.behind_transformer, short_circuit * np.exp(1j * angle) / capacity, line)
    turns = (1 + 0.0125 * rng.integers(-3, 4)) * np.exp(1j * np.deg2rad(rng.choice([0, 30, 150])))

    shunt = 0.001 * capacity * tree.behind_transformer + 0j
    total = abs(load).sum()
    if not low_voltage:
        shunt += 1j * rng.uniform(0, 0.1) * total * is_line * length / length.sum()
    if rng.random() < 0.1:
        shunt[rng.choice(np.flatnonzero(~tree.slack))] += 1j * rng.uniform(0.01, 0.06) * total

    nodes = np.flatnonzero(~tree.slack)
    ties = line[is_line].mean() * log_uniform(rng, 1, 6) * scatter(rng, 0.5, len(tree.loops))
    return Wiring(
        slack=tree.slack,
        ends=np.r_[np.c_[tree.parent[nodes], nodes], tree.loops],
        impedance=np.r_[impedance[nodes], ties],
        ratio=np.r_[np.where(tree.behind_transformer[nodes], turns, 1), np.ones(len(ties))],
        is_line=np.r_[is_line[nodes], np.ones(len(ties), dtype=bool)],
        shunt=shunt,
    )
