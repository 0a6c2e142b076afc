"""Markdown tables."""

import re
from collections.abc import Sequence


def table(heads: Sequence[str], rows: Sequence[Sequence[str]], figures: bool = False) -> str:
    """With ``figures``, all columns but the first are set to the right."""
    rule = "|---|" + ("--:|" if figures else "---|") * (len(heads) - 1)
    return "\n".join([_line(heads), rule, *map(_line, rows)])


def _line(cells: Sequence[str]) -> str:
    return "| " + " | ".join(re.sub(r"([\\|<])", r"\\\1", " ".join(cell.split())) for cell in cells) + " |"
