"""What an estimate returns, and its files."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from lightning_gtl.certificate.verdict import Certificate
from lightning_gtl.errors import InputError
from lightning_gtl.files import replacing

_TABLES = ("bus", "line", "trafo", "rejected")
_VERDICT = "verdict.json"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@dataclass(frozen=True)
class Result:
    """Tables with a row per time and element.

    Attributes:
        bus: time, bus, vm_pu, va_degree, vm_low_pu, vm_high_pu (95%), p_mw, q_mvar (load-positive, without shunts).
        line: time, line, then flows and loading_percent named as in pandapower's res_line.
        trafo: The same for two-winding transformers.
        rejected: time, bus, quantity, value and reason of each reading that was not used.
        certificate: The verdict on the whole estimate.
    """

    bus: pd.DataFrame
    line: pd.DataFrame
    trafo: pd.DataFrame
    rejected: pd.DataFrame
    certificate: Certificate


def _as_text(label: object) -> object:
    """Keep a spreadsheet from running a user's time label as a formula."""
    is_formula = isinstance(label, str) and label.startswith(_FORMULA_STARTS)
    return f"'{label}" if is_formula and pd.isna(pd.to_numeric(label, errors="coerce")) else label


def write_result(result: Result, folder: Path, keep: Sequence[Path]) -> None:
    """Write every file or none, and never over one of the files to ``keep``."""
    names = [*(f"{table}.csv" for table in _TABLES), _VERDICT]
    for path in keep:
        if path.resolve() in [(folder / name).resolve() for name in names]:
            raise InputError(f"the results would overwrite the input {path}: choose another --out")
    with ExitStack() as files:
        for name in _TABLES:
            table = getattr(result, name)
            labels = {label: _as_text(label) for label in table["time"].unique()}
            scratch = files.enter_context(replacing(folder / f"{name}.csv"))
            table.assign(time=table["time"].map(labels)).to_csv(scratch, index=False)
        scratch = files.enter_context(replacing(folder / _VERDICT))
        scratch.write_text(json.dumps(asdict(result.certificate), indent=2) + "\n")
