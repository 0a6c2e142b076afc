"""The same as ``gtl bench``."""

import sys

from lightning_gtl.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["bench", *sys.argv[1:]]))
