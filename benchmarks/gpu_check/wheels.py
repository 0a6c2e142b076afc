"""Lists the wheels to carry to a machine without a network, in the versions that are installed here."""

import argparse
import re
import tomllib
from collections.abc import Iterable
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
        for need in map(Requirement, metadata.requires(name) or ()):
            if not need.marker or any(need.marker.evaluate({"extra": extra}) for extra in ("", *wanted.extras)):
                waiting.append(need)
    return sorted(pins)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check.wheels", description=__doc__)
    parser.add_argument("present", type=argparse.FileType(), help="the output of pip list or pip freeze there")
    print(*to_carry(re.findall(r"^[\w.-]+", parser.parse_args().present.read(), re.MULTILINE)), sep="\n")
