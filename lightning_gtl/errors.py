"""The one exception that refuses a user's input."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path

# Controls, line separators, what reorders text, and halves of characters.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """On one line, with an escape such as ``\\x1b`` for each character that a terminal would obey."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


class InputError(ValueError):
    """A file, table, network or setting cannot be used. The message names the cause.

    On the command line it is one line and exit code 2, and nothing is written.

    Examples:
        >>> import lightning_gtl as gtl
        >>> gtl.Meters(rate=(0.5, 2))
        Traceback (most recent call last):
        lightning_gtl.errors.InputError: ...
    """

    def __str__(self) -> str:
        return printable(super().__str__())


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items, joined for a message."""
    names = list(items)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(printable, names[:most])) + more


def _cause(error: Exception) -> Exception | None:
    """A traceback prints a cause's words as they are."""
    return None if _UNPRINTABLE.search(str(error).replace("\n", "")) else error


@contextmanager
def blaming(subject: object, *foreign: type[Exception]) -> Iterator[None]:
    """Puts ``subject`` before the block's InputError (a path only once), and makes one of any ``foreign`` error."""
    try:
        yield
    except InputError as error:
        named = isinstance(subject, Path) and str(subject) in str(error)
        raise InputError(str(error) if named else f"{subject}: {error}") from None
    except foreign as error:
        raise InputError(f"{subject}: {' '.join(str(error)[:200].split())}") from _cause(error)


@contextmanager
def refusing(message: str, *foreign: type[Exception]) -> Iterator[None]:
    """Makes an InputError of a ``foreign`` error whose own words would not help."""
    try:
        yield
    except InputError:
        raise
    except foreign as error:
        raise InputError(message) from _cause(error)


def require_at_least(minimum: int, **values: object) -> None:
    for name, value in values.items():
        if not (isinstance(value, Integral) and int(value) >= minimum):
            raise InputError(f"{name} must be a whole number from {minimum}, not {value!r}")
