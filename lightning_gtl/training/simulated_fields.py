"""The DataModule of the package's own finite-element simulators."""

from pathlib import Path
from typing import Any

import numpy as np

from lightning_gtl.data.graph import Graph
from lightning_gtl.data.meters import Meters
from lightning_gtl.domains.field import simulators
from lightning_gtl.domains.field.domain import FieldDomain
from lightning_gtl.errors import InputError, require_at_least
from lightning_gtl.training.simulated import SimulatedData


class SimulationDataModule(SimulatedData):
    """Fields solved by finite elements, each graph on a mesh of its own geometry.

    | Family | Field | Unknown in each snapshot |
    |---|---|---|
    | "transport" | A tracer, carried around obstacles in 2-D | Its sources, and the flow's speed and circulation |
    | "helmholtz" | Complex pressure, scattered by obstacles in 2-D | The sources and the wavenumber |
    | "heat" | Temperature in a 3-D solid with cavities and inclusions | The sources |

    Args:
        family: Which of those.
        train: Training graphs before any expansion.
        nodes: About how many a mesh has.
        snapshots: Fields on each mesh.
        metering: Range of the share of nodes that are read.
        noise: The meters' standard deviation. The fields' is 0.5 to 1.
        causes: Whether the teacher also reads the sources and coefficients.
        pool: Meshes that are solved only if ``CertificateCallback`` chooses them.
        rare: The share of the pool that is crowded with obstacles, as no other graph is.
        cache_dir: Where simulated data is kept. Default: $LIGHTNING_GTL_CACHE, or else ~/.cache/lightning-gtl.
        **kwargs: The other split sizes, the batch settings and the seed of ``GraphDataModule``.

    Examples:
        >>> import lightning_gtl as gtl
        >>> data = gtl.SimulationDataModule("heat", train=4, validation=2, calibration=2, nodes=150, snapshots=2)
        >>> data.splits["train"][0].positions.shape[1]
        3
    """

    def __init__(
        self,
        family: simulators.Family = "transport",
        *,
        train: int = 400,
        nodes: int = 500,
        snapshots: int = 12,
        metering: tuple[float, float] = (0.03, 0.055),
        noise: float = 0.01,
        causes: bool = False,
        pool: int = 0,
        rare: float = 0.1,
        cache_dir: str | Path | None = None,
        **kwargs: Any,
    ) -> None:
        if family not in simulators.FAMILIES:
            raise InputError(f"family must be one of {', '.join(simulators.FAMILIES)}, not {family!r}")
        if not 0 <= rare <= 1:
            raise InputError(f"rare must lie between 0 and 1, not {rare}")
        require_at_least(0, pool=pool)
        meters = Meters(metering, (noise,))
        super().__init__((), meters, simulate=self._solve_candidate, cache_dir=cache_dir, domain=FieldDomain, **kwargs)
        self._family, self._nodes, self._causes, self._pool_size, self._rare = family, nodes, causes, pool, rare
        self._keep(train, snapshots, cache_dir, kind="fields", family=family, nodes=nodes, causes=causes)

    def _simulate(self, index: int) -> Graph:
        rng = np.random.default_rng(self._key(index))
        geometry = simulators.draw_geometry(self._family, self._nodes, rng)
        graph = simulators.solve(geometry, self._snapshots, rng, self._causes)
        graph.name = f"{self._family}-{self._generation}-{index}"
        return graph

    def _candidate(self, index: int) -> tuple[simulators.Geometry, np.random.Generator]:
        rng = np.random.default_rng([*self._key(index), 1])
        return simulators.draw_geometry(self._family, self._nodes, rng, rng.random() < self._rare), rng

    def _listed_pool(self) -> list[Graph]:
        meshes = (self._candidate(index)[0] for index in range(self._pool_size))
        return [
            Graph(mesh.operator, descriptors=mesh.descriptors, positions=mesh.positions, name=f"pool-{index}")
            for index, mesh in enumerate(meshes)
        ]

    def _solve_candidate(self, graph: Graph) -> Graph:
        geometry, rng = self._candidate(int(graph.name.removeprefix("pool-")))
        return simulators.solve(geometry, self._snapshots, rng, self._causes)
