"""Warnings as a command's user wants to see them."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def plain_warnings(prefix: str = "") -> Iterator[list[str]]:
    """Print each on one line, without its place in the source. Yields those printed so far."""
    printed: list[str] = []

    def show(message: Any, *_: Any, **__: Any) -> None:
        printed.append(str(message))
        print(f"gtl: warning: {prefix}{message}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = show
        yield printed
