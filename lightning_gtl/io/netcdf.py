"""NetCDF files, through the optional xarray. They are written in the classic format, which needs only SciPy."""

from importlib import import_module
from pathlib import Path
from typing import Any

from lightning_gtl.errors import InputError, blaming
from lightning_gtl.io.files import PathLike, existing_file
from lightning_gtl.io.limits import check_limit


def xarray() -> Any:
    try:
        return import_module("xarray")
    except ImportError:
        raise InputError("NetCDF and xarray's objects need an extra: pip install 'lightning-gtl[xarray]'") from None


def read_netcdf(path: PathLike) -> Any:
    """Compressed files need the package netCDF4 too, which xarray's own message says."""
    path, module = existing_file(path, "the NetCDF file"), xarray()
    with blaming(path, ValueError, TypeError, IndexError, KeyError, ImportError), module.open_dataset(path) as data:
        check_limit(str(path), sum(each.size for each in data.variables.values()), "cells")
        return data.load()


def write_netcdf(data: Any, path: Path) -> None:
    """The format has no integers of 64 bits, in which times and long ids would go."""
    wide = [name for name, each in data.coords.items() if each.dtype.kind in "Mmiu"]
    data.to_netcdf(path, engine="scipy", encoding={name: {"dtype": "float64"} for name in wide})
