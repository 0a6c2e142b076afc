"""Removes what an earlier run left in ``--out``, which would pass for this run's.

A name alone proves nothing, since users keep their own files there too. So a file must also hold what we write.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from lightning_gtl.errors import InputError
from lightning_gtl.io.meshes.vtu import series_names, steps_of

_HEAD = 2**16
_NETCDF = rb"(?s)\ACDF(?=.*verdict)(?=.*low)(?=.*high)"
# How each of a sensor network's files begins.
_SENSOR_FILES = {
    "estimates.csv": rb"\Atime,sensor,(channel,)?value,low,high,read,reading\b",
    "points.csv": rb"\A.*,value,low,high\n",
    "estimates.nc": _NETCDF,
    "points.nc": _NETCDF,
    "prediction.html": rb"<title>lightning-gtl prediction</title>",
    "windows.csv": rb"\Astart,end,.*\bbound_unread\b",
}


def _begins(path: Path, pattern: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return re.search(pattern, file.read(_HEAD)) is not None


def has_arrays(path: Path, *names: str) -> bool:
    """Whether this is a VTU file with arrays whose names end so."""
    return path.is_file() and all(f'{name}"'.encode() in path.read_bytes() for name in names)


def mesh_estimates(path: Path) -> Iterator[list[Path]]:
    """The lone file and the series that ``Prediction.to_vtu(path)`` may have written."""
    found = [[path]]
    if (index := path.with_suffix(".pvd")).is_file():
        with suppress(InputError):
            named = [part for parts in steps_of(index).values() for part in parts]
            if {*named, index} == {*series_names(path, len(named))}:
                found.append([*named, index])
    return (files for files in found if has_arrays(files[0], 'Name="read', "_low", "_high"))


def predictions(folder: Path) -> list[list[Path]]:
    """Those of ``gtl predict GRAPH READINGS``, in sets that belong together."""
    found = [[folder / name] for name, pattern in _SENSOR_FILES.items() if _begins(folder / name, pattern)]
    # A grid's findings have the same columns, so the windows vouch for them.
    if [folder / "windows.csv"] in found and _begins(folder / "findings.csv", rb"\A.*\bevidence,remedy\b"):
        found.append([folder / "findings.csv"])
    return [*found, *mesh_estimates(folder / "estimates.vtu")]


def remove(earlier: Iterable[list[Path]], written: Iterable[Path], inputs: Iterable[Any] = ()) -> None:
    """Once the new files are in place. A set of which this run has read a file stays whole."""
    read = {Path(each).resolve() for each in inputs if isinstance(each, str | Path)}
    new = {path.resolve() for path in written}
    for files in earlier:
        if read.isdisjoint(path.resolve() for path in files):
            for path in files:
                if path.resolve() not in new:
                    path.unlink(missing_ok=True)
