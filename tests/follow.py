"""Follows pages of the manual as a reader would, each in an empty folder, with the Python that runs this file.

    python tests/follow.py README.md docs/tutorials/*.md

A page's Python blocks share one process. What a comment after ``print`` promises must be printed.
"""

import contextlib
import io
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

CI = Path(__file__).parents[1] / ".ci/run"


def blocks(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page, re.M | re.S)


def promising(code):
    return re.sub(r"^( *)print\((.*)\)  # (.*)$", lambda m: f"{m[1]}promised({m[3]!r}, {m[2]})", code, flags=re.M)


def promised(promise, *values):
    print(*values, file=(printed := io.StringIO()))
    print(printed.getvalue(), end="")
    assert re.search(rf"(?<!\S){re.escape(promise)}(?![\w.])", " ".join(printed.getvalue().split())), promise


def follow(page):
    names = {"__name__": "__main__", "promised": promised}
    assert blocks(page), "the page has no code"
    for language, code in blocks(page):
        if language == "python":
            exec(promising(code), names)
        elif code.startswith("make "):
            # These need the checkout, where CI runs them.
            assert {line.partition("#")[0].strip() for line in code.splitlines()} <= set(CI.read_text().splitlines())
        else:
            subprocess.run(["bash", "-e", "-c", code], check=True)


if __name__ == "__main__":
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for path in sys.argv[1:]:
        text = Path(path).read_text(encoding="utf-8")
        print(f"Following {path}", flush=True)
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            follow(text)
