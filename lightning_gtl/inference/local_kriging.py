"""Kriging at a cost linear in the nodes and the sensors: each tile of nodes is conditioned on its nearest sensors.

A snapshot of up to ``NEIGHBOURS`` sensors is conditioned on all of them, exactly.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from lightning_gtl.data.axes import kd_tiles
from lightning_gtl.data.coarsening import Hierarchy
from lightning_gtl.data.padding import padded
from lightning_gtl.data.shapes import ANY_SHAPE, Shape, enough
from lightning_gtl.inference.gaussian import GaussianUpdate
from lightning_gtl.inference.matern import Matern

NEIGHBOURS = 32
# A tile holds up to this many sensors, so that most of its neighbours lie around it, within these numbers of nodes.
_OWN_SENSORS, _TILE_NODES = 8, (32, 128)
_MANY_SENSORS, _TRIED_TILE, _LOWER_NUGGET = 1024, 4, 1 / 64


class Neighbourhoods(NamedTuple):
    """T tiles of n nodes in each graph, and the k sensors of each tile in each snapshot."""

    nodes: Tensor  # [G, T, n]
    slot: Tensor  # [G, N]: each node's place in a flattened [T, n]
    sensors: Tensor  # [G, S, T, k]
    present: Tensor  # [G, S, T, k]: False for padding
    channels_alike: bool  # a sensor reads all channels or none, so they can share a factorisation


class Kriged(NamedTuple):
    """Each is [G, S, N, X]. Deviations are under a prior of variance 1."""

    mean: Tensor
    std: Tensor
    residuals: Tensor  # of each reading from its mean given the others, in that one's deviations; otherwise NaN


def find_neighbourhoods(
    graphs: Sequence[Hierarchy], readings: Sequence[np.ndarray], shape: Shape = ANY_SHAPE
) -> Neighbourhoods:
    """``readings`` are each graph's [S, N, X], NaN where unread."""
    known = [~np.isnan(each) for each in readings]
    read = [each.any(axis=2) for each in known]
    most = max(each.sum(axis=1).max() for each in read)
    most = enough(most, shape.meters or most)
    whole = most <= NEIGHBOURS
    tiles = [graph.sweep[None] if whole else _tiles(graph, own) for graph, own in zip(graphs, read, strict=True)]
    count, size = (1, shape.nodes) if whole or not shape.nodes else (_most_tiles(shape.nodes, most), _TILE_NODES[1])
    nodes, slots = padded(tiles, torch.int64, least=[count, size]), []
    for own, graph in zip(tiles, graphs, strict=True):
        slots.append(np.zeros(len(graph.axes), int))
        slots[-1][own] = np.arange(len(own))[:, None] * nodes.shape[2] + np.arange(own.shape[1])
    nearest = [_nearest(*each) for each in zip(graphs, tiles, read, strict=True)]
    sensors = padded(nearest, torch.int64, fill=-1, least=[0, count, min(most, NEIGHBOURS)])
    alike = all((own.all(axis=2) == some).all() for own, some in zip(known, read, strict=True))
    return Neighbourhoods(
        nodes, padded(slots, torch.int64, least=[shape.nodes]), sensors.clamp(min=0), sensors >= 0, alike
    )


def _tiles(graph: Hierarchy, read: np.ndarray) -> np.ndarray:
    return kd_tiles(graph.axes, _fewest_tiles(len(graph.axes), max(1, read.sum(axis=1).max())))


def _fewest_tiles(nodes: int, sensors: int) -> float:
    return nodes / np.clip(_OWN_SENSORS * nodes / sensors, *_TILE_NODES)


def _most_tiles(nodes: int, sensors: int) -> int:
    """Of any graph with no more nodes and sensors."""
    return enough(math.ceil(_fewest_tiles(nodes, sensors)), 1)


def _nearest(graph: Hierarchy, tiles: np.ndarray, read: np.ndarray) -> np.ndarray:
    """[S, T, k], with -1 past a snapshot's own sensors."""
    found = np.full((len(read), len(tiles), np.clip(read.sum(axis=1).max(), 1, NEIGHBOURS)), -1)
    for own, mask in zip(found, read, strict=True):
        sensors = graph.sweep[mask[graph.sweep]]
        if len(sensors) <= NEIGHBOURS:
            own[:, : len(sensors)] = sensors
        else:
            tree = KDTree(graph.axes[sensors].round(9))
            own[:] = sensors[tree.query(graph.axes[tiles].mean(axis=1).round(9), NEIGHBOURS)[1]]
    return found


def at_sensors(values: Tensor, near: Neighbourhoods) -> Tensor:
    """[G, S, T, k, C] of ``values`` [G, S or 1, N, C]."""
    index = near.sensors.flatten(2)[..., None].expand(-1, -1, -1, values.shape[3])
    return values.expand(-1, index.shape[1], -1, -1).gather(2, index).unflatten(2, near.sensors.shape[2:])


def tile_readings(values: Tensor, near: Neighbourhoods) -> Tensor:
    """[G, S, T, X, k], NaN where there is none."""
    return at_sensors(values, near).where(near.present[..., None], torch.nan).mT


def conditioned(prior: Matern, places: Tensor, readings: Tensor, read: Tensor, nugget: Tensor) -> GaussianUpdate:
    """On ``readings`` [..., X, k] at ``places`` [..., k, axes]. ``read`` is [..., X or 1, k]."""
    among = prior.covariance(places.double(), places.double())[..., None, :, :] * (read[..., None] & read[..., None, :])
    return GaussianUpdate(among + torch.diag_embed(nugget + ~read), readings.where(read, 0).double())


def _nugget(prior: Matern, places: Tensor, readings: Tensor, read: Tensor, sensors: Tensor) -> Tensor:
    """[G, S, 1, 1, 1]. One that was fitted among few sensors can blur many, which can try a lower one on each other."""
    places, readings, read = (each[:, :, ::_TRIED_TILE] for each in (places, readings, read))
    fitted, lower = prior.nugget, _LOWER_NUGGET * prior.nugget
    errors = [
        conditioned(prior, places, readings, read, each).left_out_errors().square().sum((2, 3, 4))
        for each in (fitted, lower)
    ]
    return lower.where((errors[1] < errors[0]) & (sensors >= _MANY_SENSORS), fitted)[..., None, None, None]


def krige(prior: Matern, axes: Tensor, values: Tensor, near: Neighbourhoods) -> Kriged:
    """From ``values`` [G, S, N, X] of mean 0, NaN where unread, at ``axes`` [G, N, axes]."""
    readings, places = tile_readings(values, near), at_sensors(axes[:, None], near)
    read = ~(readings[..., :1, :] if near.channels_alike else readings).isnan()
    sensors, can_be_many = (~values.isnan()).any(3).sum(2), near.nodes.shape[1] > 1 and values.shape[2] >= _MANY_SENSORS
    nugget = _nugget(prior, places, readings, read, sensors) if can_be_many else prior.nugget
    update = conditioned(prior, places, readings, read, nugget)
    targets = axes.gather(1, near.nodes.flatten(1)[..., None].expand(-1, -1, axes.shape[2]))
    cross = prior.covariance(places, targets.unflatten(1, near.nodes.shape[1:])[:, None])
    cross = (cross[..., None, :, :] * read[..., None]).double()
    variance = (prior.variance - update.explained(cross)).clamp(min=0) + nugget

    def by_node(tiled: Tensor) -> Tensor:
        rows = tiled.to(values.dtype).mT.flatten(2, 3)
        return rows.gather(2, near.slot[:, None, :, None].expand(*values.shape[:3], rows.shape[3])).expand_as(values)

    residuals = update.residuals().to(values.dtype).where(read, torch.nan)
    return Kriged(by_node(update.shift(cross)), by_node(variance.sqrt()), _at_own_nodes(residuals, values, near))


def _at_own_nodes(residuals: Tensor, values: Tensor, near: Neighbourhoods) -> Tensor:
    """A sensor serves several tiles, and takes its residual from the one that it stands in."""
    graphs, snapshots, nodes, channels = values.shape
    tile = at_sensors(near.slot[:, None, :, None], near)[..., 0] // near.nodes.shape[2]
    at_home = near.present & (tile == torch.arange(near.nodes.shape[1], device=values.device)[:, None])
    index = near.sensors.where(at_home, nodes).flatten(2)[..., None].expand(-1, -1, -1, channels)
    with_spare = values.new_full((graphs, snapshots, nodes + 1, channels), torch.nan)
    return with_spare.scatter(2, index, residuals.mT.flatten(2, 3))[:, :, :nodes]
