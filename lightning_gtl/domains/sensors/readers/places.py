"""Tables of coordinates, and the graph that joins each sensor to its nearest."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.spatial import KDTree

from lightning_gtl.domains.sensors.readers.arrays import checked_positions
from lightning_gtl.domains.sensors.readers.headers import Reading
from lightning_gtl.domains.sensors.readers.network import Network
from lightning_gtl.errors import InputError, listing
from lightning_gtl.tables.cleaning import rivals_of_row_numbers, sums_the_rest, totals_among_ids, without_totals
from lightning_gtl.tables.ids import id_texts
from lightning_gtl.tables.numerals import read_numbers
from lightning_gtl.tables.roles import columns_called, without_unit
from lightning_gtl.tables.table import Table

PLACE_ROLES = ("sensor", "x", "y", "z", "latitude", "longitude")
_NEAREST = 8
_EARTH_KM = 6371.0
# As in coordinates.latitude and dec_long_va.
_DEGREES = {"latitude": "lat|latitude", "longitude": "lon|long|lng|longitude"}
# Two entries of a station are one if they lie within this share of the distance to its nearest neighbour.
_SAME_PLACE = 0.1
_WEAKEST = 1e-6


@dataclass
class Places:
    frame: pd.DataFrame  # by id, or with a RangeIndex
    on_earth: bool  # whether the columns are latitude and longitude
    unplaced: pd.Index  # the ids without coordinates
    covariates: pd.DataFrame  # those that were asked for, and that the table has

    def place(self, network: Network, reading: Reading) -> Network:
        points = checked_positions(self.frame, network)
        covariates = self.covariates if self.covariates.shape[1] else network.covariates
        if not self.on_earth:
            return replace(network, positions=points, degrees=None, covariates=covariates)
        reading.say("latitude and longitude are projected to km about the sensors' centre")
        return replace(network, positions=projected(points, points), degrees=points, covariates=covariates)

    def network(self, reading: Reading) -> Network:
        if len(self.unplaced):
            reading.warn(f"the sensor {listing(self.unplaced)} has no coordinates, and is left out")
        ids, count = self.frame.index, len(self.frame)
        network = Network(sp.csr_array((count, count)), ids=None if ids.equals(pd.RangeIndex(count)) else ids)
        network = self.place(network, reading)
        reading.say(f"each sensor is joined to its {min(_NEAREST, count - 1)} nearest")
        points = self.frame.to_numpy()
        return replace(network, operator=_nearest(_on_sphere(points) if self.on_earth else points))


def places_in(table: Table, reading: Reading, indexed: bool, needs_ids: bool = True) -> Places | None:
    """None if the table has no coordinates. If it is ``indexed``, as a DataFrame is, its index may have the ids."""
    roles = reading.roles.find(table.names, PLACE_ROLES)
    for role in _DEGREES.keys() - roles.keys():
        if len(prefixed := [at for at, name in enumerate(table.names) if is_degrees(name, role)]) == 1:
            roles[role] = prefixed[0]
    planar = {"x", "y"} <= roles.keys()
    on_earth = {"latitude", "longitude"} <= roles.keys() and (not planar or reading.roles.is_stated("latitude"))
    if not planar and not on_earth:
        return None
    # Degrees have no thousands.
    axes = {roles[role]: on_earth for role in (("latitude", "longitude") if on_earth else "xyz") if role in roles}
    column = roles.get("sensor", None if 0 in roles.values() or not needs_ids else 0)
    labelled = indexed and not table.cells.index.equals(pd.RangeIndex(len(table.cells)))
    others = [name for at, name in enumerate(table.names) if name and at not in roles.values()]
    if column is not None and ("sensor" in roles or not labelled):
        table = without_totals(table, _totals(table, column, axes, reading), "sensor", reading.warn)
        if "sensor" not in roles:
            column = _unnamed_ids(table, [at for at in range(len(table.names)) if at not in roles.values()], reading)
        ids = ids_of(table.cells[column])
        table.refuse(column, ids == "", "an id")
    elif others and needs_ids and not labelled:
        raise InputError(f"which of {listing(others)} has the sensors' ids? Name it id, or give --column sensor=NAME")
    else:
        ids = table.cells.index if indexed else pd.RangeIndex(len(table.cells))
    if not len(ids):
        raise InputError("the coordinates have no rows")
    numbers = read_numbers(table, axes, reading.decimal)
    for axis, limit in zip(axes, (90, 360) if on_earth else (np.inf,) * 3, strict=False):
        table.refuse(axis, numbers[axis].unreadable, "a number")
        table.refuse(axis, np.abs(numbers[axis].values) > limit, f"within {limit} degrees")
    frame = pd.DataFrame({axis: numbers[axis].values for axis in axes}, ids)
    placed = frame if isinstance(ids, pd.RangeIndex) else _placed_once(frame, table, on_earth, reading)
    # Beside degrees, a height is no third axis.
    heights = [table.names[roles["z"]]] if on_earth and "z" in roles else []
    covariates = _covariates(table, [*reading.covariates, *heights], reading).set_axis(ids)
    covariates = covariates if placed is frame else covariates[np.isfinite(frame.to_numpy()).all(axis=1)]
    return Places(
        placed, on_earth, ids.difference(placed.index, sort=False), covariates[~covariates.index.duplicated()]
    )


def _covariates(table: Table, names: list[str], reading: Reading) -> pd.DataFrame:
    columns: dict[int, str] = {}
    for name in names:
        if len(called := columns_called(name, table.names)) > 1:
            raise InputError(f"there are two columns named {name}")
        columns |= {at: name for at in called if at not in columns}
    numbers = read_numbers(table, dict.fromkeys(columns, False), reading.decimal)
    for at in columns:
        table.refuse(at, numbers[at].unreadable, "a number")
    found = pd.DataFrame({name: numbers[at].values for at, name in columns.items()}, range(len(table.cells)))
    return found.mask(found.isin(reading.missing))


def is_degrees(name: str, role: str | None = None) -> bool:
    """Whether a name ends in a word for the latitude or the longitude."""
    words = _DEGREES[role] if role else "|".join(_DEGREES.values())
    return bool(re.search(rf"(?i)[\W_]({words})(_va)?$", without_unit(name)))


def _unnamed_ids(table: Table, free: list[int], reading: Reading) -> int:
    """The first column, or the one after saved row numbers."""
    if not (rivals := rivals_of_row_numbers(table, free)):
        return 0
    remedy = "give --column sensor=NAME, or name the first column id"
    if rivals[0] != 1:
        names = listing(table.names[at] for at in rivals)
        raise InputError(f"the first column looks like row numbers, and the ids may be in {names}: {remedy}")
    reading.warn(f"the first column looks like row numbers, so {table.names[1]} gives the ids: to choose, {remedy}")
    return 1


def _placed_once(frame: pd.DataFrame, table: Table, on_earth: bool, reading: Reading) -> pd.DataFrame:
    """Without the stations that have no place, and with the first entry of one that is listed again nearby."""
    placed = np.isfinite(frame.to_numpy()).all(axis=1)
    if not placed.any():
        raise InputError("no sensor has coordinates")
    frame, table = frame[placed], table.without(~placed)
    if on_earth and (at_origin := (frame == 0).all(axis=1)).any():
        reading.warn(f"the sensor {listing(frame.index[at_origin])} is at 0, 0: leave an unknown place empty")
    if not (again := frame.index.duplicated()).any():
        return frame
    points = _on_sphere(frame.to_numpy()) if on_earth else frame.to_numpy()
    first = points[~again][frame.index[~again].get_indexer(frame.index[again])]
    moved = np.linalg.norm(points[again] - first, axis=1)
    nearest = np.nan_to_num(KDTree(points[~again]).query(first, [2])[0][:, 0], posinf=0)
    if len(far := frame.index[again][moved > _SAME_PLACE * nearest]):
        rows = table.where_all(frame.index == far[0])
        raise InputError(f"the sensor {far[0]} is in the coordinates twice, at places far apart: keep one of {rows}")
    if moved.any():
        nearby = listing(frame.index[again][moved > 0].unique())
        reading.warn(f"the sensor {nearby} is listed again at nearly the same place: its first row counts")
    return frame[~again]


def _totals(table: Table, column: int, axes: dict[int, bool], reading: Reading) -> np.ndarray:
    """By row. SUM and ALL may be stations, so such a word counts only beside the others' sum or mean."""
    found = totals_among_ids(table.cells[column], lambda word: False)
    if found.any():
        points = np.stack([each.values for each in read_numbers(table, axes, reading.decimal).values()], axis=1)
        rest = points[~found]
        for row in np.flatnonzero(found):
            adds_up = any(sums_the_rest(points[row] * count, rest) for count in (1, len(rest)))
            found[row] = adds_up or "total" in table.cells[column].iloc[row].lower()
    return found


def ids_of(column: pd.Series) -> pd.Index:
    """A DataFrame's whole numbers stay numbers."""
    return pd.Index(column.to_numpy(int) if column.dtype.kind in "iu" and not column.hasnans else id_texts(column))


def closeness(distances: np.ndarray) -> np.ndarray:
    """Edge weights exp(-(d / median d)^2). No edge is lost to underflow."""
    scale = np.median(distances[distances > 0]) if distances.any() else 1
    return np.exp(-np.square(distances / scale)).clip(min=_WEAKEST)


def _nearest(points: np.ndarray) -> sp.csr_array:
    count = len(points)
    distances, found = KDTree(points).query(points, range(1, min(_NEAREST + 1, count) + 1))
    # Among sensors at one place, a sensor need not be its own nearest.
    others = found != np.arange(count)[:, None]
    others &= others.cumsum(axis=1) <= _NEAREST
    joined = sp.csr_array((closeness(distances[others]), (others.nonzero()[0], found[others])), shape=(count, count))
    return joined.maximum(joined.T)


def _on_sphere(degrees: np.ndarray) -> np.ndarray:
    latitude, longitude = np.radians(degrees).T
    return np.stack([np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)], 1)


def projected(degrees: np.ndarray, stations: np.ndarray) -> np.ndarray:
    """Azimuthal equidistant, east and north of the centre of the ``stations``. It knows no date line."""
    x, y, z = _on_sphere(stations).mean(axis=0)
    latitude, longitude = np.degrees([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)])
    frame = _on_sphere(np.array([[0, longitude + 90], [latitude + 90, longitude], [latitude, longitude]]))
    east, north, up = frame @ _on_sphere(degrees).T
    arc, bearing = np.arctan2(np.hypot(east, north), up), np.arctan2(north, east)
    return _EARTH_KM * arc[:, None] * np.stack([np.cos(bearing), np.sin(bearing)], 1)
