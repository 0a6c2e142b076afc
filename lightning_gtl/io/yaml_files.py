"""YAML within limits. A few lines of aliases can stand for billions of values."""

from pathlib import Path
from typing import Any

import yaml

from lightning_gtl.errors import InputError
from lightning_gtl.io.limits import check_limit


def check_yaml(text: str | bytes, what: str) -> None:
    """Measures it as if each alias were written out, and builds nothing."""
    check_limit(what, len(text), "bytes of YAML")
    anchored: dict[str | None, tuple[int, int]] = {}  # values and levels
    opened: list[tuple[str | None, int]] = []  # with the values before it
    values, deepest = 0, [0]
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            deepest.append(len(opened))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, before), depth = opened.pop(), deepest.pop()
            anchored[anchor], deepest[-1] = (values - before, depth - len(opened)), max(deepest[-1], depth)
        elif isinstance(event, yaml.AliasEvent):
            if any(event.anchor == anchor for anchor, _ in opened):
                raise InputError(f"{what} has the alias *{event.anchor} within itself")
            size, levels = anchored.get(event.anchor, (1, 0))
            values, deepest[-1] = values + size, max(deepest[-1], len(opened) + levels)
        elif isinstance(event, yaml.ScalarEvent):
            # A long text counts for several, or its aliases could fill the memory when it is written out.
            anchored[event.anchor] = size, _ = 1 + len(event.value) // 100, 0
            values += size
        check_limit(what, values, "values of YAML")
        check_limit(what, deepest[-1], "levels of nesting")


def read_yaml(path: Path, what: str) -> Any:
    check_limit(what, path.stat().st_size, "bytes of YAML")
    try:
        check_yaml(text := path.read_bytes(), what)
        return yaml.safe_load(text)
    except InputError:
        raise
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{what} is not YAML: {' '.join(str(error).split())[:200]}") from error
