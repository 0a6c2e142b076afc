"""A thin front: it imports a command only to run it, so that help and mistakes are answered at once."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from lightning_gtl import __version__
from lightning_gtl.errors import InputError


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gtl", description="Graph models that transfer to unseen graphs.")
    parser.add_argument("--version", action="version", version=f"lightning-gtl {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("fit", add_help=False, help="train and certify a model: gtl fit --config quick")
    estimate = commands.add_parser("estimate", allow_abbrev=False, help="estimate a grid's state from readings")
    estimate.add_argument("grid", type=Path, help="a pandapower network as JSON")
    estimate.add_argument("readings", type=Path, help="CSV with time, bus and any of vm_pu, va_degree, p_mw, q_mvar")
    estimate.add_argument("--model", type=Path, metavar="FILE", help="a model.safetensors from gtl fit")
    estimate.add_argument("--out", type=Path, metavar="DIR", required=True, help="folder for the result tables")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    try:
        if arguments[:1] == ["fit"]:
            from lightning_gtl.cli.fit import fit

            fit(arguments[1:])
        else:
            options = _parser().parse_args(arguments)
            from lightning_gtl.cli.estimate import estimate

            estimate(options.grid, options.readings, options.model, options.out)
    except (InputError, OSError) as error:
        print(f"gtl: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0
