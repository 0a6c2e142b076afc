"""Scratch files, named after their writer so that a later run can tell those of a killed one."""

import os
import re
import socket
import time
import uuid
import zlib
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

_HOST = f"{zlib.crc32(socket.gethostname().encode()):08x}"
_NAME = re.compile(r"\..+?\.(?P<host>[0-9a-f]{8})-(?P<process>[0-9]{1,9})-[0-9a-f]{32}\.tmp")
# Another machine's processes cannot be seen.
_ABANDONED_AFTER_S = 3600
# A folder of n files is searched at every (n / this)th write, which keeps filling it linear.
_FILES_A_WRITE = 100
_writes_to_skip: Counter[Path] = Counter()


def scratch_for(path: Path) -> Path:
    return path.with_name(f".{path.name[:40]}.{_HOST}-{os.getpid()}-{uuid.uuid4().hex}.tmp")


def clear_abandoned(folder: Path) -> None:
    _writes_to_skip[folder] -= 1
    if _writes_to_skip[folder] >= 0:
        return
    entries = list(folder.glob("*"))
    _writes_to_skip[folder] = len(entries) // _FILES_A_WRITE
    for entry in entries:
        if writer := _NAME.fullmatch(entry.name):
            # It may be gone by now, or another user's.
            with suppress(OSError):
                dead = writer["host"] == _HOST and not psutil.pid_exists(int(writer["process"]))
                if dead or time.time() - entry.stat().st_mtime > _ABANDONED_AFTER_S:
                    entry.unlink()
