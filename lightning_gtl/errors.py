"""The one exception that refuses a user's input."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path


class InputError(ValueError):
    """A file, table, network or setting cannot be used. The message names the cause."""


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items, joined for a message."""
    names = [str(item) for item in items]
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


@contextmanager
def blaming(subject: object, *foreign: type[Exception]) -> Iterator[None]:
    """Puts ``subject`` before the block's InputError (a path only once), and makes one of any ``foreign`` error."""
    try:
        yield
    except InputError as error:
        named = isinstance(subject, Path) and str(subject) in str(error)
        raise InputError(str(error) if named else f"{subject}: {error}") from None
    except foreign as error:
        raise InputError(f"{subject}: {str(error)[:200]}") from error


@contextmanager
def refusing(message: str, *foreign: type[Exception]) -> Iterator[None]:
    """Makes an InputError of a ``foreign`` error whose own words would not help."""
    try:
        yield
    except foreign as error:
        raise InputError(message) from error


def require_at_least(minimum: int, **values: object) -> None:
    for name, value in values.items():
        if not (isinstance(value, Integral) and int(value) >= minimum):
            raise InputError(f"{name} must be a whole number from {minimum}, not {value!r}")
