"""A whole made-up site: a layout, what happens on it, and the flaws of its record."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from lightning_gtl.domains.sensors.synthetic.draws import Rng, log_uniform, maybe, remembering
from lightning_gtl.domains.sensors.synthetic.dynamics import DYNAMICS
from lightning_gtl.domains.sensors.synthetic.events import EVENTS, Episode
from lightning_gtl.domains.sensors.synthetic.layouts import LAYOUTS
from lightning_gtl.domains.sensors.synthetic.patterns import Patterns
from lightning_gtl.errors import InputError, listing

# For each kind of dynamics: how often it comes, and how often on each layout.
_MIX: dict[str, tuple[float, dict[str, float]]] = {
    "weather": (0.27, {"cloud": 6, "routes": 1, "river": 0.5, "mesh": 1.5, "web": 1}),
    "concentrations": (0.22, {"cloud": 6, "routes": 1, "river": 1, "mesh": 1, "web": 1}),
    "fronts": (0.08, {"cloud": 6, "routes": 0.5, "river": 0.5, "mesh": 3, "web": 0.1}),
    "transport": (0.11, {"cloud": 1, "routes": 2, "river": 4, "mesh": 1.5, "web": 1.5}),
    "jams": (0.16, {"cloud": 0.5, "routes": 8, "river": 0.5, "mesh": 1, "web": 0.2}),
    "demand": (0.16, {"cloud": 3, "routes": 4, "river": 1, "mesh": 0.5, "web": 1.5}),
    "waves": (0.06, {"cloud": 8, "routes": 0.5, "river": 0.5, "mesh": 2, "web": 0.5}),
}
_LARGEST = 2000
_WARM_UP = 16


@dataclass
class Site:
    operator: sp.csr_array
    values: np.ndarray  # [T, N], NaN where the record has a gap
    positions: np.ndarray | None
    kind: str
    has_event: bool


def _chosen(rng: Rng, weights: dict[str, float], allowed: tuple[str, ...]) -> str:
    chances = np.array([weights[name] for name in allowed])
    return allowed[rng.choice(len(allowed), p=chances / chances.sum())]


@dataclass(frozen=True)
class SiteFamily:
    """The range of synthetic sensor networks.

    The model is told the graph that an owner would draw, which is not always the one that things flow along: its
    weights may be closeness, lengths or nothing. About two thirds of the sites have positions. Noise may be
    skewed and heavy-tailed. Records may drift, have poor sensors and spikes, be rounded, and lack up to a quarter of
    their values, which have no unit.

    | Layout | |
    |---|---|
    | cloud | Stations, even or crowded in towns, joined to their nearest, within a radius or by triangles |
    | routes | Roads or transit lines that cross, one-way or with both directions side by side |
    | river | A tree that drains to one node |
    | mesh | A lattice with walls |
    | web | Communities and hubs |

    | Dynamics | Share | |
    |---|---|---|
    | weather | 27% | Patterns of three reaches, a shared swing, cycles, regimes, and an offset and gain at each node |
    | concentrations | 22% | The same, skewed and never negative |
    | jams | 16% | Speeds near a limit, with rush hours and incidents whose queues grow upstream |
    | demand | 16% | Counts with daily and weekly profiles, whose sizes differ widely between nodes |
    | transport | 11% | Advection and diffusion along the links, from steady or sudden sources |
    | fronts | 8% | Sharp edges that travel over the plane |
    | waves | 6% more, if named | A very smooth field with little noise |

    Args:
        nodes: The fewest and the most nodes, between which sizes are log-uniform.
        layouts: Among cloud, routes, river, mesh and web.
        dynamics: Among weather, concentrations, fronts, transport, jams, demand and waves.
        events: The share of the sites with a true event: a storm, a plume, a jam, a closure, a zone or saturation.
        large: The share of the sites that are larger than ``nodes``, with up to 2,000.

    Examples:
        >>> import lightning_gtl as gtl
        >>> data = gtl.SyntheticSeriesDataModule(gtl.SiteFamily(layouts=("river",), dynamics=("transport",)))
    """

    nodes: tuple[int, int] = (16, 220)
    layouts: tuple[str, ...] = tuple(LAYOUTS)
    dynamics: tuple[str, ...] = ("weather", "concentrations", "fronts", "transport", "jams", "demand")
    events: float = 0.0
    large: float = 0.0

    def __post_init__(self) -> None:
        for given, known in ((self.layouts, LAYOUTS), (self.dynamics, DYNAMICS)):
            if not given or not set(given) <= set(known):
                raise InputError(f"choose among {listing(known)}, not {given}")
        if not 8 <= self.nodes[0] <= self.nodes[1] <= _LARGEST:
            raise InputError(f"nodes must be a range within 8 to 2,000, not {self.nodes}")
        if not (0 <= self.events <= 1 and 0 <= self.large <= 1):
            raise InputError(f"events ({self.events}) and large ({self.large}) must be shares from 0 to 1")

    def draw(self, rng: Rng, steps: int, recent: int = 1) -> Site:
        """An event begins within the ``recent`` snapshots."""
        dynamics = _chosen(rng, {name: share for name, (share, _) in _MIX.items()}, self.dynamics)
        shape = _chosen(rng, _MIX[dynamics][1], self.layouts)
        # A share of 0 draws nothing, so that a seed keeps its site.
        sizes = (self.nodes[1], _LARGEST) if self.large and rng.random() < self.large else self.nodes
        layout = LAYOUTS[shape](rng, round(log_uniform(rng, *sizes)))
        patterns = Patterns(rng, layout, steps + _WARM_UP)
        values, kind = DYNAMICS[dynamics](patterns), f"{dynamics} on {shape}"
        if has_event := bool(self.events and rng.random() < self.events):
            event = str(rng.choice([*EVENTS]))
            values, kind = EVENTS[event](Episode.draw(patterns, recent), values), f"{kind}, {event}"
        values = _recorded(patterns, values)[_WARM_UP:]
        placed = rng.random() < (0.8 if shape == "cloud" else 0.5)
        return Site(sp.csr_array(layout.drawn), values, layout.positions if placed else None, kind, has_event)


def _recorded(site: Patterns, values: np.ndarray) -> np.ndarray:
    """With drifting and poor sensors, rounding, and gaps."""
    rng, (steps, nodes), floor = site.rng, values.shape, values.min()
    spread = values.std(0) + 1e-9
    if rng.random() < 0.4:
        drift = log_uniform(rng, 0.02, 0.2) * remembering(
            rng.standard_normal(values.shape), log_uniform(rng, 100, 3000)
        )
        values = floor + (values - floor) * np.exp(drift) if floor >= 0 else values + spread * drift
    if rng.random() < 0.2:
        poor = rng.random(nodes) < 0.06
        values = np.maximum(values + poor * spread * log_uniform(rng, 0.2, 1) * site.own(), floor)
    if rng.random() < 0.15:
        values = np.maximum(
            values + (rng.random(values.shape) < 0.003) * spread * rng.normal(1, 3, values.shape), floor
        )
    if step := maybe(rng, 0.3, 0.01, 0.2) * values.std():
        values = np.round(values / step) * step
    values = values * rng.choice([1, -1], p=[0.9, 0.1])
    if rng.random() < 0.35:
        outages = remembering(
            rng.standard_normal(values.shape), log_uniform(rng, 0.3, 100)
        ) + 0.4 * rng.standard_normal(nodes)
        missing = outages > np.quantile(outages, 1 - log_uniform(rng, 0.01, 0.25))
        values[missing | (rng.random((steps, 1)) < maybe(rng, 0.25, 0.005, 0.05))] = np.nan
    return values
