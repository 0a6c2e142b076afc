"""``python -m tests.devices [--mac] ARGUMENTS``: ``gtl ARGUMENTS`` on the stand-in, and then its waits."""

import sys

from lightning_gtl.cli.main import main
from tests.devices.isolation import install
from tests.devices.waits import watching

if __name__ == "__main__":
    mac = sys.argv[1:2] == ["--mac"]
    install(mac)
    with watching() as seen:
        code = main(sys.argv[1 + mac :])
    print(seen)
    sys.exit(code)
