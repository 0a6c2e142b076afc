"""Which nodes to read: the prior that a model and a history give, and the table of the greedy choice."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from lightning_gtl.data.arrays import as_array
from lightning_gtl.data.axes import derived_axes, in_box
from lightning_gtl.data.graph import Structure
from lightning_gtl.data.operators import undirected
from lightning_gtl.errors import InputError, listing, require_at_least
from lightning_gtl.inference.matern import Matern
from lightning_gtl.inference.placement import Covariance, chosen_sensors, greedy_sensors
from lightning_gtl.inference.placement_priors import matern_covariance, snapshot_covariance
from lightning_gtl.io.limits import check_limit
from lightning_gtl.nn.domain import Domain
from lightning_gtl.tables.cells import text

# A prior's rank is some times the sensors, or they would soon seem to leave no error.
_LEAST_RANK, _RANK_A_SENSOR = 128, 3
FEWEST_SNAPSHOTS = 4


def ranking(
    domain: Domain, structure: Structure, labels: pd.Index, count: int, allowed: object, existing: object
) -> pd.DataFrame:
    """``labels`` are what the user calls the nodes."""
    require_at_least(1, count=count)
    is_used = ~structure.on_mesh.nodes.unused if structure.on_mesh else np.ones(len(labels), dtype=bool)
    is_allowed = is_used if allowed is None else is_used & _mask(allowed, labels, "allowed")
    is_read = np.zeros(len(labels), dtype=bool) if existing is None else _mask(existing, labels, "existing")
    if count > (free := int((is_allowed & ~is_read).sum())):
        raise InputError(f"{count} sensors were asked for, and only {free} nodes are allowed and have none yet")
    prior = _prior(domain, structure, count + int(is_read.sum()))
    prior.factor[~is_used], prior.diagonal[~is_used] = 0, 0
    read = np.flatnonzero(is_read).tolist()
    is_chosen = np.bincount(chosen_sensors(prior, count, is_allowed, read), minlength=len(labels)) > 0
    nodes, variances = zip(*greedy_sensors(prior, count, is_chosen, read), strict=True)
    error_left = np.sqrt(variances)
    gain = -np.diff(error_left, prepend=1).clip(max=0)
    return pd.DataFrame({"node": labels[list(nodes)], "gain": gain, "error_left": error_left})


def _mask(given: object, labels: pd.Index, what: str) -> np.ndarray:
    if isinstance(given, pd.Series) and given.dtype == bool:
        given = given.index[given]
    is_collection = isinstance(given, Iterable) and not hasattr(given, "shape") and not isinstance(given, str)
    array = np.atleast_1d(as_array([*given] if is_collection else given, what))  # type: ignore[misc]
    if array.ndim != 1 or (array.dtype == bool and len(array) != len(labels)):
        raise InputError(
            f"{what} must list nodes, or have a boolean for each of the {len(labels)}, not be of shape {array.shape}"
        )
    if array.dtype == bool:
        return array
    nodes = pd.Index([*map(text, labels)]).get_indexer([*map(text, array)])
    if (nodes < 0).any():
        known = f"its nodes are {listing(labels, 3)}"
        raise InputError(f"the graph lacks the {what} node {listing(array[nodes < 0], 3)}: {known}")
    if len(array) == len(labels) > 2 and set(array.tolist()) <= {0, 1}:
        raise InputError(f"{what} holds only 0 and 1: give a mask as booleans, or list the nodes")
    return np.bincount(nodes, minlength=len(labels)) > 0


def _prior(domain: Domain, structure: Structure, sensors: int) -> Covariance:
    history, rank = structure.history, max(_LEAST_RANK, _RANK_A_SENSOR * sensors)
    learnt = domain.channels.signal if domain.channels.known else 1
    channels = learnt if history is None else history.shape[2]
    columns = min(rank, structure.nodes) * (1 + channels) + 3 * sensors * channels
    check_limit("the prior of this ranking", structure.nodes * channels * columns, "values of a covariance")
    if history is None:
        return domain._placement_prior(structure, rank) or _default_prior(structure, rank)
    if (known := np.count_nonzero(~np.isnan(history), axis=0).max(axis=0).min()) < FEWEST_SNAPSHOTS:
        raise InputError(f"the history is too short: no node has over {known} values, and it takes {FEWEST_SNAPSHOTS}")
    if (np.fmax.reduce(history) - np.fmin.reduce(history) > 0).any():
        return snapshot_covariance(history, _axes(structure), rank)
    raise InputError("the history never changes, so it cannot show where sensors would help: leave it out")


def _default_prior(structure: Structure, rank: int) -> Covariance:
    axes = _axes(structure)
    return matern_covariance(Matern(axes.shape[1]), axes, rank)


def _axes(structure: Structure) -> np.ndarray:
    if structure.positions is not None:
        return in_box(structure.positions)
    return in_box(derived_axes(undirected(structure.operator), structure.descriptors, ()))
