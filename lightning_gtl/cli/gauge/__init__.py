"""``gtl gauge``: its arguments. Like the front, this imports a command only to run it."""

import argparse
from importlib import import_module
from pathlib import Path

from lightning_gtl.cli.column_flag import add_column_flag

_GRAPH = (
    "an .npz or PyTorch Geometric .pt file, an edge list, or a folder of either (see docs/reference/gauge-inputs.md)"
)
_LIGHTNING = (
    *("--trainer", "--model.", "--data.", "--optimizer", "--lr_scheduler"),
    *("--seed_everything", "--ckpt_path", "--print_config", "--config"),
)
_EPILOG = (
    "Also takes LightningCLI's --trainer.*, --model.* and --data.* options, --optimizer, --lr_scheduler, "
    "--ckpt_path FILE or last, and --print_config, which lists every setting."
)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gtl gauge", description="Pre-train on graphs, and transfer to new ones.")
    commands = parser.add_subparsers(dest="command", required=True)

    def add(name: str, summary: str, epilog: str | None = None) -> argparse.ArgumentParser:
        return commands.add_parser(name, allow_abbrev=False, help=summary, description=summary, epilog=epilog)

    pretrain = add("pretrain", "pre-train a backbone on several graphs, without labels", _EPILOG)
    pretrain.add_argument("graphs", type=Path, nargs="*", metavar="GRAPH", help=_GRAPH)
    pretrain.add_argument("--features", type=Path, action="append", metavar="FILE", help="one for each edge list")
    head = add("pretrain-head", "pre-train the head of classify on few-shot episodes", _EPILOG)
    head.add_argument("graphs", type=Path, nargs="*", metavar="GRAPH", help=f"with classes of nodes: {_GRAPH}")
    finetune = add("finetune", "learn classes of nodes, or classes or numbers of graphs, and predict them", _EPILOG)
    finetune.add_argument("graph", type=Path, nargs="?", help=_GRAPH)
    finetune.add_argument("--shots", type=int, metavar="K", help="train on K labels a class, and test on the rest")
    for command, names in (
        (pretrain, "cpu, published or published-cpu"),
        (head, "cpu"),
        (finetune, "cpu or published"),
    ):
        command.add_argument("--config", "-c", help=f"a file, wandb, one-cpu, {names}; laid over cpu in turn")
        command.add_argument("--out", type=Path, metavar="DIR", help="folder for the run; default: under runs/")

    embed = add("embed", "write a vector for each node")
    embed.add_argument("graph", type=Path, help=_GRAPH)
    embed.add_argument("--out", type=Path, metavar="FILE", required=True, help="a .csv or .npz file")
    embed.add_argument("--own-weight", type=float, metavar="W", help="of a node's own features; 0 to score links")
    classify = add("classify", "write each node's class and chances, from the labels that the graph has")
    classify.add_argument("graph", type=Path, help=_GRAPH)
    classify.add_argument("--out", type=Path, metavar="FILE", required=True, help="a .csv file")
    classify.add_argument("--shots", type=int, metavar="K", help="use K labels a class, and test on the rest")
    evaluate = add("evaluate", "score a model on a graph, beside simple baselines")
    evaluate.add_argument("graph", type=Path, help=_GRAPH)
    evaluate.add_argument("--task", choices=("labels", "links"), help="default: labels, if the graph has any")
    evaluate.add_argument("--shots", type=int, metavar="K", help="labels a class; default: 5 for nodes")
    evaluate.add_argument("--splits", type=int, default=10, metavar="N", help="default: %(default)s")
    evaluate.add_argument("--out", type=Path, metavar="DIR", help="folder for scores.csv")
    substructures = add("substructures", "write and draw the parts of a graph that transfer")
    substructures.add_argument("graph", type=Path, help=f"{_GRAPH}; or a grid as pandapower JSON or a MATPOWER case")
    substructures.add_argument("--out", type=Path, metavar="DIR", required=True, help="folder for the tables and page")
    substructures.add_argument("--tau", type=float, help="the largest error within one; default: chosen for each")
    substructures.add_argument("--min-nodes", type=int, default=3, metavar="N", help="default: %(default)s")
    for command in (head, finetune, embed, classify, evaluate, substructures):
        command.add_argument("--model", type=Path, metavar="FILE", help="from gtl gauge; default: the bundled model")
    for command in (finetune, embed, classify, evaluate, substructures):
        command.add_argument("--features", type=Path, metavar="FILE", help="the nodes' table, for an edge list")
    for command in (pretrain, finetune, embed, classify, evaluate, substructures):
        command.add_argument("--decimal", choices=(".", ","), metavar="MARK", help="the tables' decimal mark: . or ,")
        add_column_flag(command, "the tables' own name for source, target, weight, id, label, graph or split")
    return parser


def _apart(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Our arguments, and LightningCLI's, whose values argparse would take for graphs."""
    ours: list[str] = []
    theirs, rest = list(ours), iter(arguments)
    for each in rest:
        if not (each.startswith(_LIGHTNING) or each == "-c"):
            ours.append(each)
            continue
        theirs.append(each)
        if "=" not in each and each != "--print_config" and (value := next(rest, None)) is not None:
            theirs.append(value)
    return ours, theirs


def gauge(arguments: list[str]) -> None:
    trains = arguments[:1] in (["pretrain"], ["pretrain-head"], ["finetune"])
    ours, theirs = _apart(arguments) if trains else (arguments, [])
    options = vars(_parser().parse_args(ours))
    command = options.pop("command").replace("-", "_")
    if options.get("columns"):
        options["columns"] = dict(options["columns"])
    if trains:
        del options["config"]
        options["settings"] = theirs
    getattr(import_module(f"{__name__}.{command}"), command)(**options)
