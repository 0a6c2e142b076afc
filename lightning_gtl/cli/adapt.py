"""``gtl adapt``."""

from pathlib import Path
from typing import Any

from lightning_gtl.cli.notices import plain_warnings, say
from lightning_gtl.cli.outputs import check_outputs
from lightning_gtl.domains.power.estimator import Estimator
from lightning_gtl.errors import InputError


def adapt(grid: Path, history: Path, model: Path | None, out: Path, states: Path | None, **options: Any) -> None:
    if out.is_dir():
        raise InputError(f"--out is the site's file, and {out} is a folder")
    check_outputs([grid, history, model, states, options.get("mapping")], out.parent, [out.name])
    with plain_warnings() as warned:
        prepared = Estimator.load(model).prepare(grid)
        table = prepared.read(history, **options)
        prepared.adapt(table, states=states, **options).save(out)
    for note in table.notes:
        if note not in warned:
            say(f"Note: {note}")
    say(f"Wrote {out}. Give it to gtl estimate as --site")
