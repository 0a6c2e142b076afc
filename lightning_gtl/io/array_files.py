"""The arrays of an .npz or .pt file. Each is measured before it is read, and read only if it is asked for."""

import io
import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.lib import format as npy

from lightning_gtl.errors import InputError, blaming
from lightning_gtl.io.limits import check_limit, check_unpacked

_FOLDER = 0x10  # among a zip part's attributes
_BYTES_AN_OBJECT = 256


class Budget:
    """What has been unpacked from one file."""

    def __init__(self, path: Path) -> None:
        self.path, self.packed, self.spent = path, path.stat().st_size, 0

    def spend(self, size: int) -> None:
        self.spent += size
        check_unpacked(str(self.path), self.spent, self.packed)


class StoredArrays(Mapping[str, Any]):
    """Asking for its names or shapes reads nothing. ``dict(...)`` and ``items`` read everything."""

    def __init__(self, entries: Mapping[str, Any], budget: Budget) -> None:
        self.entries, self.budget, self.loaded = entries, budget, dict[str, object]()

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def __contains__(self, key: object) -> bool:
        return key in self.entries

    def __getitem__(self, key: str) -> Any:
        if key not in self.loaded:
            self.loaded[key] = self.load(self.entries[key])
        return self.loaded[key]

    def shape(self, key: str) -> tuple[int, ...]:
        raise NotImplementedError

    def load(self, entry: Any) -> object:
        raise NotImplementedError


class NpzArrays(StoredArrays):
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as archive:
            super().__init__({name.removesuffix(".npy"): name for name in archive.namelist()}, Budget(path))

    def shape(self, key: str) -> tuple[int, ...]:
        return self._header(self.entries[key])[0] if self.entries[key].endswith(".npy") else ()

    def load(self, entry: str) -> np.ndarray:
        shape, dtype = self._header(entry)
        self.budget.spend(math.prod(map(abs, shape)) * max(dtype.itemsize, 1))
        with self._opened() as archive, archive.open(entry) as part:
            return npy.read_array(part, allow_pickle=False)

    def _header(self, entry: str) -> tuple[tuple[int, ...], np.dtype]:
        with self._opened() as archive, archive.open(entry) as part:
            # NumPy reads a header of any stated length, and only then finds it too long.
            start = io.BytesIO(part.read(2**16))
            first = npy.read_magic(start) == (1, 0)
            shape, _, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(start)
        return shape, dtype

    @contextmanager
    def _opened(self) -> Iterator[zipfile.ZipFile]:
        # A damaged archive fails in many ways.
        with blaming(f"{self.path} is not an .npz file of plain arrays", Exception), zipfile.ZipFile(self.path) as file:
            # zipfile unpacks the other methods without a bound.
            if {part.compress_type for part in file.infolist()} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
                raise InputError("it is not compressed as NumPy does it")
            yield file


class MappedTensors(StoredArrays):
    """Of a .pt file that is mapped into memory. A tensor may repeat one stored value, and a list one stored list."""

    def shape(self, key: str) -> tuple[int, ...]:
        return tuple(getattr(self.entries[key], "shape", ()))

    def load(self, entry: object) -> object:
        self._measure(entry, 0)
        # A copy outlives a later change to the file.
        return entry.clone() if isinstance(entry, torch.Tensor) else entry

    def _measure(self, entry: object, depth: int) -> None:
        check_limit(str(self.budget.path), depth, "levels of nesting")
        if isinstance(entry, torch.Tensor):
            self.budget.spend(entry.numel() * entry.element_size() if entry.layout == torch.strided else 0)
        elif isinstance(entry, list | tuple | set | dict):
            self.budget.spend(_BYTES_AN_OBJECT * len(entry))
            for item in entry.items() if isinstance(entry, dict) else entry:
                self._measure(item, depth + 1)
        elif isinstance(entry, str | bytes):
            self.budget.spend(4 * len(entry))


def checked_as_zip(path: Path) -> list[zipfile.ZipInfo]:
    """The parts of a torch file, if it is a zip file. torch writes a CRC-32 for each, and does not look at them."""
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            return []
        with zipfile.ZipFile(file) as archive:
            parts = archive.infolist()
            Budget(path).spend(sum(part.file_size for part in parts))
            # torch takes a part that is marked as a folder for empty. It can also be told to write no checksums.
            if any(part.external_attr & _FOLDER for part in parts) or (any(p.CRC for p in parts) and archive.testzip()):
                raise zipfile.BadZipFile
    return parts
