"""The largest inputs that are read. Each is checked before the work or the memory that it guards."""

from pathlib import Path
from zipfile import BadZipFile, ZipFile

from lightning_gtl.errors import InputError, refusing

LIMITS = {
    "buses": 200_000,
    "rows": 30_000_000,
    "cells": 200_000_000,
    "snapshots times buses": 100_000_000,
    "bytes": 2_000_000_000,
    "unpacked bytes": 500_000_000,
    "tensors": 10_000,
    "nodes": 20_000_000,
    "features": 20_000_000,
    "steps of factorisation": 100_000_000,
    "bytes of YAML": 5_000_000,
    "values of YAML": 200_000,
    "levels of nesting": 32,
    "covariates": 64,
    "points": 1_000_000,
    "estimates at points": 30_000_000,
    "values of a covariance": 300_000_000,
    "points of a mesh": 20_000_000,
    "cells of a mesh": 20_000_000,
    "edges of a mesh": 200_000_000,
    "values of a mesh": 200_000_000,
}
# Arrays of real data pack less well than this, so a large file may unpack past the limit.
_MOST_PACKING = 20
# A file may just state how many nodes or features it has. Past a million, its stored values must bear that out.
_FREELY_STATED, _MOST_A_VALUE = 1_000_000, 100


def check_limit(subject: str, count: int, what: str) -> None:
    if count > LIMITS[what]:
        remedy = "" if what in ("tensors", "levels of nesting", "covariates") else ": split it"
        noun = what.removesuffix(" of a mesh")
        raise InputError(f"{subject} has {count:,} {noun}, past the limit of {LIMITS[what]:,}{remedy}")


def check_unpacked(subject: str, unpacked: int, packed: int) -> None:
    if unpacked > _MOST_PACKING * packed:
        check_limit(subject, unpacked, "unpacked bytes")


def check_stated(subject: str, count: int, what: str, values: int) -> None:
    """Of nodes or features, in a graph that stores this many ``values`` for its edges and features."""
    if count > max(_FREELY_STATED, _MOST_A_VALUE * values):
        raise InputError(
            f"{subject} has {count:,} {what} and only {values:,} stored values, past the limit of {_MOST_A_VALUE} "
            f"{what} a value: number them from 0"
        )
    check_limit(subject, count, what)


def check_table_size(subject: str, rows: int, columns: int) -> None:
    check_limit(subject, rows, "rows")
    check_limit(subject, rows * columns, "cells")


def file_kind(path: Path) -> str:
    """One of xlsx, parquet, mat and text, by content, once the size has passed."""
    check_limit(str(path), path.stat().st_size, "bytes")
    with path.open("rb") as file:
        start = file.read(8)
    if path.suffix.lower() in (".p", ".pkl", ".pickle") or (start[:1] == b"\x80" and start[1:2] <= b"\x05"):
        raise InputError(f"{path} is a pickle file, which can run code and is never opened: save it in another format")
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is an old or encrypted Excel file: save it as xlsx, without a password")
    if start.startswith(b"\x1f\x8b"):
        raise InputError(f"{path} is compressed: unpack it first")
    if not start.startswith(b"PK\x03\x04"):
        return "parquet" if start.startswith(b"PAR1") else "mat" if start.startswith(b"MATLAB") else "text"
    with refusing(f"{path} is a damaged or truncated workbook", BadZipFile), ZipFile(path) as file:
        members = file.infolist()
    # zipfile never unpacks more than a member's stated size.
    check_limit(str(path), sum(member.file_size for member in members), "unpacked bytes")
    if not any(member.filename.startswith("xl/") for member in members):
        raise InputError(f"{path} is an archive, but no xlsx workbook: unpack it, or save it as xlsx")
    return "xlsx"
