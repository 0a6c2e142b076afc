"""``--column ROLE=NAME``, for every command that reads tables."""

import argparse


def _pair(text: str) -> tuple[str, str]:
    role, _, name = text.partition("=")
    if not role or not name:
        raise argparse.ArgumentTypeError(f"must be ROLE=NAME, not {text!r}")
    return role, name


def add_column_flag(command: "argparse._ActionsContainer", summary: str) -> None:
    command.add_argument("--column", action="append", type=_pair, dest="columns", metavar="ROLE=NAME", help=summary)
