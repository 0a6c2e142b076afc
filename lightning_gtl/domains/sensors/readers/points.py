"""The places at which estimates are asked for: an array, a table, a raster from xarray, or one over the stations."""

import math
import os
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from lightning_gtl.deploy.prediction import Coordinates
from lightning_gtl.domains.sensors.readers.arrays import numbers
from lightning_gtl.domains.sensors.readers.graphs import places_of
from lightning_gtl.domains.sensors.readers.headers import Reading
from lightning_gtl.domains.sensors.readers.labelled import labelled, places_frame
from lightning_gtl.domains.sensors.readers.places import projected
from lightning_gtl.domains.sensors.series import Series
from lightning_gtl.domains.sensors.steps.points import Points
from lightning_gtl.errors import InputError, blaming, listing
from lightning_gtl.io.limits import check_limit

# As a share of the network's extent: a point so near a node is at it.
_SAME_PLACE = 1e-9


class Asked(NamedTuple):
    points: Points
    coordinates: Coordinates
    shape: tuple[int, ...]  # (M,), or a raster's (rows, columns)


def asked_points(at: object, raster: object, series: Series, reading: Reading) -> Asked | None:
    if at is None and raster is None:
        return None
    if isinstance(at, Asked):
        return at
    if at is not None and raster is not None:
        raise InputError("give points (--at) or a raster's step (--raster), not both")
    if series.positions is None:
        raise InputError("estimates at points need the sensors' coordinates: give positions (--positions)")
    names, own = [*series.coordinates], np.transpose([*series.coordinates.values()])
    with blaming(Path(at) if isinstance(at, str | os.PathLike) else "the points"):
        given, covariates, axes = _raster(raster, own, names, series) if at is None else _given(at, series, reading)
        if given.shape[1] != len(names):
            raise InputError(f"they need the sensors' coordinates, {listing(names)}")
        _check_size(len(given), series)
        if len(faulty := np.flatnonzero(~np.isfinite(given).all(1))):
            raise InputError(f"the point {listing(faulty + 1, 3)} lacks a coordinate")
        if series.degrees is not None and (np.abs(given[:, 0]) > 90).any():
            raise InputError("a latitude is past 90 degrees: it comes before the longitude")
    if series.covariates is not None and covariates is None:
        reading.warn(f"the points lack {listing(series.covariates)}, so they are estimated without covariates")
    if covariates is not None and (unknown := ~np.isfinite(covariates).all(1)).any():
        covariates = np.where(unknown[:, None], np.nan, covariates)
        reading.warn(f"{unknown.sum():,} of the points have an empty covariate, and get no estimate")
    positions = given if series.degrees is None else projected(given, series.degrees)
    distances, nodes = KDTree(series.positions).query(positions)
    extent = np.linalg.norm(np.ptp(series.positions, axis=0))
    if (far := distances > extent).any():
        reading.warn(f"{far.sum():,} of the points lie further from the network than it is wide: check their unit")
    coordinates = {name: (name, labels) for name, labels in axes.items()}
    if len(axes) == 1:
        coordinates |= {name: (next(iter(axes)), pd.Index(each)) for name, each in zip(names, given.T, strict=True)}
    points = Points(positions, covariates, series.positions, np.where(distances <= _SAME_PLACE * extent, nodes, -1))
    return Asked(points, coordinates, tuple(map(len, axes.values())))


class _Given(NamedTuple):
    coordinates: np.ndarray
    covariates: np.ndarray | None
    axes: dict[str, pd.Index]


def _check_size(count: int, series: Series) -> None:
    check_limit("the request", count, "points")
    check_limit("the request", count * series.values[:, 0].size, "estimates at points")


def _given(at: object, series: Series, reading: Reading) -> _Given:
    wanted, axes = [] if series.covariates is None else [*series.covariates], None
    if (data := labelled(at)) is not None:
        at, axes = places_frame(data)
    if not isinstance(at, str | os.PathLike | pd.DataFrame):
        array, size = numbers(at, "they"), np.asarray(series.positions).shape[1]
        if array.ndim != 2 or not len(array) or array.shape[1] not in (size, size + len(wanted)):
            then = f", or [points, {size + len(wanted)}] with the covariates last" * bool(wanted)
            raise InputError(f"they must be [points, {size}]{then}, not of shape {array.shape}")
        covariates = array[:, size:] if array.shape[1] > size else None
        return _Given(array[:, :size], covariates, {"point": pd.RangeIndex(len(array))})
    places = places_of(at, replace(reading, covariates=[*map(str, wanted)]), needs_ids=False)
    if places.on_earth != (series.degrees is not None):
        raise InputError(f"they need {'x and y' if places.on_earth else 'latitude and longitude'}, as the sensors have")
    if len(places.unplaced):
        raise InputError(f"the point {listing(places.unplaced, 3)} lacks a coordinate")
    found = places.covariates
    covariates = found[[*map(str, wanted)]].to_numpy() if wanted and {*map(str, wanted)} <= {*found} else None
    return _Given(
        places.frame.to_numpy(), covariates, axes if axes and len(axes) > 1 else {"point": places.frame.index}
    )


def _raster(step: object, stations: np.ndarray, names: list[str], series: Series) -> _Given:
    """Over the stations' bounding box, at whole multiples of the step."""
    if not isinstance(step, Real) or not 0 < (size := float(step)) < math.inf:
        raise InputError(f"a raster's step must be a positive number, in the coordinates' unit, not {step!r}")
    if len(names) != 2:
        raise InputError(f"a raster needs sensors with two coordinates, not {len(names)}")
    if series.degrees is not None and np.ptp(stations[:, 1] % 360) < np.ptp(stations[:, 1]) - 180:
        stations = np.c_[stations[:, 0], stations[:, 1] % 360]  # across the date line
    _check_size(math.prod(int(min(each, 1e15 * size) / size) + 2 for each in np.ptp(stations, axis=0)), series)
    ends = zip(names, np.floor(stations.min(0) / size), np.ceil(stations.max(0) / size), strict=True)
    # Rounded, so that a step of 0.1 gives 0.3.
    digits = 9 - math.floor(math.log10(size))
    axes = {name: pd.Index((np.arange(first, last + 1) * size).round(digits)) for name, first, last in ends}
    axes = axes if series.degrees is not None else dict(reversed(axes.items()))
    cells = pd.MultiIndex.from_product([*axes.values()], names=[*axes]).to_frame()
    return _Given(cells[names].to_numpy(), None, axes)
