"""Lines and warnings as a command's user wants to see them. They may quote a file, so they are made printable."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning_gtl.errors import printable


def say(*lines: object) -> None:
    print(*map(printable, lines), sep="\n")


def warn(message: object) -> None:
    print(f"gtl: warning: {printable(message)}", file=sys.stderr)


@contextmanager
def printable_warnings() -> Iterator[None]:
    """Of any library, in Python's usual form."""
    usual = warnings.formatwarning

    def formatted(message: Warning | str, *args: Any, **kwargs: Any) -> str:
        return usual("\n".join(map(printable, str(message).split("\n"))), *args, **kwargs)

    warnings.formatwarning = formatted
    try:
        yield
    finally:
        warnings.formatwarning = usual


@contextmanager
def plain_warnings(prefix: str = "") -> Iterator[list[str]]:
    """Print each on one line, without its place in the source. Yields those printed so far."""
    printed: list[str] = []

    def show(message: Any, *_: Any, **__: Any) -> None:
        printed.append(str(message))
        warn(f"{prefix}{message}")

    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = show
        yield printed
