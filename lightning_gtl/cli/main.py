"""A thin front: it imports a command only to run it, so that help and mistakes are answered at once."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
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
    estimate.add_argument("--out", type=Path, metavar="DIR", required=True, help="folder for the tables and the page")
    export = commands.add_parser("export", allow_abbrev=False, help="write the student and decoder as ONNX")
    export.add_argument("--out", type=Path, metavar="FILE", required=True, help="the ONNX file")
    certify = commands.add_parser(
        "certify",
        allow_abbrev=False,
        help="certify a model on your own cases, or recalibrate it on them",
        epilog="Exit code: 0 if every case passes, 1 if one fails, 2 on bad input, 3 if one is undecided.",
    )
    certify.add_argument(
        "cases", type=Path, nargs="+", help="folders with grid.json, readings.csv and, if known, truth.csv"
    )
    certify.add_argument("--tolerance", type=float, metavar="PU", help="fail a case whose bound is past this RMSE")
    certify.add_argument("--recalibrate-to", type=Path, metavar="FILE", help="write a model calibrated on the cases")
    expand = commands.add_parser(
        "expand", allow_abbrev=False, help="fine-tune a run on your grids that it does not cover"
    )
    expand.add_argument("run", type=Path, help="the folder that gtl fit wrote")
    expand.add_argument("grids", type=Path, nargs="+", help="pandapower networks as JSON")
    expand.add_argument("--out", type=Path, metavar="DIR", required=True, help="folder for the new run")
    expand.add_argument("--epochs", type=int, default=5, help="default: %(default)s")
    expand.add_argument("--budget", type=int, default=100, help="the most grids to add; default: %(default)s")
    for command in (estimate, certify, export):
        command.add_argument("--model", type=Path, metavar="FILE", help="from gtl fit; default: the bundled model")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    try:
        if arguments[:1] == ["fit"]:
            from lightning_gtl.cli.fit import fit

            fit(arguments[1:])
        else:
            options = vars(_parser().parse_args(arguments))
            command = options.pop("command")
            return getattr(import_module(f"lightning_gtl.cli.{command}"), command)(**options) or 0
    except (InputError, OSError) as error:
        print(f"gtl: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0
