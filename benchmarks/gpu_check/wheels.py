"""Lists the wheels to carry to a machine without a network, in the versions that are installed here.

It replaces nothing that the machine has, and warns where a version there is one that a carried wheel excludes. For
one, pandapower 3.5 wants numpy below 2.5. The fit on feeders may then fail for that reason, and not for the GPU's.
"""

import argparse
import re
import sys
import tomllib
from collections.abc import Iterable, Mapping
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from benchmarks.gpu_check.parts import ROOT


def to_carry(present: Iterable[str]) -> list[str]:
    """The dependencies and pytest, with all that they need in turn, but nothing that is or serves a ``present`` one."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    waiting = [Requirement(each) for each in (*project["dependencies"], "pytest")]
    known, pins, seen = set(map(canonicalize_name, present)), set(), set()
    while waiting:
        wanted = waiting.pop()
        name = canonicalize_name(wanted.name)
        if name in known or (key := (name, *sorted(wanted.extras))) in seen:
            continue
        seen.add(key)
        pins.add(f"{name}=={metadata.version(name)}")
        waiting += _needs(name, wanted.extras)
    return sorted(pins)


def conflicts(pins: Iterable[str], present: Mapping[str, str]) -> list[str]:
    """The needs of the carried wheels that the ``present`` versions do not meet. An empty version is unknown."""
    versions = {canonicalize_name(name): version for name, version in present.items() if version}
    return [
        f"{pin} wants {need.name}{need.specifier}, and the machine has {version}"
        for pin in pins
        for need in _needs(pin.partition("==")[0], ())
        if (version := versions.get(canonicalize_name(need.name)))
        and not need.specifier.contains(version, prereleases=True)
    ]


def listed(text: str) -> dict[str, str]:
    """Each name's version, from the output of pip list or pip freeze."""
    return dict(re.findall(r"^([\w.-]+)(?:(?:==| +)(\d\S*))?", text, re.MULTILINE))


def _needs(name: str, extras: Iterable[str]) -> list[Requirement]:
    return [
        need
        for need in map(Requirement, metadata.requires(name) or ())
        if not need.marker or any(need.marker.evaluate({"extra": extra}) for extra in ("", *extras))
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check.wheels", description=__doc__)
    parser.add_argument("present", type=argparse.FileType(), help="the output of pip list or pip freeze there")
    there = listed(parser.parse_args().present.read())
    carried = to_carry(there)
    print(*carried, sep="\n")
    for conflict in conflicts(carried, there):
        print(f"warning: {conflict}", file=sys.stderr)
