"""The families by name: draw a geometry, then solve on it."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Literal, NamedTuple, get_args

import numpy as np

from lightning_gtl.data.graph import Graph
from lightning_gtl.domains.field.simulators import heat, helmholtz, transport
from lightning_gtl.domains.field.simulators.geometry import Geometry, Solution
from lightning_gtl.domains.field.simulators.meshing import mesh_shape
from lightning_gtl.domains.field.simulators.shapes import Shape
from lightning_gtl.errors import InputError, listing, require_at_least

Family = Literal["transport", "helmholtz", "heat"]
FAMILIES: tuple[Family, ...] = get_args(Family)
_FEWEST_NODES = 150  # with fewer, a hole may fall between the nodes


class _Simulator(NamedTuple):
    draw_shape: Callable[[bool, np.random.Generator], Shape]
    simulate: Callable[[Geometry, np.random.Generator], Iterator[Solution]]


_SIMULATORS = {
    "transport": _Simulator(transport.draw_shape, transport.simulate),
    "helmholtz": _Simulator(helmholtz.draw_shape, helmholtz.simulate),
    "heat": _Simulator(heat.draw_shape, heat.simulate),
}


def draw_geometry(family: Family, nodes: int, rng: np.random.Generator, rare: bool = False) -> Geometry:
    """A random shape and its mesh. Nothing is solved.

    Args:
        family: A tracer in a 2-D flow, 2-D scattering with a complex field, or 3-D conduction.
        nodes: About how many the mesh has, from 150. It changes neither the shape nor what is drawn from ``rng``.
        rng: Draws the shape.
        rare: Crowd the shape with about three times the holes.
    """
    if family not in FAMILIES:
        raise InputError(f"the family must be one of {listing(FAMILIES)}, not {family!r}")
    require_at_least(_FEWEST_NODES, nodes=nodes)
    shape = _SIMULATORS[family].draw_shape(rare, rng)
    reference, cells = mesh_shape(shape, nodes, np.random.default_rng(rng.integers(2**63)))
    return Geometry(family, shape, reference, cells)


def solve(geometry: Geometry, snapshots: int, rng: np.random.Generator, causes: bool = False) -> Graph:
    """Simulates steady fields with linear finite elements. The signal and the target are the field, in one channel.

    Args:
        geometry: From ``draw_geometry``.
        snapshots: How many fields, each with its own sources.
        rng: Draws the sources and the other unknowns, which are the same on every mesh of a shape.
        causes: Append them to the state. Transport: source and velocity. Helmholtz: source and wavenumber. Heat: source
            and log conductivity.

    Examples:
        >>> import numpy as np
        >>> from lightning_gtl.domains.field.simulators import draw_geometry, solve
        >>> rng = np.random.default_rng(0)
        >>> graph = solve(draw_geometry("helmholtz", 300, rng), 4, rng)
        >>> graph.snapshots, graph.target.shape[2]
        (4, 2)
    """
    require_at_least(1, snapshots=snapshots)
    solutions = list(islice(_SIMULATORS[geometry.family].simulate(geometry, rng), snapshots))
    field = np.stack([each.field for each in solutions])[:, :, None]
    field = field.astype(np.complex64 if np.iscomplexobj(field) else np.float32)
    state = field
    if causes:
        state = np.concatenate([field, np.stack([each.causes for each in solutions])], axis=2, dtype=field.dtype)
    return Graph(
        geometry.operator,
        state,
        descriptors=geometry.descriptors,
        positions=geometry.positions,
        signal=field,
        target=field,
    )
