"""xarray's objects and NetCDF files as DataFrames."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from lightning_gtl.domains.sensors.readers.headers import ROLES
from lightning_gtl.errors import InputError, blaming, listing
from lightning_gtl.io.netcdf import read_netcdf
from lightning_gtl.tables.roles import name_key

_ACROSS, _ALONG = (*ROLES["x"], *ROLES["longitude"]), (*ROLES["y"], *ROLES["latitude"])


def labelled(source: object) -> Any:
    """A DataArray or a Dataset, or None if ``source`` is neither those nor a NetCDF file."""
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in (".nc", ".nc4"):
        with blaming(Path(source)):
            return read_netcdf(source)
    return source if type(source).__module__.startswith("xarray.") else None


def _dimensions(data: Any, names: tuple[str, ...]) -> tuple[str, ...]:
    """Of the first variable that has one of the ``names``."""
    variables = {**data.coords, **getattr(data, "data_vars", {})}
    return next((each.dims for name, each in variables.items() if name_key(str(name)) in names), ())


def _labels(data: Any, dimension: str) -> pd.Index:
    """NetCDF's text may come as bytes."""
    index = data[dimension].to_index()
    return index.map(bytes.decode) if index.inferred_type == "bytes" else index


def places_frame(data: Any) -> tuple[pd.DataFrame, dict[str, pd.Index]]:
    """A row for each place, with all variables that depend on the place alone; and the places' axes."""
    axes = [*dict.fromkeys(_dimensions(data, _ALONG) + _dimensions(data, _ACROSS))]
    if not axes:
        raise InputError(f"it needs the coordinates x and y, or latitude and longitude, and has {listing(data.coords)}")
    data = data if hasattr(data, "data_vars") else data.to_dataset(name=data.name or "value")
    data = data.drop_dims([each for each in data.dims if each not in axes])
    labels = {str(each): _labels(data, each) for each in axes}
    frame = data.to_dataframe(axes)
    return frame.reset_index() if len(axes) > 1 else frame.set_axis(labels[axes[0]]), labels


def readings_frame(data: Any) -> pd.DataFrame:
    """A Dataset's variables that change in time are channels."""
    times = [each for each in data.dims if data[each].dtype.kind in "Mm" or name_key(str(each)) in ROLES["time"]]
    if hasattr(data, "data_vars"):
        if not (names := [name for name, each in data.data_vars.items() if times and times[0] in each.dims]):
            raise InputError(f"no variable has a dimension of time, among {listing(data.data_vars)}")
        data = data[names].to_array("channel").transpose(..., "channel")
    time = times[0] if times else data.dims[0] if data.ndim > 1 else None
    if time is None:
        data = data.expand_dims(time := "time")
    placed = _dimensions(data, _ALONG) + _dimensions(data, _ACROSS)
    others = sorted((each for each in data.dims if each != time), key=lambda each: each not in placed)
    if len(others) not in (1, 2) or len({*placed}) > 1:
        raise InputError(f"the dimensions must be time, sensor and at most a channel, not {listing(data.dims)}")
    values, labels = data.transpose(time, *others).to_numpy(), [_labels(data, each) for each in others]
    columns = pd.MultiIndex.from_product(labels) if values[0, 0].size > 1 else labels[0]
    return pd.DataFrame(values.reshape(len(values), -1), _labels(data, time), columns)
