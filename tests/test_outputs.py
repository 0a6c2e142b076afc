"""What reaches the disk and the terminal when something goes wrong."""

import errno
import os
import subprocess
import sys
import traceback
import warnings
from contextlib import ExitStack

import numpy as np
import pytest

import lightning_gtl as gtl
from lightning_gtl.cli.main import main
from lightning_gtl.cli.notices import printable_warnings
from lightning_gtl.errors import blaming
from lightning_gtl.io.files import naming_full_disk, replacing

HOSTILE, SHOWN = "a\x1b[2J\x07\r\n\x9b\u202eé", r"a\x1b[2J\x07\r\n\x9b\u202eé"
KILLED = """import os, sys
from lightning_gtl.io.files import replacing
with replacing(sys.argv[1]) as scratch:
    scratch.write_text("half")
    os._exit(9)"""


def test_the_next_write_clears_a_killed_runs_scratch_and_no_other(tmp_path):
    with replacing(tmp_path / "live.csv") as live:
        live.write_text("whole")
        assert subprocess.run([sys.executable, "-c", KILLED, tmp_path / "dead.csv"]).returncode == 9
        assert len(list(tmp_path.glob(".dead.csv.*"))) == 1
        elsewhere, stale = (tmp_path / f".{name}.00000000-7-{'a' * 32}.tmp" for name in ("far", "stale"))
        kept = [elsewhere, tmp_path / ".notes.tmp"]
        for path in (*kept, stale):
            path.touch()
        os.utime(stale, (0, 0))
        with replacing(tmp_path / "next.csv") as scratch:
            scratch.touch()
    assert set(tmp_path.iterdir()) == {*kept, tmp_path / "live.csv", tmp_path / "next.csv"}


@pytest.mark.parametrize("failing", "abc")
def test_a_failed_write_names_its_own_file_and_leaves_nothing(tmp_path, failing):
    def write():
        with ExitStack() as outputs:
            for name, scratch in [(name, outputs.enter_context(replacing(tmp_path / name))) for name in "abc"]:
                scratch.touch()
                if name == failing:
                    raise OSError(errno.ENOSPC, "a library's words")

    with pytest.raises(OSError, match="No space left") as failure, naming_full_disk(tmp_path):
        write()
    assert (failure.value.filename, list(tmp_path.iterdir())) == (str(tmp_path / failing), [])
    with pytest.raises(OSError, match=r"final\.ckpt"), naming_full_disk("final.ckpt"):
        raise OSError(errno.ENOSPC, "full")


def test_control_characters_are_escaped_in_errors_their_causes_and_warnings():
    assert str(gtl.InputError(HOSTILE)) == SHOWN
    with pytest.raises(gtl.InputError) as refusal, blaming("a file", ValueError):
        raise ValueError(HOSTILE)
    assert "\x1b" not in "".join(traceback.format_exception(refusal.value))
    with printable_warnings():
        assert "\x1b" not in warnings.formatwarning(HOSTILE, UserWarning, "library.py", 1)


def test_a_command_prints_a_files_names_as_text(tmp_path, capsys):
    edges = np.array([np.arange(9), np.arange(1, 10)])
    np.savez(tmp_path / "graph.npz", edge_index=edges, **{HOSTILE: np.ones((10, 2))})
    np.savez(tmp_path / "empty.npz", **{HOSTILE: 1})
    for name, start in (("graph.npz", "gtl: warning"), ("empty.npz", "gtl: error")):
        main(["gauge", "evaluate", str(tmp_path / name), "--task=labels"])
        line = capsys.readouterr().err.splitlines()[0]
        assert line.startswith(start)
        assert SHOWN in line
