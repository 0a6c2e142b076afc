"""Random patterns over a layout and over time, each of about unit variance."""

import numpy as np
from scipy.spatial.distance import cdist

from lightning_gtl.domains.sensors.synthetic.draws import Rng, heavy_tailed, log_uniform, maybe, remembering
from lightning_gtl.domains.sensors.synthetic.layouts import Layout


class Patterns:
    """One site's local, regional and wide patterns, and its clock."""

    def __init__(self, rng: Rng, layout: Layout, steps: int) -> None:
        self.rng, self.layout, self.steps, self.nodes = rng, layout, steps, len(layout.positions)
        self.period = int(rng.choice([7, 12, 24, 24, 24, 48, 52, 96, 144, 288, 365]))
        self.cycles = (np.arange(steps) + rng.integers(7 * self.period)) / self.period
        # Some networks are dense for what they measure: there, little is local or a node's own.
        self._rough = log_uniform(rng, 0.02, 0.6) if rng.random() < 0.5 else 1.0
        self._roots = [self._root(rng.uniform(*reach)) for reach in ((0, 0.4), (0.35, 0.8), (0.7, 1.3))]

    def fixed(self, own: float | None = None) -> np.ndarray:
        """[N]: the share ``own`` of its variance is each node's own."""
        rng = self.rng
        own = (rng.beta(0.8, 1.2) if own is None else own) * self._rough**0.5
        shares = rng.dirichlet([0.7, 0.7, 0.7, 0.25, 0.2]) * (1 - own)
        lines, degree = self.layout.lines, np.log1p((self.layout.drawn + self.layout.drawn.T > 0).sum(1))
        parts = [root @ rng.standard_normal(self.nodes) for root in self._roots]
        parts += [
            rng.standard_normal(lines.max() + 1)[lines],
            rng.choice([-1, 1, 1]) * (degree - degree.mean()) / (degree.std() + 0.05),
        ]
        return np.sqrt(shares) @ parts + np.sqrt(own) * heavy_tailed(rng, self.nodes)

    def memory(self) -> float:
        return max(0.2, self.period * log_uniform(self.rng, 0.01, 1.5))

    def common(self) -> np.ndarray:
        """[T, 1]."""
        return remembering(self.rng.standard_normal((self.steps, 1)), self.memory(), self.rng.random() < 0.5)

    def moving(self, reach: int | None = None) -> np.ndarray:
        """[T, N]: of one reach from 0 to 2, or a mix in which wider patterns last longer."""
        rng, memory = self.rng, self.memory()
        if reach is not None:
            return self._process(self._roots[reach], memory)
        shares = np.sqrt(rng.dirichlet([0.5, 1, 1.5]) * self._rough ** np.array([1, 0.5, 0]))
        shares /= np.linalg.norm(shares)
        parts = enumerate(zip(shares, self._roots, strict=True))
        return np.sum(
            [
                share * self._process(root, memory * rng.uniform(0.3, 1) ** (2 - index))
                for index, (share, root) in parts
            ],
            axis=0,
        )

    def own(self) -> np.ndarray:
        """[T, N]: what no other node shares, and at some nodes much more of it."""
        rng, lasting = self.rng, self.rng.beta(0.7, 0.7)
        slow = remembering(heavy_tailed(rng, self.steps, self.nodes), self.memory())
        noise = np.sqrt(lasting) * slow + np.sqrt(1 - lasting) * heavy_tailed(rng, self.steps, self.nodes)
        return self._rough**0.35 * noise * np.exp(maybe(rng, 0.8, 0.1, 0.6) * self.fixed())

    def peak(self, hour: float, width: float, delay: np.ndarray | float = 0.0) -> np.ndarray:
        """[T, 1 or N], from 0 to 1: a bump at this share of each cycle."""
        return np.exp((np.cos(2 * np.pi * (self.cycles[:, None] - hour - delay)) - 1) / (2 * np.pi * width) ** 2)

    def weekend(self) -> np.ndarray:
        return (self.cycles[:, None] % 7 >= 5) * 1.0

    def _process(self, root: np.ndarray, memory: float) -> np.ndarray:
        noise = self.rng.standard_normal((self.steps, self.nodes), dtype=np.float32)
        return remembering(noise @ root.T.astype(np.float32), memory, self.rng.random() < 0.4)

    def _root(self, reach: float) -> np.ndarray:
        """A square root of a correlation matrix, whose range runs from the next node at 0 to the whole site at 1."""
        rng, layout, identity = self.rng, self.layout, np.eye(self.nodes)
        stretched = layout.positions @ (np.eye(2) + maybe(rng, 0.6, 0.1, 0.6) * rng.standard_normal((2, 2)))
        # A further coordinate that the model never sees, such as height.
        hidden = maybe(rng, 0.3, 0.05, 0.4) * stretched.std() * rng.standard_normal((self.nodes, 1))
        distance = cdist(*2 * [np.c_[stretched, hidden]])
        near = np.median((distance + distance.max() * identity).min(1))
        scaled = distance / (near * (1.5 * np.median(distance) / near) ** reach)
        shapes = 1, 1 + 1.5 * scaled, 1 + 2 * scaled + 4 * scaled**2 / 3
        smoothness = rng.choice(3, p=[0.5, 0.35, 0.15])
        correlation = shapes[smoothness] * np.exp(-(1 + smoothness / 2) * scaled)
        if layout.along_links:
            links = layout.links + layout.links.T
            laplacian = np.diag(links.sum(1)) - links
            green = np.linalg.inv(laplacian + (2 / self.nodes) ** (1.6 * reach) * identity)
            green = green if smoothness == 0 else green @ green
            size = np.sqrt(green.diagonal())
            correlation += layout.along_links * (green / size / size[:, None] - correlation)
        return np.linalg.cholesky(correlation + 1e-6 * identity)
