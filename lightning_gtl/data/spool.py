"""Snapshots that arrive one by one, kept in memory while they are few, and otherwise in one file without a name."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, NamedTuple, Self

import numpy as np

from lightning_gtl.io.files import check_folder, naming_full_disk

IN_MEMORY = 2**28


class Record(NamedTuple):
    start: int
    dtype: np.dtype
    shape: tuple[int, ...]

    @property
    def end(self) -> int:
        return self.start + self.dtype.itemsize * int(np.prod(self.shape))


class Spool(ExitStack):
    """The file is in ``folder``, since /tmp may be memory. It lasts as long as the arrays that map it."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder, self._size = folder, 0

    def __enter__(self) -> Self:
        self._file: IO[bytes] = self.enter_context(tempfile.SpooledTemporaryFile(IN_MEMORY, dir=str(self._folder)))
        return self

    def add(self, array: np.ndarray) -> Record:
        record = Record(self._size, array.dtype, array.shape)
        if self._size <= IN_MEMORY < record.end:
            check_folder(self._folder)
            self._folder.mkdir(parents=True, exist_ok=True)
        with naming_full_disk(self._folder):
            self._file.seek(record.start)
            self._file.write(array.tobytes())
            self._file.flush()
        self._size = record.end
        return record

    def stacked(self, series: Sequence[Sequence[Record]]) -> list[np.ndarray]:
        """Each series' records along a new first axis."""
        wholes = [self._in_one_piece(records) for records in series]
        if self._size <= IN_MEMORY:
            return [self._read(whole) for whole in wholes]
        mapped = np.memmap(self._file, mode="r")
        return [mapped[whole.start : whole.end].view(whole.dtype).reshape(whole.shape) for whole in wholes]

    def _read(self, record: Record) -> np.ndarray:
        self._file.seek(record.start)
        return np.frombuffer(bytearray(self._file.read(record.end - record.start)), record.dtype).reshape(record.shape)

    def _in_one_piece(self, records: Sequence[Record]) -> Record:
        """Written again if other records lie between them, or if their types differ."""
        dtype = np.result_type(*{record.dtype for record in records})
        whole = Record(records[0].start, dtype, (len(records), *records[0].shape))
        if whole.end == records[-1].end and all(record.dtype == dtype for record in records):
            return whole
        copies = [self.add(self._read(record).astype(dtype)) for record in records]
        return whole._replace(start=copies[0].start)
