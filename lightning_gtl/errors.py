"""The one exception that refuses a user's input."""

from collections.abc import Iterable


class InputError(ValueError):
    """A file, table, network or setting cannot be used. The message names the cause."""


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items, joined for a message."""
    names = [str(item) for item in items]
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
