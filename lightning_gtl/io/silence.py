"""Keeps a library's warnings from the user, without hiding those of other threads."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_SILENT = ContextVar("silent", default=False)
# Blocks of catch_warnings that overlap, the library's own among them, leave each other's filters in force for good.
# pandas opens such blocks wherever it builds a table, so that is done with this lock held too.
FILTERS_LOCK = threading.RLock()


class _WhileSilent(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return category is cls or _SILENT.get()


class _Silenced(Warning, metaclass=_WhileSilent):
    """Any warning of a thread that is within ``silenced``."""


@contextmanager
def silenced() -> Iterator[None]:
    with FILTERS_LOCK, warnings.catch_warnings(action="ignore", category=_Silenced):
        token = _SILENT.set(True)
        try:
            yield
        finally:
            _SILENT.reset(token)
