"""Lists every public name, argument, flag and bundled config. A release adds the output to tests/fixtures/surface.txt:

python -m tests.public_surface
"""

import argparse
import dataclasses
import inspect
from importlib import import_module
from pathlib import Path

MADE_BY_THE_PACKAGE = {"Estimator", "PreparedGrid", "Result", "Predictor", "Prediction", "Certificate", "Gauge"}
MADE_BY_THE_PACKAGE |= {"Substructures", "SparseOperator"}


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


def members(path, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("lightning_gtl")]
    foreign = {name for base in kind.__mro__ if base not in ours for name in vars(base)}
    if kind.__name__ not in MADE_BY_THE_PACKAGE:
        # Those of a base class arrive through **kwargs.
        for base in filter(lambda base: "__init__" in vars(base), ours):
            yield from (each for each in arguments(path, base.__init__) if base is kind or " is argument" not in each)
            if not inspect.getfullargspec(base.__init__).varkw:
                break
    names = {name for base in ours for name in vars(base)} - (foreign - {"forward"})
    names |= {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    for name in (name for name in names if not name.startswith("_")):
        member = getattr(kind, name, None)
        yield from arguments(f"{path}.{name}", member) if callable(member) else [f"{path}.{name}"]


def flags(path, parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, command in action.choices.items():
                yield from flags(f"{path} {name}", command)
        else:
            yield from (f"{path} {name} = {action.default}" for name in action.option_strings or [action.dest])


def surface():
    found = set()
    for module in map(import_module, ("lightning_gtl", "lightning_gtl.kernels", "lightning_gtl.gauge")):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            found |= {path, *(members if inspect.isclass(value) else arguments)(path, value)}
    for path, module in (("gtl", "main"), ("gtl gauge", "gauge")):
        found |= set(flags(path, import_module(f"lightning_gtl.cli.{module}")._parser()))
    configs = Path(import_module("lightning_gtl.configs").__file__).parent
    return found | {f"config {path.relative_to(configs).as_posix()}" for path in configs.rglob("*.yaml")}


if __name__ == "__main__":
    print("\n".join(sorted(surface())))
