import os
import subprocess
import sys

import pytest

SCRIPT = """
import os
import lightning_gtl
from lightning_gtl.cli.main import main
def show(): print(*map(os.environ.get, ["OMP_WAIT_POLICY", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"]))
show()
try: main(["estimate"])
except SystemExit: show()
"""


@pytest.mark.parametrize(
    ("given", "imported", "run"),
    [
        ({}, "None None None", "PASSIVE 1 None"),
        ({"OMP_NUM_THREADS": "3"}, "None None 3", "None None 3"),
        ({"OMP_WAIT_POLICY": "ACTIVE", "OPENBLAS_NUM_THREADS": "2"}, "ACTIVE 2 None", "ACTIVE 2 None"),
    ],
)
def test_a_command_lets_threads_sleep_unless_the_user_has_chosen_and_an_import_does_not(given, imported, run):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "OPENBLAS_"))}
    done = subprocess.run([sys.executable, "-c", SCRIPT], env=environment | given, capture_output=True, text=True)
    assert done.stdout.splitlines() == [imported, run]
