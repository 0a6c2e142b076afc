"""DataModules of simulated graphs, which all ranks build together and keep on disk."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from lightning_gtl.data.cache import SimulatedSet, cache_root
from lightning_gtl.data.graph import Graph
from lightning_gtl.data.meters import Meters
from lightning_gtl.data.sampling import Batches
from lightning_gtl.domains.field.domain import FieldDomain
from lightning_gtl.domains.field.graphons import FAMILIES, Family, draw_graphon
from lightning_gtl.domains.power.domain import GridDomain
from lightning_gtl.domains.power.feeders import METER_NOISE, FeederFamily, generate_feeders
from lightning_gtl.domains.power.meters import ACCURACY, GridMeters
from lightning_gtl.domains.power.operated_meters import OperatedMeters
from lightning_gtl.domains.power.solver.system import System
from lightning_gtl.domains.power.synthetic.family import simulate_grids
from lightning_gtl.domains.power.synthetic.operation import UNDETECTED, operate_grid
from lightning_gtl.errors import InputError, require_at_least
from lightning_gtl.training.datamodules import GraphDataModule
from lightning_gtl.training.ranks import shows_progress

# Part of the cache's key. Raise it when a simulator or a descriptor changes what it gives for a seed.
SIMULATORS = 1


class SimulatedData(GraphDataModule):
    _generation = 0

    def _draw_for(self, generation: int) -> bool:
        if generation != self._generation:
            self._generation, self._additions = generation, []
            vars(self).pop("splits", None)
        return True

    def _key(self, index: int) -> list[int]:
        return [self._seed, index, 1 + self._generation]

    def _keep(self, train: int, snapshots: int, cache_dir: str | Path | None, **law: object) -> None:
        require_at_least(1, train=train, snapshots=snapshots)
        self._count, self._snapshots = train + sum(self._sizes.values()), snapshots
        config = law | {"snapshots": snapshots, "seed": self._seed, "simulators": SIMULATORS}
        self._cache, self._config = cache_root(cache_dir), config

    def _simulate(self, index: int) -> Graph:
        raise NotImplementedError

    def _all_graphs(self, together: bool) -> list[Graph]:
        return self._graphs(self._config, self._simulate, self._count, together)

    def _graphs(
        self, law: dict[str, object], simulate: Callable[[int], Graph], count: int, together: bool
    ) -> list[Graph]:
        config = law | ({"generation": self._generation} if self._generation else {})
        simulated, trainer = SimulatedSet(self._cache, config, simulate, System), self.trainer
        if not together or trainer is None or trainer.world_size == 1:
            return simulated.graphs(count, progress=shows_progress(trainer))
        # The second share finds nothing to do if the nodes have the cache in common.
        shares = (
            slice(trainer.global_rank, None, trainer.world_size),
            slice(trainer.local_rank, None, trainer.num_devices),
        )
        return simulated.graphs(count, shares, trainer.strategy.barrier, shows_progress(trainer))


class FeederDataModule(SimulatedData):
    """Simulated feeders derived from case33bw, each of its own topology.

    Args:
        family: The law of the feeders.
        train: Training feeders before any expansion.
        snapshots: Power flows on each feeder.
        metering: Range of the share of metered buses.
        test_metering: That share on the test feeders.
        angles: Share of the feeders whose meters also read the angle.
        noise: Meter noise on vm (pu), angle (radians), P and Q (shares of the bus's rating).
        meter_slack: Whether a meter may stand at the substation.
        validation: Feeders on which the certificate's rates are reported.
        calibration: Feeders that set the certificate's constants, and serve nothing else.
        test: Feeders for ``Trainer.test``.
        pool: Candidates that ``CertificateCallback`` may add to the training set.
        cache_dir: Where simulated data is kept. Default: $LIGHTNING_GTL_CACHE, or else ~/.cache/lightning-gtl.
        **kwargs: The batch settings and seed of ``GraphDataModule``.

    Examples:
        >>> import lightning_gtl as gtl
        >>> data = gtl.FeederDataModule(train=16, validation=20, calibration=20, test=0, metering=(0.2, 0.4))
        >>> len(data.splits["train"])
        16
    """

    def __init__(
        self,
        family: FeederFamily = FeederFamily(),  # noqa: B008 (frozen)
        *,
        train: int = 1000,
        snapshots: int = 32,
        metering: tuple[float, float] = (0.1, 0.5),
        test_metering: float = 0.3,
        angles: float = 0.5,
        noise: tuple[float, float, float, float] = METER_NOISE,
        meter_slack: bool = False,
        validation: int = 100,
        calibration: int = 100,
        test: int = 100,
        pool: int = 0,
        cache_dir: str | Path | None = None,
        **kwargs: Any,
    ) -> None:
        meters = Meters(metering, noise, availability=(1, angles, 1, 1))
        super().__init__(
            (),
            meters,
            validation=validation,
            calibration=calibration,
            test=test,
            pool=pool,
            domain=GridDomain,
            **kwargs,
        )
        self._accuracy = GridDomain._accuracy_of(meters)
        self.test_meters = replace(meters, rate=(test_metering, test_metering))
        self._family, self._meter_slack = family, meter_slack
        self._keep(train, snapshots, cache_dir, kind="feeders", family=asdict(family), meter_slack=meter_slack)

    def _simulate(self, index: int) -> Graph:
        (feeder,) = generate_feeders(1, self._snapshots, self._family, self._key(index))
        return feeder.grid.graph(feeder.voltage, feeder.grid.power(feeder.voltage), self._meter_slack)


class GridDataModule(SimulatedData):
    """The wide synthetic family of MV and LV grids, with field meters.

    | Part | Law |
    |---|---|
    | Level | 40% LV and 60% MV |
    | Wiring | 1 to 12 feeders with branches and stubs. Most have a transformer, with taps and phase shifts |
    | | Some have two transformers, two slacks, loops, cable charging or a capacitor |
    | Stiffness | Lines drop 0.8 to 13% at the ratings, which load a transformer to 25 to 130% |
    | Loads | Eight correlated classes. A grid's mean level is 5 to 80% of the rating, and a bus peaks at 120% |
    | | Households are lognormal, with sigma up to 1.2. Up to 60% of the buses are empty |
    | Generation | In 80% of the grids: PV, and on MV also wind and steady plants, with shared weather. Some storage |
    | Slack | Scatters by 0.002 to 0.02 pu about its set point |
    | Wrong data | Each load rating is off by a lasting factor, with sigma up to 0.45. 3% of the grids have none |
    | | In 40% of the grids, line impedances are off by up to 25% |
    | Meters | At the substation in 80% of the grids; angles in 12% |
    | Faults | In the ``faulty`` grids, up to 20% of the values are missing and up to 5% grossly wrong |

    | ``in_operation`` adds | Share of the grids |
    |---|---|
    | A tap up to three steps of 1 to 2.5% off, for good or moving; in half of them it follows the slack | 15% |
    | A moved open point; impedances off by a factor of 0.5 to 2; unlisted PV; an unlisted load | 4% each |
    | Meters that stay in place | 60% |
    | Of those: a voltmeter biased by 0.003 to 0.015 pu; one that is stuck; customers' meters that lag | 6%, 2%, 2% |
    | Voltmeters at the busbars | 50% |
    | Meters at the feeders' heads, a third of them reading amperes alone | 40% |

    Args:
        train: Training grids before any expansion.
        buses: Range of the bus count, drawn log-uniformly.
        snapshots: Power flows on each grid.
        metering: Range of the share of metered buses, drawn log-uniformly.
        faulty: Share of the grids that have missing and grossly wrong readings.
        in_operation: Whether to add moving taps, wrong records, lasting faults of meters, and meters on feeders.
            Validation and calibration get half as many of those faults, since the findings catch the rest.
        validation: Grids on which the certificate's rates are reported.
        calibration: Grids that set the certificate's constants, and serve nothing else.
        cache_dir: Where simulated data is kept. Default: $LIGHTNING_GTL_CACHE, or else ~/.cache/lightning-gtl.
        **kwargs: The other split sizes, the batch settings and the seed of ``GraphDataModule``.

    Examples:
        >>> import lightning_gtl as gtl
        >>> data = gtl.GridDataModule(train=8, validation=4, calibration=4, test=0, buses=(10, 40), in_operation=True)
        >>> len(data.splits["train"])
        8
    """

    _accuracy = ACCURACY

    def __init__(
        self,
        *,
        train: int = 1000,
        buses: tuple[int, int] = (10, 300),
        snapshots: int = 32,
        metering: tuple[float, float] = GridMeters.rate,
        faulty: float = GridMeters.faulty,
        in_operation: bool = False,
        validation: int = 100,
        calibration: int = 100,
        cache_dir: str | Path | None = None,
        **kwargs: Any,
    ) -> None:
        meters = (OperatedMeters if in_operation else GridMeters)(metering, faulty=faulty)
        super().__init__((), meters, validation=validation, calibration=calibration, domain=GridDomain, **kwargs)
        self._buses, self._in_operation = buses, in_operation
        self._keep(
            train, snapshots, cache_dir, kind="grids", buses=buses, **{"in_operation": True} if in_operation else {}
        )

    def _simulate(self, index: int) -> Graph:
        if self._in_operation:
            return operate_grid(self._snapshots, self._buses, self._key(index)).graph()
        (simulation,) = simulate_grids(1, self._snapshots, self._buses, self._key(index))
        return simulation.grid.graph(simulation.voltage, simulation.power)

    def _simulate_held_out(self, index: int) -> Graph:
        return operate_grid(self._snapshots, self._buses, [*self._key(index), 1], UNDETECTED).graph()

    def _split(self, together: bool) -> dict[str, list[Graph]]:
        splits = super()._split(together)
        if self._in_operation:
            taken = {graph.topology for name in ("train", "pool", "test") for graph in splits[name]}
            first, count = self._sizes["validation"], self._sizes["validation"] + self._sizes["calibration"]
            drawn = self._graphs(self._config | {"faults": UNDETECTED}, self._simulate_held_out, 2 * count, together)
            fresh = [graph for graph in drawn if graph.topology not in taken]
            splits |= {"validation": fresh[:first], "calibration": fresh[first:count]}
        return splits

    def _training_batches(self, graphs: Sequence[Graph], epoch: int) -> Batches:
        return replace(super()._training_batches(graphs, epoch), meters=self.meters)

    def _evaluation_batches(self, graphs: Sequence[Graph]) -> Batches:
        batches, meters = super()._evaluation_batches(graphs), self.meters
        return (
            replace(batches, meters=replace(meters, lasting=UNDETECTED))
            if isinstance(meters, OperatedMeters)
            else batches
        )


class GraphonDataModule(SimulatedData):
    """Graphs of a spatial graphon, with white noise diffused over them: the paper's section 6.1.

    A step of the diffusion is ``x += 0.72 (neighbours' mean - x)``. "spatial_wide" has sigma 0.24. "sbm_spatial" has
    sigma 0.2 and three communities, with a fifth of the affinity between them. The paper leaves these open.

    Args:
        family: "spatial", the wider "spatial_wide", or "sbm_spatial", which has communities.
        train: Training graphs before any expansion.
        sizes: Node counts, taken in turn.
        snapshots: Signals on each graph.
        metering: Range of the share of observed nodes.
        noise: The meters' standard deviation. The sources' is 1.
        validation: Graphs on which the certificate's rates are reported.
        calibration: Graphs that set the certificate's constants, and serve nothing else.
        cache_dir: Where simulated data is kept. Default: $LIGHTNING_GTL_CACHE, or else ~/.cache/lightning-gtl.
        **kwargs: The other split sizes, the batch settings and the seed of ``GraphDataModule``.

    Examples:
        >>> import lightning_gtl as gtl
        >>> data = gtl.GraphonDataModule(train=8, validation=4, calibration=4, test=0, sizes=(40,))
        >>> data.splits["train"][0].state.shape
        (16, 40, 1)
    """

    def __init__(
        self,
        family: Family = "spatial",
        *,
        train: int = 5000,
        sizes: tuple[int, ...] = (40, 80, 160, 250),
        snapshots: int = 16,
        metering: tuple[float, float] = (0.3, 0.3),
        noise: float = 0.01,
        validation: int = 50,
        calibration: int = 50,
        cache_dir: str | Path | None = None,
        **kwargs: Any,
    ) -> None:
        meters = Meters(metering, (noise,))
        super().__init__((), meters, validation=validation, calibration=calibration, domain=FieldDomain, **kwargs)
        if family not in FAMILIES:
            raise InputError(f"family must be one of {', '.join(FAMILIES)}, not {family!r}")
        require_at_least(2, sizes=min(sizes, default=0))
        self._family, self._nodes = family, sizes
        self._keep(train, snapshots, cache_dir, kind="graphons", family=family, sizes=sizes)

    def _simulate(self, index: int) -> Graph:
        rng = np.random.default_rng(self._key(index))
        return draw_graphon(self._family, self._nodes[index % len(self._nodes)], self._snapshots, rng)
