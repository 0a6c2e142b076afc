"""One part of the check: a command with a deadline, and what became of it."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import Literal, NamedTuple

ROOT = Path(__file__).parents[2]
State = Literal["passed", "failed", "skipped"]
_POLL_SECONDS = 0.05


class Verdict(NamedTuple):
    state: State
    reason: str


Judge = Callable[[int, str], Verdict]  # of the exit code and the output


def by_exit_code(code: int, output: str) -> Verdict:
    last = output.strip().rpartition("\n")[2].strip("= ")
    return Verdict("passed", last) if code == 0 else Verdict("failed", f"exit code {code}: {last}")


@dataclass(frozen=True)
class Part:
    name: str
    command: Sequence[str]
    deadline: float  # seconds from the start of the whole check, so that a quick part leaves its time to later ones
    lacking: Sequence[str] = ()
    judge: Judge = by_exit_code
    environment: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    name: str
    verdict: Verdict
    seconds: float = 0.0
    output: str = ""


def run(part: Part, began: float, logs: Path, interrupted: Event) -> Outcome:
    if part.lacking:
        return Outcome(part.name, Verdict("skipped", f"needs {', '.join(part.lacking)}"))
    start, deadline = time.monotonic(), began + part.deadline
    if interrupted.is_set() or start >= deadline:
        return Outcome(part.name, Verdict("failed", "interrupted" if interrupted.is_set() else "no time was left"))
    log = logs / f"{slug(part.name)}.log"
    with log.open("wb") as file:
        process = subprocess.Popen(
            part.command,
            cwd=ROOT,
            env={**os.environ, "PYTHONUNBUFFERED": "1", **part.environment},
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=subprocess.STDOUT,
            process_group=0,
        )
    while (code := process.poll()) is None and time.monotonic() < deadline and not interrupted.is_set():
        time.sleep(_POLL_SECONDS)
    # The whole group: a rank or a worker left behind would disturb the timings.
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    seconds, output = time.monotonic() - start, log.read_text(errors="replace")
    if code is None:
        reason = "interrupted" if interrupted.is_set() else f"stopped at its deadline, {part.deadline:.0f} s"
        return Outcome(part.name, Verdict("failed", reason), seconds, output)
    return Outcome(part.name, part.judge(code, output), seconds, output)


def slug(name: str) -> str:
    return re.sub(r"\W+", "-", name.lower())
