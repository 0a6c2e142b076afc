"""Lists what the API reference shows, and every flag and bundled config.

A release adds the output to tests/fixtures/surface.txt:

python -m tests.public_surface
"""

import argparse
import dataclasses
import inspect
import re
from importlib import import_module
from pathlib import Path

import yaml

API = Path(__file__).parents[1] / "docs/reference/api.md"


def reference():
    """By the path of each entry, its options for mkdocstrings."""
    entries = re.findall(r"^::: (\S+)\n(?: +options: (.*))?", API.read_text(encoding="utf-8"), re.MULTILINE)
    return {path: yaml.safe_load(options) or {} for path, options in entries}


def arguments(path, function):
    yield path
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{path}({'*' * (1 + (each.kind == each.VAR_KEYWORD))})"
        elif each.name not in ("self", "cls"):
            yield f"{path}({each.name})"
            if each.kind != each.KEYWORD_ONLY:
                yield f"{path}({each.name}) is argument {place}"
            if each.default is not each.empty:
                plain = isinstance(each.default, bool | int | float | str | tuple | None)
                yield f"{path}({each.name}) = {repr(each.default) if plain else type(each.default).__name__}"


def own_bases(kind):
    return [base for base in kind.__mro__ if base.__module__.startswith("lightning_gtl")]


def constructor(path, kind):
    # A base class's arguments arrive through **kwargs.
    for base in filter(lambda base: "__init__" in vars(base), own_bases(kind)):
        yield from (each for each in arguments(path, base.__init__) if base is kind or " is argument" not in each)
        if not inspect.getfullargspec(base.__init__).varkw:
            break


def described(kind, section):
    """The names in a section of the docstring, where one entry may describe several."""
    found = re.search(rf"^{section}:\n((?: {{4}}.*\n?|\n)+)", inspect.getdoc(kind) or "", re.MULTILINE)
    return re.findall(r"\w+", " ".join(re.findall(r"^ {4}(\w[\w, ]*):", found[1] if found else "", re.MULTILINE)))


def has_attribute(kind, name):
    return hasattr(kind, name) or any(
        name in inspect.get_annotations(base) or re.search(rf"self\.{name}\b", inspect.getsource(base))
        for base in own_bases(kind)
    )


def members(path, kind, options):
    if options.get("merge_init_into_class", True):
        yield from constructor(path, kind)
    fields = described(kind, "Args") if dataclasses.is_dataclass(kind) else []
    for name in (*options["members"], *described(kind, "Attributes"), *fields):
        if inspect.isroutine(member := getattr(kind, name, None)) and callable(member):
            yield from arguments(f"{path}.{name}", member)
        elif has_attribute(kind, name):
            yield f"{path}.{name}"


def flags(path, parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, command in action.choices.items():
                yield from flags(f"{path} {name}", command)
        else:
            yield from (f"{path} {name} = {action.default}" for name in action.option_strings or [action.dest])


def surface():
    found = set()
    for path, options in reference().items():
        module, _, name = path.rpartition(".")
        value = getattr(import_module(module), name)
        found |= {path, *(members(path, value, options) if inspect.isclass(value) else arguments(path, value))}
    for path, module in (("gtl", "main"), ("gtl gauge", "gauge")):
        found |= set(flags(path, import_module(f"lightning_gtl.cli.{module}")._parser()))
    configs = Path(import_module("lightning_gtl.configs").__file__).parent
    return found | {f"config {path.relative_to(configs).as_posix()}" for path in configs.rglob("*.yaml")}


if __name__ == "__main__":
    print("\n".join(sorted(surface())))
