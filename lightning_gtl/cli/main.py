"""A thin front: it imports a command only to run it, so that help and mistakes are answered at once."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from lightning_gtl import __version__
from lightning_gtl.cli.column_flag import add_column_flag
from lightning_gtl.cli.gauge import gauge
from lightning_gtl.cli.notices import printable_warnings
from lightning_gtl.cli.process import let_threads_sleep, terminable
from lightning_gtl.errors import InputError, printable

# Repeated from kernels/bench, because importing that would load torch.
SWEEPS = (
    "targets",
    "nodes",
    "scaling",
    "degree",
    "graphon",
    "orders",
    "channels",
    "layer",
    "filter",
    "batches",
    "training",
    "network",
)
_EVALUATIONS = {
    "validate": "score and certify a run on its validation graphs",
    "test": "score a run on its test graphs",
}
_RUN_FLAGS = ("-c", "--con", "--ckpt", "--data", "--model.", "--print", "--trainer")
_PREDICT_USAGE = "%(prog)s GRAPH READINGS --out DIR [options]\n       %(prog)s --config RUN/config.yaml [--out DIR]"


def _add_table_options(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("for how times and numbers are written")
    order = group.add_mutually_exclusive_group()
    order.add_argument("--day-first", action="store_const", const=True, help="01/02/2025 is in February")
    order.add_argument("--month-first", action="store_const", const=False, dest="day_first", help="it is in January")
    group.add_argument("--timezone", metavar="NAME", help="of times without an offset, such as Europe/Berlin")
    group.add_argument("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: . or ,")


def _add_predict_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("graph", type=Path, metavar="GRAPH", help="an edge list, a table of coordinates, a mesh or an .npz file")
    forms = "a wide or long table by sensor id, or an .npz file; on a mesh also by coordinates, or fields with NaN"
    add("readings", type=Path, metavar="READINGS", help=forms)
    add("--out", type=Path, metavar="DIR", required=True, help="folder for the tables and the page")
    add("--history", type=Path, metavar="FILE", help="earlier readings, of as many of the sensors as possible")
    add("--positions", type=Path, metavar="FILE", help="a table of coordinates, beside an edge list")
    covariate = "a column beside the coordinates that the values may follow, such as a height; repeatable"
    add("--covariate", action="append", default=[], dest="covariates", metavar="NAME", help=covariate)
    add("--step", metavar="TIME", help="average over steps of this length, such as 15min or 1h")
    angles = command.add_mutually_exclusive_group().add_argument
    angles("--angles", action="store_true", help="the values are directions in degrees, such as the wind's")
    angles("--angle", action="append", dest="angle_names", metavar="NAME", help="only this channel's are; repeatable")
    where = command.add_mutually_exclusive_group().add_argument
    where("--at", type=Path, metavar="FILE", help="also estimate at a table's coordinates, or on a NetCDF raster")
    where("--raster", type=float, metavar="STEP", help="or on a raster over the sensors, in their coordinates' unit")
    add("--netcdf", action="store_true", help="write the estimates as NetCDF; needs the extra xarray")
    _add_network_options(command)


def _add_ranking_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("graph", type=Path, metavar="GRAPH", help="a mesh, an edge list, a table of coordinates, or an .npz file")
    add("--count", type=_positive, metavar="N", required=True, help="how many sensors to choose")
    add("--out", type=Path, metavar="DIR", required=True, help="folder for the table and the map")
    add("--allowed", type=Path, metavar="FILE", help="a list of the nodes where a sensor may stand; default: all")
    add("--existing", type=Path, metavar="FILE", help="a list of the nodes that are read already; default: none")
    add("--history", type=Path, metavar="FILE", help="snapshots of this graph, in a file or a folder of meshes")
    add("--fields", metavar="NAMES", help="without a model: the fields of a mesh's history, such as U,p; default: all")
    add("--positions", type=Path, metavar="FILE", help="a table of coordinates, beside an edge list")
    _add_network_options(command)


def _add_network_options(command: argparse.ArgumentParser) -> None:
    add = (group := command.add_argument_group("for what the tables leave open")).add_argument
    readings = "time, date, start, end, end_date, sensor, instrument, value"
    add_column_flag(group, f"roles: {readings}; source, target, weight, distance; x, y, z, latitude, longitude; ignore")
    add("--missing", type=float, action="append", default=[], metavar="NUMBER", help="stands for a gap, such as -999")
    add("--undirected", action="store_true", help="each edge of the edge list goes both ways")
    _add_table_options(command)


def _add_reading_options(command: argparse.ArgumentParser) -> None:
    _add_table_options(command)
    group = command.add_argument_group("for what the readings leave open")
    group.add_argument("--mapping", type=Path, metavar="FILE", help="a table of each meter's bus, quantity and unit")
    names = "what a column is, such as meter=MPRN or 'Import [kWh]=Verbrauch'; '#3' is the third column; repeatable"
    add_column_flag(group, names)
    group.add_argument("--good-quality", action="append", metavar="FLAG", help="a flag that means good; repeatable")
    group.add_argument("--generation-positive", action="store_true", help="P and Q at buses are positive when fed in")
    group.add_argument("--interval-minutes", type=float, metavar="N", help="over which energies were counted")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1, not {text!r}")
    return int(text)


def _add_bench_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "graph", type=Path, nargs="?", help="an .npz or PyTorch Geometric .pt file, or an edge list, to run ChebConv on"
    )
    add("--device", choices=("cpu", "cuda"), help="default: cuda, if there is a GPU")
    add("--threads", type=_positive, default=1, metavar="N", help="CPU threads; default: %(default)s")
    add("--precision", choices=("highest", "high"), default="highest", help="of float32 products; high allows TF32")
    add("--sweeps", nargs="+", choices=SWEEPS, help="the built-in workloads; default: all, or none with a graph")
    add("--meshes", type=Path, metavar="FILE", help="a collection of graphs, in place of the small generated meshes")
    add("--rounds", type=_positive, metavar="N", help="turns for each contender; default: 5, or 3 if they are slow")
    add("--no-compiled", action="store_true", help="leave out the torch.compile baselines, which take minutes to build")
    add("--out", type=Path, default=Path("runs/kernels.csv"), metavar="FILE", help="default: %(default)s, and a .png")
    instead = command.add_mutually_exclusive_group().add_argument
    instead("--check", action="store_true", help="check every contender's answers, and time nothing")
    trace = "write a torch profiler trace, and time nothing; default: %(const)s"
    instead("--profile", type=Path, nargs="?", const=Path("runs/kernels-trace.json"), metavar="FILE", help=trace)
    add = command.add_argument_group("the layer on your graph").add_argument
    add("--channels", type=_positive, nargs=2, metavar=("IN", "OUT"), help="default: 32 48")
    add("--K", type=_positive, dest="orders", metavar="K", help="Chebyshev terms; default: 4")
    add("--signals", type=_positive, metavar="N", help="on the one graph; default: 32, or fewer on a large graph")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gtl", description="Graph models that transfer to unseen graphs.")
    parser.add_argument("--version", action="version", version=f"lightning-gtl {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("fit", add_help=False, help="train and certify a model: gtl fit --config quick")
    for name, summary in _EVALUATIONS.items():
        commands.add_parser(name, add_help=False, help=f"{summary}: gtl {name} --config RUN/config.yaml")
    predict = commands.add_parser(
        "predict",
        allow_abbrev=False,
        usage=_PREDICT_USAGE,
        help="fill in a sensor network's unread values, or write a run's estimates for its test graphs",
        description="Fill in the unread values of a sensor network or a mesh, with intervals and a verdict.",
        epilog="With --config, write a run's estimates for its test graphs: add --help there for Lightning's options.",
    )
    _add_predict_options(predict)
    rank = commands.add_parser("rank-sensors", allow_abbrev=False, help="choose the nodes to put sensors on")
    _add_ranking_options(rank)
    commands.add_parser("gauge", add_help=False, help="pre-train on graphs, and transfer: gtl gauge --help")
    estimate = commands.add_parser("estimate", allow_abbrev=False, help="estimate a grid's state from readings")
    estimate.add_argument("grid", type=Path, help="a pandapower network as JSON or Excel, or a MATPOWER case")
    estimate.add_argument(
        "readings", type=Path, nargs="?", help="CSV, TSV, xlsx or Parquet; default: the grid's measurement table"
    )
    estimate.add_argument("--out", type=Path, metavar="DIR", required=True, help="folder for the tables and the page")
    ranks = "show on the page where one more meter helps most; default: yes"
    estimate.add_argument("--rank-meters", action=argparse.BooleanOptionalAction, default=True, help=ranks)
    estimate.add_argument("--site", type=Path, metavar="FILE", help="what gtl adapt has learnt of this grid")
    adapt = commands.add_parser("adapt", allow_abbrev=False, help="learn a grid's customers from its past readings")
    adapt.add_argument("grid", type=Path, help="as for estimate")
    adapt.add_argument("history", type=Path, help="past readings, of smart meters too, in any form that estimate reads")
    adapt.add_argument("--out", type=Path, metavar="FILE", required=True, help="the site's file")
    for command in (estimate, adapt):
        known = "known settings: a table of time, element (trafo, trafo3w, shunt, switch or line), index and value"
        command.add_argument("--states", type=Path, metavar="FILE", help=known)
        _add_reading_options(command)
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
    _add_reading_options(certify)
    expand = commands.add_parser(
        "expand", allow_abbrev=False, help="fine-tune a run on your grids that it does not cover"
    )
    expand.add_argument(
        "run", type=Path, help="the folder that gtl fit wrote, a model file, or estimator for the bundled one"
    )
    expand.add_argument("grids", type=Path, nargs="+", help="grid files, as for estimate")
    expand.add_argument("--out", type=Path, metavar="DIR", required=True, help="folder for the new run")
    expand.add_argument("--epochs", type=int, default=5, help="default: %(default)s")
    expand.add_argument("--budget", type=int, default=100, help="the most grids to add; default: %(default)s")
    bench = commands.add_parser(
        "bench",
        help="time the kernels beside their baselines, also on your own graph",
        epilog="Exit code: 0 if every answer is right, 1 if one is wrong, 2 on bad input.",
    )
    _add_bench_options(bench)
    for command in (predict, rank, estimate, adapt, certify, export):
        command.add_argument("--model", type=Path, metavar="FILE", help="from gtl fit; default: the bundled model")
    return parser


def _options(arguments: list[str]) -> dict[str, Any]:
    parser = _parser()
    options, rest = parser.parse_known_args(arguments)
    # argparse misses an optional positional that comes after a flag.
    if options.command == "estimate" and options.readings is None and rest and not rest[0].startswith("-"):
        options.readings = Path(rest.pop(0))
    if rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return vars(options)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    # It times the libraries as a program would find them.
    if arguments[:1] != ["bench"]:
        let_threads_sleep()
    with terminable(), printable_warnings():
        return _run(arguments)


def _predicts_for_run(arguments: list[str]) -> bool:
    command, *rest = arguments
    return command == "predict" and (not rest or any(each.startswith(_RUN_FLAGS) for each in rest))


def _run(arguments: list[str]) -> int:
    try:
        if arguments[:1] == ["fit"]:
            from lightning_gtl.cli.fit import fit

            fit(arguments[1:])
        elif arguments[:1] and (arguments[0] in _EVALUATIONS or _predicts_for_run(arguments)):
            from lightning_gtl.cli.evaluate import evaluate

            evaluate(arguments[0], arguments[1:])
        elif arguments[:1] == ["gauge"]:
            gauge(arguments[1:])
        else:
            options = _options(arguments)
            command = options.pop("command").replace("-", "_")
            return getattr(import_module(f"lightning_gtl.cli.{command}"), command)(**options) or 0
    except (InputError, OSError) as error:
        print(f"gtl: error: {printable(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0
